"""Type aliases, Keras registration and masking operations for all layers."""

from collections.abc import Callable
from typing import Any, TypeAlias

import keras
from keras import ops

Tensor: TypeAlias = Any  # the tensor class depends on the Keras backend
Shape: TypeAlias = tuple[Any, ...]
Activation: TypeAlias = str | Callable[[Tensor], Tensor] | None
# The HDF5 group or dict that Keras passes to `save_own_variables` and `load_own_variables`.
VariableStore: TypeAlias = Any

register_serializable = keras.saving.register_keras_serializable(package="keras_nli")


class MaskConsumingLayer(keras.layers.Layer):
    """A layer that accepts masks, and does not propagate the mask of its first input to its outputs."""

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> None:
        return None


def flatten_layers(layer: keras.layers.Layer) -> list[keras.layers.Layer]:
    """Return `layer` and all its sublayers, each parent before its children. Keras has no public equivalent."""
    return layer._flatten_layers()


def resolve_mask(mask: Tensor | None, sequences: Tensor) -> Tensor:
    """Return `mask` as booleans or, if it is None, an all-true mask for `sequences`, (batch, length, width)."""
    return ops.ones_like(sequences[:, :, 0], dtype="bool") if mask is None else ops.cast(mask, "bool")


def zero_padding(sequences: Tensor, mask: Tensor | None) -> Tensor:
    """Return `sequences`, (batch, length, width), with zeros where `mask` is false."""
    return sequences if mask is None else sequences * ops.cast(mask, sequences.dtype)[:, :, None]


def compute_inverse_norm(vectors: Tensor) -> Tensor:
    """Return 1 / ‖v‖ over the last axis, in float32. The result is finite for a zero vector."""
    return ops.rsqrt(ops.maximum(ops.sum(ops.square(ops.cast(vectors, "float32")), axis=-1), 1e-24))


def multiply_matrices(a: Tensor, b: Tensor, transpose_b: bool = False) -> Tensor:
    """Return the batched matrix multiplication a·b, or a·bᵀ with `transpose_b=True`."""
    # oneDNN compiles its batched matmul and its softmax for each new shape, which dominates latency at batch size 1.
    is_single_row = a.shape[0] == 1
    if is_single_row:
        a, b = ops.squeeze(a, 0), ops.squeeze(b, 0)
    outputs = ops.matmul(a, ops.swapaxes(b, -1, -2) if transpose_b else b)
    return ops.expand_dims(outputs, 0) if is_single_row else outputs


def masked_softmax(scores: Tensor, mask: Tensor | None) -> Tensor:
    """Compute a softmax over the last axis in which masked keys have a weight of exactly 0.

    Args:
        scores: (batch, queries, keys).
        mask: (batch, keys), false at padding, or None.

    Returns:
        Weights with the shape and dtype of `scores`. They are all 0 if every key is masked.

    Example:
        >>> import numpy as np
        >>> from keras_nli.layers.base import masked_softmax
        >>> np.array(masked_softmax(np.zeros((1, 1, 3), "float32"), np.array([[True, True, False]]))).tolist()
        [[[0.5, 0.5, 0.0]]]
    """
    # Always float32: the range of float16 is too small for a penalty that exceeds every unmasked score.
    scores_float32 = ops.cast(scores, "float32")
    key_mask = 1.0 if mask is None else ops.cast(mask, "float32")[:, None, :]
    logits = scores_float32 + (key_mask - 1) * 1e30
    if 1 in (scores.shape[0], scores.shape[-1]):  # see `multiply_matrices`; Keras also warns if there is one key
        exponentials = ops.exp(logits - ops.max(logits, axis=-1, keepdims=True))
        weights = exponentials / ops.sum(exponentials, axis=-1, keepdims=True)
    else:
        weights = ops.softmax(logits)
    # If every key is masked, the penalty alone would yield uniform weights.
    return ops.cast(weights * key_mask, scores.dtype)
