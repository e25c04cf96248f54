"""Refit the general head of the packaged `deberta_xsmall`, so that unrelated photo captions are neutral too.

Usage: python refit_head.py WORK_DIRECTORY

The general teacher labels many caption pairs without a shared word as contradictions, and so does the student. This
reads the shards of small_word_recipe.py and writes students/deberta_xsmall.npz. Unrelated captions are fitted to
`CONSTRAINT_LOGITS["neutral"]`, and all other pairs to the head's current output.
"""

import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd
from derive_pairs import has_shared_stem
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from small_recipe import CONSTRAINT_LOGITS, SIDES

from keras_nli import zoo
from keras_nli.model.features import TracedFunction
from keras_nli.utils.package_data import get_weights_path

ENTRY_NAME, L2_PENALTY = "deberta_xsmall", 0.003


def select_pairs(shard_directory: Path) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the training pairs, and a mask of the unrelated captions among them."""
    rule_pairs, captions, gold_pairs = (
        pd.read_parquet(shard_directory / f"{name}.parquet") for name in ("rules", "captions", "gold-0")
    )
    is_caption, captions = rule_pairs["snli/p_neutral"].notna(), captions.sample(6000, random_state=0)
    is_related = [has_shared_stem(*pair) for pair in captions[SIDES].to_numpy()]
    subsets = [rule_pairs[is_caption].head(1200), captions[is_related].head(1000)]
    subsets += [rule_pairs[~is_caption].sample(600, random_state=0), gold_pairs.sample(2200, random_state=0)]
    pairs = pd.concat(subsets)
    return pairs[SIDES], np.arange(len(pairs)) < len(subsets[0])


def compute_features(model: keras.Model, pairs: pd.DataFrame) -> np.ndarray:
    """Return the head's input for each pair."""
    tokens = model.tokenize(pairs)
    compute_head_inputs = TracedFunction(keras.Function(model.network.inputs, model.get_layer("head").input))
    features, order = np.empty((len(pairs), compute_head_inputs.width)), np.argsort(model.token_counts(pairs))
    for rows in np.array_split(order, len(pairs) // 32):
        features[rows] = compute_head_inputs(tokens.premise.gather_padded(rows), tokens.hypothesis.gather_padded(rows))
    return features


def refit_head(features: np.ndarray, is_unrelated: np.ndarray, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the head's arrays, refitted by logistic regression with an L2 penalty on `delta`, their change."""
    inputs, weights = np.c_[features, np.ones(len(features))], np.r_[arrays["head/kernel"], arrays["head/bias"][None]]
    targets = softmax(np.where(is_unrelated[:, None], CONSTRAINT_LOGITS["neutral"], inputs @ weights), axis=1)

    def compute_loss_and_gradient(delta: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities = log_softmax(inputs @ (weights + delta.reshape(weights.shape)), axis=1)
        gradient = (inputs.T @ (np.exp(log_probabilities) - targets)).ravel() / len(inputs) + 2 * L2_PENALTY * delta
        return -(targets * log_probabilities).sum(axis=1).mean() + L2_PENALTY * delta @ delta, gradient

    delta = minimize(compute_loss_and_gradient, np.zeros(weights.size), jac=True, method="L-BFGS-B").x
    weights = (weights + delta.reshape(weights.shape)).astype(np.float32)
    return {"head/kernel": weights[:-1], "head/bias": weights[-1]}


if __name__ == "__main__":
    work_directory = Path(sys.argv[1])
    pairs, is_unrelated = select_pairs(work_directory / "shards")
    arrays = dict(np.load(get_weights_path(ENTRY_NAME)))
    arrays |= refit_head(compute_features(zoo.get(ENTRY_NAME, truncate=True), pairs), is_unrelated, arrays)
    np.savez_compressed(work_directory / f"students/{ENTRY_NAME}.npz", **arrays)
