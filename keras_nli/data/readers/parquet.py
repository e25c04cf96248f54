"""Parquet. Columns other than the premise, hypothesis and label keep their types."""

import json
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from keras_nli.data.columns import normalize_column_name
from keras_nli.data.readers.source import MAX_BATCH_ROWS, Batch, Source


def read_batches(source: Source) -> Iterator[Batch]:
    import pyarrow.parquet as pq

    with source.open_binary() as file, pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False) as parquet:
        names = parquet.schema_arrow.names
        indices = source.columns.find_indices(names, source.name)
        label_name = names[indices["label"]] if "label" in indices else None
        class_names = _read_class_names(parquet.schema_arrow.metadata or {}, label_name)
        candidates = [name for name in names if normalize_column_name(name) in source.columns.candidate_keys]
        selected_names = names if source.all_columns else candidates
        batches = parquet.iter_batches(MAX_BATCH_ROWS, columns=selected_names)
        first_row = 1
        for batch in batches if parquet.metadata.num_rows else [parquet.schema_arrow.empty_table()]:
            table = batch.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
            yield Batch(np.arange(first_row, first_row + len(table)), table, class_names)
            first_row += len(table)


def _read_class_names(metadata: Mapping[bytes, bytes], column: str | None) -> list[str]:
    """Return the names of the Hugging Face `ClassLabel` feature of `column`, or [] if it has none."""
    try:
        return list(json.loads(metadata[b"huggingface"])["info"]["features"][column]["names"])
    except (KeyError, TypeError, ValueError):
        return []
