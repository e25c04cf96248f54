"""The packaged embedding table: GloVe vectors quantized to int8, with one scale per word."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from keras_nli.text.vectors import VectorSource, read_vectors
from keras_nli.text.vocabulary import Vocabulary
from keras_nli.utils.atomic import atomic_write
from keras_nli.utils.errors import DataError
from keras_nli.utils.package_data import get_weights_path
from keras_nli.utils.quantization import quantize_to_int8
from keras_nli.utils.types import PathLike

EMBEDDING_TABLE_PATH = get_weights_path("words")
GENERAL_WORD_COUNT = 50_000


def load_embedding_table(
    vocabulary: Vocabulary, vectors: VectorSource | None = None, required_words: Collection[str] = ()
) -> tuple[Vocabulary, np.ndarray]:
    """Return `vocabulary` with its words replaced, and an embedding table with one row per token id.

    The words are the packaged ones or, with `vectors`, its `GENERAL_WORD_COUNT` most frequent and `required_words`.
    """
    if vectors is None:
        words, codes, scales = _read_quantized_table(EMBEDDING_TABLE_PATH)
        word_vectors = codes * scales
    else:
        words, word_vectors = read_vectors(
            vectors,
            required_words=required_words,
            frequent_word_count=GENERAL_WORD_COUNT,
            normalize=vocabulary.normalize_token,
        )
        if not words:
            raise DataError("`vectors` contains no word that the tokenizer produces as one token.")
    vocabulary = replace(vocabulary, words=tuple(words))
    return vocabulary, vocabulary.build_embedding_table(word_vectors)


@functools.cache  # a hyperparameter search builds a model for every trial
def _read_quantized_table(path: Path) -> tuple[list[str], np.ndarray, np.ndarray]:
    with np.load(path) as arrays:
        return arrays["words"].tobytes().decode().split(" "), arrays["codes"], arrays["scales"]


def save_embedding_table(path: PathLike, words: Sequence[str], word_vectors: np.ndarray) -> None:
    codes, scales = quantize_to_int8(word_vectors, axis=1)
    with atomic_write(path) as temporary_path:
        encoded_words = np.frombuffer(" ".join(words).encode(), np.uint8)
        np.savez_compressed(temporary_path, words=encoded_words, codes=codes, scales=scales)
