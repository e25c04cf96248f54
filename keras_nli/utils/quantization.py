"""Symmetric int8 quantization of weights."""

import numpy as np


def quantize_to_int8(values: np.ndarray, axis: int, levels: int = 127) -> tuple[np.ndarray, np.ndarray]:
    """Return codes in [-`levels`, `levels`] and a scale per vector along `axis`; codes * scales ≈ `values`."""
    scales = np.maximum(np.abs(values).max(axis=axis, keepdims=True), 1e-12) / levels
    return np.rint(values / scales).astype(np.int8), scales.astype(np.float32)
