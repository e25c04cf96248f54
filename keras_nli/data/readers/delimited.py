"""CSV and TSV, with detection of the separator, the header row and the quoting convention.

`pandas.read_csv` requires one quoting convention in advance, and merges rows without an error if it is the wrong one.
Spreadsheets quote TSV cells, whereas quotation marks in the TSV files of corpora are literal.
"""

import csv
import itertools
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing

from keras_nli.data import limits
from keras_nli.data.cells import TEXT_DTYPE
from keras_nli.data.readers.header import Header
from keras_nli.data.readers.row_checks import RowChecker
from keras_nli.data.readers.source import Batch, NumberedRow, Source, build_table, group_rows

_SEPARATORS = "\t,;|"
_SAMPLE_LINE_COUNT = 2000
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"')


def read_batches(source: Source) -> Iterator[Batch]:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * limits.MAX_ROW_CHARACTERS))
    with closing(source.read_lines()) as lines:
        header, separator = _find_header(source, lines)
        for row_numbers, rows in group_rows(_read_rows(source, lines, header, separator)):
            yield Batch(row_numbers, build_table(header.names, rows, TEXT_DTYPE))


def _find_header(source: Source, lines: Iterator[str]) -> tuple[Header, str]:
    """Return the first line that names a premise and a hypothesis, and its separator. Titles may precede it."""
    candidates: dict[str, list[list[str]]] = {separator: [] for separator in _SEPARATORS}
    for row_number, line in enumerate(itertools.islice(lines, limits.MAX_ROWS_ABOVE_HEADER + 1), 1):
        for separator in _SEPARATORS:
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
            if source.columns.is_header(cells):
                header = Header(source, cells, row_number)
                header.warn_about_rows_above(candidates[separator])
                return header, separator
            candidates[separator].append(cells[:100])
    rows = [row for line_rows in zip(*candidates.values(), strict=True) for row in line_rows]
    raise source.columns.make_header_error(rows, source.name)


def _read_rows(
    source: Source, lines: Iterator[str], header: Header, separator: str
) -> Iterator[NumberedRow[tuple[str, ...]]]:
    column_count, checker = len(header.names), RowChecker(source, header, separator)
    lookahead = deque(itertools.islice(lines, _SAMPLE_LINE_COUNT if separator == "\t" else 0))
    uses_quoting = not _has_literal_quotes(lookahead, column_count)
    blank_characters = separator + " \t\n\xa0"
    premise_index, hypothesis_index = header.indices["premise"], header.indices["hypothesis"]
    max_name_length, first_row = header.max_name_length, header.last_row + 1
    for row_number in itertools.count(first_row):
        line = text = lookahead.popleft() if lookahead else next(lines, "")
        if not line:
            break
        if '"' in line and (uses_quoting or line.count(separator) != column_count - 1):
            cells = _parse_quoted_row(source, row_number, line, lines, lookahead, separator, column_count)
            text = "".join(cells)
            if "\n" in text:
                checker.check_multiline_row(row_number, cells)
        else:
            cells = line.removesuffix("\n").split(separator)
        if text[:1] in blank_characters and not text.strip(blank_characters):
            continue
        if len(cells) != column_count:
            if header.is_header_row(row_number, cells + [""] * column_count):
                continue
            cells = checker.resize_row(row_number, line, cells)
        # Comparing lengths here avoids a call for almost every row.
        is_short = len(cells[premise_index]) <= max_name_length or len(cells[hypothesis_index]) <= max_name_length
        if not ((is_short or row_number == first_row) and header.is_header_row(row_number, cells)):
            yield row_number, len(text) + column_count, tuple(cells)  # the garbage collector skips tuples of strings


def _has_literal_quotes(lines: Iterable[str], column_count: int) -> bool:
    """Whether these TSV lines have a quotation mark that a spreadsheet would have escaped."""
    complete_rows = (line.removesuffix("\n") for line in lines if '"' in line and line.count("\t") == column_count - 1)
    # An odd number of quotation marks may be part of a quoted cell that continues on another line.
    cells = (cell.strip() for line in complete_rows for cell in line.split("\t") if cell.count('"') % 2 == 0)
    return any('"' in cell and '""' not in cell and not _QUOTED_CELL.fullmatch(cell) for cell in cells)


def _parse_quoted_row(
    source: Source,
    row_number: int,
    line: str,
    lines: Iterator[str],
    lookahead: deque[str],
    separator: str,
    column_count: int,
) -> list[str]:
    """Return the cells of a row with quotation marks. Lines that are not part of the row return to `lookahead`."""
    consumed_lines = [line]
    is_unclosed = False

    def iterate_lines() -> Iterator[str]:
        nonlocal is_unclosed
        yield line
        is_unclosed, character_count = True, len(line)
        while character_count <= limits.MAX_ROW_CHARACTERS and (
            next_line := lookahead.popleft() if lookahead else next(lines, "")
        ):
            consumed_lines.append(next_line)
            character_count += len(next_line)
            yield next_line

    try:
        cells = next(csv.reader(iterate_lines(), delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        cells = None
    # Sentences contain commas but not tabs, so a TSV line with `column_count` cells is a complete row.
    are_tsv_rows = separator == "\t" and all(
        text.count("\t") == column_count - 1 and '""' not in text for text in consumed_lines
    )
    if cells is not None and not (are_tsv_rows and (is_unclosed or len(cells) != column_count)):
        return cells
    literal_cells = line.removesuffix("\n").split(separator)
    if any(cell.lstrip().startswith('"') and '\\"' in cell for cell in literal_cells):
        raise source.make_row_error(
            row_number,
            f'{line.strip()[:60]!r} escapes a quotation mark with a backslash. Export the file with "" as the escape '
            "(in Spark, escape='\"'), or as JSON Lines.",
        )
    are_quotes_balanced = not is_unclosed and all(cell.count('"') % 2 == 0 for cell in literal_cells)
    if len(literal_cells) == column_count and (separator == "\t" or are_quotes_balanced):
        lookahead.extendleft(reversed(consumed_lines[1:]))
        return literal_cells
    raise source.make_row_error(
        row_number,
        f"a quotation mark in {line.strip()[:60]!r} is not closed within the row limit of "
        f'{limits.MAX_ROW_CHARACTERS:,} characters. Put the cell in double quotes and write "" for each inside it.',
    )
