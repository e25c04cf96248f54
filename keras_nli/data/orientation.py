"""Detection of in-memory rows that are not (premise, hypothesis) or (premise, hypothesis, label)."""

import logging
import numbers
import warnings
from collections.abc import Sequence

from keras_nli.data.columns import Columns
from keras_nli.data.labels import is_nli_label
from keras_nli.utils.errors import DataError, DataWarning

logger = logging.getLogger(__name__)

ROWS_USAGE = "Pass rows as tuples, or columns as list(zip(premises, hypotheses))."


def check_orientation(rows: Sequence[Sequence[object]]) -> None:
    """Reject `rows` that are columns or have another column order, and warn if both interpretations are valid.

    All rows have the same length, 2 or 3. A tuple is the usual type of a row, and a list or an array that of a column.
    """
    if not rows:
        return
    if len(rows[0]) == 3 and all(_is_label(row[0]) and not _is_label(row[2]) for row in rows):
        raise DataError(
            f"Rows must be (premise, hypothesis, label), but they start with an id or a label: {repr(rows[0])[:80]}."
        )
    if len(rows) > 1 and all(isinstance(cell, str) for cell in rows[0]) and Columns().is_header(rows[0]):
        warnings.warn(f"row 1, {rows[0]!r}, looks like a header but is read as a pair.", DataWarning, stacklevel=2)
    if len(rows) not in (2, 3):
        return
    are_tuples = all(isinstance(row, tuple) for row in rows)
    custom_labels = [row[2] for row in rows if len(row) == 3 and not _is_label(row[2])]
    has_label_row = len(rows) == 3 and all(map(is_nli_label, rows[2]))
    if has_label_row or any(_is_sentence(label, are_tuples) for label in custom_labels):
        raise DataError(f"Expected rows. Received: {len(rows)} columns of {len(rows[0])} values. {ROWS_USAGE}")
    if not are_tuples and len(rows) == 2 and (len(rows[0]) == 2 or custom_labels):
        # Not an error: a batch of any size, including 2, may be a list of lists.
        message = f"Two lists are read as two pairs, not as [premises, hypotheses]. {ROWS_USAGE}"
        # `warnings` reports only the first call, but the result of every call is affected.
        logger.warning(message)
        warnings.warn(message, DataWarning, stacklevel=2)


def _is_label(value: object) -> bool:
    return isinstance(value, numbers.Number) or is_nli_label(value)


def _is_sentence(value: object, is_in_tuple: bool) -> bool:
    """Whether a value in the label column is a sentence. In a tuple, "not enough info" is a plausible label."""
    text = value.strip() if isinstance(value, str) else ""
    return text.endswith(tuple("。！？")) or (" " in text and (not is_in_tuple or text.endswith(tuple(".!?"))))
