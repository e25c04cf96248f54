"""Tables built from dicts or JSON objects, whose keys can differ between rows."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import Any

from keras_nli.data.columns import Columns
from keras_nli.utils.errors import DataError, DataWarning


def collect_keys(records: Iterable[Iterable[Any]]) -> list[Any]:
    """Return the distinct keys of `records` in order of first occurrence."""
    return list(dict.fromkeys(key for keys in dict.fromkeys(map(tuple, records)) for key in keys))


def align_columns(columns: Mapping[str, Iterable[Any]], location: str) -> dict[str, list[Any]]:
    """Return columns as lists of equal length. They are all sequences, or all {row index: value} as pandas writes."""
    mappings = {name: column for name, column in columns.items() if isinstance(column, Mapping)}
    if len(mappings) == len(columns):
        row_keys = collect_keys(mappings.values())
        return {name: [column.get(key) for key in row_keys] for name, column in mappings.items()}
    if mappings or any(isinstance(column, Set) for column in columns.values()):
        raise DataError(f"{location}: the columns must be all lists or all mappings from row index to value.")
    lists = {name: list(column) for name, column in columns.items()}
    if len(set(map(len, lists.values()))) > 1:
        lengths = ", ".join(f"{name} has {len(column)}" for name, column in lists.items())
        raise DataError(f"{location}: the columns differ in length: {lengths}.")
    return lists


class KeyValidator:
    """Checks, batch by batch, that all records use the same key for the premise, the hypothesis and the label."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self._role_keys: dict[str, Any] = {}
        self._first_unlabeled_row: str | None = None

    def validate_batch(self, records: Sequence[Mapping[Any, Any]], locate_row: Callable[[int], str]) -> list[Any]:
        """Validate `records`, and return their distinct keys in order of first occurrence."""
        layouts = dict.fromkeys(map(tuple, records))
        indexed_records = enumerate(records)  # `layouts` is in order of first occurrence, so one scan finds them all
        for keys in layouts:
            index = next(index for index, record in indexed_records if tuple(record) == keys)
            self._validate_keys(keys, locate_row(index))
        return collect_keys(layouts)

    def warn_about_missing_labels(self) -> None:
        """Warn if only some records have the label key. Call this after the last `validate_batch`."""
        if self._first_unlabeled_row and "label" in self._role_keys:
            warnings.warn(
                f"{self._first_unlabeled_row} has no key {self._role_keys['label']!r}, though other rows do. "
                "Rows without it have no gold label.",
                DataWarning,
                stacklevel=2,
            )

    def _validate_keys(self, keys: tuple[Any, ...], location: str) -> None:
        for role in ("premise", "hypothesis"):
            if role in self._role_keys and self._role_keys[role] not in keys:
                raise DataError(
                    f"{location}: the key {self._role_keys[role]!r} is missing. Use the same keys in every row. "
                    f"Received: {list(keys)[:20]}."
                )
        indices = self._columns.find_indices(keys, location, allow_missing_label=True)
        if "label" not in indices:
            self._first_unlabeled_row = self._first_unlabeled_row or location
        for role, index in indices.items():
            if (expected := self._role_keys.setdefault(role, keys[index])) != keys[index]:
                raise DataError(
                    f"{location}: the {role} has the key {keys[index]!r}, but {expected!r} in earlier rows. "
                    "Use the same keys in every row."
                )
