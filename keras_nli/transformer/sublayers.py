"""The dense and normalization layers inside a transformer encoder."""

from typing import Any

import keras
import numpy as np
from keras import ops
from keras.layers import Dense, Embedding, Layer, LayerNormalization

from keras_nli.layers.base import Shape, Tensor


def _apply_gelu(x: Tensor) -> Tensor:
    return x * 0.5 * (ops.erf(x / 2**0.5) + 1)  # ONNX Runtime fuses exactly this form into one operator


def _apply_tanh_gelu(x: Tensor) -> Tensor:
    return keras.activations.gelu(x, approximate=True)


# The keys are the activation names in a checkpoint's config.json.
ACTIVATIONS = {
    "gelu": _apply_gelu,
    "gelu_new": _apply_tanh_gelu,
    "gelu_pytorch_tanh": _apply_tanh_gelu,
    "relu": keras.activations.relu,
    "tanh": keras.activations.tanh,
}


def get_sublayers(layer: Layer) -> list[Layer]:
    """Return the layers that are attributes of `layer`, excluding those in lists."""
    return [value for value in vars(layer).values() if isinstance(value, Layer)]


def create_dense(name: str, units: int, lora_rank: int = 0, **kwargs: Any) -> Dense:
    kwargs |= {"kernel_initializer": keras.initializers.RandomNormal(stddev=0.02), "name": name}
    return LoraDense(units, lora_rank=lora_rank, **kwargs) if lora_rank else Dense(units, **kwargs)


class LoraDense(Dense):
    """A dense layer with Keras's LoRA (Hu et al. 2022), W + A·B, that remains trainable after saving and loading."""

    def enable_lora(self, rank: int, **kwargs: Any) -> None:
        # The seed is fixed because a run resumes only from identical starting weights.
        super().enable_lora(rank, a_initializer=keras.initializers.HeUniform(seed=0), **kwargs)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        if not training:
            return super().call(inputs)
        # Keras multiplies by W + A·B, whose gradient costs as much as that of a trainable W.
        update = ops.matmul(ops.matmul(inputs, self.lora_kernel_a), self.lora_kernel_b)
        outputs = ops.matmul(inputs, self.weights[0]) + update * (self.lora_alpha / self.lora_rank)
        return outputs if self.bias is None else ops.add(outputs, self.bias)

    @property
    def trainable(self) -> bool:
        return super().trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        Dense.trainable.fset(self, value)
        if self.lora_enabled:
            self.weights[0].trainable = False  # Keras's setter also unfreezes W

    def load_own_variables(self, store: Any) -> None:
        # Keras stores W + A·B, and zeroes A and B on loading, which makes the gradients of both zero.
        kernel_a = ops.convert_to_numpy(self.lora_kernel_a)
        super().load_own_variables(store)
        self.lora_kernel_a.assign(kernel_a)


class SparseReadEmbedding(Embedding):
    """Reads only the rows `ids`. Keras reads the whole variable, which TensorFlow copies after a sparse update."""

    def call(self, ids: Tensor) -> Tensor:
        if keras.backend.backend() != "tensorflow" or self.lora_enabled:
            return super().call(ids)
        import tensorflow as tf

        return tf.gather(self.embeddings.value, ids)


class LastAxisNormalization(LayerNormalization):
    """Accepts inputs of any rank. Keras 3.16 fixes the axis for the rank that the layer is built with."""

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.axis = [-1]
        if not self.center:
            self.beta = np.zeros(input_shape[-1], np.float32)  # the ONNX kernel requires this input
