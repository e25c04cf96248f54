"""The trials of a search as a table, a live leaderboard and report sections."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import pandas as pd
from keras_tuner.engine.trial import Trial, TrialStatus
from rich.live import Live
from rich.table import Table
from rich.text import Text

from keras_nli import reports
from keras_nli.reports.plots import BLUE, GRAY, LEGEND_OPTIONS, ORANGE, create_axes
from keras_nli.tuning.oracles import ACCURACY, BALANCED_ACCURACY, uses_defaults
from keras_nli.tuning.tuner import SearchTuner
from keras_nli.utils import console
from keras_nli.utils.types import Config

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

logger = logging.getLogger(__name__)

LEADERBOARD_SIZE = 5
METRIC_TITLES = {ACCURACY: "Validation accuracy", BALANCED_ACCURACY: "Validation balanced accuracy"}


def tabulate_trials(tuner: SearchTuner) -> pd.DataFrame:
    """Return one row per trial, best first, with its results, its model and its searched settings."""
    ranked_trials = tuner.oracle.rank_trials()
    other_trials = sorted(set(tuner.oracle.trials.values()) - set(ranked_trials), key=lambda trial: int(trial.trial_id))
    rows = pd.DataFrame([_get_trial_row(trial, tuner) for trial in [*ranked_trials, *other_trials]], dtype=object)
    return rows.infer_objects().astype({"epochs": "Int64"})


def _get_trial_row(trial: Trial, tuner: SearchTuner) -> Config:
    row = {"trial": int(trial.trial_id), "status": trial.status.lower(), "defaults": uses_defaults(trial)}
    for metric in (tuner.oracle.objective.name, ACCURACY, "val_loss"):
        row[metric] = trial.metrics.get_last_value(metric) if trial.status == TrialStatus.COMPLETED else None
    outcome = {} if trial.status == TrialStatus.RUNNING else tuner.read_outcome(trial)
    durations = {"seconds": outcome.get("seconds"), "ended_at": tuner.oracle.end_times.get(trial.trial_id)}
    row["epochs"] = outcome.get("epochs")
    row |= {column: seconds and round(seconds, 1) for column, seconds in durations.items()}
    row["worker"] = outcome.get("worker")
    row["error"] = outcome.get("error", trial.message) if trial.status == TrialStatus.FAILED else None
    space = tuner.zoo_hypermodel.space
    name, settings = space.get_trial_settings(trial.hyperparameters.copy())
    return row | {"model": name} | {key: value for key, value in settings.items() if key in space.domains[name]}


def _get_varying_columns(trials: pd.DataFrame) -> list[str]:
    """Return the columns of the model and the settings that differ between trials."""
    columns = list(trials.columns)
    return [column for column in columns[columns.index("model") :] if trials[column].nunique() > 1]


@contextmanager
def open_leaderboard(tuner: SearchTuner) -> Iterator[Callable[[Trial], None]]:
    """Yield a callback for a trial's start and end. It updates a table on a terminal, and otherwise logs a line."""
    oracle, is_live = tuner.oracle, console.stderr_console.is_terminal or console.stderr_console.is_jupyter
    with Live(console=console.stderr_console, auto_refresh=False, transient=True, redirect_stdout=False) as display:

        def show_trial(trial: Trial) -> None:
            if trial.status == TrialStatus.FAILED:
                logger.warning("Trial %d failed. %s", int(trial.trial_id), _get_trial_row(trial, tuner)["error"])
            elif trial.status == TrialStatus.COMPLETED and not is_live:
                label = f"{int(trial.trial_id)}{' (defaults)' * uses_defaults(trial)}"
                scores = 100 * trial.score, 100 * oracle.rank_trials()[0].score
                title = METRIC_TITLES[oracle.objective.name].lower()
                logger.info("Trial %s: %s %.1f%%; best %.1f%%.", label, title, *scores)
            if is_live:
                leaderboard = render_leaderboard(tabulate_trials(tuner), oracle.objective.name, oracle.max_trials)
                display.update(leaderboard, refresh=True)

        yield show_trial


def render_leaderboard(trials: pd.DataFrame, metric: str, max_trials: int | None = None) -> Table:
    """Return a table of the best trials, the default trials and the running trials."""
    is_running, columns = trials["status"] == "running", _get_varying_columns(trials)
    is_top_ranked = (trials.index < LEADERBOARD_SIZE) & (trials["status"] == "completed")
    caption = f"{(~is_running).sum()}{f' of {max_trials}' if max_trials else ''} trials finished; * default settings"
    headers = "Trial", METRIC_TITLES[metric], "Settings"
    table = Table(*headers, box=None, caption=caption, caption_justify="left", pad_edge=False)
    for _, row in trials[is_top_ranked | trials["defaults"] | is_running].iterrows():
        is_completed = row["status"] == "completed"
        label, score = f"{row['trial']}{'*' * row['defaults']}", f"{row[metric]:.1%}" if is_completed else row["status"]
        settings = " ".join(f"{name}={_format_value(value)}" for name, value in row[columns].dropna().items())
        table.add_row(*map(Text, (label, score, settings)), style="" if is_completed else "dim")
    return table


def _format_value(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def create_report_sections(trials: pd.DataFrame, metric: str, retrain_command: str) -> list[reports.Section]:
    completed_trials, title = trials[trials["status"] == "completed"], METRIC_TITLES[metric]
    sections = [reports.Section(f"{title} over time", _plot_over_time(completed_trials, metric))]
    if columns := _get_varying_columns(completed_trials):
        figure = _plot_by_hyperparameter(completed_trials, metric, columns)
        note = "Each point is a trial. The other hyperparameters also vary between points."
        sections.append(reports.Section(f"{title} by hyperparameter", figure, note))
    table = trials[["trial", "status", metric, "epochs", "seconds", *_get_varying_columns(trials)]]
    return [*sections, reports.Section("Trials", table, f"To retrain the best trial: {retrain_command}")]


def _plot_over_time(trials: pd.DataFrame, metric: str) -> "Figure":
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.2), layout="constrained")
    ax, trials = figure.add_subplot(), trials.dropna(subset="ended_at").sort_values("ended_at")
    minutes = trials["ended_at"] / 60
    ax.step(minutes, trials[metric].cummax(), where="post", color=GRAY, label="running maximum")
    _plot_trials(ax, minutes, "Elapsed minutes", trials, metric)
    ax.set_xlim(left=0)
    ax.legend(**LEGEND_OPTIONS | {"ncols": 3})
    return figure


def _plot_by_hyperparameter(trials: pd.DataFrame, metric: str, columns: Sequence[str]) -> "Figure":
    from matplotlib.figure import Figure

    row_count = math.ceil(len(columns) / 3)
    figure = Figure(figsize=(9, 2.3 * row_count), layout="constrained")
    for index, column in enumerate(columns):
        ax, rows = figure.add_subplot(row_count, 3, index + 1), trials.dropna(subset=column)
        values = rows[column]
        if pd.api.types.is_float_dtype(values) and values.nunique() > 6:
            _plot_trials(ax, values, column, rows, metric)
            ax.set_xscale("log" if 0 < 10 * values.min() < values.max() else "linear")
        else:
            codes, categories = pd.factorize(values, sort=True)
            _plot_trials(ax, pd.Series(codes, rows.index), column, rows, metric)
            tick_labels = [_format_value(category)[-16:] for category in categories]
            ax.set_xticks(range(len(categories)), tick_labels, parse_math=False)
            ax.set_xlim(-0.5, len(categories) - 0.5)
    return figure


def _plot_trials(ax: "Axes", x_values: pd.Series, x_label: str, trials: pd.DataFrame, metric: str) -> None:
    create_axes(ax, x_label, "", percent=True)
    for label, mask, color in (("trial", ~trials["defaults"], BLUE), ("defaults", trials["defaults"], ORANGE)):
        ax.plot(x_values[mask], trials[metric][mask], "o", color=color, markersize=5, alpha=0.8, label=label)
