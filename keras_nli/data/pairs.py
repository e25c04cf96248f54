"""Conversion of in-memory input to a table of pairs."""

import functools
import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from keras_nli.data.cells import TEXT_DTYPE, format_cell, format_column, is_missing
from keras_nli.data.columns import DEFAULT_LABEL_KEYS, ROLES, Columns, normalize_column_name
from keras_nli.data.labels import LabelNormalizer
from keras_nli.data.orientation import ROWS_USAGE, check_orientation
from keras_nli.data.origin import copy_origin, locate
from keras_nli.data.reading import read
from keras_nli.data.records import KeyValidator, align_columns
from keras_nli.utils.errors import DataError
from keras_nli.utils.types import PathLike

PairsLike: TypeAlias = pd.DataFrame | Mapping[str, Any] | Iterable[Any] | PathLike

_SEQUENCE_TYPES = (list, tuple, np.ndarray)


def as_pairs(x: PairsLike, y: Iterable[object] | None = None) -> pd.DataFrame:
    """Convert `x` to a table with the columns premise, hypothesis and, if there are labels, label.

    Args:
        x: A DataFrame, a dict of columns, a path, or rows of (premise, hypothesis) or (premise, hypothesis, label).
        y: One label per pair, in order. It replaces any labels in `x`.

    Raises:
        DataError: The layout is invalid or ambiguous, or a sentence is None or NaN.

    Example:
        >>> from keras_nli import data
        >>> data.as_pairs([("It rains.", "It is wet.")], ["Entails"]).to_numpy().tolist()
        [['It rains.', 'It is wet.', 'entailment']]
    """
    if y is not None and isinstance(x, pd.DataFrame):  # label columns need not be unambiguous if `y` replaces them
        x = x.loc[:, [normalize_column_name(name) not in DEFAULT_LABEL_KEYS for name in x.columns]]
    try:
        pairs = _convert_input(x)
    except UnicodeError as error:
        raise DataError(f"A sentence is not valid UTF-8 text ({error}).") from error
    if y is not None:
        pairs["label"] = _convert_labels(y, len(pairs)).array
    if "label" in pairs:
        pairs["label"] = LabelNormalizer().normalize_labels(pairs)
    return pairs


def _convert_input(x: PairsLike) -> pd.DataFrame:
    if isinstance(x, str | os.PathLike):
        return read(x)
    if isinstance(x, pd.DataFrame):
        return _convert_frame(x)
    if isinstance(x, Mapping):
        columns = dict(zip(ROLES, (x[name] for name in Columns().find_names(list(x), "The dict")), strict=False))
        if any(isinstance(column, str | bytes) or not isinstance(column, Iterable) for column in columns.values()):
            raise DataError('Each value of the dict must be a list: {"premise": ["..."], "hypothesis": ["..."]}.')
        return _convert_lists(align_columns(columns, "The dict"))
    if isinstance(x, bytes) or not isinstance(x, Iterable):
        raise DataError(
            f"Expected a DataFrame, a list of (premise, hypothesis) or a path. Received: {type(x).__name__}."
        )
    if isinstance(x, np.ndarray) and x.ndim == 2:  # the first axis of an array is the batch axis
        return _convert_rows(list(map(tuple, x.tolist())))
    return _convert_rows(x.tolist() if isinstance(x, np.ndarray) else list(x))


def _convert_frame(frame: pd.DataFrame) -> pd.DataFrame:
    header = list(frame.columns)
    if header in ([0, 1], [0, 1, 2]):
        indices = dict(zip(ROLES, range(len(header)), strict=False))
    else:
        indices = Columns().find_indices(header, "The table")
        Columns().check_label_columns(frame, functools.partial(locate, frame))
    columns = {}
    for role, index in indices.items():
        column = frame.iloc[:, index]
        if role == "label":
            columns[role] = _convert_labels(column, len(frame)).array
        elif column.dtype == TEXT_DTYPE and not column.hasnans:
            columns[role] = column.array.copy()  # a shallow copy: Arrow buffers are immutable
        else:
            columns[role] = pd.array(_convert_sentences(column.tolist(), role, frame), dtype=TEXT_DTYPE)
    pairs = pd.DataFrame(columns, copy=False)
    copy_origin(pairs, frame)
    return pairs


def _convert_rows(rows: list[Any]) -> pd.DataFrame:
    if rows and all(isinstance(row, Mapping) for row in rows):
        validator = KeyValidator(Columns())
        keys = validator.validate_batch(rows, lambda index: f"row {index + 1}")
        validator.warn_about_missing_labels()
        return _convert_frame(pd.DataFrame(rows, columns=keys, dtype=object))
    if rows and Columns().is_header(getattr(rows[0], "_fields", ())):  # named tuples, as from DataFrame.itertuples()
        return _convert_frame(pd.DataFrame(rows, dtype=object))
    if len(rows) in (2, 3) and isinstance(rows[0], str | bytes):
        raise DataError("Expected a list of pairs. Received: one pair. Wrap it in a list: [(premise, hypothesis)].")
    for row_number, row in enumerate(rows, 1):
        if not isinstance(row, _SEQUENCE_TYPES) or len(row) not in (2, 3) or len(row) != len(rows[0]):
            raise DataError(
                f"row {row_number}: all rows must be (premise, hypothesis), or all (premise, hypothesis, label). "
                f"Received: {repr(row)[:80]}. {ROWS_USAGE}"
            )
    check_orientation(rows)
    roles = ROLES[: len(rows[0]) if rows else 2]
    return _convert_lists({role: [row[index] for row in rows] for index, role in enumerate(roles)})


def _convert_lists(lists: dict[str, list[Any]]) -> pd.DataFrame:
    columns = {role: pd.array(_convert_sentences(lists[role], role), dtype=TEXT_DTYPE) for role in ROLES[:2]}
    if "label" in lists:
        columns["label"] = _convert_labels(lists["label"], len(lists["label"])).array
    return pd.DataFrame(columns, copy=False)


def _convert_sentences(values: list[Any], role: str, frame: pd.DataFrame | None = None) -> list[str]:
    if set(map(type, values)) <= {str}:
        return values
    for index, value in enumerate(values):
        if is_missing(value):
            problem = (
                'is missing. Drop the row, or use "" for a blank sentence. (pandas.read_csv parses "n/a" and "None" '
                "as missing values; data.read does not.)"
            )
        elif isinstance(value, Iterable) and not isinstance(value, str | bytes):
            problem = f"must be text. Received: {type(value).__name__}."
        else:
            continue
        raise DataError(f"{f'row {index + 1}' if frame is None else locate(frame, index)}: the {role} {problem}")
    return [format_cell(value) for value in values]


def _convert_labels(y: Iterable[object], pair_count: int) -> pd.Series:
    if isinstance(y, str | bytes | Mapping) or not isinstance(y, Iterable):
        raise DataError(f"`y` must be a list with one label for each pair. Received: y={repr(y)[:80]}.")
    if not isinstance(y, pd.Series):
        values = np.array(y if isinstance(y, pd.DataFrame | np.ndarray) else list(y), dtype=object)
        y = pd.Series((values[:, 0] if values.shape[1:] == (1,) else values).tolist(), dtype=object)
    if y.dtype == object and any(isinstance(value, _SEQUENCE_TYPES) for value in y):
        raise DataError("Each pair's label must be one name, not a list, a one-hot row or probabilities.")
    if len(y) != pair_count:
        raise DataError(f"`y` must have one label for each pair. Received: {pair_count:,} pairs but {len(y):,} labels.")
    return format_column(y)
