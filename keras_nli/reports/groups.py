"""Accuracy by the values of a column."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from keras_nli.reports.scores import LabeledPredictions, compute_wilson_interval
from keras_nli.utils.errors import ConfigurationError, DataError, make_unknown_name_error

if TYPE_CHECKING:
    import pandas as pd

ColumnNames: TypeAlias = str | Sequence[str]

MAX_GROUP_COUNT = 20
_RANGE_COUNT = 10
_MAX_NAME_LENGTH = 80
_BLANK_NAME = "(blank)"


def score_groups(
    gold: ArrayLike, probabilities: ArrayLike, values: ArrayLike, *, include_text: bool = True
) -> "pd.DataFrame":
    """Compute the accuracy for each value of a column.

    With more than 20 distinct values, numbers are divided into up to 10 ranges of similar size. Of other values, the 20
    most frequent get a row each, and the rest share one row.

    Args:
        gold: Each pair's label index, or -1 for no gold label.
        probabilities: An array of shape (pairs, labels).
        values: One value per pair, such as its genre.
        include_text: If False, the groups are named "Group 1", "Group 2" and so on, instead of by their values.

    Returns:
        The columns `group`, `count`, `accuracy`, and `low` and `high`, its Wilson 95% interval. Numbers are in
        ascending order, and other values in descending order of frequency.

    Raises:
        DataError: The shapes do not match, or no pair has a gold label.

    Example:
        >>> from keras_nli import reports
        >>> table = reports.score_groups([0, 0, 1], [[0.9, 0.1], [0.2, 0.8], [0.3, 0.7]], ["chat", "chat", "email"])
        >>> table[["group", "count", "accuracy"]].to_numpy().tolist()
        [['chat', 2, 0.5], ['email', 1, 1.0]]
    """
    import pandas as pd

    from keras_nli.data.cells import format_column

    predictions = LabeledPredictions.from_arrays(gold, probabilities)
    column = pd.Series(values)
    if len(column) != np.size(gold):
        raise DataError(f"`values` must have one value for each of {np.size(gold):,} pairs. Received: {len(column):,}.")
    texts = format_column(column.iloc[predictions.indices]).str.strip().reset_index(drop=True)
    is_blank = (texts == "").to_numpy()
    group_ids = np.zeros(len(texts), int)
    group_ids[~is_blank], names, other_count = _assign_groups(texts[~is_blank])
    if include_text:
        names = [name if len(name) <= _MAX_NAME_LENGTH else name[: _MAX_NAME_LENGTH - 1] + "…" for name in names]
    else:
        names = [f"Group {number}" for number in range(1, len(names) + 1)]
    names += [f"({other_count:,} other value{'s' * (other_count != 1)})", _BLANK_NAME]
    group_ids[is_blank] = len(names) - 1
    counts, correct_counts = (
        np.bincount(ids, minlength=len(names)).tolist() for ids in (group_ids, group_ids[predictions.is_correct])
    )
    rows = [
        (name, count, correct_count / count, *compute_wilson_interval(correct_count, count))
        for name, count, correct_count in zip(names, counts, correct_counts, strict=True)
        if count
    ]
    return pd.DataFrame(rows, columns=["group", "count", "accuracy", "low", "high"])


def _assign_groups(texts: "pd.Series[str]") -> tuple[np.ndarray, list[str], int]:
    """Return each text's group id, the group names, and the number of distinct texts that share the id `len(names)`."""
    import pandas as pd

    codes, distinct_texts = texts.factorize()
    counts = np.bincount(codes, minlength=len(distinct_texts))
    numbers = pd.to_numeric(pd.Series(distinct_texts), errors="coerce").to_numpy(float)
    is_numeric = np.isfinite(numbers).all()
    order = np.argsort(numbers if is_numeric else -counts, kind="stable")
    ranks, sorted_texts = np.argsort(order), distinct_texts[order]
    if not is_numeric or len(order) <= MAX_GROUP_COUNT:
        names = list(map(str, sorted_texts[:MAX_GROUP_COUNT]))
        return np.minimum(ranks[codes], len(names)), names, len(order) - len(names)
    # Each number is assigned to the quantile of its median pair, so a frequent number is not merged with smaller ones.
    quantiles = ((np.cumsum(counts[order]) - counts[order] / 2) * _RANGE_COUNT // len(texts)).astype(int)
    _, starts, range_ids = np.unique(quantiles, return_index=True, return_inverse=True)
    bounds = zip(sorted_texts[starts], sorted_texts[np.append(starts[1:], len(order)) - 1], strict=True)
    return range_ids[ranks[codes]], [low if low == high else f"{low} to {high}" for low, high in bounds], 0


def select_columns(table: "pd.DataFrame", group_by: ColumnNames) -> "pd.DataFrame":
    """Return the columns of `table` that `group_by` names, or raise `ConfigurationError` with the closest names."""
    names = list(dict.fromkeys([group_by] if isinstance(group_by, str) else group_by))
    header = list(table.columns)
    for name in names:
        if name not in header:
            raise make_unknown_name_error("`group_by` (--group-by) column of the scored pairs:", name, map(str, header))
        if header.count(name) > 1:
            raise ConfigurationError(f"`group_by` is ambiguous, because several columns are named {name!r}.")
    return table[names]
