"""Lexical and embedding features, for retrieving the texts that a model then scores."""

import functools
import re
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
from scipy import sparse

from keras_nli.text.embedding_table import load_embedding_table
from keras_nli.text.vocabulary import PADDING_ID, Vocabulary

# Chinese and Japanese have no spaces, so each of their characters is a word.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]+")
_MAX_STEMMED_LENGTH = 40
_FUNCTION_WORDS = "the a of and to in is was that it for with you not have this they be but can"


def split_words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def extract_stems(text: str) -> list[str]:
    stem_word = _get_stemmer()
    return [stem_word(word) if len(word) <= _MAX_STEMMED_LENGTH else word for word in split_words(text)]


def extract_stems_and_bigrams(text: str) -> list[str]:
    stems = extract_stems(text)
    return stems + list(map(" ".join, pairwise(stems)))


def compute_idf(document_frequencies: np.ndarray | int, text_count: int) -> np.ndarray:
    """Return inverse document frequencies, smoothed so that every term of a small collection has a weight."""
    return np.log((text_count + 10) / np.asarray(document_frequencies)).astype(np.float32)


def build_term_matrix(
    texts: Sequence[str], extract_terms: Callable[[str], list[str]]
) -> tuple[sparse.csr_array, list[str]]:
    """Return a (texts, terms) matrix with a term's inverse document frequency where it occurs, and the terms."""
    columns: dict[str, int] = {}
    rows = [sorted({columns.setdefault(term, len(columns)) for term in extract_terms(text)}) for text in texts]
    indices = np.array([column for row in rows for column in row], np.int64)
    weights = compute_idf(np.bincount(indices, minlength=len(columns)), len(texts))
    row_offsets = np.cumsum([0, *map(len, rows)])
    return sparse.csr_array((weights[indices], indices, row_offsets), (len(texts), len(columns))), list(columns)


def normalize_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    norms = np.sqrt(matrix.multiply(matrix).sum(axis=1))
    return sparse.csr_array(sparse.diags_array(1 / np.maximum(norms, 1e-9)) @ matrix, dtype=np.float32)


class TextEmbeddings:
    """Sums of the packaged word vectors, weighted by inverse document frequency in `texts`. Unknown words are ignored.

    Attributes:
        vectors: the unit vector of each of `texts`.
    """

    def __init__(self, texts: Sequence[str]) -> None:
        matrix, words = build_term_matrix(texts, split_words)
        frequencies = np.bincount(matrix.indices, minlength=len(words))
        self._frequencies, self._text_count = dict(zip(words, frequencies.tolist(), strict=True)), len(texts)
        self.vectors = _normalize_vectors(matrix @ _get_word_vectors(words))

    def embed_query(self, text: str) -> np.ndarray:
        words = list(dict.fromkeys(split_words(text)))
        weights = compute_idf(np.array([self._frequencies.get(word, 1) for word in words]), self._text_count)
        return _normalize_vectors(weights @ _get_word_vectors(words))


def _normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)


def _get_word_vectors(words: Sequence[str]) -> np.ndarray:
    word_ids, table = _load_embedding_table()
    return table[[word_ids.get(word, PADDING_ID) for word in words]]


@functools.cache
def _load_embedding_table() -> tuple[dict[str, int], np.ndarray]:
    """Return the word ids and their vectors, without the direction that all frequent words share."""
    vocabulary, table = load_embedding_table(Vocabulary(()))
    direction = _normalize_vectors(table[[vocabulary.word_ids[word] for word in _FUNCTION_WORDS.split()]].mean(axis=0))
    return vocabulary.word_ids, table - np.outer(table @ direction, direction)


@functools.cache
def _get_stemmer() -> Callable[[str], str]:
    from nltk.stem.snowball import EnglishStemmer

    return functools.lru_cache(maxsize=1 << 16)(EnglishStemmer().stem)
