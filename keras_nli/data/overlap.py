"""The definition of "same premise", for grouped splits and leakage checks."""

import re
import string
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd

_NON_ALPHANUMERIC = re.compile(r"[\W_ʼ]+")  # Unicode classifies this apostrophe as a letter
_ASCII_NON_ALPHANUMERIC = bytes(set(range(128)) - set((string.ascii_letters + string.digits).encode()))
_CHUNK_ROW_COUNT = 100_000


def normalize_premise(text: str) -> str:
    """Return the case-folded letters and digits of `text`. Premises with equal results count as the same.

    Example:
        >>> from keras_nli import data
        >>> data.normalize_premise("It's 5 PM.")
        'its5pm'
    """
    if text.isascii():  # several times faster than the regular expression
        return text.encode().translate(None, _ASCII_NON_ALPHANUMERIC).decode().lower()
    return _NON_ALPHANUMERIC.sub("", unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold()))


def hash_premises(premises: Iterable[str]) -> np.ndarray:
    """Return a 64-bit hash of each normalized premise, valid in this process only. It avoids a copy of the text."""
    column = premises if isinstance(premises, pd.Series) else pd.Series(list(premises), dtype=object)
    hashes = np.empty(len(column), np.int64)
    for start in range(0, len(column), _CHUNK_ROW_COUNT):
        texts = column.iloc[start : start + _CHUNK_ROW_COUNT].to_numpy(object)
        hashes[start : start + _CHUNK_ROW_COUNT] = np.fromiter(map(hash, map(normalize_premise, texts)), np.int64)
    return hashes


def find_overlap(premises: Iterable[str], reference_premises: Iterable[str]) -> np.ndarray:
    """Return a mask of the `premises` that occur in `reference_premises`, ignoring case, spacing and punctuation.

    Example:
        >>> from keras_nli import data
        >>> data.find_overlap(["a dog runs", "A cat runs."], ["A dog runs."]).tolist()
        [True, False]
    """
    return pd.Index(hash_premises(premises)).isin(hash_premises(reference_premises))
