"""Font fallback for plot labels with characters that matplotlib's default font lacks, such as Chinese."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from matplotlib import font_manager, rc_context
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

_PREFERRED_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "PingFang SC", "Hiragino Sans GB", "Microsoft YaHei")
# The fonts of this name, from matplotlib and from macOS, map every character to a placeholder box.
_PLACEHOLDER_FONT = "lastresort"


def add_font_fallback(labels: Sequence[Text]) -> None:
    """Add the installed fonts that `labels` require to their font family. All `labels` must have the same font.

    A label with a character that no installed font has becomes a `_FallbackText`, and notebooks display its figure as
    SVG.
    """
    missing_characters = {character for label in labels for character in label.get_text()}
    if not missing_characters:
        return
    missing_characters -= _find_glyphs(font_manager.findfont(labels[0].get_fontproperties()), missing_characters)
    families = list(labels[0].get_fontfamily())
    for font in _list_fonts() if missing_characters else ():
        if characters := _find_glyphs(font.fname, missing_characters):
            families.append(font.name)
            missing_characters -= characters
            if not missing_characters:
                break
    for label in labels:
        label.set_fontfamily(families)
        if missing_characters.intersection(label.get_text()):
            label.__class__ = _FallbackText  # an axis creates its tick labels, and has no parameter for their class
            assert isinstance(label, _FallbackText) and label.figure is not None
            label.missing_characters = frozenset(missing_characters)
            vars(label.figure.figure)["_repr_html_"] = partial(_render_inline_svg, label.figure.figure)


def _list_fonts() -> list[font_manager.FontEntry]:
    """Return the upright fonts in order of preference, including those installed after matplotlib built its cache."""
    manager = font_manager.fontManager
    for path in sorted(set(font_manager.findSystemFonts()).difference(font.fname for font in manager.ttflist)):
        with suppress(OSError, RuntimeError, ValueError):  # an unreadable or bitmap font
            manager.addfont(path)
    fonts = [
        font
        for font in manager.ttflist
        if font.style == "normal" and _PLACEHOLDER_FONT not in font.name.lower().replace(" ", "")
    ]
    ranks = {name: rank for rank, name in enumerate(_PREFERRED_FONTS)}
    return sorted(fonts, key=lambda font: (ranks.get(font.name, len(ranks)), font.weight != 400, font.name))


def _find_glyphs(font_path: str, characters: set[str]) -> set[str]:
    """Return the subset of `characters` that the font file has."""
    try:
        font = FT2Font(font_path)
    except (OSError, RuntimeError):  # matplotlib's cache still lists a font that has been uninstalled
        return set()
    return {character for character in characters if font.get_char_index(ord(character))}


def _render_inline_svg(figure: Figure) -> str:
    file = io.StringIO()
    figure.savefig(file, format="svg")
    svg = file.getvalue()
    return svg[svg.index("<svg") :]


class _FallbackText(Text):
    """A label with `missing_characters`, which no installed font has.

    In SVG it is a text element, for which the viewer selects a font. Other formats require glyphs, so they show the
    code point of each missing character instead of a placeholder box.
    """

    missing_characters: frozenset[str]
    _shows_code_points = False

    def get_text(self) -> str:
        text = super().get_text()
        if not self._shows_code_points:
            return text
        return text.translate({ord(character): f"<{ord(character):04X}>" for character in self.missing_characters})

    def draw(self, *args: Any, **kwargs: Any) -> None:
        with self._select_rendering():
            super().draw(*args, **kwargs)

    def get_window_extent(self, *args: Any, **kwargs: Any) -> Any:
        with self._select_rendering():
            return super().get_window_extent(*args, **kwargs)

    @contextmanager
    def _select_rendering(self) -> Iterator[None]:
        # `savefig` temporarily replaces the figure's canvas with that of the output format.
        is_svg = self.figure is not None and isinstance(self.figure.canvas, FigureCanvasSVG)
        previous_value, self._shows_code_points = self._shows_code_points, not is_svg
        try:
            with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
                yield
        finally:
            self._shows_code_points = previous_value
