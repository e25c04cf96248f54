"""Plots for notebooks and the report. Each draws on `ax`, or on a new figure, and returns the axes."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from keras_nli.reports.display import escape_control_characters
from keras_nli.reports.prediction import Alignment
from keras_nli.reports.scores import LabeledPredictions, Scores, compute_wilson_interval
from keras_nli.utils.errors import DataError, make_unknown_name_error

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLUE, ORANGE, GRAY = "#2f6fde", "#e07b27", "#8a93a3"
_MAX_TICKS = 80
LEGEND_OPTIONS: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": 2, "frameon": False}


def plot_learning_curves(
    history: Mapping[str, Sequence[float]], metric: str = "loss", *, ax: "Axes | None" = None
) -> "Axes":
    """Plot `metric` of a Keras `History.history` by epoch, for the training and the validation data.

    Example:
        >>> from keras_nli import reports
        >>> reports.plot_learning_curves({"loss": [0.9, 0.7], "val_loss": [1.0, 0.8]}).get_xlabel()
        'Epoch'
    """
    from keras_nli.reports.fonts import add_font_fallback

    curves = [(metric, "training", BLUE), (f"val_{metric}", "validation", ORANGE)]
    epoch_count = max(len(history.get(key, ())) for key, _, _ in curves)
    if not epoch_count:
        raise make_unknown_name_error("metric", metric, history)
    ax = create_axes(ax, "Epoch", metric.replace("_", " ").capitalize(), percent=metric == "accuracy")
    add_font_fallback([ax.yaxis.label])
    for key, name, color in curves:
        if value_count := len(history.get(key, ())):
            epoch_interval = epoch_count // value_count  # more than 1 under Keras's validation_freq
            ax.plot(
                np.arange(1, value_count + 1) * epoch_interval,
                history[key],
                "o-",
                color=color,
                label=name,
                markersize=3.5,
            )
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.legend(**LEGEND_OPTIONS)
    return ax


def plot_confusion(scores: Scores, *, ax: "Axes | None" = None) -> "Axes":
    """Plot the confusion matrix of `scores`. Cells show counts, and are shaded by their fraction of the row.

    Example:
        >>> from keras_nli import reports
        >>> reports.plot_confusion(reports.score([0, 1], [[1, 0], [1, 0]], ["yes", "no"])).get_xlabel()
        'Predicted'
    """
    fractions = scores.confusion / scores.confusion.sum(axis=1, keepdims=True).clip(1)
    ax = _draw_heat_map(ax, fractions, scores.labels, scores.labels, cell_inches=0.7)
    for (row, column), count in np.ndenumerate(scores.confusion):
        color = "white" if fractions[row, column] > 0.6 else "black"
        ax.text(column, row, f"{count:,}", ha="center", va="center", color=color)
    ax.set(xlabel="Predicted", ylabel="Gold")
    return ax


def plot_alignment(alignment: Alignment, *, ax: "Axes | None" = None) -> "Axes":
    """Plot the attention weights of `alignment` as a heat map, with one row per hypothesis word.

    Example:
        >>> from keras_nli import reports
        >>> reports.plot_alignment(reports.Alignment(("a", "dog"), ("animal",), [[0.25, 0.75]])).get_xlabel()
        'Premise'
    """
    ax = _draw_heat_map(ax, alignment.weights, alignment.hypothesis, alignment.premise, cell_inches=0.3)
    ax.set(xlabel="Premise", ylabel="Hypothesis")
    return ax


def plot_calibration(gold: ArrayLike, probabilities: ArrayLike, *, ax: "Axes | None" = None) -> "Axes":
    """Plot accuracy against confidence in ten bins, with 95% intervals and the expected calibration error.

    `gold` and `probabilities` are as in `score`.

    Example:
        >>> from keras_nli import reports
        >>> reports.plot_calibration([0, 1], [[0.9, 0.1], [0.6, 0.4]]).get_xlabel()
        'Confidence'
    """
    predictions = LabeledPredictions.from_arrays(gold, probabilities)
    bins = (predictions.confidence * 10).astype(int).clip(0, 9)
    groups = [bins == value for value in np.unique(bins)]
    confidence = np.array([predictions.confidence[group].mean() for group in groups])
    accuracy, error_bars = _compute_group_accuracies(predictions, groups)
    calibration_error = np.average(abs(accuracy - confidence), weights=[group.sum() for group in groups])

    ax = create_axes(ax, "Confidence", "Accuracy", percent=True)
    label = f"model (calibration error {calibration_error:.1%})"
    ax.errorbar(confidence, accuracy, error_bars, fmt="o-", color=BLUE, elinewidth=0.8, markersize=4.5, label=label)
    start = bins.min() / 10
    ax.plot([start, 1], [start, 1], "--", color=GRAY, linewidth=1, label="perfect calibration", zorder=1)
    ax.xaxis.set_major_formatter("{x:.0%}")
    ax.set_ylim(-0.02, 1.02)
    ax.legend(**LEGEND_OPTIONS)
    return ax


def plot_accuracy_by_length(
    gold: ArrayLike, probabilities: ArrayLike, lengths: ArrayLike, *, ax: "Axes | None" = None
) -> "Axes":
    """Plot accuracy, with 95% intervals, in up to six quantile bins of `lengths`, the token count of each pair.

    `gold` and `probabilities` are as in `score`.

    Example:
        >>> from keras_nli import reports
        >>> reports.plot_accuracy_by_length([0, 1], [[0.9, 0.1], [0.6, 0.4]], [8, 20]).get_xlabel()
        'Tokens in the pair (number of pairs)'
    """
    predictions = LabeledPredictions.from_arrays(gold, probabilities)
    if np.shape(lengths) != np.shape(gold):
        raise DataError(f"`lengths` must have the shape of `gold`, {np.shape(gold)}. Received: {np.shape(lengths)}.")
    lengths = np.asarray(lengths)[predictions.indices]
    bins = np.searchsorted(np.quantile(lengths, np.arange(1, 6) / 6, method="lower"), lengths)
    groups = [bins == value for value in np.unique(bins)]
    accuracy, error_bars = _compute_group_accuracies(predictions, groups)
    length_ranges = [(lengths[group].min(), lengths[group].max(), group.sum()) for group in groups]
    names = [(f"{low}–{high}" if low < high else f"{low}") + f"\n({count:,})" for low, high, count in length_ranges]

    ax = create_axes(ax, "Tokens in the pair (number of pairs)", "Accuracy", percent=True)
    ax.errorbar(range(len(groups)), accuracy, error_bars, fmt="o-", color=BLUE, elinewidth=0.8, markersize=4.5)
    ax.axhline(predictions.is_correct.mean(), linestyle="--", color=GRAY, linewidth=1, label="all pairs", zorder=1)
    ax.set_xticks(range(len(groups)), names)
    ax.set_xlim(-0.5, len(groups) - 0.5)
    ax.legend(**LEGEND_OPTIONS)
    return ax


def _compute_group_accuracies(
    predictions: LabeledPredictions, groups: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return each group's accuracy, and the distances to its confidence bounds in the format of `errorbar`."""
    is_correct = predictions.is_correct
    accuracy = np.array([is_correct[group].mean() for group in groups])
    intervals = np.array([compute_wilson_interval(is_correct[group].sum(), group.sum()) for group in groups])
    return accuracy, abs(intervals.T - accuracy)


def _create_figure_axes(width: float, height: float) -> "Axes":
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=(width, height), layout="constrained")[1]


def create_axes(ax: "Axes | None", x_label: str, y_label: str, percent: bool) -> "Axes":
    """Apply the package's chart style to `ax`, or to the axes of a new figure, and return the axes."""
    from matplotlib.ticker import PercentFormatter

    ax = ax or _create_figure_axes(5.6, 3.6)
    ax.set(xlabel=x_label, ylabel=y_label, axisbelow=True)
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.spines["bottom"].set_color(GRAY)
    ax.tick_params(length=0, pad=5)
    ax.grid(axis="y", color=GRAY, alpha=0.25, linewidth=0.6)
    if percent:
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    return ax


def _draw_heat_map(
    ax: "Axes | None", fractions: np.ndarray, rows: Sequence[str], columns: Sequence[str], cell_inches: float
) -> "Axes":
    from keras_nli.reports.fonts import add_font_fallback

    ax = ax or _create_figure_axes(min(2 + cell_inches * len(columns), 16), min(1.8 + cell_inches * len(rows), 16))
    if fractions.size:
        ax.imshow(fractions, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    text_options: dict[str, Any] = {"parse_math": False, "usetex": False}
    ax.set_xticks(*_select_ticks(columns), rotation=45, ha="right", rotation_mode="anchor", **text_options)
    ax.set_yticks(*_select_ticks(rows), **text_options)
    add_font_fallback([*ax.get_xticklabels(), *ax.get_yticklabels()])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return ax


def _select_ticks(words: Sequence[str]) -> tuple[range, list[str]]:
    """Return tick indices and labels, subsampled and truncated for legibility."""
    indices = range(0, len(words), 1 + len(words) // _MAX_TICKS)
    names = (escape_control_characters(words[index]) for index in indices)
    return indices, [name if len(name) <= 24 else f"{name[:23]}…" for name in names]
