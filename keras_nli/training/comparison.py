"""The implementation of `keras-nli compare`: several models are scored on the same pairs, optionally after training."""

import gc
import logging
import math
import statistics
import time
import warnings
from collections.abc import Callable, Mapping, Sequence

import keras
import numpy as np
import pandas as pd

from keras_nli import data, reports
from keras_nli.model import NLIModel, graph_edits
from keras_nli.model.data_adapter import PairsLike, to_dataframe
from keras_nli.onnx import OnnxModel
from keras_nli.predictor import Predictor, find_unscorable_pairs
from keras_nli.training.loop import fit_best
from keras_nli.training.preparation import prepare_examples, prepare_splits
from keras_nli.utils.errors import DataError, DataWarning, InputError

logger = logging.getLogger(__name__)

TEST_FRACTION = 0.2
TIMED_PAIR_COUNT, MIN_TIMED_SECONDS = 2000, 1.0


def compare(models: Mapping[str, Predictor], pairs: PairsLike) -> reports.Comparison:
    """Rank trained models by their accuracy on labelled pairs.

    Args:
        models: Keras or ONNX models, by name.
        pairs: the labelled pairs.

    Returns:
        The ranking, with a paired test of each model against the best.

    Raises:
        DataError: if a model's labels do not match those of `pairs`.

    Example:
        >>> from keras_nli import data, zoo
        >>> from keras_nli.training.comparison import compare
        >>> models = {name: zoo.get("sum_of_words", convention=name) for name in ("general", "snli")}
        >>> len(compare(models, data.load("sample").test).models)
        2
    """
    test_set = _TestSet(to_dataframe(pairs))
    for name, model in models.items():
        test_set.check_labels(name, model)
    results = [test_set.measure_model(name, model, [test_set.predict_labels(model)]) for name, model in models.items()]
    return reports.compare(results, test_set.gold)


def train_and_compare(
    model_factories: Mapping[str, Callable[[int], NLIModel]],
    pairs: PairsLike,
    *,
    validation: PairsLike | None = None,
    test: PairsLike | None = None,
    seeds: Sequence[int] = (0,),
) -> reports.Comparison:
    """Train each model once per seed, as `train` does, and rank the models on `test`. Nothing is saved.

    Args:
        model_factories: for each name, a function from a seed to a new model. Keras is seeded before the call.
        pairs: the labelled training pairs.
        validation: the pairs that select each run's epoch. By default 10% of `pairs`.
        test: the pairs to rank on. By default 20% of `pairs`, stratified and grouped by premise.
        seeds: the seeds of the runs.

    Returns:
        The ranking, with a paired test of each model against the best.

    Raises:
        DataError: if a model's labels do not match those of the pairs.

    Example:
        >>> from keras_nli import data, zoo
        >>> from keras_nli.training.comparison import train_and_compare
        >>> model_factories = {"sum": lambda seed: zoo.get("sum_of_words", epochs=1)}
        >>> train_and_compare(model_factories, data.load("sample").train).best
        'sum'
    """
    pairs = to_dataframe(pairs)
    if test is None:
        training_rows, test_rows = data.split(pairs, TEST_FRACTION)
        pairs, test = pairs.iloc[training_rows], pairs.iloc[test_rows]
    test_set = _TestSet(to_dataframe(test))
    for name, create_model in model_factories.items():  # validates every model before the first one trains
        model = create_model(seeds[0])
        pairs, splits = prepare_splits(model, pairs, validation, test_set.pairs)
        validation = splits["validation"]
        test_set.check_labels(name, model)

    results = []
    for name, create_model in model_factories.items():
        predictions = []
        for seed in seeds:
            logger.info("Training %s with seed %d on %d pairs.", name, seed, len(pairs))
            keras.utils.set_random_seed(seed)
            model = create_model(seed)
            gc.collect()  # reference cycles keep the previous model and its embedding table in memory
            fit_best(model, *prepare_examples(model, pairs, splits["validation"], seed), seed=seed)
            predictions.append(test_set.predict_labels(model))
            is_correct = (predictions[-1] == test_set.gold)[test_set.gold >= 0]
            logger.info("%s with seed %d scores %.1f%%.", name, seed, 100 * is_correct.mean())
        results.append(test_set.measure_model(name, model, predictions))
    return reports.compare(results, test_set.gold)


class _TestSet:
    """Labelled pairs, with one label encoding for models whose labels are in different orders."""

    gold: np.ndarray

    def __init__(self, pairs: pd.DataFrame) -> None:
        self.pairs = pairs[~find_unscorable_pairs(pairs)]
        self._label_codes: dict[str, int] = {}
        self._first_model_name = ""

    def _encode_labels(self, labels: Sequence[str]) -> np.ndarray:
        codes = self._label_codes
        return np.array([codes.setdefault(data.label_key(label), len(codes)) for label in labels])

    def check_labels(self, name: str, model: Predictor) -> None:
        """Check that `model` implies the same gold labels as the first model that was checked."""
        labels = model.resolve_labels(self.pairs)
        try:
            indices = data.encode_labels(self.pairs, labels)
        except InputError as error:
            raise DataError(f"{name} cannot be scored. {error}") from error
        gold = np.where(indices >= 0, self._encode_labels(labels)[indices], -1)
        if not self._first_model_name:
            self._first_model_name, self.gold = name, gold
        elif (gold != self.gold).any():
            raise DataError(
                f"One of {self._first_model_name} and {name} is two-way and the other three-way, so their accuracies "
                "cannot be compared on these pairs. Make the data two-way with "
                "--label-names neutral=not_entailment,contradiction=not_entailment."
            )

    def predict_labels(self, model: Predictor) -> np.ndarray:
        _, probabilities, labels = model.against_gold(self.pairs)
        return self._encode_labels(labels)[probabilities.argmax(axis=1)]

    def measure_model(self, name: str, model: Predictor, predictions: list[np.ndarray]) -> reports.ModelResult:
        """Measure throughput and size. Call this after `predict_labels`, which serves as the warm-up."""
        pairs = self.pairs.iloc[:TIMED_PAIR_COUNT]
        durations: list[float] = []
        while sum(durations) < MIN_TIMED_SECONDS:
            start_time = time.perf_counter()
            with warnings.catch_warnings(action="ignore", category=DataWarning):  # `predict_labels` has issued them
                model.predict(pairs, verbose=0)
            durations.append(time.perf_counter() - start_time)
        return reports.ModelResult(name, predictions, len(pairs) / statistics.median(durations), *_measure_size(model))


def _measure_size(model: Predictor) -> tuple[int | None, float]:
    """Return the parameter count, and the size of all weights in megabytes."""
    if isinstance(model, OnnxModel):
        return None, model.path.stat().st_size / 1e6
    assert isinstance(model, NLIModel)
    byte_count = sum(math.prod(weight.shape) * np.dtype(weight.dtype).itemsize for weight in model.network.weights)
    return graph_edits.count_parameters(model.network), byte_count / 1e6
