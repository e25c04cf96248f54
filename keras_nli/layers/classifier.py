"""The classification head of every network."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_nli.layers.base import Shape, Tensor, register_serializable
from keras_nli.utils.types import Config


@register_serializable
class Classifier(keras.layers.Layer):
    """A linear classification head that computes in float32 under every dtype policy.

        z = x·W + b        with `groups`: z'_n = log Σ_{c ∈ groups[n]} exp(z_c)

    Args:
        classes: The number of columns of W.
        groups: For each output, the indices of the classes whose probabilities it sums. This reorders or merges the
            classes of a trained head without changing its weights.

    Call arguments:
        features: x, (batch, width). No mask applies.

    Returns:
        Logits, (batch, classes) or (batch, len(groups)).

    Example:
        >>> import numpy as np
        >>> from keras_nli.layers import Classifier
        >>> tuple(Classifier(3, groups=[[0], [1, 2]])(np.ones((4, 8))).shape)
        (4, 2)
    """

    def __init__(self, classes: int, groups: Sequence[Sequence[int]] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.classes = classes
        self.groups = None if groups is None else [list(group) for group in groups]

    def build(self, input_shape: Shape) -> None:
        self.kernel = self.add_weight((input_shape[-1], self.classes), "glorot_uniform", name="kernel")
        self.bias = self.add_weight((self.classes,), "zeros", name="bias")

    @property
    def class_groups(self) -> list[list[int]]:
        """The indices of the member classes of each output's group."""
        return self.groups or [[index] for index in range(self.classes)]

    def zero_weights(self) -> None:
        """Zero the weights. This marks the head as not fitted, and the mark persists through saving and loading."""
        for weight in self.weights:
            weight.assign(ops.zeros_like(weight))

    def set_output_weights(self, kernel: np.ndarray, bias: np.ndarray) -> None:
        """Assign weights with one column per output, dividing each output's probability equally among its classes."""
        class_kernel, class_bias = (np.zeros(weight.shape, np.float32) for weight in self.weights)
        for index, group in enumerate(self.class_groups):
            class_kernel[:, group], class_bias[group] = kernel[:, [index]], bias[index] - np.log(len(group))
        self.set_weights([class_kernel, class_bias])

    def call(self, features: Tensor) -> Tensor:
        logits = ops.matmul(features, self.kernel) + self.bias
        if self.groups is None:
            return logits
        grouped_logits = [ops.stack([logits[:, index] for index in group], axis=1) for group in self.groups]
        return ops.stack([ops.logsumexp(group, axis=1) for group in grouped_logits], axis=1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], self.classes if self.groups is None else len(self.groups))

    def get_config(self) -> Config:
        groups = None if self.groups is None else [list(group) for group in self.groups]
        return super().get_config() | {"classes": self.classes, "groups": groups}
