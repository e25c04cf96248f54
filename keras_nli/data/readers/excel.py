"""Excel workbooks (.xlsx)."""

import functools
import itertools
import posixpath
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, NamedTuple
from xml.etree.ElementTree import ParseError

from keras_nli.data import limits
from keras_nli.data.archives import check_uncompressed_size
from keras_nli.data.cells import format_cell
from keras_nli.data.columns import normalize_column_name
from keras_nli.data.readers.header import Header
from keras_nli.data.readers.source import Batch, NumberedRow, Source, build_table, group_rows
from keras_nli.utils.errors import DataError, make_unknown_name_error

if TYPE_CHECKING:
    from openpyxl import Workbook
    from openpyxl.worksheet.worksheet import Worksheet

_MERGE_CELL_TAG = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')


class _MergedRange(NamedTuple):
    """Inclusive bounds, counted from 1."""

    left: int
    top: int
    right: int
    bottom: int


class _SheetTable(NamedTuple):
    sheet: "Worksheet"
    merged_ranges: list[_MergedRange]
    top_rows: list[list[str]]
    header_row: int


def read_batches(source: Source) -> Iterator[Batch]:
    with ExitStack() as exit_stack:
        try:
            table = _find_table(source, _open_workbook(source, exit_stack, data_only=False))
            header = _build_header(source, table)
            rows = _read_values(
                source, table.sheet, lambda: _open_workbook(source, exit_stack, data_only=True)[table.sheet.title]
            )
            for row_numbers, cells in group_rows(_read_data_rows(source, table, header, rows)):
                yield Batch(row_numbers, build_table(header.names, cells, object))
        except ParseError as error:
            raise DataError(f"Cannot read {source.name}: it is damaged ({error}).") from error


def _open_workbook(source: Source, exit_stack: ExitStack, *, data_only: bool) -> "Workbook":
    import openpyxl

    file = exit_stack.enter_context(source.open_binary())
    with zipfile.ZipFile(file) as archive:
        check_uncompressed_size(archive.infolist(), source.name)
        if "xl/workbook.xml" not in archive.namelist():
            raise DataError(
                f"{source.name} is a zip archive but not an .xlsx workbook. Extract it, or save it as .xlsx."
            )
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which do not affect values
            workbook = openpyxl.load_workbook(file, read_only=True, data_only=data_only, keep_links=False)
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(f"Cannot read {source.name}: it is damaged ({error}).") from error
    for sheet in workbook.worksheets:
        sheet.reset_dimensions()  # some programs declare a wrong size, at which openpyxl would stop
    return workbook


def _find_table(source: Source, workbook: "Workbook") -> _SheetTable:
    """Return the table of the only sheet that has pairs."""
    if source.sheet is None:
        sheets = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
    elif not (sheets := [sheet for sheet in workbook.worksheets if sheet.title.lower() == str(source.sheet).lower()]):
        raise make_unknown_name_error(f"sheet of {source.name}", source.sheet, workbook.sheetnames)
    tables, candidates = [], []
    for sheet in sheets:
        merged_ranges = _read_merged_ranges(source, sheet.title)
        values = map(list, itertools.islice(sheet.iter_rows(values_only=True), limits.MAX_ROWS_ABOVE_HEADER + 1))
        rows = [[format_cell(value).strip() for value in row] for row in _fill_merged_cells(values, merged_ranges)]
        candidates += rows
        if row_number := next(
            (row_number for row_number, row in enumerate(rows, 1) if source.columns.is_header(row)), 0
        ):
            tables.append(_SheetTable(sheet, merged_ranges, rows, row_number))
    if not tables:
        raise source.columns.make_header_error(candidates, source.name)
    if len(tables) > 1:
        raise DataError(
            f"{source.name} has pairs on the sheets {', '.join(repr(table.sheet.title) for table in tables)}. "
            'Select one with sheet="NAME" in data.read, or --sheet NAME on the command line.'
        )
    return tables[0]


def _build_header(source: Source, table: _SheetTable) -> Header:
    """Return the header, which extends over several rows if the name of a sentence column is merged vertically."""
    first_row = table.header_row
    rows = table.top_rows[first_row - 1 :]
    column_count = max(column for row in rows for column, cell in enumerate(row, 1) if cell)
    rows = [(row + [""] * column_count)[:column_count] for row in rows]
    indices = source.columns.find_indices(rows[0], source.name, allow_missing_label=True)
    merged_bottoms = [
        merged_range.bottom
        for merged_range in table.merged_ranges
        if merged_range.top <= first_row <= merged_range.bottom and merged_range.left - 1 in indices.values()
    ]
    last_row = max([first_row, *merged_bottoms])
    names = [
        max(cells, key=lambda cell: (normalize_column_name(cell) in source.columns.candidate_keys, bool(cell)))
        for cells in zip(*rows[: last_row - first_row + 1], strict=True)
    ]
    header = Header(source, names, last_row)
    header.warn_about_rows_above(table.top_rows[: first_row - 1])
    return header


def _read_values(
    source: Source, sheet: "Worksheet", open_result_sheet: Callable[[], "Worksheet"]
) -> Iterator[list[Any]]:
    """Yield each row's values. openpyxl returns either formulas or results, so results need a second reader."""
    from openpyxl.utils.escape import unescape

    result_rows = None
    for row_number, row in enumerate(sheet.iter_rows(), 1):
        values = [unescape(cell.value) if cell.data_type in ("s", "str") and cell.value else cell.value for cell in row]
        if formula_indices := [index for index, cell in enumerate(row) if cell.data_type == "f"]:
            result_rows = result_rows or enumerate(open_result_sheet().iter_rows(), 1)
            results = next(cells for result_row_number, cells in result_rows if result_row_number == row_number)
            for index in formula_indices:
                # Text such as "=> x" from a script, or "- item" typed in Excel, is a formula without a valid result.
                result = results[index]
                if result.data_type != "e" and (result.value is not None or result.data_type == "str"):
                    values[index] = result.value
                else:
                    source.warn_about_row(
                        row_number, "a formula with no result, or with an error, is read as its text."
                    )
        yield values


def _find_sheet_member(archive: zipfile.ZipFile, title: str) -> str:
    """Return the archive member that stores the sheet named `title`."""
    from defusedxml.ElementTree import fromstring

    sheets = fromstring(archive.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet")
    attributes = next(sheet.attrib for sheet in sheets if sheet.get("name") == title)
    relationship_id = next(value for name, value in attributes.items() if name.endswith("}id"))
    targets = {item.get("Id"): item.get("Target") for item in fromstring(archive.read("xl/_rels/workbook.xml.rels"))}
    return posixpath.normpath(posixpath.join("/xl", targets[relationship_id])).lstrip("/")


def _read_merged_ranges(source: Source, title: str) -> list[_MergedRange]:
    """Scan the XML of the sheet named `title`, since openpyxl's streaming reader does not report merged ranges."""
    from openpyxl.utils import range_boundaries

    references: set[bytes] = set()
    with (
        source.open_binary() as workbook_file,
        zipfile.ZipFile(workbook_file) as archive,
        archive.open(_find_sheet_member(archive, title)) as file,
    ):
        previous_suffix = b""
        for block in iter(functools.partial(file.read, 1 << 20), b""):
            references.update(_MERGE_CELL_TAG.findall(previous_suffix + block))
            previous_suffix = block[-64:]
    return [_MergedRange(*range_boundaries(reference.decode())) for reference in sorted(references)]


def _fill_merged_cells(rows: Iterable[list[Any]], merged_ranges: list[_MergedRange]) -> Iterator[list[Any]]:
    """Copy a vertically merged cell, such as a premise with several hypotheses, into each of its non-empty rows."""
    ranges_by_top: dict[int, list[_MergedRange]] = {}
    for merged_range in merged_ranges:
        ranges_by_top.setdefault(merged_range.top, []).append(merged_range)
    active_ranges: dict[int, tuple[int, Any]] = {}
    for row_number, row in enumerate(rows, 1):
        for index, (bottom, value) in active_ranges.items():
            if row_number <= bottom and any(cell is not None for cell in row):
                row += [None] * (index + 1 - len(row))
                row[index] = value
        for merged_range in ranges_by_top.get(row_number, ()):
            if merged_range.left <= len(row):
                active_ranges[merged_range.left - 1] = merged_range.bottom, row[merged_range.left - 1]
        yield row


def _read_data_rows(
    source: Source, table: _SheetTable, header: Header, rows: Iterator[list[Any]]
) -> Iterator[NumberedRow[list[Any]]]:
    column_count = len(header.names)
    # Columns under a horizontally merged name must be empty, since only the first one is read.
    spanning_ranges = [
        merged_range
        for merged_range in table.merged_ranges
        if merged_range.top <= header.last_row and merged_range.bottom >= table.header_row
        if merged_range.left - 1 in header.indices.values()
        if table.top_rows[merged_range.top - 1][merged_range.left - 1 : merged_range.left]
        == [header.names[merged_range.left - 1]]
    ]
    data_rows = itertools.islice(_fill_merged_cells(rows, table.merged_ranges), header.last_row, None)
    for row_number, row in enumerate(data_rows, header.last_row + 1):
        if any(row[column_count:]):
            source.warn_about_row(row_number, "cells to the right of the table are ignored.")
        row = (row + [None] * column_count)[:column_count]
        texts = [format_cell(value).strip() for value in row]
        if not any(texts) or header.is_header_row(row_number, texts):
            continue
        for merged_range in spanning_ranges:
            if any(texts[merged_range.left : merged_range.right]):
                raise source.make_row_error(
                    row_number,
                    f"the header cell {header.names[merged_range.left - 1]!r} is merged across several columns "
                    "that have values. Unmerge it, and name each column.",
                )
        yield row_number, sum(map(len, texts)), row
