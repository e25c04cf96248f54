"""Detection of validation and test premises in a student's training pairs."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from keras_nli.data.overlap import find_overlap


class HeldOutPremises:
    """The validation and test `premises`, matched regardless of case, whitespace and punctuation.

    Hypotheses are not matched, because short ones recur in every corpus.
    """

    def __init__(self, premises: Iterable[str]) -> None:
        self._premises = set(premises)

    def find_overlap(self, pairs: pd.DataFrame) -> np.ndarray:
        """Return a mask of the `pairs` in which either sentence is a held-out premise."""
        texts = pd.concat([pairs["premise"], pairs["hypothesis"]])
        return np.logical_or(*find_overlap(texts, self._premises).reshape(2, -1))
