"""Conversion of cell values of any type to text."""

import datetime
import json

import numpy as np
import pandas as pd

TEXT_DTYPE = pd.StringDtype("pyarrow", na_value=np.nan)


def is_missing(value: object) -> bool:
    is_nan = isinstance(value, float | np.floating) and value != value
    return bool(is_nan) or value is None or value is pd.NA or value is pd.NaT


def format_cell(value: object) -> str:
    """Return `value` as text: 1.0 is "1", bytes are decoded as UTF-8, and a missing value is ""."""
    if isinstance(value, str):
        return value
    if is_missing(value):
        return ""
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, float | np.floating):
        return str(value).removesuffix(".0")
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, list | dict | np.ndarray):
        return json.dumps(value, ensure_ascii=False, default=convert_to_json_value)
    return str(value)


def convert_to_json_value(value: object) -> object:
    """Return a JSON-serializable equivalent of a `value` that `json` does not support."""
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else format_cell(value)


def format_column(column: pd.Series) -> pd.Series:
    """Apply `format_cell` to `column`, and return Arrow-backed strings."""
    if column.dtype != object and pd.api.types.is_string_dtype(column.dtype):
        return column.astype(TEXT_DTYPE).fillna("")
    texts = [value if type(value) is str else format_cell(value) for value in column.tolist()]
    return pd.Series(texts, index=column.index, dtype=TEXT_DTYPE)
