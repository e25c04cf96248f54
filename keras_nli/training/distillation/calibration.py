"""Calibration of a head's probabilities on held-out pairs."""

import numpy as np
from scipy import optimize, special


def fit_calibration(logits: np.ndarray, gold: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the scale and the biases that minimize the cross-entropy of `logits` × scale + biases with `gold`."""

    def compute_loss(parameters: np.ndarray) -> float:
        log_probabilities = special.log_softmax(logits * parameters[0] + parameters[1:], axis=1)
        return -log_probabilities[np.arange(len(gold)), gold].mean()

    parameters = optimize.minimize(compute_loss, np.eye(1 + logits.shape[1])[0]).x
    return float(parameters[0]), parameters[1:]
