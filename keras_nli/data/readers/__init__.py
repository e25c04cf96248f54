"""One module per file format. Each has `read_batches(source)`, which yields the file's rows."""

import re
import zipfile
import zlib
from collections.abc import Iterator

import pyarrow as pa

from keras_nli.data.readers import delimited, excel, json_records, parquet, rte_xml
from keras_nli.data.readers.encodings import ENCODING_USAGE
from keras_nli.data.readers.source import Batch, Source
from keras_nli.utils.errors import DataError

SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet", ".tsv", ".csv", ".txt", ".xlsx", ".xml")


def read_batches(source: Source) -> Iterator[Batch]:
    """Yield the rows of a file in any supported format, in at least one batch."""
    try:
        yield from _dispatch_by_format(source)
    except UnicodeError as error:
        raise DataError(f"Cannot decode {source.name} as {source.encoding} ({error}). {ENCODING_USAGE}") from error
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or truncated ({error})"
        raise DataError(f"Cannot read {source.name}: {cause}.") from error


def _dispatch_by_format(source: Source) -> Iterator[Batch]:
    # The content takes precedence over the suffix: OCNLI's .json is JSON Lines, and SICK's .txt is TSV.
    with source.open_binary() as file:
        magic_number = file.read(4)
    if magic_number == b"PAR1":
        return parquet.read_batches(source)
    if magic_number == b"PK\x03\x04":
        return excel.read_batches(source)
    if magic_number == b"\xd0\xcf\x11\xe0":
        raise DataError(f"{source.name} is a legacy .xls or encrypted workbook. Save it as unencrypted .xlsx or CSV.")
    with source.open_text() as file:
        prefix = file.read(4096).lstrip("\ufeff \t\n")
    if json_records.JSON_PREFIX.match(prefix) or re.search(r"\.(jsonl?|ndjson)(\.gz)?$", source.name.lower()):
        return json_records.read_batches(source)
    if prefix.startswith(("<?xml", "<!", "<entailment")) or (prefix.startswith("<") and ".xml" in source.name.lower()):
        return rte_xml.read_batches(source)
    return delimited.read_batches(source)
