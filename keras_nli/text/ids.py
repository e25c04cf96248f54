"""Padding and length validation of token ids, without TensorFlow."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from keras_nli.text.subwords import SubwordVocabulary
from keras_nli.text.vocabulary import Vocabulary
from keras_nli.utils.errors import LimitError

AnyVocabulary: TypeAlias = Vocabulary | SubwordVocabulary
# Returns the location of the pair at an index, such as "pairs.csv, row 3".
RowLocator: TypeAlias = Callable[[int], str]

SIDES = ("premise", "hypothesis")


def pad_sequences(sequences: Sequence[Sequence[int] | np.ndarray]) -> np.ndarray:
    """Return `sequences` as an int32 matrix, right-padded with 0."""
    matrix = np.zeros((len(sequences), max(map(len, sequences))), np.int32)
    for row, sequence in zip(matrix, sequences, strict=True):
        row[: len(sequence)] = sequence
    return matrix


def check_lengths(
    vocabulary: AnyVocabulary, lengths: Sequence[np.ndarray], locate_row: RowLocator | None = None
) -> None:
    """Raise `LimitError` for the first pair that exceeds `max_tokens`. `lengths` has one array per side."""
    for subject, token_counts in vocabulary.count_limited_tokens(*lengths).items():
        if (exceeds_limit := token_counts > vocabulary.max_tokens).any():
            row = int(exceeds_limit.argmax())
            prefix = f"{locate_row(row)}: the" if locate_row else "The"
            raise LimitError(vocabulary.format_length_error(f"{prefix} {subject}", token_counts[row]))
