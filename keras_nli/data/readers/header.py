"""The header of a CSV, TSV or xlsx table, and the other rows that are not data."""

import re
from collections.abc import Iterable, Sequence

from keras_nli.data.columns import DEFAULT_LABEL_KEYS, normalize_column_name
from keras_nli.data.readers.source import Source

_UNDERLINE = re.compile(r":?-{2,}:?")  # below the header of a Markdown table or of SQL output
_NAME_PADDING = 6  # characters that `normalize_column_name` may remove from a name


class Header:
    """The column `names` of a table whose header ends at row number `last_row`."""

    def __init__(self, source: Source, names: list[str], last_row: int) -> None:
        self.names, self.last_row = names, last_row
        self.indices = source.columns.find_indices(names, source.name)
        self._source = source
        self._premise_index, self._hypothesis_index = self.indices["premise"], self.indices["hypothesis"]
        self._keys = _normalize_row(names)
        sentence_names = [names[self._premise_index], names[self._hypothesis_index], "hypothesis"]
        # After the first row, a row whose sentences are both longer is not a header.
        self.max_name_length = max(map(len, sentence_names)) + _NAME_PADDING

    def is_header_row(self, row_number: int, cells: Sequence[str]) -> bool:
        """Whether a row repeats or underlines the header. A different header raises `DataError`."""
        premise, hypothesis = cells[self._premise_index], cells[self._hypothesis_index]
        if row_number > self.last_row + 1 and min(len(premise), len(hypothesis)) > self.max_name_length:
            return False
        if row_number == self.last_row + 1 and all(
            _UNDERLINE.fullmatch(cell.strip()) for cell in (premise, hypothesis)
        ):
            return True
        columns = self._source.columns
        if columns.candidate_keys.isdisjoint((normalize_column_name(premise), normalize_column_name(hypothesis))):
            label = cells[self.indices["label"]] if "label" in self.indices else ""
            if row_number == self.last_row + 1 and normalize_column_name(label) in DEFAULT_LABEL_KEYS:
                self._source.warn_about_row(row_number, "this row looks like a second header but is read as a pair.")
            return False
        if _normalize_row(cells) == self._keys:
            return True
        if columns.is_header(cells):
            raise self._source.make_row_error(
                row_number,
                f"a second header, {list(cells)[:10]}, differs from the first, {self.names[:10]}. Concatenated "
                "tables must have the same columns in the same order.",
            )
        return False

    def warn_about_rows_above(self, rows: Iterable[Sequence[str]]) -> None:
        """Warn if one of the `rows` above the header has a value for every role, unlike a title."""
        for row_number, cells in enumerate(rows, 1):
            if all(index < len(cells) and cells[index].strip() for index in self.indices.values()):
                self._source.warn_about_row(
                    row_number, f"this row looks like a pair, but rows above row {self.last_row} are ignored."
                )


def _normalize_row(cells: Sequence[str]) -> list[str]:
    keys = list(map(normalize_column_name, cells))
    while keys and not keys[-1]:
        keys.pop()
    return keys
