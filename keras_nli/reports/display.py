"""Rendering to a terminal and to HTML, with user text escaped."""

import functools
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jinja2 import Environment
    from rich.console import RenderableType
    from rich.table import Table

# Control characters (interpreted by terminals), bidirectional overrides (which reorder subsequent cells), and lone
# surrogates (which cannot be encoded).
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def escape_control_characters(text: object) -> str:
    """Return `text` with control characters replaced by escape sequences, such as `\\x1b`."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def build_terminal_table(headers: Sequence[str], rows: Iterable[Sequence[str]], text_column_count: int = 1) -> "Table":
    """Return a table without markup parsing or truncation. Columns after the text columns are right-aligned."""
    from rich import box
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True, pad_edge=False)
    for index, header in enumerate(map(escape_control_characters, headers)):
        table.add_column(Text(header), justify="left" if index < text_column_count else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(escape_control_characters(cell)) for cell in row))
    return table


def render_text(renderable: "RenderableType") -> str:
    """Return the output of `rich.print`, without colors."""
    from rich.console import Console

    console = Console(width=120, color_system=None, force_jupyter=False)
    with console.capture() as captured:
        console.print(renderable)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def render_notebook_html(kind: str, value: object) -> str:
    """Return the HTML, with its style sheet, of a `value` whose `kind` is "alignment", "prediction" or "scores"."""
    macros = vars(get_template_environment().get_template("parts.jinja").module)
    return str(macros["render_notebook_output"](kind, value))


@functools.cache
def get_template_environment() -> "Environment":
    """Return the Jinja environment, which escapes every value."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(percent="{:.1%}".format, thousands="{:,}".format, printable=escape_control_characters)
    return environment
