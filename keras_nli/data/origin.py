"""The source file and row of each pair, for error messages.

A table from a file is indexed from 0. Its `attrs` map each index value to a row of the file, and pandas preserves both
through filtering. The index is named so that `reset_index`, which invalidates the mapping, can be detected.
"""

import base64
import zlib
from collections.abc import Mapping

import numpy as np
import pandas as pd

_INDEX_NAME = "pair"
_ATTRIBUTE_NAME = "keras_nli.origin"


def record_origin(pairs: pd.DataFrame, file_name: str, row_numbers: np.ndarray, start_index: int = 0) -> None:
    """Index `pairs` from `start_index`, and record that they are these `row_numbers` of `file_name`."""
    pairs.index = pd.RangeIndex(start_index, start_index + len(pairs), name=_INDEX_NAME)
    # Stored as a string, because pandas deep-copies attrs in every operation and writes them to Parquet as JSON.
    deltas = zlib.compress(np.diff(row_numbers, prepend=0).astype("<i4").tobytes(), 1)
    pairs.attrs[_ATTRIBUTE_NAME] = {"file": file_name, "first": start_index, "steps": base64.b64encode(deltas).decode()}


def record_shards(pairs: pd.DataFrame, row_counts: Mapping[str, int]) -> None:
    """Record, after `record_origin`, that `pairs` are the concatenation of files with these names and row counts."""
    pairs.attrs[_ATTRIBUTE_NAME]["shards"] = dict(row_counts)


def copy_origin(pairs: pd.DataFrame, source: pd.DataFrame) -> None:
    """Copy the index and the origin of `source` to `pairs`, which has the same rows."""
    pairs.index = source.index
    if _ATTRIBUTE_NAME in source.attrs:
        pairs.attrs[_ATTRIBUTE_NAME] = source.attrs[_ATTRIBUTE_NAME]


def locate(pairs: pd.DataFrame, position: int) -> str:
    """Return the file name and row number of `pairs.iloc[position]`, or only its row number if it is not from a file.

    Example:
        >>> from keras_nli import data
        >>> data.locate(data.load("sample").test[10:], 0)
        'test.tsv, row 12'
    """
    if not pd.api.types.is_integer_dtype(pairs.index) or pairs.index.name not in (None, _INDEX_NAME):
        return f"row {position + 1}"
    index_value = int(pairs.index[position])
    origin = pairs.attrs.get(_ATTRIBUTE_NAME)
    if origin and pairs.index.name == _INDEX_NAME:
        deltas = np.frombuffer(zlib.decompress(base64.b64decode(origin["steps"])), "<i4")
        if 0 <= (offset := index_value - origin["first"]) < len(deltas):
            row_counts = origin.get("shards", {origin["file"]: len(deltas)})
            file_name = list(row_counts)[np.searchsorted(np.cumsum(list(row_counts.values())), offset, "right")]
            return f"{file_name}, row {deltas[: offset + 1].sum()}"
    return f"row {index_value + 1}"
