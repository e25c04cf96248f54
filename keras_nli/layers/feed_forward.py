"""Token-wise dense and convolutional layers."""

from typing import Any

import keras
from keras import ops

from keras_nli.layers import kernels
from keras_nli.layers.base import Activation, Shape, Tensor, register_serializable, zero_padding
from keras_nli.utils.types import Config


@register_serializable
class FeedForward(keras.layers.Layer):
    """A stack of dense layers, each of which computes x ← activation(dropout(x)·W + b).

    Args:
        units: The output width of each dense layer.
        depth: The number of dense layers.
        activation: A Keras activation or its name.
        dropout: The dropout rate before each dense layer.
        use_bias: Whether to add b.

    Call arguments:
        inputs: (batch, width) or (batch, length, width).
        mask: (batch, length), for 3D `inputs` only. The layer skips padding.

    Returns:
        (batch, units), or (batch, length, units) with zeros at padding.

    Example:
        >>> import numpy as np
        >>> from keras_nli.layers import FeedForward
        >>> tuple(FeedForward(4, depth=2)(np.ones((2, 5, 8))).shape)
        (2, 5, 4)
    """

    def __init__(
        self,
        units: int,
        depth: int = 1,
        activation: Activation = "relu",
        dropout: float = 0.0,
        use_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units, self.depth, self.dropout, self.use_bias = units, depth, dropout, use_bias
        self.activation = keras.activations.get(activation)
        self.drop = keras.layers.Dropout(dropout, dtype=self.dtype_policy.name)
        self.dense = [
            keras.layers.Dense(units, activation, use_bias, dtype=self.dtype_policy.name, name=f"dense_{index}")
            for index in range(depth)
        ]
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        for index, dense in enumerate(self.dense):
            dense.build((None, self.units if index else input_shape[-1]))

    def call(self, inputs: Tensor, mask: Tensor | None = None, training: bool = False) -> Tensor:
        def apply_layers(features: Tensor) -> Tensor:
            for dense in self.dense:
                features = dense(self.drop(features, training=training))
            return features

        return kernels.apply_to_tokens(apply_layers, [inputs], mask)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.units)

    def get_config(self) -> Config:
        config = {"units": self.units, "depth": self.depth, "dropout": self.dropout, "use_bias": self.use_bias}
        return super().get_config() | config | {"activation": keras.activations.serialize(self.activation)}


@register_serializable
class WordConvolution(keras.layers.Layer):
    """A 1D convolution over tokens with "same" padding, followed by ReLU.

        y_i = ReLU(Σ_k x_{i + k − ⌊(window − 1) / 2⌋}·W_k + b)

    Args:
        units: The number of filters.
        window: The kernel size, in tokens.

    Call arguments:
        words: x, (batch, length, width).
        mask: (batch, length). The layer treats padding as zero vectors.

    Returns:
        y, (batch, length, units), with zeros at padding.

    Example:
        >>> import numpy as np
        >>> from keras_nli.layers import WordConvolution
        >>> tuple(WordConvolution(4)(np.ones((2, 5, 8))).shape)
        (2, 5, 4)
    """

    def __init__(self, units: int, window: int = 3, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units, self.window = units, window
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        self.kernel = self.add_weight((self.window, input_shape[-1], self.units), "he_normal", name="kernel")
        self.bias = self.add_weight((self.units,), "zeros", name="bias")

    def call(self, words: Tensor, mask: Tensor | None = None) -> Tensor:
        # Projecting each token by every W_k and then shifting the projections allows the matmul to skip padding.
        def project_tokens(tokens: Tensor) -> Tensor:
            return ops.matmul(tokens, ops.reshape(ops.swapaxes(self.kernel, 0, 1), (tokens.shape[-1], -1)))

        projections = kernels.apply_to_tokens(project_tokens, [words], mask)
        left_padding, (batch_size, length) = (self.window - 1) // 2, ops.shape(words)[:2]
        projections = ops.pad(projections, [[0, 0], [left_padding, self.window - 1 - left_padding], [0, 0]])
        terms = [
            ops.slice(projection, (0, offset, 0), (batch_size, length, self.units))
            for offset, projection in enumerate(ops.split(projections, self.window, axis=2))
        ]
        return zero_padding(ops.relu(ops.add(sum(terms[1:], terms[0]), self.bias)), mask)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.units)

    def get_config(self) -> Config:
        return super().get_config() | {"units": self.units, "window": self.window}
