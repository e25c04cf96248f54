"""A predictor that runs an accurate model only on the pairs for which a fast model is uncertain."""

import math
import warnings
from numbers import Real
from typing import Self

import numpy as np
import pandas as pd

from keras_nli import data
from keras_nli.data.pairs import PairsLike
from keras_nli.predictor import Predictor
from keras_nli.reports import Alignment
from keras_nli.tasks.validation import check_predictor
from keras_nli.text.ids import AnyVocabulary
from keras_nli.utils.errors import ConfigurationError, DataError, DataWarning


class Cascade(Predictor):
    """Predicts with `fast_model`, and defers a pair to `accurate_model` if no probability exceeds `threshold`.

    Args:
        fast_model: a Keras or ONNX model.
        accurate_model: a model with the same labels, in any order. If one of the two models is two-way, so is the
            cascade.
        threshold: the confidence up to which a pair is deferred, from 0 (no pair) to 1 (all). `calibrate` fits it.

    Attributes:
        labels: the label names, in the order of the probabilities.
        deferred_fraction: the fraction of the calibration pairs that are deferred. None before `calibrate`.

    Raises:
        ConfigurationError: the labels of the models are incompatible, or `threshold` is not in [0, 1].

    Example:
        >>> from keras_nli import data, tasks, zoo
        >>> cascade = tasks.Cascade(zoo.get("sum_of_words"), zoo.get("decomposable"))
        >>> cascade.calibrate(data.load("sample").train, agreement=0.9).predict([("It rains.", "It is wet.")]).shape
        (1, 3)
    """

    def __init__(self, fast_model: Predictor, accurate_model: Predictor, threshold: float = 0.9) -> None:
        check_predictor("fast_model", fast_model)
        check_predictor("accurate_model", accurate_model)
        _check_fraction("threshold", threshold)
        self.fast_model, self.accurate_model, self.threshold = fast_model, accurate_model, threshold
        self.deferred_fraction: float | None = None
        is_fast_model_coarser = len(fast_model.labels) < len(accurate_model.labels)
        self.labels = tuple(fast_model.labels if is_fast_model_coarser else accurate_model.labels)
        for model in (fast_model, accurate_model):
            if len(set(data.map_label_indices(model.labels, self.labels) or ())) < len(self.labels):
                raise ConfigurationError(
                    "`fast_model` and `accurate_model` must have the same labels. "
                    f"Received: {fast_model.labels} and {accurate_model.labels}."
                )

    @property
    def vocabulary(self) -> AnyVocabulary:
        """The vocabulary with the lower token limit."""
        vocabularies = (self.accurate_model.vocabulary, self.fast_model.vocabulary)
        return min(vocabularies, key=lambda vocabulary: vocabulary.max_tokens)

    def calibrate(self, unlabelled_pairs: PairsLike, agreement: float = 0.99) -> Self:
        """Set the lowest `threshold` at which the cascade is expected to agree with `accurate_model` often enough.

        The threshold is that of conformal risk control (Angelopoulos et al. 2022), so the expectation holds for new
        pairs from the same distribution.

        Args:
            unlabelled_pairs: a sample of the pairs to predict. Both models score all of it. Labels are ignored.
            agreement: the fraction of pairs for which the cascade must predict the label that `accurate_model` does.

        Returns:
            This cascade.

        Raises:
            ConfigurationError: `agreement` is not in [0, 1].
            DataError: `unlabelled_pairs` is empty or malformed.
        """
        _check_fraction("agreement", agreement)
        pairs = data.as_pairs(unlabelled_pairs)
        if pairs.empty:
            raise DataError("`unlabelled_pairs` is empty. Pass a sample of the pairs to predict.")
        fast, accurate = (self._predict_aligned(model, pairs) for model in (self.fast_model, self.accurate_model))
        confidences = _compute_confidences(fast)
        error_confidences = np.sort(confidences[fast.argmax(axis=1) != accurate.argmax(axis=1)])[::-1]
        allowed_error_count = math.floor((1 - agreement) * (len(pairs) + 1) + 1e-9) - 1
        if allowed_error_count < 0 and agreement < 1:
            message = (
                f"agreement={agreement} requires at least {math.ceil(1 / (1 - agreement) - 1e-9) - 1:,} "
                f"`unlabelled_pairs`. Received: {len(pairs):,}. The agreement on other pairs may be lower."
            )
            warnings.warn(message, DataWarning, stacklevel=2)
        self.threshold = float(error_confidences[max(allowed_error_count, 0) :].max(initial=0))
        self.deferred_fraction = float((confidences <= self.threshold).mean())
        return self

    def predict(self, x: PairsLike, verbose: int | str | None = None) -> np.ndarray:
        """Return the (pairs, labels) probabilities of `x`. `verbose` is ignored."""
        pairs = data.as_pairs(x)
        probabilities = self._predict_aligned(self.fast_model, pairs)
        if (is_deferred := _compute_confidences(probabilities) <= self.threshold).any():
            probabilities[is_deferred] = self._predict_aligned(self.accurate_model, pairs[is_deferred])
        return probabilities

    def token_counts(self, pairs: pd.DataFrame) -> np.ndarray:
        return np.maximum(self.fast_model.token_counts(pairs), self.accurate_model.token_counts(pairs))

    def _predict_with_alignment(self, premise: str, hypothesis: str) -> tuple[np.ndarray, Alignment | None]:
        for model in (self.fast_model, self.accurate_model):
            prediction = model.classify(premise, hypothesis)
            probabilities = self._align_labels(model, np.array([[*prediction.probabilities.values()]], np.float32))
            if _compute_confidences(probabilities)[0] > self.threshold:
                break
        return probabilities[0], prediction.alignment

    def _predict_aligned(self, model: Predictor, pairs: pd.DataFrame) -> np.ndarray:
        return self._align_labels(model, model.predict(pairs, verbose=0))

    def _align_labels(self, model: Predictor, probabilities: np.ndarray) -> np.ndarray:
        """Reorder and sum the columns of `probabilities` from the labels of `model` to those of the cascade."""
        indices = data.map_label_indices(model.labels, self.labels)
        return probabilities @ np.eye(len(self.labels), dtype=np.float32)[indices]


def _compute_confidences(probabilities: np.ndarray) -> np.ndarray:
    return np.minimum(probabilities.max(axis=1), 1)  # a sum of columns can be rounded above 1


def _check_fraction(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise ConfigurationError(f"`{name}` must be a number from 0 to 1. Received: {name}={value!r}.")
