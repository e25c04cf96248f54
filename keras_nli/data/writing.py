"""Streaming, atomic output of tables."""

import csv
import functools
import gzip
import io
import itertools
import json
import math
import re
import sys
import tempfile
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa

from keras_nli.data.cells import convert_to_json_value, format_cell, format_column, is_missing
from keras_nli.utils.atomic import atomic_write
from keras_nli.utils.errors import DataError, DataWarning, LimitError, StorageError
from keras_nli.utils.types import PathLike

if TYPE_CHECKING:
    from openpyxl.worksheet.worksheet import Worksheet

# Matches text that a spreadsheet evaluates as a formula. A single sign and a negative number are not formulas.
_FORMULA_PREFIX = re.compile(r"(?!-\d+([.,]\d+)?([eE][+-]?\d+)?\Z|[+-]\Z)\s*[=+\-@]")
_TERMINAL_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# Matches characters that are invalid in XML, and the underscore of literal text in Excel's escape syntax, _xHHHH_.
_EXCEL_ESCAPE_PATTERN = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_MAX_EXCEL_ROWS, _MAX_EXCEL_CELL_CHARACTERS = 1_048_576, 32_767

Chunks = Iterator[pd.DataFrame]


def write_chunks(chunks: Iterable[pd.DataFrame], path: PathLike | None) -> None:
    """Write a sequence of tables to one file, atomically.

    Args:
        chunks: Tables with the same columns.
        path: The output file, whose suffix selects the format. None writes CSV to standard output.

    Raises:
        StorageError: The suffix is not supported, or the write fails.
        LimitError: The table exceeds the limits of the xlsx format.

    Example:
        >>> from keras_nli import data
        >>> data.write_chunks([data.load("sample").test] * 2, "pairs.jsonl")
        >>> data.read("pairs.jsonl").shape
        (180, 3)
    """
    if path is None:
        if isinstance(sys.stdout, io.TextIOWrapper):  # redirected output is UTF-8 regardless of the locale
            sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
        _write_delimited(_check_columns(chunks), sys.stdout, ",", "\n")
        return
    path = Path(path).expanduser()
    writers: dict[str, Callable[[Chunks, Path], None]] = {
        ".csv": functools.partial(_write_delimited_file, separator=","),
        ".tsv": functools.partial(_write_delimited_file, separator="\t"),
        ".jsonl": _write_json_lines,
        ".json": _write_json_array,
    }
    writers |= {f"{suffix}.gz": writer for suffix, writer in writers.items()} | {
        ".xlsx": _write_excel,
        ".parquet": _write_parquet,
    }
    write_file = next((writer for suffix, writer in writers.items() if path.name.lower().endswith(suffix)), None)
    if write_file is None or path.is_dir():
        raise StorageError(f"Cannot write {path}: expected a file name that ends in {', '.join(writers)}.")
    try:
        with atomic_write(path) as temporary_path:
            write_file(_check_columns(chunks), temporary_path)
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror or error}. Any earlier file is unchanged.") from error


def _check_columns(chunks: Iterable[pd.DataFrame]) -> Chunks:
    header = None
    for chunk in chunks:
        header = list(chunk.columns) if header is None else header
        if list(chunk.columns) != header or len(set(header)) < len(header):
            raise DataError(
                f"`chunks` must have the same, distinct columns. Received: {header} and {list(chunk.columns)}."
            )
        yield chunk


def _open_text(path: Path, encoding: str) -> IO[str]:
    open_file: Callable[..., IO[str]] = gzip.open if path.suffix.lower() == ".gz" else open
    return open_file(path, "wt", encoding=encoding, errors="backslashreplace", newline="")


def _write_delimited_file(chunks: Chunks, path: Path, separator: str) -> None:
    with _open_text(path, "utf-8-sig") as file:  # without a byte-order mark, Excel assumes the code page
        _write_delimited(chunks, file, separator, "\r\n")


def _write_delimited(chunks: Chunks, file: IO[str], separator: str, line_terminator: str) -> None:
    writer = csv.writer(file, delimiter=separator, lineterminator=line_terminator)
    is_terminal, escaped_count = file.isatty(), 0

    def escape_cells(texts: Iterable[str]) -> list[str]:
        nonlocal escaped_count
        if is_terminal:
            texts = (_TERMINAL_CONTROL.sub(lambda match: repr(match[0])[1:-1], text) for text in texts)
        # csv quotes a carriage return only if `line_terminator` contains it. An unquoted one would start a row.
        if line_terminator == "\n":
            texts = (text.replace("\r\n", "\n").replace("\r", "\n") for text in texts)
        cells = list(texts)
        for index in itertools.compress(itertools.count(), map(_FORMULA_PREFIX.match, cells)):
            cells[index] = f"'{cells[index]}"
            escaped_count += 1
        return cells

    for chunk_index, chunk in enumerate(chunks):
        if chunk_index == 0:
            writer.writerow(escape_cells(map(str, chunk.columns)))
        writer.writerows(
            zip(*(escape_cells(map(format_cell, _list_values(column))) for _, column in chunk.items()), strict=True)
        )
        file.flush()
    if escaped_count:
        warnings.warn(
            f"Cells that start with =, +, - or @ were escaped with a leading apostrophe, so that a spreadsheet does "
            f"not run them as formulas: {escaped_count:,}. The .xlsx, .jsonl and .parquet formats need no escaping.",
            DataWarning,
            stacklevel=2,
        )


def _list_values(column: pd.Series) -> list[Any]:
    """Return `column` as Python values, with None for missing values."""
    if column.dtype == "float32":  # converted through the shortest decimal representation: 0.1, not 0.10000000149011612
        column = pd.Series(column.to_numpy().astype(str).astype(float))
    return column.astype(object).where(column.notna(), None).tolist()


def _iterate_rows(chunk: pd.DataFrame) -> Iterator[tuple[Any, ...]]:
    return zip(*(_list_values(column) for _, column in chunk.items()), strict=True)


def _encode_json_objects(chunks: Chunks) -> Iterator[str]:
    encode_record = json.JSONEncoder(ensure_ascii=False, default=convert_to_json_value).encode
    for chunk in chunks:
        names = list(map(str, chunk.columns))
        yield from (encode_record(dict(zip(names, row, strict=True))) for row in _iterate_rows(chunk))


def _write_json_lines(chunks: Chunks, path: Path) -> None:
    with _open_text(path, "utf-8") as file:
        file.writelines(f"{line}\n" for line in _encode_json_objects(chunks))


def _write_json_array(chunks: Chunks, path: Path) -> None:
    with _open_text(path, "utf-8") as file:
        file.write("[")
        file.writelines(f"{',' if index else ''}\n{line}" for index, line in enumerate(_encode_json_objects(chunks)))
        file.write("\n]\n")


@contextmanager
def _create_sheet(path: Path) -> Iterator["Worksheet"]:
    """Yield a write-only worksheet, and save its workbook as `path`. An error leaves no open or temporary file."""
    import openpyxl
    from openpyxl.writer.excel import ExcelWriter

    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet("pairs")
    try:
        yield sheet
        sheet.close()
        # `workbook.save` leaves the archive open after an error, and its finalizer then prints a traceback.
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            ExcelWriter(workbook, archive).save()
    except BaseException as error:
        # openpyxl has no public API to discard a sheet, which it streams to a file in the temporary directory.
        for release_resource in (sheet.close, lambda: sheet._writer.close(), lambda: sheet._writer.cleanup()):
            with suppress(Exception):
                release_resource()
        if type(error).__name__ == "SerialisationError":  # lxml, if installed, reports I/O errors as this type
            raise OSError(f"I/O error in {tempfile.gettempdir()} ({error})") from error
        raise


def _write_excel(chunks: Chunks, path: Path) -> None:
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import TIME_TYPES

    row_count = 0

    def make_cell(value: object) -> object:
        # Excel keeps 15 digits of a number, which would change a long identifier, and does not support time zones.
        is_number = math.isfinite(value) if isinstance(value, float) else isinstance(value, int) and abs(value) < 10**15
        if is_missing(value) or is_number or (isinstance(value, TIME_TYPES) and not getattr(value, "tzinfo", None)):
            return value
        text = _EXCEL_ESCAPE_PATTERN.sub(lambda match: f"_x{ord(match[0]):04X}_", format_cell(value))
        if len(text) > _MAX_EXCEL_CELL_CHARACTERS:
            raise LimitError(f"{path.name}, row {row_count}: xlsx allows 32,767 characters per cell. Write a .csv.")
        text_cell = WriteOnlyCell(sheet, text)
        text_cell.data_type = "s"  # by default, openpyxl stores "=..." as a formula and "#N/A" as an error
        return text_cell

    with _create_sheet(path) as sheet:
        for chunk in chunks:
            for row in [*([] if row_count else [tuple(chunk.columns)]), *_iterate_rows(chunk)]:
                row_count += 1
                if row_count > _MAX_EXCEL_ROWS:
                    raise LimitError(f"xlsx allows {_MAX_EXCEL_ROWS:,} rows per sheet. Write a .csv or .parquet.")
                sheet.append([make_cell(value) for value in row])


def _write_parquet(chunks: Chunks, path: Path) -> None:
    import pyarrow.parquet as pq

    def convert_chunk(chunk: pd.DataFrame) -> pa.Table:
        # A column of Python objects may have numbers in one chunk and strings in the next, so it is stored as text.
        arrays = [
            pa.array(format_column(column).where(column.notna()) if column.dtype == object else column)
            for _, column in chunk.items()
        ]
        return pa.table(arrays, names=list(map(str, chunk.columns)))

    first_table = convert_chunk(next(chunks, pd.DataFrame()))
    with pq.ParquetWriter(path, first_table.schema) as writer:
        writer.write_table(first_table)
        for chunk in chunks:
            writer.write_table(convert_chunk(chunk).cast(first_table.schema))
