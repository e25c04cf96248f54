"""Logistic regression on frozen features, with C selected by cross-validation on the training pairs.

Both solvers minimize C·Σ loss + ‖W‖² / 2. Features are standardized, and each block of them is then scaled to a total
variance of 1, so that a block of two cosines is not dominated by a block of thousands of features.
"""

import logging
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from keras_nli.data.overlap import hash_premises
from keras_nli.model import feature_table
from keras_nli.model.data_adapter import Examples
from keras_nli.model.optimizers import FusedAdam
from keras_nli.utils import console
from keras_nli.utils.errors import DataError

logger = logging.getLogger(__name__)

C_VALUES = np.logspace(-2, 3, 6)
FOLD_COUNT = 5
_MAX_GROUP_COUNT = 50  # `StratifiedGroupKFold` loops over the groups in Python, so larger numbers are merged
_BATCH_SIZE, _MIN_EPOCHS, _MIN_STEPS, _LEARNING_RATE = 512, 3, 1500, 0.1
_CHUNK_SIZE = 4096
_HASH_COLUMN = "premise_hash"

_FeatureReader: TypeAlias = Callable[[np.ndarray], np.ndarray]


class Solution(NamedTuple):
    kernel: np.ndarray
    bias: np.ndarray
    c: float


@dataclass(frozen=True)
class _Problem:
    read_features: _FeatureReader  # from example indices to standardized features
    width: int
    targets: np.ndarray
    weights: np.ndarray
    folds: np.ndarray  # the validation fold of each example; -1 if it is always trained on


def fit_regression(
    examples: Examples, read_features: _FeatureReader, block_widths: Sequence[int], absent_label_logit: float = -30.0
) -> Solution:
    """Fit with scikit-learn or, if the features exceed the memory limit or the targets are soft, on minibatches.

    `read_features` maps rows of `examples.pairs` to their features, which consist of blocks of `block_widths`.
    """
    rows = examples.rows
    weights = np.ones(len(rows), np.float32) if examples.weights is None else examples.weights[rows]
    rows, weights = rows[weights > 0], weights[weights > 0]
    is_present = examples.targets[rows].any(axis=0)
    if is_present.sum() < 2:
        raise DataError(f"Logistic regression requires pairs of at least two labels. Received: {is_present.sum()}.")
    targets = examples.targets[rows][:, is_present]
    sample_rows = rows[np.random.default_rng(0).permutation(len(rows))[:_CHUNK_SIZE]]
    mean, scale = _compute_standardization(read_features(sample_rows), block_widths)
    folds = _assign_folds(_get_premise_ids(examples.pairs.pairs.iloc[rows]), targets.argmax(axis=1))

    def read_standardized_features(indices: np.ndarray) -> np.ndarray:
        features = read_features(rows[indices]) - mean
        return np.multiply(features, scale, out=features)

    problem = _Problem(read_standardized_features, len(scale), targets, weights, folds)
    fits_in_memory = len(rows) * problem.width * 4 <= feature_table.MAX_MEMORY_BYTES
    solve_problem = _solve_in_memory if fits_in_memory and np.isin(targets, (0, 1)).all() else _solve_on_minibatches
    solution = solve_problem(problem)
    kernel, bias = np.zeros((problem.width, len(is_present))), np.full(len(is_present), absent_label_logit)
    kernel[:, is_present] = solution.kernel * scale[:, None]
    bias[is_present] = solution.bias - mean @ kernel[:, is_present]
    return Solution(kernel, bias, solution.c)


def replace_text_with_hashes(examples: Examples) -> Examples:
    """Return `examples` without their text, but with the premise hashes that `fit_regression` groups its folds by."""
    hashes, examples = hash_premises(examples.pairs.pairs["premise"]), examples.drop_text()
    return replace(examples, pairs=replace(examples.pairs, pairs=examples.pairs.pairs.assign(**{_HASH_COLUMN: hashes})))


def _get_premise_ids(pairs: pd.DataFrame) -> np.ndarray:
    """Number the distinct premises by first occurrence, so that the ids do not depend on the process's hash seed."""
    return pd.factorize(pairs[_HASH_COLUMN].to_numpy() if _HASH_COLUMN in pairs else hash_premises(pairs["premise"]))[0]


def _compute_standardization(features: np.ndarray, block_widths: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean to subtract from each feature, and the factor to multiply it by."""
    deviations = features.std(axis=0, dtype=np.float64)
    if deviations.max() < 1e-6:
        raise DataError(
            "Every pair has the same features, so a classifier cannot be fitted. If the words are out of vocabulary, "
            "pass `vectors` (--vectors) for their language."
        )
    # The lower bound prevents a nearly constant feature from amplifying rounding errors.
    scales = [
        1 / np.maximum(block, max(block.mean() / 10, 1e-3 / len(block))) / len(block) ** 0.5
        for block in np.split(deviations, np.cumsum(block_widths)[:-1])
    ]
    return features.mean(axis=0, dtype=np.float64).astype(np.float32), np.concatenate(scales, dtype=np.float32)


def _assign_folds(premise_ids: np.ndarray, gold: np.ndarray) -> np.ndarray:
    """Return each example's fold, grouped by premise if possible. Every training split contains every label."""
    from sklearn.model_selection import StratifiedGroupKFold

    for group_ids in (premise_ids, np.arange(len(gold))):
        groups = group_ids % _MAX_GROUP_COUNT
        fold_count = min(FOLD_COUNT, len(np.unique(groups)), np.bincount(gold).max())
        if fold_count < 2:
            continue
        folds, splitter = np.empty(len(gold), int), StratifiedGroupKFold(fold_count, shuffle=True, random_state=0)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The least populated class")  # such labels are handled below
            for fold, (_, validation_indices) in enumerate(splitter.split(gold, gold, groups)):
                folds[validation_indices] = fold
        for label in np.unique(gold):
            if np.ptp(folds[gold == label]) == 0:
                folds[gold == label] = -1
        if (folds >= 0).any():
            return folds
    raise DataError(f"Cross-validation requires at least two pairs with the same label. Received: {len(gold)} pairs.")


def _solve_in_memory(problem: _Problem) -> Solution:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegressionCV
    from sklearn.model_selection import PredefinedSplit

    example_count = len(problem.targets)
    features = np.empty((example_count, problem.width), np.float32)
    for indices in np.array_split(np.arange(example_count), math.ceil(example_count / _CHUNK_SIZE)):
        features[indices] = problem.read_features(indices)
    estimator = LogisticRegressionCV(
        Cs=C_VALUES,
        cv=PredefinedSplit(problem.folds),
        scoring="neg_log_loss",
        l1_ratios=(0.0,),
        max_iter=300,
        use_legacy_attributes=False,
    )
    with warnings.catch_warnings():
        # The largest values of C converge slowly where they overfit, and cross-validation rejects them anyway.
        warnings.simplefilter("ignore", ConvergenceWarning)
        estimator.fit(features, problem.targets.argmax(axis=1), sample_weight=problem.weights)
    kernel, bias = estimator.coef_.T, estimator.intercept_
    if len(bias) == 1:  # for two labels, scikit-learn fits the difference of their logits
        kernel, bias = kernel * [-0.5, 0.5], bias * [-0.5, 0.5]
    return Solution(kernel, bias, float(C_VALUES[np.abs(C_VALUES - estimator.C_).argmin()]))  # C_ may be float32


def _solve_on_minibatches(problem: _Problem) -> Solution:
    """Fit with Adam. One matrix multiplication covers every C, for each fold and, last, for all the examples."""
    example_count, class_count = problem.targets.shape
    logger.info("Fitting %d pairs with %d features on minibatches.", example_count, problem.width)
    is_held_out = problem.folds[:, None] == np.arange(FOLD_COUNT + 1)
    weights = problem.weights[:, None] * ~is_held_out
    total_weights = weights.sum(axis=0)
    weights = (weights * example_count / total_weights).astype(np.float32)
    shape = (FOLD_COUNT + 1, len(C_VALUES), class_count)
    # For two labels, each column is half of scikit-learn's single column, so the sum of squares is halved.
    l2_factors = (2 if class_count == 2 else 1) / np.outer(total_weights, C_VALUES)
    l2_factors = np.repeat(l2_factors.ravel(), class_count).astype(np.float32)
    kernel, bias = (keras.Variable(tf.zeros((size, len(l2_factors)))) for size in (problem.width, 1))

    batch_count = math.ceil(example_count / _BATCH_SIZE)
    step_count = batch_count * max(_MIN_EPOCHS, math.ceil(_MIN_STEPS / batch_count))
    optimizer = FusedAdam(
        keras.optimizers.schedules.PolynomialDecay(_LEARNING_RATE, step_count, 0.0, power=2), epsilon=1e-10
    )
    optimizer.build([kernel, bias])

    def compute_log_likelihoods(features: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        logits = tf.reshape(tf.matmul(features, kernel) + bias, (-1, *shape))
        return tf.reduce_sum(tf.nn.log_softmax(logits) * targets[:, None, None], axis=-1)

    def train_step(features: tf.Tensor, targets: tf.Tensor, batch_weights: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            log_likelihoods = compute_log_likelihoods(features, targets) * batch_weights[:, :, None]
            loss = -tf.reduce_sum(tf.reduce_mean(log_likelihoods, axis=0))
        kernel_gradient, bias_gradient = tape.gradient(loss, [kernel, bias])
        optimizer.apply([kernel_gradient + l2_factors * kernel.value, bias_gradient], [kernel, bias])

    strategy = tf.distribute.get_strategy()  # the variables are mirrored if `fit` is called in a strategy's scope
    specs = [tf.TensorSpec((None, width)) for width in (problem.width, class_count, FOLD_COUNT + 1)]
    run_step = tf.function(lambda *batch: strategy.run(train_step, batch), autograph=False).get_concrete_function(
        *specs
    )
    generator, scores = np.random.default_rng(0), np.zeros(len(C_VALUES))
    with console.open_progress_bar("Fitting") as update_progress:
        for step in range(step_count):
            if step % batch_count == 0:
                batches = np.array_split(generator.permutation(example_count), batch_count)
            indices = np.sort(batches[step % batch_count])
            run_step(*map(tf.constant, (problem.read_features(indices), problem.targets[indices], weights[indices])))
            update_progress(step + 1, step_count + batch_count, "")
        for step, indices in enumerate(np.array_split(np.arange(example_count), batch_count), step_count):
            log_likelihoods = compute_log_likelihoods(problem.read_features(indices), problem.targets[indices]).numpy()
            scores += np.einsum("nfc,nf->c", log_likelihoods, is_held_out[indices] * problem.weights[indices, None])
            update_progress(step + 1, step_count + batch_count, "")
    best_kernel, best_bias = (weight.numpy().reshape(-1, *shape)[:, -1, scores.argmax()] for weight in (kernel, bias))
    return Solution(best_kernel, best_bias[0], float(C_VALUES[scores.argmax()]))
