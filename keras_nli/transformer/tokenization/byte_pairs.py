"""Byte-level byte-pair encoding (Sennrich et al. 2016; Radford et al. 2019), in TensorFlow core operations."""

import re

import numpy as np
import tensorflow as tf

from keras_nli.text.strings import SEPARATOR, create_lookup_table, split_texts
from keras_nli.text.subwords import MAX_WORD_LENGTH
from keras_nli.transformer.tokenization.normalizer import Normalizer
from keras_nli.utils.types import Config

_WHITESPACE = r"\t-\r\x{85}\p{Z}"
_WORD_PATTERN = rf"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+| ?[^{_WHITESPACE}\p{{L}}\p{{N}}]+|[{_WHITESPACE}]+"


def list_byte_tokens() -> list[str]:
    """Return the token of each byte: its Latin-1 character if printable, and otherwise the next one from U+0100."""
    substitutes = iter(range(256, 512))
    return [chr(byte if chr(byte).isprintable() and byte != 32 else next(substitutes)) for byte in range(256)]


class BytePairs:
    """A normalizer, added tokens, the `ByteLevel` pre-tokenizer and a `BPE` model, as `tokenizers` defines them."""

    def __init__(self, definition: Config, max_tokens: int) -> None:
        token_ids = definition["model"]["vocab"]
        merges = np.array(
            [
                (token_ids[left], token_ids[right], token_ids[left + right])
                for left, right in definition["model"]["merges"]
            ],
            np.int64,
        ).reshape(-1, 3)
        self._add_prefix_space = definition["pre_tokenizer"]["add_prefix_space"]
        # A vocabulary may lack the bytes that never occur in UTF-8.
        self._byte_ids = np.array([token_ids.get(token, 0) for token in list_byte_tokens()], np.int64)
        self._id_count, self._no_merge_rank = max(token_ids.values()) + 1, len(merges)
        self._merged_ids = np.append(merges[:, 2], 0)
        # A text of this many bytes has at least `max_tokens` tokens, so the remainder of a longer text is skipped.
        self._max_bytes = max_tokens * max(map(len, token_ids))
        pair_keys = merges[:, 0] * self._id_count + merges[:, 1]
        self._ranks = create_lookup_table(pair_keys, np.arange(len(merges), dtype=np.int32), self._no_merge_rank)
        self._normalizer = Normalizer(definition["normalizer"])
        self.resources = [self._ranks, *self._normalizer.resources]
        added_ids = {token["content"]: token["id"] for token in definition["added_tokens"]}
        self._added_token_pattern = "|".join(map(re.escape, sorted(added_ids, key=len, reverse=True)))
        if added_ids:
            self._added_ids = create_lookup_table(list(added_ids), np.fromiter(added_ids.values(), np.int64), -1)
            self.resources.append(self._added_ids)

    def split_words(self, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the words of all `texts`, and the text index of each."""
        texts = self._normalizer(tf.strings.substr(texts, 0, self._max_bytes))
        if not self._added_token_pattern:
            return split_texts(self._insert_separators(texts), SEPARATOR)
        texts = tf.strings.regex_replace(texts, self._added_token_pattern, SEPARATOR + rb"\0" + SEPARATOR)
        segments, text_indices = split_texts(texts, SEPARATOR)
        segments = tf.where(self._added_ids.lookup(segments) >= 0, segments, self._insert_separators(segments))
        words, segment_indices = split_texts(segments, SEPARATOR)
        return words, tf.gather(text_indices, segment_indices)

    def _insert_separators(self, texts: tf.Tensor) -> tf.Tensor:
        if self._add_prefix_space:
            texts = tf.strings.regex_replace(texts, "^[^ ]", r" \0")
        # The last character of a whitespace run belongs to the next word. RE2 has no lookahead to express that.
        texts = tf.strings.regex_replace(texts, f"[{_WHITESPACE}][^{_WHITESPACE}]", SEPARATOR + rb"\0")
        return tf.strings.regex_replace(texts, _WORD_PATTERN, rb"\0" + SEPARATOR)

    def encode_words(self, words: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the concatenated token ids of all `words`, and the word index of each."""
        if not self._added_token_pattern:
            return self._encode_bytes(words)
        # An added token is encoded as a one-byte placeholder, whose id is then replaced.
        added_ids = tf.cast(self._added_ids.lookup(words), tf.int32)
        token_ids, word_indices = self._encode_bytes(tf.where(added_ids >= 0, " ", words))
        added_ids = tf.gather(added_ids, word_indices)
        return tf.where(added_ids >= 0, added_ids, token_ids), word_indices

    def _encode_bytes(self, words: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        lengths = tf.strings.length(words)
        word_indices = tf.repeat(tf.range(tf.size(words)), lengths)
        byte_offsets = tf.range(tf.size(word_indices)) - tf.gather(tf.cumsum(lengths, exclusive=True), word_indices)
        # A chunk is a word, or `MAX_WORD_LENGTH` bytes of a longer word.
        chunk_indices = tf.cumsum(tf.cast(byte_offsets % MAX_WORD_LENGTH == 0, tf.int32))
        byte_values = tf.cast(tf.io.decode_raw(tf.strings.reduce_join(words), tf.uint8), tf.int32)
        _, token_ids, _, word_indices = tf.while_loop(
            lambda has_merged, *_: has_merged,
            self._merge_pairs,
            (True, tf.gather(self._byte_ids, byte_values), chunk_indices, word_indices),
            (tf.TensorShape([]), *[tf.TensorShape([None])] * 3),
        )
        return tf.cast(token_ids, tf.int32), word_indices

    def _merge_pairs(
        self, _: tf.Tensor, token_ids: tf.Tensor, chunk_indices: tf.Tensor, word_indices: tf.Tensor
    ) -> tuple[tf.Tensor, ...]:
        """In every chunk, merge each occurrence of the token pair with the lowest rank."""
        indices = tf.range(tf.size(token_ids))
        has_successor = (chunk_indices == tf.roll(chunk_indices, -1, 0)) & (indices < tf.size(token_ids) - 1)
        ranks = self._ranks.lookup(token_ids * self._id_count + tf.roll(token_ids, -1, 0))
        ranks = tf.where(has_successor, ranks, self._no_merge_rank)
        min_ranks = tf.gather(tf.math.segment_min(ranks, chunk_indices), chunk_indices)
        is_merged = (ranks == min_ranks) & (ranks < self._no_merge_rank)
        # Occurrences overlap in a run such as "aaaa". Only those at even offsets in the run are merged.
        run_indices = tf.cumsum(tf.cast(~is_merged, tf.int32), exclusive=True)
        is_merged &= (indices - tf.gather(tf.math.segment_min(indices, run_indices), run_indices)) % 2 == 0
        token_ids = tf.where(is_merged, tf.gather(self._merged_ids, ranks), token_ids)
        retained_indices = tf.where(~tf.roll(is_merged, 1, 0))[:, 0]
        columns = (token_ids, chunk_indices, word_indices)
        return tf.reduce_any(is_merged), *(tf.gather(column, retained_indices) for column in columns)
