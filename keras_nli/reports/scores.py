"""Accuracy, per-class metrics and the confusion matrix.

They are computed with NumPy and tested against scikit-learn, which takes longer to import than a report takes to write.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import NormalDist
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from keras_nli.reports.display import build_terminal_table, render_notebook_html, render_text
from keras_nli.utils.errors import DataError
from keras_nli.utils.types import Config

if TYPE_CHECKING:
    from rich.console import RenderableType

IMBALANCE_RATIO = 1.5  # of the largest gold class to the smallest


@dataclass(frozen=True)
class ClassScores:
    """The metrics of one label in `Scores.per_class`. A ratio with a denominator of 0 is 0."""

    precision: float
    recall: float
    f1: float
    support: int


@dataclass(frozen=True, eq=False)
class Scores:
    """Classification metrics, as returned by `score`.

    Attributes:
        interval: The Wilson 95% confidence interval of `accuracy`.
        confusion: `confusion[i, j]` is the number of pairs with gold label i and predicted label j.
        count: The number of scored pairs.
        unlabelled: The number of pairs excluded for having no gold label.
        blank: The number of pairs excluded for having a blank sentence.
    """

    accuracy: float
    interval: tuple[float, float]
    per_class: dict[str, ClassScores]
    confusion: np.ndarray
    count: int
    unlabelled: int
    blank: int = 0

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(self.per_class)

    @property
    def macro_f1(self) -> float:
        """The mean F1 of the labels that occur, as gold or as a prediction."""
        is_present = self.confusion.any(axis=0) | self.confusion.any(axis=1)
        return float(np.array([scores.f1 for scores in self.per_class.values()])[is_present].mean())

    @property
    def recall(self) -> dict[str, float]:
        """The recall of each label that occurs as a gold label."""
        return {label: scores.recall for label, scores in self.per_class.items() if scores.support}

    @property
    def balanced_accuracy(self) -> float:
        """The mean of `recall`. A constant prediction scores 1 / len(recall) for any class distribution."""
        return sum(self.recall.values()) / len(self.recall)

    @property
    def imbalanced(self) -> bool:
        """Whether the largest gold class has at least `IMBALANCE_RATIO` times the support of the smallest."""
        supports = [scores.support for scores in self.per_class.values() if scores.support]
        return max(supports) >= IMBALANCE_RATIO * min(supports)

    @property
    def majority(self) -> float:
        """The accuracy of always predicting the majority class."""
        return max(scores.support for scores in self.per_class.values()) / self.count

    def to_dict(self) -> Config:
        """Return the results as JSON-serializable values."""
        return {
            "accuracy": self.accuracy,
            "interval": list(self.interval),
            "balanced_accuracy": self.balanced_accuracy,
            "recall": self.recall,
            "imbalanced": self.imbalanced,
            "macro_f1": self.macro_f1,
            "majority": self.majority,
            "count": self.count,
            "unlabelled": self.unlabelled,
            "blank": self.blank,
            "labels": list(self.labels),
            "per_class": {label: asdict(scores) for label, scores in self.per_class.items()},
            "confusion": self.confusion.tolist(),
        }

    def __str__(self) -> str:
        return render_text(self)

    def _repr_html_(self) -> str:
        return render_notebook_html("scores", self)

    def __rich__(self) -> "RenderableType":
        from rich.console import Group
        from rich.text import Text

        low, high = self.interval
        summary = Text.assemble(
            (f"Accuracy {self.accuracy:.1%}", "bold"),
            f" (95% interval {low:.1%} to {high:.1%}) on {self.count:,} pairs",
            f"\nBalanced accuracy {self.balanced_accuracy:.1%} (the classes are imbalanced)" if self.imbalanced else "",
            f"\n{self.unlabelled:,} more had no gold label." if self.unlabelled else "",
            f"\n{self.blank:,} more had a blank sentence." if self.blank else "",
        )
        class_table = build_terminal_table(
            ["Label", "Precision", "Recall", "F1", "Pairs"],
            [
                [label, f"{row.precision:.1%}", f"{row.recall:.1%}", f"{row.f1:.1%}", f"{row.support:,}"]
                for label, row in self.per_class.items()
            ],
        )
        confusion_table = build_terminal_table(
            ["Gold \\ Predicted", *self.labels],
            [[label, *map("{:,}".format, row)] for label, row in zip(self.labels, self.confusion, strict=True)],
        )
        return Group(summary, "", class_table, "", confusion_table)


def score(gold: ArrayLike, probabilities: ArrayLike, labels: Sequence[str]) -> Scores:
    """Compute classification metrics.

    Args:
        gold: Each pair's index in `labels`, or -1 for no gold label. With NaN probabilities, -1 counts as `blank`.
        probabilities: An array of shape (pairs, labels).
        labels: The label of each column of `probabilities`.

    Raises:
        DataError: The shapes do not match, no pair has a gold label, or a labeled pair has non-finite probabilities.

    Example:
        >>> from keras_nli import reports
        >>> scores = reports.score([0, 1, -1], [[0.9, 0.1], [0.6, 0.4], [0.5, 0.5]], ["yes", "no"])
        >>> scores.accuracy, scores.count, scores.per_class["yes"].recall
        (0.5, 2, 1.0)
    """
    if np.shape(probabilities)[1:] != (len(labels),) or len(set(labels)) < len(labels):
        raise DataError(
            "`labels` must have a distinct label for each column of `probabilities`. "
            f"Received: labels={list(labels)}, probabilities.shape={np.shape(probabilities)}."
        )
    predictions = LabeledPredictions.from_arrays(gold, probabilities)
    class_count, pair_count = len(labels), len(predictions.indices)
    cell_indices = predictions.gold * class_count + predictions.predicted
    confusion = np.bincount(cell_indices, minlength=class_count**2).reshape(class_count, class_count)
    per_class = {str(label): _score_class(confusion, index) for index, label in enumerate(labels)}
    correct_count = int(confusion.trace())
    blank_count = int(np.isnan(np.asarray(probabilities, float)).all(axis=1).sum())
    unlabeled_count = np.size(gold) - pair_count - blank_count
    interval = compute_wilson_interval(correct_count, pair_count)
    return Scores(correct_count / pair_count, interval, per_class, confusion, pair_count, unlabeled_count, blank_count)


def _score_class(confusion: np.ndarray, index: int) -> ClassScores:
    true_positives = int(confusion[index, index])
    predicted_count, support = int(confusion[:, index].sum()), int(confusion[index].sum())
    f1 = 2 * true_positives / max(predicted_count + support, 1)
    return ClassScores(true_positives / max(predicted_count, 1), true_positives / max(support, 1), f1, support)


def compute_wilson_interval(success_count: int, trial_count: int) -> tuple[float, float]:
    """Return the Wilson 95% confidence interval of a proportion."""
    z = NormalDist().inv_cdf(0.975)
    center = (success_count + z**2 / 2) / (trial_count + z**2)
    half_width = (
        z * (success_count * (trial_count - success_count) / trial_count + z**2 / 4) ** 0.5 / (trial_count + z**2)
    )
    return (
        0.0 if success_count == 0 else center - half_width,
        1.0 if success_count == trial_count else center + half_width,
    )


def find_labeled_indices(gold: np.ndarray) -> np.ndarray:
    if gold.size and (gold.ndim != 1 or gold.dtype.kind not in "iu" or gold.min() < -1):
        raise DataError(f"`gold` must have one integer per pair: a label index, or -1. Received: {repr(gold)[:80]}.")
    if not len(indices := np.flatnonzero(gold >= 0)):
        raise DataError("No pair has a gold label. Scoring requires labeled pairs.")
    return indices


@dataclass(frozen=True)
class LabeledPredictions:
    """The indices, gold labels, predicted labels and maximum probabilities of the pairs that have a gold label."""

    indices: np.ndarray
    gold: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray

    @classmethod
    def from_arrays(cls, gold: ArrayLike, probabilities: ArrayLike) -> Self:
        gold, probabilities = np.asarray(gold), np.asarray(probabilities, float)
        indices = find_labeled_indices(gold)
        if probabilities.ndim != 2 or len(probabilities) != len(gold) or gold.max() >= probabilities.shape[1]:
            raise DataError(
                f"`probabilities` must have the shape (pairs, labels). Received: shape {probabilities.shape} for "
                f"{len(gold):,} gold labels with a maximum index of {gold.max()}."
            )
        if not np.isfinite(probabilities := probabilities[indices]).all():
            raise DataError("`probabilities` contains NaN or infinity. If training diverged, lower the learning rate.")
        return cls(indices, gold[indices].astype(int), probabilities.argmax(1), probabilities.max(1))

    @property
    def is_correct(self) -> np.ndarray:
        return self.gold == self.predicted
