"""Masked pooling of token vectors into a sentence vector."""

from collections.abc import Callable, Sequence
from typing import Any

from keras import ops

from keras_nli.layers.base import (
    MaskConsumingLayer,
    Shape,
    Tensor,
    multiply_matrices,
    register_serializable,
    resolve_mask,
)
from keras_nli.utils.errors import make_unknown_name_error
from keras_nli.utils.types import Config


def _compute_weighted_sum(sequences: Tensor, weights: Tensor) -> Tensor:
    # A matrix multiplication is several times faster than a masked sum over axis 1.
    return ops.squeeze(multiply_matrices(ops.cast(weights, sequences.dtype)[:, None, :], sequences), axis=1)


def _compute_mean(sequences: Tensor, mask: Tensor) -> Tensor:
    weights = ops.cast(mask, "float32")
    return _compute_weighted_sum(sequences, weights / ops.maximum(ops.sum(weights, axis=1, keepdims=True), 1))


def _compute_max(sequences: Tensor, mask: Tensor) -> Tensor:
    maxima = ops.max(ops.where(mask[:, :, None], sequences, ops.cast(float("-inf"), sequences.dtype)), axis=1)
    return ops.where(ops.any(mask, axis=1, keepdims=True), maxima, ops.zeros_like(maxima))


def _select_token(sequences: Tensor, mask: Tensor, ordinal: Tensor | int) -> Tensor:
    """Return the unmasked token at the 1-based position `ordinal` of each sequence."""
    ordinals = ops.where(mask, ops.cumsum(ops.cast(mask, "int32"), axis=1), -1)
    return _compute_weighted_sum(sequences, ops.equal(ordinals, ordinal))


def _select_last_token(sequences: Tensor, mask: Tensor) -> Tensor:
    return _select_token(sequences, mask, ops.sum(ops.cast(mask, "int32"), axis=1, keepdims=True))


def _select_final_states(sequences: Tensor, mask: Tensor) -> Tensor:
    units = sequences.shape[-1] // 2
    last_token, first_token = _select_last_token(sequences, mask), _select_token(sequences, mask, 1)
    return ops.concatenate([last_token[:, :units], first_token[:, units:]], axis=1)


_POOLING_FUNCTIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "mean": _compute_mean,
    "max": _compute_max,
    "sum": _compute_weighted_sum,
    "last": _select_last_token,
    "ends": _select_final_states,
}


@register_serializable
class Pooling(MaskConsumingLayer):
    """Reduces the unmasked tokens x_1 … x_T of each sentence to one vector per mode, and concatenates the vectors.

        "mean": Σ_t x_t / T        "max": max_t x_t        "sum": Σ_t x_t        "last": x_T
        "ends": [first half of x_T; second half of x_1], the final states of a bidirectional encoder

    Args:
        modes: One mode, or a sequence of modes.

    Call arguments:
        words: x, (batch, length, width).
        mask: (batch, length). The layer excludes padding.

    Returns:
        (batch, len(modes) × width). A fully masked sentence yields zeros.

    Example:
        >>> import numpy as np
        >>> from keras_nli.layers import Pooling
        >>> words, mask = np.array([[[1.0], [3.0], [9.0]]]), np.array([[True, True, False]])
        >>> np.array(Pooling(("mean", "max"))(words, mask)).tolist()
        [[2.0, 3.0]]
    """

    def __init__(self, modes: str | Sequence[str] = ("mean", "max"), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.modes = (modes,) if isinstance(modes, str) else tuple(modes)
        for mode in self.modes or [""]:
            if mode not in _POOLING_FUNCTIONS:
                raise make_unknown_name_error("pooling mode", mode, _POOLING_FUNCTIONS)

    def call(self, words: Tensor, mask: Tensor | None = None) -> Tensor:
        mask = resolve_mask(mask, words)
        return ops.concatenate([_POOLING_FUNCTIONS[mode](words, mask) for mode in self.modes], axis=-1)

    def compute_output_shape(self, words_shape: Shape) -> Shape:
        return (words_shape[0], len(self.modes) * words_shape[-1])

    def get_config(self) -> Config:
        return super().get_config() | {"modes": list(self.modes)}
