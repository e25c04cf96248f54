"""The group and threshold tables of one evaluation, formatted for JSON, a terminal and HTML."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

from numpy.typing import ArrayLike

from keras_nli.reports.display import build_terminal_table
from keras_nli.reports.groups import score_groups
from keras_nli.reports.thresholds import score_thresholds
from keras_nli.utils.types import Config

if TYPE_CHECKING:
    import pandas as pd
    from rich.console import RenderableType

_THRESHOLD_HEADERS = {
    "positive_fraction": "Predicted positive",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "negative_precision": "Negative precision",
    "negative_recall": "Negative recall",
}
_TERMINAL_COLUMNS = ("accuracy", "balanced_accuracy", "precision", "recall", "f1")  # these fit in 80 characters


class FormattedTable(NamedTuple):
    headers: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Breakdown:
    """The rows of `score_groups` for each column name, and the rows of `score_thresholds`. NaN is stored as None."""

    groups: dict[str, list[Config]]
    thresholds: list[Config]

    @classmethod
    def from_arrays(
        cls,
        gold: ArrayLike,
        probabilities: ArrayLike,
        labels: Sequence[str],
        group_columns: "pd.DataFrame | None",
        *,
        include_thresholds: bool,
        include_text: bool,
    ) -> Self:
        groups = {
            str(name): _convert_to_records(score_groups(gold, probabilities, column, include_text=include_text))
            for name, column in ({} if group_columns is None else group_columns).items()
        }
        thresholds = _convert_to_records(score_thresholds(gold, probabilities, labels)) if include_thresholds else []
        return cls(groups, thresholds)

    def to_dict(self) -> Config:
        """Return the tables that are not empty, as JSON-serializable values."""
        return {name: table for name, table in vars(self).items() if table}

    def format_thresholds(self, keys: Collection[str] = _THRESHOLD_HEADERS) -> FormattedTable:
        rows = [
            [f"{row['threshold']:.2f}", *("–" if row[key] is None else f"{row[key]:.1%}" for key in keys)]
            for row in self.thresholds
        ]
        return FormattedTable(["Threshold", *(_THRESHOLD_HEADERS[key] for key in keys)], rows)

    def __rich__(self) -> "RenderableType":
        from rich.console import Group

        parts: list[RenderableType] = []
        for name, groups in self.groups.items():
            rows = [
                [row["group"], f"{row['count']:,}", f"{row['accuracy']:.1%}", f"{row['low']:.1%} to {row['high']:.1%}"]
                for row in groups
            ]
            parts += ["", build_terminal_table([name, "Pairs", "Accuracy", "95% interval"], rows)]
        if self.thresholds:
            headers, rows = self.format_thresholds(_TERMINAL_COLUMNS)
            headers[0] += f" for {self.thresholds[0]['positive_label']}"
            parts += ["", build_terminal_table(headers, rows)]
        return Group(*parts)


def _convert_to_records(table: "pd.DataFrame") -> list[Config]:
    return [
        {str(key): None if isinstance(value, float) and math.isnan(value) else value for key, value in row.items()}
        for row in table.to_dict("records")
    ]
