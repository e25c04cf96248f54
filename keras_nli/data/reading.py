"""Reading pairs from a file, at once or in chunks."""

import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from keras_nli.data import limits
from keras_nli.data.cells import format_column
from keras_nli.data.columns import COMPETING_KEYS, Columns, normalize_column_name
from keras_nli.data.labels import LabelNames, LabelNormalizer
from keras_nli.data.origin import copy_origin, locate, record_origin, record_shards
from keras_nli.data.readers import read_batches
from keras_nli.data.readers.source import Batch, Source
from keras_nli.data.shards import warn_about_single_shard
from keras_nli.utils.errors import DataError, DataWarning
from keras_nli.utils.types import PathLike


def read(
    path: PathLike,
    *,
    premise: str | None = None,
    hypothesis: str | None = None,
    label: str | None = None,
    label_names: LabelNames | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    all_columns: bool = False,
) -> pd.DataFrame:
    """Read pairs from CSV, TSV, JSON Lines, JSON, RTE XML, xlsx or Parquet, optionally gzip-compressed.

    Args:
        path: The input file. Its format is detected from its content.
        premise: The name of the premise column, if it is not a default name.
        hypothesis: The name of the hypothesis column, if it is not a default name.
        label: The name of the label column, if it is not a default name.
        label_names: A mapping that renames labels, such as `{0: "entailment", -1: None}`.
        sheet: The worksheet, if several contain pairs.
        encoding: The text encoding. By default, it is detected.
        all_columns: Whether to append the file's other columns, as text. One whose name would compete with premise,
            hypothesis or label gets its column number as a suffix.

    Returns:
        The columns premise, hypothesis and, if the file has one, label (NaN for a pair without a gold label).

    Raises:
        DataError: The file is missing, malformed or ambiguous.
        LimitError: A row or the decompressed file exceeds its size limit.

    Example:
        >>> from pathlib import Path
        >>> from keras_nli import data
        >>> _ = Path("pairs.csv").write_text("Ticket;Reply;Label\\nI paid.;I never paid.;2\\n")
        >>> pairs = data.read("pairs.csv", premise="Ticket", hypothesis="Reply", label_names={2: "contradiction"})
        >>> pairs.to_numpy().tolist()
        [['I paid.', 'I never paid.', 'contradiction']]
    """
    column_names = {"premise": premise, "hypothesis": hypothesis, "label": label}
    return read_shards(
        [_check_path(path)],
        label_names=label_names,
        sheet=sheet,
        encoding=encoding,
        all_columns=all_columns,
        **column_names,
    )


def read_shards(
    paths: Sequence[Path],
    *,
    label_names: LabelNames | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    all_columns: bool = False,
    **column_names: str | None,
) -> pd.DataFrame:
    """Read the files of one table, in order. The options and the result are those of `read`."""
    normalizer = LabelNormalizer(label_names)
    frames, row_numbers, row_counts, has_labels, is_gold_label_column = [], [], {}, {}, False
    for path in paths:
        source = Source(path, Columns(**column_names), sheet, encoding, all_columns)
        row_counts[path.name], has_labels[path.name] = 0, False
        for batch in read_batches(source):
            frame, is_gold_label_column = _extract_pairs(source, batch, normalizer)
            frames.append(frame.join(_extract_other_columns(source, batch)) if all_columns else frame)
            row_numbers.append(batch.row_numbers)
            row_counts[path.name] += len(frame)
            has_labels[path.name] |= "label" in frame
    if len(set(has_labels.values())) > 1:
        unlabeled_name = next(name for name in has_labels if not has_labels[name])
        raise DataError(f"{unlabeled_name} has no label column, though other shards do. Use the same columns in all.")
    pairs = pd.concat(frames, ignore_index=True)
    record_origin(pairs, paths[0].name, np.concatenate(row_numbers))
    if len(paths) > 1:
        record_shards(pairs, row_counts)
    if "label" in pairs:
        pairs["label"] = normalizer.normalize_labels(pairs, is_gold_label_column=is_gold_label_column)
    if (is_blank := (pairs["premise"] == "") | (pairs["hypothesis"] == "")).any():
        location = locate(pairs, int(is_blank.argmax()))
        message = f"Pairs with a blank sentence: {is_blank.sum():,} (the first is {location})."
        warnings.warn(message, DataWarning, stacklevel=3)
    return pairs


def read_chunks(
    path: PathLike,
    *,
    premise: str | None = None,
    hypothesis: str | None = None,
    label: str | None = None,
    label_names: LabelNames | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Stream a file in bounded memory. The arguments and exceptions are those of `read`.

    Returns:
        An iterator of (pairs as from `read`, the same rows with all the file's columns). Both have the same index. A
        file with only a header yields one empty chunk.

    Example:
        >>> from pathlib import Path
        >>> from keras_nli import data
        >>> _ = Path("pairs.csv").write_text("id,premise,hypothesis\\n7,I paid.,I never paid.\\n")
        >>> [(pairs.shape, table.shape) for pairs, table in data.read_chunks("pairs.csv")]
        [((1, 2), (1, 3))]
    """
    source = Source(_check_path(path), Columns(premise, hypothesis, label), sheet, encoding, all_columns=True)
    return _iterate_chunks(source, LabelNormalizer(label_names))


def _iterate_chunks(source: Source, normalizer: LabelNormalizer) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    start_index = 0
    for batch in read_batches(source):
        pairs, is_gold_label_column = _extract_pairs(source, batch, normalizer)
        record_origin(pairs, source.name, batch.row_numbers, start_index)
        copy_origin(batch.table, pairs)
        if "label" in pairs:
            pairs["label"] = normalizer.normalize_labels(pairs, is_gold_label_column=is_gold_label_column)
        start_index += len(pairs)
        yield pairs, batch.table


def _extract_pairs(source: Source, batch: Batch, normalizer: LabelNormalizer) -> tuple[pd.DataFrame, bool]:
    """Return the pairs of `batch` with unnormalized labels, and whether the label column is named gold_label."""
    header = list(batch.table.columns)
    indices = source.columns.find_indices(header, source.name)
    source.columns.check_label_columns(batch.table, source.make_row_locator(batch.row_numbers))
    pairs = {}
    for role, index in indices.items():
        column = batch.table.iloc[:, index]
        if (is_nested := _find_nested_values(column)).any():
            row_number = batch.row_numbers[is_nested.argmax()]
            raise source.make_row_error(row_number, f"the {role} is a list or an object; it must be text.")
        try:
            pairs[role] = format_column(column).str.strip()
        except UnicodeError as error:
            raise DataError(f"{source.name}: a {role} is not valid text ({error}).") from error
    if (is_too_long := pairs["premise"].str.len() + pairs["hypothesis"].str.len() > limits.MAX_ROW_CHARACTERS).any():
        raise source.make_row_limit_error(batch.row_numbers[is_too_long.argmax()])
    if batch.class_names:
        pairs["label"] = normalizer.apply_class_names(pairs["label"], batch.class_names, source.name)
    return pd.DataFrame(pairs), "label" in indices and normalize_column_name(header[indices["label"]]) == "goldlabel"


def _extract_other_columns(source: Source, batch: Batch) -> pd.DataFrame:
    """Return the columns of `batch` that have no role, under names that `as_pairs` does not select for one."""
    role_indices = source.columns.find_indices(list(batch.table.columns), source.name).values()
    try:
        columns = {
            f"{name} ({index + 1})" if normalize_column_name(name) in COMPETING_KEYS else name: format_column(column)
            for index, (name, column) in enumerate(batch.table.items())
            if index not in role_indices
        }
    except UnicodeError as error:
        raise DataError(f"{source.name}: a cell is not valid text ({error}).") from error
    return pd.DataFrame(columns, batch.table.index)


def _find_nested_values(column: pd.Series) -> np.ndarray:
    """Return a mask of the values that are lists or objects."""
    value_types = set(map(type, column.to_numpy())) if column.dtype == object else ()
    if nested_types := [value_type for value_type in value_types if issubclass(value_type, list | dict)]:
        return column.map(type).isin(nested_types).to_numpy()
    is_nested = isinstance(column.dtype, pd.ArrowDtype) and pa.types.is_nested(column.dtype.pyarrow_dtype)
    return column.notna().to_numpy() & is_nested


def _check_path(path: PathLike) -> Path:
    """Return `path`, which must be a regular file. Warn if it is one of several shards."""
    path = Path(path).expanduser()
    if os.path.isdir(path):  # noqa: PTH112 - unlike pathlib, this does not raise for a name that is too long
        raise DataError(f"{path} is a directory. Pass one of its files, or pass the directory to data.resolve.")
    if not os.path.exists(path):  # noqa: PTH110
        raise DataError(f"There is no file {str(path)[:200]!r}.")
    if not path.is_file():
        raise DataError(f"{path} is a pipe or a device, which can be read only once. Save it to a file first.")
    warn_about_single_shard(path)
    return path
