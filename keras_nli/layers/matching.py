"""Element-wise comparison features of two tensors."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import keras
from keras import ops

from keras_nli.layers import kernels
from keras_nli.layers.base import Activation, Shape, Tensor, register_serializable
from keras_nli.utils.errors import make_unknown_name_error
from keras_nli.utils.types import Config

# Saved models store these keys and the argument names of `HeuristicMatching.call`.
_FEATURE_FUNCTIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "own": lambda a, b: a,
    "aligned": lambda a, b: b,
    "difference": operator.sub,
    "product": operator.mul,
    "distance": lambda a, b: ops.abs(a - b),
}


@register_serializable
class HeuristicMatching(keras.layers.Layer):
    """Concatenates element-wise comparison features, by default [a; b; a − b; a ⊙ b] (Mou et al. 2016).

    Args:
        parts: The features, in order: any of "own" (a), "aligned" (b), "difference", "product" and "distance"
            (|a − b|).
        units: The width of an optional dense layer on the features. It is faster than a separate `Dense`, because it
            skips the concatenation and folds the weights of the difference into those of a and b.
        activation: The activation of that dense layer.

    Call arguments:
        own, aligned: a and b, both (batch, width) or both (batch, length, width).
        own_mask: (batch, length), for 3D inputs only. The layer skips padding.

    Returns:
        The input shape with a last axis of `units`, or else of len(parts) × width, with zeros at padding.

    Example:
        >>> import numpy as np
        >>> from keras_nli.layers import HeuristicMatching
        >>> np.array(HeuristicMatching()(np.array([[2.0]]), np.array([[5.0]]))).tolist()
        [[2.0, 5.0, -3.0, 10.0]]
    """

    def __init__(
        self,
        parts: Sequence[str] = ("own", "aligned", "difference", "product"),
        units: int | None = None,
        activation: Activation = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        for part in parts or [""]:
            if part not in _FEATURE_FUNCTIONS:
                raise make_unknown_name_error("matching part", part, _FEATURE_FUNCTIONS)
        self.parts, self.units, self.activation = tuple(dict.fromkeys(parts)), units, keras.activations.get(activation)
        self.supports_masking = True

    def build(self, own_shape: Shape) -> None:
        if self.units:
            feature_width = len(self.parts) * own_shape[-1]
            self.kernel = self.add_weight((feature_width, self.units), "glorot_uniform", name="kernel")
            self.bias = self.add_weight((self.units,), "zeros", name="bias")

    def call(self, own: Tensor, aligned: Tensor, own_mask: Tensor | None = None) -> Tensor:
        compute_features = self._project_features if self.units else self._concatenate_features
        return kernels.apply_to_tokens(compute_features, [own, aligned], own_mask)

    def _concatenate_features(self, a: Tensor, b: Tensor) -> Tensor:
        return ops.concatenate([_FEATURE_FUNCTIONS[part](a, b) for part in self.parts], axis=-1)

    def _project_features(self, a: Tensor, b: Tensor) -> Tensor:
        if a.shape[0] == 1:  # at batch size 1, folding the weights is slower than concatenating the features
            return self.activation(ops.add(ops.matmul(self._concatenate_features(a, b), self.kernel), self.bias))
        # Unlike `ops.split`, reshaping and unstacking does not copy the kernel on TensorFlow.
        stacked_blocks = ops.reshape(self.kernel, (len(self.parts), -1, self.units))
        blocks = dict(zip(self.parts, ops.unstack(stacked_blocks), strict=True))
        if {"own", "aligned", "difference"} <= blocks.keys():
            difference = blocks.pop("difference")
            blocks |= {"own": blocks["own"] + difference, "aligned": blocks["aligned"] - difference}
        projections = [ops.matmul(_FEATURE_FUNCTIONS[part](a, b), block) for part, block in blocks.items()]
        return self.activation(ops.add(reduce(operator.add, projections), self.bias))

    def compute_output_shape(self, own_shape: Shape) -> Shape:
        return (*own_shape[:-1], self.units or len(self.parts) * own_shape[-1])

    def get_config(self) -> Config:
        activation = keras.activations.serialize(self.activation)
        return super().get_config() | {"parts": list(self.parts), "units": self.units, "activation": activation}
