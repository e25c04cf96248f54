"""Loading of pre-trained word vectors, and selection of those that a vocabulary requires."""

import os
import sys
import warnings
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeAlias

import numpy as np

from keras_nli.text.vector_files import Row, VectorFormatError, VectorStream, open_vectors
from keras_nli.utils.errors import DataError, DataWarning
from keras_nli.utils.types import PathLike
from keras_nli.utils.validation import check_flag

if TYPE_CHECKING:
    from gensim.models import KeyedVectors

_MAX_EXAMPLE_COUNT = 5


class WordVectors(Protocol):
    """The part of gensim's `KeyedVectors` that `read_vectors` uses."""

    @property
    def index_to_key(self) -> Sequence[str]: ...
    @property
    def vectors(self) -> np.ndarray: ...


VectorSource: TypeAlias = PathLike | WordVectors


@dataclass(frozen=True, eq=False)
class InMemoryVectors:
    """`WordVectors` that do not require importing gensim."""

    index_to_key: Sequence[str]
    vectors: np.ndarray


def load_vectors(path: PathLike, allow_pickle: bool = False) -> "KeyedVectors":
    """Load all vectors of a file into memory. The result can be passed as `vectors=`.

    Only gensim's native files require this function: `vectors=` also accepts the path of any other format.

    Args:
        path: a GloVe, word2vec (text or binary), fastText (`.vec` or `.bin`) or gensim (`.kv` or `.model`) file,
            optionally gzipped or zipped. `glove.6B.zip/glove.6B.100d.txt` selects one member of an archive.
        allow_pickle: whether to load gensim's native files. They are pickles, which can execute arbitrary code, so
            enable this only for a file that you trust.

    Returns:
        A gensim `KeyedVectors`.

    Raises:
        DataError: the file is missing or malformed, or it is a pickle and `allow_pickle` is False.

    Example:
        >>> from gensim.models import KeyedVectors
        >>> from keras_nli.text import load_vectors
        >>> vectors = KeyedVectors(3)
        >>> vectors.add_vectors(["cat", "dog"], [[1, 0, 0], [0, 1, 0]])
        >>> vectors.save("animals.kv")
        >>> load_vectors("animals.kv", allow_pickle=True).index_to_key
        ['cat', 'dog']
    """
    from gensim.models import KeyedVectors

    check_flag("allow_pickle", allow_pickle)
    with open_vectors(path, allow_pickle) as vectors:
        if not isinstance(vectors, VectorStream):
            return vectors
        words, matrix = _select_vectors(vectors, frozenset(), sys.maxsize, str)
    keyed_vectors = KeyedVectors(matrix.shape[1])
    keyed_vectors.add_vectors(words, matrix)
    return keyed_vectors


def read_vectors(
    source: VectorSource,
    *,
    required_words: Collection[str],
    frequent_word_count: int,
    normalize: Callable[[str], str | None],
) -> tuple[list[str], np.ndarray]:
    """Return the selected words in source order, and their vectors as a float32 matrix.

    Args:
        source: vectors in memory, or a path that `load_vectors` accepts without `allow_pickle`.
        required_words: normalized words to select regardless of their rank.
        frequent_word_count: the number of distinct words to select from the start of the frequency-sorted file.
        normalize: returns the token for a word, or None to drop the word. If several words map to one token, the
            first that equals the token provides the vector, or else the first of them.
    """
    if isinstance(source, str | os.PathLike):
        with open_vectors(source) as vectors:
            return _select_vectors(vectors, frozenset(required_words), frequent_word_count, normalize)
    if not hasattr(source, "index_to_key"):
        raise DataError(
            "`vectors` must be a path or a gensim KeyedVectors, such as `model.wv`. "
            f"Received: an instance of {type(source).__name__}."
        )
    return _select_vectors(source, frozenset(required_words), frequent_word_count, normalize)


def _select_vectors(
    source: VectorStream | WordVectors,
    selected_words: frozenset[str],
    frequent_word_count: int,
    normalize_word: Callable[[str], str | None],
) -> tuple[list[str], np.ndarray]:
    rows: Iterable[Row]
    if isinstance(source, VectorStream):
        rows, dimension = source
    else:
        # gensim leaves a None key for each duplicate word in a file.
        items = zip(source.index_to_key, source.vectors, strict=False)
        rows = ((str(key).encode(errors="surrogateescape"), vector) for key, vector in items if key is not None)
        dimension = source.vectors.shape[1]
    token_indices: dict[str, int] = {}
    inexact_tokens: set[str] = set()  # their current vector belongs to a word that differs from the token
    buffer = bytearray()  # grows in place; stacking a list of rows would double the peak memory
    undecodable_count = dropped_count = 0
    dropped_examples: list[str] = []
    for encoded_word, values in rows:
        try:
            word = encoded_word.decode()
        except UnicodeDecodeError:  # the original word2vec tool truncates long words within a character
            undecodable_count += 1
            continue
        token = normalize_word(word) if word else None
        if token is None:
            if word.strip():
                dropped_count += 1
                if len(dropped_examples) < _MAX_EXAMPLE_COUNT:
                    dropped_examples.append(word[:40])
            continue
        if token == word and token in inexact_tokens:
            inexact_tokens.remove(token)
        elif token not in token_indices and (len(token_indices) < frequent_word_count or token in selected_words):
            token_indices[token] = len(token_indices)
            if token != word:
                inexact_tokens.add(token)
        else:
            continue
        offset = token_indices[token] * dimension * 4
        buffer[offset : offset + dimension * 4] = _parse_vector(word, values, dimension).tobytes()
    if undecodable_count:
        message = f"Dropped {undecodable_count:,} word vectors whose words are not UTF-8."
        warnings.warn(message, DataWarning, stacklevel=3)
    # With frequent_word_count=0, the caller is looking up additional words in a source that has already been reported.
    if dropped_count and frequent_word_count:
        message = (
            f"Dropped {dropped_count:,} word vectors whose words the tokenizer does not produce as one token, such as "
            f"{', '.join(map(repr, dropped_examples))}. It splits text at spaces, punctuation and Chinese characters."
        )
        warnings.warn(message, DataWarning, stacklevel=3)
    return list(token_indices), np.frombuffer(buffer, np.float32).reshape(len(token_indices), dimension)


def _parse_vector(word: str, values: bytes | np.ndarray, dimension: int) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            vector = np.asarray(values.split() if isinstance(values, bytes) else values, np.float32).reshape(dimension)
    except ValueError:
        raise VectorFormatError(f"The vector of {word!r} does not contain {dimension} numbers.") from None
    if not np.isfinite(vector).all():
        raise VectorFormatError(f"The vector of {word!r} contains NaN or infinity. Correct or remove it.")
    return vector
