"""Reading texts from files: a whole document, one text per line, or one column of a table."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from keras_nli.data.cells import TEXT_DTYPE, format_column
from keras_nli.data.columns import Columns, normalize_column_name
from keras_nli.data.readers import read_batches
from keras_nli.data.readers.source import Batch, Source, build_table, group_rows
from keras_nli.text.sentences import open_text_source
from keras_nli.utils.errors import DataError

_TABLE_NAME = re.compile(r"\.(csv|tsv|jsonl?|ndjson|xlsx?|parquet)(\.gz)?$", re.IGNORECASE)
_BINARY_SIGNATURES = (b"%PDF-", b"PK\x03\x04")


@dataclass(frozen=True)
class TextColumn(Columns):
    """Selects one column for the readers of `keras_nli.data`, which receive it as both sentences of a pair.

    Args:
        name: the name that the user specified.
        default_names: the normalized names to try otherwise, in descending priority.
        option: the command-line option that sets `name`.
    """

    name: str | None = None
    default_names: tuple[str, ...] = ("text", "statement", "sentence", "document", "content", "message", "body")
    option: str = "--text-column"

    @functools.cached_property
    def candidate_keys(self) -> frozenset[str]:
        """Empty, so that a text that equals a column name is not read as a second header."""
        return frozenset()

    def is_header(self, cells: Sequence[object]) -> bool:
        return self._find_index(cells) is not None

    def find_indices(
        self, header: Sequence[object], location: str, *, allow_missing_label: bool = False
    ) -> dict[str, int]:
        if (index := self._find_index(header)) is None:
            raise self.make_header_error([header], location)
        return {"premise": index, "hypothesis": index}

    def check_label_columns(self, table: pd.DataFrame, locate_row: Callable[[int], str]) -> None:
        """Accept any table, because no label is read."""

    def make_header_error(self, rows: Sequence[Sequence[object]], location: str) -> DataError:
        if not any(str(cell).strip() for row in rows for cell in row):
            return DataError(f"{location} is empty.")
        names = ", ".join(repr(str(name)[:40]) for name in max(rows[:4], key=len)[:20])
        expected_name = self.default_names[0] if self.name is None else self.name
        return DataError(f"{location} has no column {expected_name!r} among {names}. Select one with {self.option}.")

    def _find_index(self, header: Sequence[object]) -> int | None:
        if self.name is not None and self.name in header:
            return header.index(self.name)
        keys = list(map(normalize_column_name, header))
        expected_keys = self.default_names if self.name is None else [normalize_column_name(self.name)]
        return next((keys.index(key) for key in expected_keys if key in keys), None)


def is_table_file(path: Path) -> bool:
    return bool(_TABLE_NAME.search(path.name))


def read_document(path: Path, encoding: str | None = None) -> str:
    """Return the decoded content of a text file. Line endings are preserved, so that offsets refer to the file."""
    source = open_text_source(_check_file(path), encoding)
    format_error = DataError(f"{path} is not plain text. Save it as .txt or .md.")
    with source.open_binary() as file:
        if file.read(8).startswith(_BINARY_SIGNATURES):
            raise format_error
    try:
        with source.open_text() as text_file:
            text_file.reconfigure(newline="")  # type: ignore[attr-defined]
            text = text_file.read()
    except (UnicodeError, EOFError) as error:
        raise DataError(f"{path} is truncated, or is not {source.encoding} text. Check --encoding.") from error
    if "\0" in text:
        raise format_error
    return text


def read_text_batches(
    path: Path, column: TextColumn, sheet: str | None = None, encoding: str | None = None
) -> Iterator[tuple[list[str], Batch]]:
    """Stream the texts of a table's `column`, or the lines of a text file, each batch with its complete rows."""
    source = Source(_check_file(path), column, sheet, encoding, all_columns=True)
    is_table = is_table_file(path) or column.name is not None
    for batch in read_batches(source) if is_table else _read_line_batches(source):
        index = column.find_indices(list(batch.table.columns), source.name)["premise"] if is_table else 0
        try:
            texts = format_column(batch.table.iloc[:, index]).tolist()
        except UnicodeError as error:
            raise DataError(f"{source.name} contains invalid text ({error}).") from error
        yield texts, batch


def _read_line_batches(source: Source) -> Iterator[Batch]:
    lines = enumerate(source.read_lines(), 1)
    try:
        for row_numbers, rows in group_rows((number, len(line), [line.strip()]) for number, line in lines):
            yield Batch(row_numbers, build_table(["text"], rows, TEXT_DTYPE))
    except (UnicodeError, EOFError) as error:
        raise DataError(f"{source.path} is truncated, or is not {source.encoding} text. Check --encoding.") from error


def _check_file(path: Path) -> Path:
    if not path.expanduser().is_file():
        raise DataError(f"There is no regular file {str(path)[:200]!r}.")
    return path.expanduser()
