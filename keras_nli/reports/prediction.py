"""The prediction for one pair, and its word alignment."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from keras_nli.reports.display import build_terminal_table, escape_control_characters, render_notebook_html
from keras_nli.utils.errors import DataError

if TYPE_CHECKING:
    from rich.console import RenderableType

# A larger heat map is illegible, so longer sentences are rendered as a list of `Alignment.links`.
MAX_HEAT_MAP_WORDS = 60


@dataclass(frozen=True, eq=False)
class Alignment:
    """The attention weights from each hypothesis word to the premise words.

    `weights` has the shape (len(hypothesis), len(premise)). A row may sum to less than 1: the remainder is the weight
    of the start token, to which an unaligned word can attend.

    Example:
        >>> from keras_nli import reports
        >>> reports.Alignment(("a", "dog"), ("animal",), [[0.25, 0.75]]).links()
        [[('dog', 0.75), ('a', 0.25)]]
    """

    premise: tuple[str, ...]
    hypothesis: tuple[str, ...]
    weights: np.ndarray

    def __post_init__(self) -> None:
        object.__setattr__(self, "weights", np.asarray(self.weights))
        if self.weights.shape != (shape := (len(self.hypothesis), len(self.premise))):
            raise DataError(f"`weights` must have the shape {shape}. Received: {self.weights.shape}.")

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Alignment)
            and (self.premise, self.hypothesis) == (other.premise, other.hypothesis)
            and np.array_equal(self.weights, other.weights)
        )

    def __repr__(self) -> str:
        return f"<Alignment of {len(self.hypothesis)} hypothesis words with {len(self.premise)} premise words>"

    def links(self) -> list[list[tuple[str | None, float]]]:
        """Return up to three (premise word, weight) per hypothesis word, in descending order of weight.

        None denotes the start token. Except for the first, links with a weight below 0.1 are omitted.
        """
        words = (*self.premise, None)
        links = []
        for row in self.weights:
            weights = np.append(row, 1 - row.sum())
            top_links = [(words[index], float(weights[index])) for index in np.argsort(-weights, kind="stable")[:3]]
            links.append([top_links[0], *(link for link in top_links[1:] if link[1] >= 0.1)])
        return links

    @property
    def fits_heat_map(self) -> bool:
        """Whether both sentences have between 1 and `MAX_HEAT_MAP_WORDS` words."""
        return 0 < min(self.weights.shape) <= max(self.weights.shape) <= MAX_HEAT_MAP_WORDS

    def _repr_html_(self) -> str:
        return render_notebook_html("alignment", self)

    def __rich__(self) -> "RenderableType":
        # Unlike a heat map, one row per word fits any terminal width and requires no color.
        def format_word(word: str | None) -> str:
            return "(no word)" if word is None else word

        rows = []
        for word, ((target, weight), *other_links) in zip(self.hypothesis, self.links(), strict=True):
            secondary_links = "  ".join(f"{format_word(link[0])} {link[1]:.2f}" for link in other_links)
            rows.append([word, format_word(target), f"{weight:.2f} {_format_bar(weight, 10)}", secondary_links])
        return build_terminal_table(["Hypothesis", "Attends to", "Weight", "Also"], rows, text_column_count=4)


@dataclass(frozen=True)
class Prediction:
    """The most probable label, the probability of each label, and the alignment if the model has one."""

    label: str
    probabilities: dict[str, float]
    alignment: Alignment | None = None

    def _repr_html_(self) -> str:
        return render_notebook_html("prediction", self)

    def __rich__(self) -> "RenderableType":
        from rich.console import Group
        from rich.table import Column, Table
        from rich.text import Text

        table = Table.grid(Column(overflow="fold"), Column(justify="right"), Column(), padding=(0, 2))
        for label, probability in sorted(self.probabilities.items(), key=lambda item: -item[1]):
            style = "bold" if label == self.label else None
            table.add_row(
                Text(escape_control_characters(label)), f"{probability:.1%}", _format_bar(probability, 20), style=style
            )
        return table if self.alignment is None else Group(table, "", self.alignment)


def _format_bar(fraction: float, width: int) -> str:
    return "#" * round(fraction * width)
