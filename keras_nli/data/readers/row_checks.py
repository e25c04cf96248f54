"""Detection of CSV and TSV rows whose cells were merged by stray quotation marks or shifted by stray separators.

Such a row can be valid CSV. Two heuristics apply: a comma in prose is followed by a space, unlike a delimiter, and a
sentence does not end in a label.
"""

import re

from keras_nli.data.labels import is_nli_label
from keras_nli.data.readers.header import Header
from keras_nli.data.readers.source import Source

# Excludes a thousands separator, and a character that precedes a space, a dash or a closing quotation mark.
_NOT_PROSE_LOOKAHEAD = r"""(?!(?<=\d),\d{3}\b|.(?: |--|—|["'”’)_]+(?:\s|--|$)))"""
_DIGIT = re.compile(r"\d")
_SPACE_OR_WORD = re.compile(r" |[A-Za-z]{3}")


class RowChecker:
    """Checks the rows below `header` in a file with this `separator`."""

    def __init__(self, source: Source, header: Header, separator: str) -> None:
        self._source, self._separator = source, separator
        self._column_count, self._label_index = len(header.names), header.indices.get("label")
        self._sentence_indices = header.indices["premise"], header.indices["hypothesis"]
        self._delimiter = re.compile("\t" if separator == "\t" else _NOT_PROSE_LOOKAHEAD + re.escape(separator))

    def check_multiline_row(self, row_number: int, cells: list[str]) -> None:
        """Raise `DataError` if a quoted cell contains the end of one row and the start of another."""
        for index, cell in enumerate(cells):
            first_line, *other_lines = cell.split("\n")
            if other_lines and (
                len(cells) < self._column_count or self._spans_rows(cells, index, first_line, other_lines[-1])
            ):
                raise self._source.make_row_error(
                    row_number,
                    f"the quotation mark before {first_line[:60]!r} merges {len(other_lines) + 1} lines that look like "
                    'separate rows into one cell. Put the cell in double quotes and write "" for each inside it. If '
                    "the lines are one cell, save the file as xlsx or JSON Lines.",
                )

    def resize_row(self, row_number: int, line: str, cells: list[str]) -> list[str]:
        """Add or remove trailing empty cells to match the header, or raise `DataError` if cells may have shifted."""
        lacks_label = self._label_index is not None and len(cells) <= self._label_index
        if (
            len(cells) <= max(self._sentence_indices)
            or "".join(cells[self._column_count :]).strip()
            or len(self._delimiter.split(line)) == self._column_count
            or (lacks_label and is_nli_label(cells[-1]))
        ):
            raise self._source.make_row_error(
                row_number,
                f"the header has {self._column_count} cells and this row, {line.strip()[:60]!r}, has "
                f"{len(cells)}. A cell that contains {self._separator!r}, a quotation mark or a line break must be in "
                'double quotes, with "" for each quotation mark. Remove lines that are not rows.',
            )
        if lacks_label:
            self._source.warn_about_row(row_number, "the row ends before its label. Such rows have no gold label.")
        return (cells + [""] * self._column_count)[: self._column_count]

    def _spans_rows(self, cells: list[str], index: int, first_line: str, last_line: str) -> bool:
        first_row, last_row = cells[:index] + first_line.split(self._separator), last_line.split(self._separator)
        if len(first_row) < self._column_count or len(last_row) <= index:
            return False
        if self._label_index is not None and self._contains_label(cells, index, first_row, last_row):
            return True
        if '"' in cells[index]:  # it was escaped as "", so a CSV writer produced this row
            return False
        rows = [
            cells[:index] + self._delimiter.split(first_line),
            self._delimiter.split(last_line) + cells[index + 1 :],
        ]
        if any(len(row) != self._column_count for row in rows):
            return False
        # One sentence may be a fragment, such as the 27 of 27". The comma heuristic does not apply to Chinese.
        sentences = [row[column].strip() for row in rows for column in self._sentence_indices]
        return all(sentences) and sum(not _SPACE_OR_WORD.search(sentence) for sentence in sentences) <= 1

    def _contains_label(self, cells: list[str], index: int, first_row: list[str], last_row: list[str]) -> bool:
        """Whether the multiline cell at `index` has a label where one of the two rows would have it."""
        assert self._label_index is not None
        if self._label_index <= index:
            return self._label_index == index or is_nli_label(last_row[self._label_index])
        previous_cell, label = (
            first_row[self._label_index - self._column_count + offset].strip() for offset in (-1, 0)
        )
        if len(first_row) == self._column_count and _DIGIT.fullmatch(cells[self._label_index].strip()):
            # A digit that ends a list of numbers is not a label.
            return bool(_DIGIT.fullmatch(label)) and not previous_cell[-1:].isdigit()
        return is_nli_label(label)
