"""Precomputed teacher labels, in a directory of Parquet files.

A shard has the columns `premise`, `hypothesis` and `p_LABEL` for each label, as `keras-nli predict` writes them. The
columns `NAME/p_LABEL` are the targets of an extra head. A head's cells are empty in the rows that it has no target for.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from keras_nli.text.ids import SIDES
from keras_nli.utils.errors import DataError
from keras_nli.utils.types import PathLike


class TeacherLabels(NamedTuple):
    """`probabilities` is (pairs, 1 + extra heads, labels), and all zero where a head has no target."""

    pairs: pd.DataFrame
    probabilities: np.ndarray
    extra_head_names: tuple[str, ...]


def list_shards(directory: PathLike) -> list[Path]:
    return sorted(Path(directory).expanduser().glob("[!.]*.parquet"))


def read_label_names(directory: PathLike) -> tuple[str, ...]:
    """Return the labels of the first head, from the first shard's columns."""
    with _reject_invalid_parquet(path := list_shards(directory)[0]):
        return tuple(name.removeprefix("p_") for name in pq.read_schema(path).names if name.startswith("p_"))


@contextmanager
def _reject_invalid_parquet(path: Path) -> Iterator[None]:
    try:
        yield
    except pa.ArrowException as error:
        raise DataError(f"{path} is not a valid Parquet file: {error}") from error


def read_shard(path: Path, labels: Sequence[str]) -> TeacherLabels:
    with _reject_invalid_parquet(path):
        table = pd.read_parquet(path)
    suffix = f"/p_{labels[0]}"
    head_names = tuple(sorted(column.removesuffix(suffix) for column in table.columns if column.endswith(suffix)))
    if invalid_names := [name for name in head_names if not name.isidentifier()]:
        raise DataError(
            f"{path}: a head's name may have only letters, digits and underscores. Received: {invalid_names[0]!r}."
        )
    columns = [f"{prefix}p_{label}" for prefix in ("", *(f"{name}/" for name in head_names)) for label in labels]
    if missing_columns := [column for column in (*SIDES, *columns) if column not in table]:
        raise DataError(
            f"{path} lacks the columns {', '.join(missing_columns)}. Expected premise, hypothesis and a probability "
            "for each of the student's labels, as `keras-nli predict --out FILE.parquet` writes them."
        )
    probabilities = table[columns].apply(pd.to_numeric, errors="coerce").to_numpy(np.float32, na_value=np.nan)
    probabilities = probabilities.reshape(len(table), 1 + len(head_names), len(labels))
    is_empty = np.all(table[columns].isna().to_numpy().reshape(probabilities.shape), axis=2)
    is_valid = is_empty | ((probabilities >= 0).all(axis=2) & (np.abs(probabilities.sum(axis=2) - 1) < 1e-2))
    if not is_valid.all():
        row = int(is_valid.all(axis=1).argmin())
        raise DataError(
            f"{path}, row {row + 1}: each head's probabilities for {', '.join(labels)} must sum to 1. "
            f"Received: {probabilities[row].tolist()}."
        )
    target_rows = np.flatnonzero(~np.all(is_empty, axis=1))
    return TeacherLabels(table[list(SIDES)].iloc[target_rows], np.nan_to_num(probabilities[target_rows]), head_names)


def read_shards(directory: PathLike, labels: Sequence[str]) -> TeacherLabels:
    paths = list_shards(directory)
    if not paths:
        raise DataError(f"`teacher` must be a model or a directory of .parquet files. Received: teacher={directory}.")
    shards = [read_shard(path, labels) for path in paths]
    for path, shard in zip(paths, shards, strict=True):
        if shard.extra_head_names != shards[0].extra_head_names:
            raise DataError(
                f"All shards must have the same extra heads. {paths[0]} has {list(shards[0].extra_head_names)}, and "
                f"{path} has {list(shard.extra_head_names)}."
            )
    pairs = pd.concat([shard.pairs for shard in shards], ignore_index=True)
    return TeacherLabels(pairs, np.concatenate([shard.probabilities for shard in shards]), shards[0].extra_head_names)
