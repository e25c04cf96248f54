"""Inverse-frequency weights for imbalanced classes."""

import numpy as np

# At or above this ratio of the largest class to the smallest, unweighted training has low recall on the smallest class.
# Below it, the class frequencies are a useful prior, and weighting would reduce accuracy.
MIN_WEIGHTED_RATIO = 5
MAX_WEIGHT_RATIO = 50  # limits the influence of a class with only a few pairs


def compute_class_weights(targets: np.ndarray) -> np.ndarray | None:
    """Return inverse-frequency weights that average 1 over `targets`, or None if the classes need no weights."""
    counts = targets.sum(axis=0)
    if counts.max() < MIN_WEIGHTED_RATIO * counts[counts > 0].min():
        return None
    weights = 1 / np.maximum(counts, counts.max() / MAX_WEIGHT_RATIO)
    return weights * counts.sum() / (weights @ counts)
