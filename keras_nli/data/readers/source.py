"""An input file with its read options, and the batches that the readers produce."""

import functools
import io
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionDtype

from keras_nli.data import limits
from keras_nli.data.archives import check_gzip_size, is_gzip_file, open_decompressed
from keras_nli.data.columns import Columns
from keras_nli.data.readers.encodings import detect_encoding
from keras_nli.utils.errors import ConfigurationError, DataError, DataWarning, LimitError

MAX_BATCH_ROWS = 20_000
MAX_BATCH_CHARACTERS = 16_000_000

Row = TypeVar("Row")
NumberedRow = tuple[int, int, Row]  # row number, character count, content


class Batch(NamedTuple):
    row_numbers: np.ndarray  # as reported in messages, starting at 1
    table: pd.DataFrame
    class_names: Sequence[str] = ()  # the names of integer labels, if the file declares them


@dataclass
class Source:
    path: Path
    columns: Columns
    sheet: str | None = None
    encoding: str | None = None
    all_columns: bool = False  # whether each batch must have the union of the columns of all rows
    _reported_problems: set[str] = field(default_factory=set, init=False)
    _is_size_checked: bool = field(default=False, init=False)

    @property
    def name(self) -> str:
        return self.path.name

    def locate_row(self, row_number: int) -> str:
        return f"{self.name}, row {row_number}"

    def make_row_locator(self, row_numbers: np.ndarray) -> Callable[[int], str]:
        """Return a function that formats the location of an index into a batch with these `row_numbers`."""
        return lambda index: self.locate_row(row_numbers[index])

    def make_row_error(self, row_number: int, problem: str) -> DataError:
        return DataError(f"{self.locate_row(row_number)}: {problem}")

    def make_row_limit_error(self, row_number: int) -> LimitError:
        location = self.locate_row(row_number)
        return LimitError(f"{location}: the row is over the limit of {limits.MAX_ROW_CHARACTERS:,} characters.")

    def warn_about_row(self, row_number: int, problem: str) -> None:
        """Issue a `DataWarning` for the first row that has this `problem`."""
        if problem not in self._reported_problems:
            self._reported_problems.add(problem)
            warnings.warn(f"{self.locate_row(row_number)}: {problem}", DataWarning, stacklevel=2)

    def open_binary(self) -> IO[bytes]:
        if not self._is_size_checked and is_gzip_file(self.path):
            check_gzip_size(self.path)  # before parsing, which would exhaust the memory
        self._is_size_checked = True
        return open_decompressed(self.path)

    def open_text(self) -> IO[str]:
        if not self.encoding:
            with self.open_binary() as file:
                self.encoding = detect_encoding(file, self.name)
        file = self.open_binary()
        try:
            return io.TextIOWrapper(file, self.encoding)
        except LookupError as error:
            file.close()
            raise ConfigurationError(
                f"`encoding` must be a codec name such as utf-8 or cp1252. Received: encoding={self.encoding!r}."
            ) from error

    def read_lines(self) -> Generator[str, None, None]:
        with self.open_text() as file:
            lines = iter(functools.partial(file.readline, limits.MAX_ROW_CHARACTERS + 2), "")
            for line_number, line in enumerate(lines, 1):
                if len(line) > limits.MAX_ROW_CHARACTERS + 1:
                    raise self.make_row_limit_error(line_number)
                yield line.removeprefix("\ufeff") or "\n"  # concatenated files have a byte-order mark each


def group_rows(numbered_rows: Iterable[NumberedRow[Row]]) -> Iterator[tuple[np.ndarray, list[Row]]]:
    """Yield (row numbers, rows) in groups of bounded size. Empty input yields one empty group."""
    row_numbers: list[int] = []
    rows: list[Row] = []
    character_count, is_first_group = 0, True
    for row_number, row_length, row in numbered_rows:
        row_numbers.append(row_number)
        rows.append(row)
        character_count += row_length
        if character_count >= MAX_BATCH_CHARACTERS or len(rows) == MAX_BATCH_ROWS:
            yield np.array(row_numbers, dtype=np.int64), rows
            row_numbers, rows, character_count, is_first_group = [], [], 0, False
    if rows or is_first_group:
        yield np.array(row_numbers, dtype=np.int64), rows


def build_table(
    header: Sequence[str], rows: Sequence[Sequence[object]], dtype: ExtensionDtype | type[object]
) -> pd.DataFrame:
    """Return `rows`, each of the length of `header`, as a table. Blank and duplicate names get a column number."""
    names: dict[str, None] = {}
    for column_number, name in enumerate(header, 1):
        names[name if name and name not in names else f"{name or 'column'} ({column_number})"] = None
    cells = np.empty((len(rows), len(header)), dtype=object)
    if rows:
        cells[:] = rows
    return pd.DataFrame({name: pd.Series(cells[:, index], dtype=dtype) for index, name in enumerate(names)})
