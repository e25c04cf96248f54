"""JSON objects: detection of duplicate keys, and extraction of records from an object that contains a whole table."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

from keras_nli.data.readers.source import Source
from keras_nli.data.records import align_columns
from keras_nli.utils.errors import DataError


class DuplicateKeyObject(dict[str, Any]):
    """A JSON object in which `duplicate_keys` occur more than once. As in `json`, the last value is kept."""

    def __init__(self, items: list[tuple[str, Any]]) -> None:
        super().__init__(items)
        self.duplicate_keys = {key for key, count in Counter(key for key, _ in items).items() if count > 1}


def _build_object(items: list[tuple[str, Any]]) -> dict[str, Any]:
    return mapping if len(mapping := dict(items)) == len(items) else DuplicateKeyObject(items)


DECODER = json.JSONDecoder(strict=False, object_pairs_hook=_build_object)  # strict mode rejects a tab in a string


def check_duplicate_keys(value: object, keys: Iterable[str], location: str) -> None:
    """Raise `DataError` if `value` is a JSON object in which one of `keys` occurs more than once."""
    if isinstance(value, DuplicateKeyObject) and (duplicates := value.duplicate_keys.intersection(keys)):
        raise DataError(f"{location}: an object has the duplicate key {min(duplicates)!r}. Remove or rename one.")


def extract_records(source: Source, document: dict[str, Any]) -> Iterable[Any]:
    """Return the records of a wrapped array, a dict of columns, or a layout of `DataFrame.to_json`."""
    is_header = source.columns.is_header
    columns = {key: value for key, value in document.items() if isinstance(value, list | dict)}
    if is_header(list(columns)):  # orient="columns", which is pandas' default, or a dict of lists
        role_keys = source.columns.find_names(list(columns), source.name)
        check_duplicate_keys(document, role_keys, source.name)
        for key in role_keys:
            check_duplicate_keys(columns[key], columns[key], f"{source.name}, column {key!r}")
        return _zip_records(source, list(columns), zip(*align_columns(columns, source.name).values(), strict=True))
    names, rows = document.get("columns"), document.get("data")
    if isinstance(names, list) and isinstance(rows, list) and not any(isinstance(row, dict) for row in rows):
        source.columns.find_indices(names := list(map(str, names)), source.name)  # orient="split"
        check_duplicate_keys(document, ("columns", "data"), source.name)
        return _zip_records(source, names, rows)
    first_value = next(iter(document.values()))
    if isinstance(first_value, dict) and is_header(list(first_value)):  # orient="index"
        check_duplicate_keys(document, document, source.name)
        return document.values()
    # An array inside the object, as with orient="table".
    arrays = {
        key: rows for key, rows in columns.items() if isinstance(rows, list) and rows and isinstance(rows[0], dict)
    }
    table_keys = [key for key, rows in arrays.items() if is_header(list(rows[0]))]
    if not table_keys:
        candidates = [list(rows[0]) for rows in arrays.values()] or [list(document)]
        raise source.columns.make_header_error(candidates, source.name)
    if len(table_keys) > 1:
        raise DataError(f"{source.name} has pairs under each of {table_keys}. Save each array as a separate file.")
    check_duplicate_keys(document, table_keys, source.name)
    return arrays[table_keys[0]]


def _zip_records(source: Source, names: list[str], rows: Iterable[Any]) -> Iterable[dict[str, Any]]:
    for row_number, row in enumerate(rows, 1):
        if not isinstance(row, list | tuple) or len(row) != len(names):
            raise source.make_row_error(
                row_number, f"expected an array of {len(names)} values. Received: {repr(row)[:60]}."
            )
        yield dict(zip(names, row, strict=True))
