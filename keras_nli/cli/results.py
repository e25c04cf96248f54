"""The summary that a training command prints."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from keras_nli.utils.console import stderr_console
from keras_nli.utils.types import Config


@contextmanager
def suggest_resume_on_interrupt() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        stderr_console.print("To continue from the last checkpoint, repeat the command with --resume.")
        raise


def print_training_summary(metrics: Config, output_directory: Path, from_scratch: bool) -> None:
    names = ("accuracy", "balanced_accuracy")
    baselines = {} if from_scratch else {name: metrics.get(f"{name}_before") for name in names}
    _print_summary(metrics, output_directory, baselines, ("before:", "after: "))
    *earlier_accuracies, last_accuracy = accuracies = metrics["history"]["val_accuracy"]
    is_best_at_limit = metrics["best_epoch"] == len(accuracies) == metrics["recipe"]["epochs"]
    if is_best_at_limit and earlier_accuracies and last_accuracy > max(earlier_accuracies):
        stderr_console.print("Validation accuracy was still increasing. To continue, add --resume and more --epochs.")


def print_search_summary(metrics: Config, output_directory: Path) -> None:
    split, baselines = _get_reported_split(metrics), {}
    if defaults := metrics["defaults"]:
        baselines = {"accuracy": defaults[split], "balanced_accuracy": defaults["balanced_accuracy"][split]}
    print(f"\nBest trial: {metrics['best_trial']}")
    _print_summary(metrics, output_directory, baselines, ("of the defaults:  ", "of the best trial:"))
    print(f"Trials:     {output_directory / 'trials.csv'}\nTo retrain the best trial:\n{metrics['retrain']}")


def _get_reported_split(metrics: Config) -> str:
    return "test" if "test" in metrics else "validation"


def _print_summary(metrics: Config, output_directory: Path, baselines: Config, suffixes: tuple[str, str]) -> None:
    """Print the scores below their `baselines`, and the output paths. `suffixes` label a baseline and a result."""
    from keras_nli.reports.display import escape_control_characters

    def print_metric(title: str, name: str, note: str = "") -> None:
        if baselines.get(name) is None:
            print(f"{title}: {scores[name]:.1%}{note}")
        else:
            print(f"{title} {suffixes[0]} {baselines[name]:.1%}\n{title} {suffixes[1]} {scores[name]:.1%}{note}")

    split = _get_reported_split(metrics)
    scores = metrics[split]
    low, high = scores["interval"]
    note = f" (95% interval {low:.1%} to {high:.1%}, {scores['count']:,} pairs)"
    print_metric(f"{split.capitalize()} accuracy", "accuracy", note)
    if scores["imbalanced"]:
        print_metric("Balanced accuracy", "balanced_accuracy")
        recalls = (f"{escape_control_characters(label)} {recall:.1%}" for label, recall in scores["recall"].items())
        print("Recall:", ", ".join(recalls))
    for title, name in (("Model:", "model.keras"), ("SavedModel:", "saved_model"), ("Report:", "report.html")):
        print(f"{title:<11} {output_directory / name}")

    if metrics["best_epoch"] == 0:
        stderr_console.print("No epoch improved on the initial weights in validation, so the saved model has them.")
    # A model trained with class weights can be useful although its accuracy is below the majority class baseline.
    if scores["imbalanced"] and scores["balanced_accuracy"] <= (chance_level := 1 / len(scores["recall"])):
        stderr_console.print(
            f"The balanced accuracy does not exceed that of a constant prediction, {chance_level:.1%}."
        )
    elif not scores["imbalanced"] and scores["accuracy"] <= scores["majority"]:
        stderr_console.print(f"The accuracy does not exceed the majority class baseline, {scores['majority']:.1%}.")
