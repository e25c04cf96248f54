"""Detection of blank sentences: those without a token, for which no prediction is meaningful."""

import re
import warnings
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from keras_nli.text.ids import SIDES
from keras_nli.utils.errors import DataError, DataWarning

if TYPE_CHECKING:
    import pandas as pd

Texts: TypeAlias = "list[str] | pd.Series[str]"

# Whitespace, control and format characters, and variation selectors. They are enumerated because the pattern must
# match identically in Python's `re` and in RE2, which Arrow and TensorFlow use.
BLANK_PATTERN = (
    r"[\x00-\x20\x7f-\xa0\xad"
    "\u0600-\u0605\u061c\u06dd\u070f\u0890\u0891\u08e2\u1680\u180e\u2000-\u200f\u2028-\u202f\u205f-\u2064\u2066-\u206f"
    "\u3000\ufe00-\ufe0f\ufeff\ufff9-\ufffb\U000110bd\U000110cd\U00013430-\U0001343f\U0001bca0-\U0001bca3"
    "\U0001d173-\U0001d17a\U000e0001\U000e0020-\U000e007f]*"
)
_MIN_VECTORIZED_COUNT = 1000  # below this, Arrow's call overhead exceeds the cost of a Python loop
_match_blank = re.compile(BLANK_PATTERN).fullmatch


def find_blank_texts(texts: Texts) -> np.ndarray:
    """Return a boolean mask of the blank strings in a list or a pandas Series."""
    if not isinstance(texts, list):
        if len(texts) >= _MIN_VECTORIZED_COUNT:
            return texts.str.fullmatch(BLANK_PATTERN).to_numpy(bool)
        texts = texts.tolist()
    return np.array([_match_blank(text) is not None for text in texts], bool)


def find_blank_pairs(pairs: "pd.DataFrame") -> np.ndarray:
    """Return a boolean mask of the pairs whose premise or hypothesis is blank."""
    return np.logical_or(*(find_blank_texts(pairs[side]) for side in SIDES))


def exclude_blank_rows(pairs: "pd.DataFrame", rows: np.ndarray) -> np.ndarray:
    """Return those of the labeled `rows` of `pairs` that have no blank sentence, and warn about the others."""
    from keras_nli.data import locate

    is_blank = find_blank_pairs(pairs)[rows]
    if is_blank.all():
        raise DataError("Every labeled pair has a blank premise or hypothesis. Both sentences must contain text.")
    if is_blank.any():
        warnings.warn(
            f"{is_blank.sum():,} of {len(pairs):,} pairs have a blank sentence and are excluded; the first is "
            f"{locate(pairs, int(rows[is_blank.argmax()]))}.",
            DataWarning,
            stacklevel=3,
        )
    return rows[~is_blank]
