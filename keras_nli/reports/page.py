"""The HTML report: one file without scripts or external resources."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from keras_nli.reports.breakdown import Breakdown
from keras_nli.reports.display import get_template_environment
from keras_nli.reports.groups import ColumnNames, select_columns
from keras_nli.reports.plots import plot_accuracy_by_length, plot_calibration, plot_learning_curves
from keras_nli.reports.prediction import Alignment
from keras_nli.reports.scores import LabeledPredictions, score
from keras_nli.utils.atomic import atomic_write
from keras_nli.utils.errors import DataError, StorageError
from keras_nli.utils.types import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

_MAX_LISTED_ERRORS = 12
_MAX_HEAT_MAPS = 3  # for correct and for incorrect predictions each
_SHORT_PAIR_TOKENS = 36  # the heat map of such a pair fits half the page width
_STYLE: Any = {"font.size": 9} | dict.fromkeys(
    ("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), "#4a5466"
)


@dataclass(frozen=True)
class Section:
    """A section for `write_report`: a matplotlib figure or a table (without its index), with a title and a note."""

    title: str
    content: "Figure | DataFrame"
    note: str = ""


def write_report(
    path: PathLike,
    *,
    title: str,
    pairs: "DataFrame",
    gold: ArrayLike,
    probabilities: ArrayLike,
    labels: Sequence[str],
    lengths: ArrayLike,
    history: Mapping[str, Sequence[float]] | None = None,
    align: Callable[[str, str], Alignment | None] | None = None,
    sections: Sequence[Section] = (),
    group_by: "ColumnNames | DataFrame | None" = None,
    scores_before: Mapping[str, float] | None = None,
    best_epoch: int | None = None,
    settings: Mapping[str, object] | None = None,
    include_text: bool = True,
) -> None:
    """Write an evaluation report as one self-contained HTML file. For two labels, it includes a threshold table.

    Args:
        path: The output file.
        title: The heading of the report.
        pairs: The `premise` and `hypothesis` of each row of `probabilities`.
        gold: Each pair's index in `labels`, or -1 for no gold label.
        probabilities: An array of shape (pairs, labels).
        labels: The label of each column of `probabilities`.
        lengths: The token count of each pair.
        history: Keras's `History.history`, for the learning curves.
        align: Returns the alignment of a pair, or None if the model has none. It is called for at most six pairs.
        sections: Figures and tables to add after the metrics.
        group_by: The columns to report accuracy by: names in `pairs`, or a DataFrame with one row per pair.
        scores_before: The "accuracy" and optionally the "balanced_accuracy" on the same pairs before fine-tuning.
        best_epoch: The epoch whose weights were kept. 0 denotes the starting weights.
        settings: The settings to list, by name.
        include_text: If False, omit every sentence, alignment and `group_by` value. Errors keep their row number.

    Raises:
        ConfigurationError: A name in `group_by` is not a column of `pairs`.
        DataError: The shapes do not match, or no pair has a gold label.
        StorageError: `path` cannot be written.

    Example:
        >>> from keras_nli import data, reports
        >>> pairs = data.as_pairs([("It rains.", "It is wet.")])
        >>> arrays = {"gold": [0], "probabilities": [[0.9, 0.1]], "lengths": [7]}
        >>> reports.write_report("report.html", title="Weather", pairs=pairs, labels=["yes", "no"], **arrays)
    """
    import pandas as pd
    from matplotlib import style

    from keras_nli.data import locate

    scores = score(gold, probabilities, labels)
    predictions = LabeledPredictions.from_arrays(gold, probabilities)
    if len(pairs) != np.size(gold):
        raise DataError(f"`gold` must have one label for each of {len(pairs):,} pairs. Received: {np.size(gold):,}.")
    if group_by is not None and not isinstance(group_by, pd.DataFrame):
        group_by = select_columns(pairs, group_by)
    breakdown = Breakdown.from_arrays(
        gold, probabilities, labels, group_by, include_thresholds=len(labels) == 2, include_text=include_text
    )

    def describe_example(prediction_index: int) -> dict[str, Any]:
        row_index = predictions.indices[prediction_index]
        return {
            "location": locate(pairs, row_index),
            "premise": pairs["premise"].iloc[row_index],
            "hypothesis": pairs["hypothesis"].iloc[row_index],
            "gold": labels[predictions.gold[prediction_index]],
            "predicted": labels[predictions.predicted[prediction_index]],
            "confidence": predictions.confidence[prediction_index],
        }

    # Overrides the caller's rcParams, such as a dark theme or LaTeX rendering.
    with style.context(["default", _STYLE]):
        calibration_svg = _render_plot(plot_calibration, gold, probabilities)
        length_svg = _render_plot(plot_accuracy_by_length, gold, probabilities, lengths)
        metrics = [metric for metric in ("loss", "accuracy") if history and len(history.get(metric, ()))]
        curve_svgs = [_render_plot(plot_learning_curves, history, metric) for metric in metrics]
    confidence_order = np.argsort(-predictions.confidence, kind="stable")
    error_indices = confidence_order[~predictions.is_correct[confidence_order]]
    heat_maps = []
    if align and include_text:
        indices = _select_heat_map_examples(predictions, confidence_order, np.asarray(lengths)[predictions.indices])
        for example in map(describe_example, indices):
            if (alignment := align(example["premise"], example["hypothesis"])) is None:
                break
            heat_maps.append((example, alignment))

    template = get_template_environment().get_template("report.jinja")
    html = template.render(
        title=title,
        scores=scores,
        scores_before=scores_before or {},
        best_epoch=best_epoch,
        epoch_count=max(map(len, (history or {}).values()), default=0),
        settings=settings,
        breakdown=breakdown,
        curve_svgs=curve_svgs,
        calibration_svg=calibration_svg,
        length_svg=length_svg,
        errors=list(map(describe_example, error_indices[:_MAX_LISTED_ERRORS])),
        error_count=len(error_indices),
        heat_maps=heat_maps,
        include_text=include_text,
        sections=[(section, _convert_section_content(section.content)) for section in sections],
    )
    try:
        with atomic_write(path) as temporary_path:
            temporary_path.write_text(html, encoding="utf-8")
    except OSError as error:
        message = f"Cannot write the report to {path}: {error.strerror}. Any earlier file is unchanged."
        raise StorageError(message) from error


def _select_heat_map_examples(predictions: LabeledPredictions, order: np.ndarray, lengths: np.ndarray) -> list[int]:
    """Select correct, then incorrect predictions in `order`, preferring short pairs and distinct predicted labels."""
    order = order[np.argsort(lengths[order].clip(_SHORT_PAIR_TOKENS), kind="stable")]
    indices = []
    for group in (order[predictions.is_correct[order]], order[~predictions.is_correct[order]]):
        first_per_label = group[np.sort(np.unique(predictions.predicted[group], return_index=True)[1])]
        indices += list(dict.fromkeys([*first_per_label, *group[:_MAX_HEAT_MAPS]]))[:_MAX_HEAT_MAPS]
    return indices


def _render_plot(draw_plot: Callable[..., object], *arguments: object) -> str:
    from matplotlib.figure import Figure

    # Fixed margins, since automatic layout draws each figure twice. pyplot would display it in a notebook.
    figure = Figure(figsize=(5.2, 3.4))
    draw_plot(*arguments, ax=figure.add_axes((0.13, 0.17, 0.85, 0.72)))
    return _render_svg(figure)


def _render_svg(figure: "Figure") -> str:
    """Return `figure` as SVG with text elements, so that the browser selects fonts for any writing system."""
    from matplotlib import rc_context

    file = io.StringIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "keras-nli"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = file.getvalue()
    return svg[svg.index("<svg") :]


def _convert_section_content(content: "Figure | DataFrame") -> dict[str, Any]:
    from matplotlib.figure import Figure
    from pandas import isna
    from pandas.api.types import is_numeric_dtype

    if isinstance(content, Figure):
        return {"svg": _render_svg(content)}

    def format_cell(value: Any) -> object:
        return "" if isna(value) is True else f"{value:.6g}" if isinstance(value, float) else value

    return {
        "headers": list(content.columns),
        "numeric": [is_numeric_dtype(dtype) for dtype in content.dtypes],
        "rows": [list(map(format_cell, row)) for row in content.itertuples(index=False)],
    }
