"""Console output. Progress and messages go to standard error, leaving standard output to results."""

import codecs
import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

ProgressCallback = Callable[[int, int | None, str], None]

stderr_console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)

# Replacements for the symbols in the package's own output. Only "±" changes the width of a table cell.
_ASCII_FALLBACKS = {"±": "+-", "…": "."}
_ERROR_HANDLER_NAME = "keras_nli.fallback"


def install_encoding_fallback() -> None:
    """Make stdout and stderr accept characters that their encoding, such as cp1252, cannot represent.

    Symbols are replaced by ASCII ones, and any other character by its escape sequence, such as `\\u732b`.
    """
    codecs.register_error(_ERROR_HANDLER_NAME, _replace_unencodable)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_ERROR_HANDLER_NAME)


def _replace_unencodable(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    characters = error.object[error.start : error.end]
    return "".join(_ASCII_FALLBACKS.get(character) or ascii(character)[1:-1] for character in characters), error.end


@contextmanager
def open_progress_bar(title: str) -> Iterator[ProgressCallback]:
    """Yield `update(completed, total, note)`. The bar is transient, and drawn only in a terminal or a notebook."""
    columns = [TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()]
    columns.append(TextColumn("{task.fields[note]}", markup=False))
    is_hidden = not (stderr_console.is_terminal or stderr_console.is_jupyter)
    with Progress(
        *columns, console=stderr_console, transient=True, disable=is_hidden, redirect_stdout=False, refresh_per_second=4
    ) as bar:
        task = bar.add_task(title, total=None, note="")
        yield lambda completed, total, note: bar.update(task, completed=completed, total=total, note=note)
