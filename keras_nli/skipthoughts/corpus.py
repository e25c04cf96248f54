"""The pre-training corpus: token counts, and a file of sentence triples that is shuffled in bounded memory."""

import math
import os
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from keras_nli.data.readers.source import Source
from keras_nli.text import normalization
from keras_nli.text.ids import pad_sequences
from keras_nli.text.sentences import read_chunks, read_sentences
from keras_nli.text.vocabulary import START_ID, Vocabulary
from keras_nli.utils.atomic import atomic_write
from keras_nli.utils.errors import DataError, DataWarning, StorageError

MAX_TRIPLES_PER_BLOCK = 128  # whole blocks are assigned to a shuffle buffer and to the validation split
BLOCKS_PER_BUFFER = 256
MIN_VALIDATION_STRIDE, MAX_VALIDATION_BLOCKS = 20, 40
MAX_COUNTER_SIZE = 500_000
_ESTIMATED_SENTENCE_LENGTH = 20
_FOOTER_BYTES = 8
_BLOCK_OFFSET, _TRIPLE_COUNT, _IS_VALIDATION = range(3)  # the columns of `TripleFile.blocks`

# The padded token ids of the previous, middle and next sentences. Each row begins with the start token.
Batch = list[np.ndarray]


def count_tokens(sources: Sequence[Source], keep_case: bool) -> tuple[Counter[str], int]:
    """Return the frequencies of at most `MAX_COUNTER_SIZE` frequent tokens, and the total token count."""
    frequencies: Counter[str] = Counter()
    token_count = 0
    for source in sources:
        for chunk in read_chunks(source):
            tokens = normalization.split_tokens(chunk.rstrip(), keep_case)
            frequencies.update(tokens)
            token_count += len(tokens)
            if len(frequencies) > MAX_COUNTER_SIZE:
                frequencies = Counter(dict(frequencies.most_common(MAX_COUNTER_SIZE // 2)))
    return frequencies, token_count


def find_rare_tokens(
    sources: Sequence[Source], tokens: Iterable[str], min_count: int, keep_case: bool, documents: str
) -> set[str]:
    """Return the `tokens` that occur in fewer than `min_count` distinct sentences, ignoring case and punctuation."""
    if min_count == 1:
        return set()
    sentences_by_token: dict[str, set[str]] = {token: set() for token in tokens}
    for sentence in (text for source in sources for text in read_sentences(source, documents) if text):
        if not sentences_by_token:
            break
        for token in sentences_by_token.keys() & normalization.split_tokens(" ".join(sentence.split()), keep_case):
            sentences_by_token[token].add("".join(filter(str.isalnum, sentence.casefold())))
            if len(sentences_by_token[token]) >= min_count:
                del sentences_by_token[token]
    return set(sentences_by_token)


def encode_sentences(sources: Sequence[Source], vocabulary: Vocabulary, documents: str) -> Iterator[list[int] | None]:
    """Yield each sentence's ids, truncated to `vocabulary.max_tokens` with a warning, and None after each document."""
    encode_text = replace(vocabulary, truncate=False).encode
    max_length = vocabulary.max_tokens + 1  # including the start token
    sentence_count = truncated_count = dropped_token_count = 0
    for source in sources:
        for text in read_sentences(source, documents):
            if text is None:
                yield None
            elif len(ids := encode_text(" ".join(text.split()))) > 1:
                sentence_count += 1
                if len(ids) > max_length:
                    truncated_count += 1
                    dropped_token_count += len(ids) - max_length
                yield ids[:max_length]
    if truncated_count:
        warnings.warn(
            f"Truncated {truncated_count:,} of {sentence_count:,} sentences to max_words={vocabulary.max_tokens} "
            f"tokens, which drops {dropped_token_count:,} tokens. Increase max_words (--set max_words=N) to keep them.",
            DataWarning,
            stacklevel=2,
        )


def _group_into_blocks(
    sentences: Iterable[list[int] | None], block_size: int, validation_stride: int
) -> Iterator[tuple[list[list[int]], list[int], bool]]:
    """Yield each block's sentences, the indices of its triples' middle sentences, and whether it is for validation."""
    block: list[list[int]] = []
    middle_indices: list[int] = []
    block_index = run_length = 0  # `run_length` counts the consecutive sentences at the end of `block`
    for ids in sentences:
        if ids is None:
            if run_length < 3:
                del block[len(block) - run_length :]
            run_length = 0
            continue
        block.append(ids)
        run_length += 1
        if run_length >= 3:
            middle_indices.append(len(block) - 2)
        if len(middle_indices) == block_size:
            yield block, middle_indices, block_index % validation_stride == 1
            block_index += 1
            # Adjacent blocks overlap by two sentences, unless one of them is a validation block.
            block = [] if block_index % validation_stride in (1, 2) else block[-2:]
            middle_indices, run_length = [], len(block)
    if middle_indices:
        yield block, middle_indices, block_index % validation_stride == 1


@dataclass(frozen=True)
class TripleFile:
    """Triples of consecutive sentences on disk.

    The file contains the blocks, the `blocks` array, and a footer with that array's offset. A block is two `.npy`
    arrays: the concatenated token ids of its sentences, and the index of each triple's middle sentence.
    """

    path: Path
    blocks: np.ndarray

    @classmethod
    def write(cls, path: Path, sentences: Iterable[list[int] | None], token_count: int) -> Self:
        """Write the triples of `sentences`. The approximate `token_count` sets the block size and the split."""
        estimated_triple_count = token_count // _ESTIMATED_SENTENCE_LENGTH
        block_size = min(max(estimated_triple_count // (5 * MIN_VALIDATION_STRIDE), 2), MAX_TRIPLES_PER_BLOCK)
        validation_stride = max(MIN_VALIDATION_STRIDE, estimated_triple_count // block_size // MAX_VALIDATION_BLOCKS)
        blocks = []
        with atomic_write(path) as temporary_path, temporary_path.open("wb") as file:
            for block, middle_indices, is_validation in _group_into_blocks(sentences, block_size, validation_stride):
                blocks.append((file.tell(), len(middle_indices), is_validation))
                np.save(file, np.concatenate(block, dtype=np.int32))
                np.save(file, middle_indices)
            if len(blocks) < 2:
                raise DataError(
                    f"`corpus` has only {sum(count for _, count, _ in blocks)} triples of consecutive sentences, too "
                    "few for a training and a validation split. Pass documents with at least three sentences each."
                )
            index_offset = file.tell()
            np.save(file, np.array(blocks, np.int64))
            file.write(index_offset.to_bytes(_FOOTER_BYTES, "little"))
        return cls.open(path)

    @classmethod
    def open(cls, path: Path) -> Self:
        try:
            with path.open("rb") as file:
                file.seek(-_FOOTER_BYTES, os.SEEK_END)
                file.seek(int.from_bytes(file.read(), "little"))
                return cls(path, np.load(file))
        except (OSError, ValueError, EOFError) as error:
            raise StorageError(f"{path} is damaged. Delete it, and `pretrain` regenerates it.") from error

    def __len__(self) -> int:
        return int(self.blocks[:, _TRIPLE_COUNT].sum())

    def split_validation(self) -> tuple[Self, Self]:
        """Return the training and the validation triples. No sentence of the file is in both."""
        is_validation = self.blocks[:, _IS_VALIDATION] == 1
        return replace(self, blocks=self.blocks[~is_validation]), replace(self, blocks=self.blocks[is_validation])

    def iterate_batches(self, batch_size: int, seed: Sequence[int], initial_step: int = 0) -> Iterator[Batch]:
        """Yield the batches of one epoch from `initial_step` on. The order depends only on `seed`."""
        skip_count = initial_step
        for buffer_index, blocks in enumerate(self._split_into_buffers(seed)):
            starts = range(0, blocks[:, _TRIPLE_COUNT].sum(), batch_size)
            if skip_count < len(starts):
                triples = self._read_triples(blocks)
                order = np.random.default_rng([*seed, buffer_index + 1]).permutation(len(triples))
                for start in starts[skip_count:]:
                    batch = [triples[index] for index in order[start : start + batch_size]]
                    yield list(map(pad_sequences, zip(*batch, strict=True)))
            skip_count = max(0, skip_count - len(starts))

    def count_batches(self, batch_size: int, seed: Sequence[int]) -> int:
        return sum(math.ceil(blocks[:, _TRIPLE_COUNT].sum() / batch_size) for blocks in self._split_into_buffers(seed))

    def _split_into_buffers(self, seed: Sequence[int]) -> list[np.ndarray]:
        shuffled_blocks = np.random.default_rng([*seed, 0]).permutation(self.blocks)
        return np.array_split(shuffled_blocks, math.ceil(len(self.blocks) / BLOCKS_PER_BUFFER))

    def _read_triples(self, blocks: np.ndarray) -> list[list[np.ndarray]]:
        triples = []
        with self.path.open("rb") as file:
            for offset in blocks[:, _BLOCK_OFFSET]:
                file.seek(offset)
                ids = np.load(file)
                sentences = np.split(ids, np.flatnonzero(ids == START_ID)[1:])
                triples += [sentences[middle_index - 1 : middle_index + 2] for middle_index in np.load(file)]
        return triples
