"""The trade-off between precision and recall in a two-way task."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from keras_nli.reports.scores import LabeledPredictions, score
from keras_nli.utils.errors import ConfigurationError, DataError, make_unknown_name_error

if TYPE_CHECKING:
    import pandas as pd

THRESHOLDS = (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


def score_thresholds(
    gold: ArrayLike,
    probabilities: ArrayLike,
    labels: Sequence[str],
    positive_label: str | None = None,
    thresholds: Sequence[float] = THRESHOLDS,
) -> "pd.DataFrame":
    """Score the rule "predict `positive_label` if its probability is at least the threshold", for each threshold.

    Args:
        gold: Each pair's index in `labels`, or -1 for no gold label.
        probabilities: An array of shape (pairs, 2).
        labels: The two labels.
        positive_label: By default entailment if it is one of `labels`, and otherwise the second label.
        thresholds: Probabilities between 0 and 1.

    Returns:
        One row per threshold: `positive_label`, `threshold`, `positive_fraction` (of the predictions), `accuracy`,
        `balanced_accuracy`, the positive label's `precision`, `recall` and `f1`, and the other label's
        `negative_precision` and `negative_recall`. A precision or a recall with a denominator of 0 is NaN.

    Raises:
        ConfigurationError: `positive_label` is not in `labels`, or a threshold is out of range.
        DataError: There are not two labels, the shapes do not match, or no pair has a gold label.

    Example:
        >>> from keras_nli import reports
        >>> arrays = [1, 1, 0], [[0.1, 0.9], [0.6, 0.4], [0.8, 0.2]]
        >>> reports.score_thresholds(*arrays, ["no", "yes"], thresholds=[0.3, 0.5])["recall"].tolist()
        [1.0, 0.5]
    """
    import pandas as pd

    from keras_nli.data import label_key

    if len(labels) != 2 or np.shape(probabilities)[1:] != (2,):
        raise DataError(
            "A threshold table requires two labels, such as entailment and not_entailment. "
            f"Received: labels={list(labels)}, probabilities.shape={np.shape(probabilities)}."
        )
    if not all(0 <= threshold <= 1 for threshold in thresholds):
        raise ConfigurationError(f"`thresholds` must be between 0 and 1. Received: thresholds={thresholds!r}.")
    keys = list(map(label_key, labels))
    if positive_label is not None and label_key(positive_label) not in keys:
        raise make_unknown_name_error("positive_label", positive_label, map(str, labels))
    positive_index = 0 if keys[0] == label_key("entailment" if positive_label is None else positive_label) else 1
    predictions = LabeledPredictions.from_arrays(gold, probabilities)
    positive_probabilities = np.asarray(probabilities)[predictions.indices, positive_index]

    def score_threshold(threshold: float) -> dict[str, object]:
        is_positive = positive_probabilities >= threshold
        scores = score(predictions.gold, np.eye(2)[np.where(is_positive, positive_index, 1 - positive_index)], labels)
        with np.errstate(invalid="ignore"):
            precisions, recalls = (scores.confusion.diagonal() / scores.confusion.sum(axis) for axis in (0, 1))
        return {
            "positive_label": scores.labels[positive_index],
            "threshold": threshold,
            "positive_fraction": is_positive.mean(),
            "accuracy": scores.accuracy,
            "balanced_accuracy": scores.balanced_accuracy,
            "precision": precisions[positive_index],
            "recall": recalls[positive_index],
            "f1": scores.per_class[scores.labels[positive_index]].f1,
            "negative_precision": precisions[1 - positive_index],
            "negative_recall": recalls[1 - positive_index],
        }

    return pd.DataFrame(list(map(score_threshold, thresholds)))
