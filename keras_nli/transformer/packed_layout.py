"""The layout for TensorFlow on a CPU, in which only attention computes on padding."""

import os
from collections.abc import Callable

import tensorflow as tf
from keras import ops
from keras.layers import Dense

from keras_nli.layers.base import Tensor
from keras_nli.layers.kernels.packed_loop import gather_rows
from keras_nli.onnx_session import count_available_cpus
from keras_nli.transformer.layout import PaddedLayout


def count_intra_op_threads() -> int:
    """Return the size of TensorFlow's intra-op thread pool."""
    variable = os.environ.get("TF_NUM_INTRAOP_THREADS", "")
    default_count = (int(variable) if variable.isdecimal() else 0) or count_available_cpus()
    return tf.config.threading.get_intra_op_parallelism_threads() or default_count


class PackedLayout(PaddedLayout):
    """States of shape (unpadded tokens, width). `length` is that of the longest sequence."""

    def __init__(self, mask: Tensor) -> None:
        lengths = tf.reduce_sum(tf.cast(mask, tf.int32), axis=1)
        super().__init__(mask[:, : tf.reduce_max(lengths)])
        self._sequence_indices, self._token_indices = tf.unstack(tf.cast(tf.where(mask), tf.int32), num=2, axis=1)
        self._first_rows = tf.cumsum(lengths, exclusive=True)
        self._last_rows = self._first_rows + lengths - 1
        # Padding repeats the last token of its own sequence, so that no value of another sequence can affect it.
        self._row_indices = tf.minimum(self._first_rows[:, None] + tf.range(self.length), self._last_rows[:, None])

    def pack_states(self, padded_states: Tensor) -> Tensor:
        indices = self._sequence_indices * tf.shape(padded_states)[1] + self._token_indices
        return gather_rows(tf.reshape(padded_states, (-1, padded_states.shape[-1])), indices)

    def unpack_states(self, states: Tensor) -> Tensor:
        return gather_rows(states, self._row_indices)

    def split_heads(self, states: Tensor, head_count: int) -> Tensor:
        # One gather both pads and transposes.
        indices = self._row_indices * head_count + tf.range(head_count)[:, None, None]
        return gather_rows(tf.reshape(states, (-1, states.shape[-1] // head_count)), indices)

    def merge_heads(self, heads: Tensor, width: int) -> Tensor:
        head_width = heads.shape[-1]
        sequence_indices = self._sequence_indices[:, None] + tf.range(width // head_width) * self.batch_size
        indices = sequence_indices * self.length + self._token_indices[:, None]
        return tf.reshape(gather_rows(tf.reshape(heads, (-1, head_width)), indices), (-1, width))

    def select_first_tokens(self, states: Tensor) -> Tensor:
        return gather_rows(states, self._first_rows)

    def select_last_tokens(self, states: Tensor) -> Tensor:
        return gather_rows(states, self._last_rows)

    @staticmethod
    def select_odd_rows(scores: Tensor) -> Tensor:
        # A gather copies whole rows, and a strided slice single elements.
        head_count, batch_size, row_count, column_count = ops.shape(scores)
        indices = tf.reshape(tf.range(head_count * batch_size * row_count), (head_count, batch_size, row_count))
        return gather_rows(tf.reshape(scores, (-1, column_count)), indices[:, :, 1::2])

    def apply_feedforward(
        self, first: Dense, activation: Callable[[Tensor], Tensor], second: Dense, states: Tensor
    ) -> Tensor:
        # Without oneDNN, a single-threaded matrix multiplication is up to 40% slower for a wide output than for a
        # square kernel. The multi-threaded one is not.
        chunk_count, remainder = divmod(first.units, second.units)
        if remainder or not first.use_bias or count_intra_op_threads() > 1:
            return super().apply_feedforward(first, activation, second, states)
        first_kernel, first_bias, second_kernel, second_bias, states = (
            ops.cast(tensor, first.compute_dtype)
            for tensor in (first.kernel, first.bias, second.kernel, second.bias, states)
        )
        input_kernels, biases = tf.split(first_kernel, chunk_count, axis=1), tf.split(first_bias, chunk_count)
        chunks = zip(input_kernels, biases, tf.split(second_kernel, chunk_count), strict=True)
        outputs = [
            activation(tf.nn.bias_add(states @ input_kernel, bias)) @ output_kernel
            for input_kernel, bias, output_kernel in chunks
        ]
        return tf.nn.bias_add(tf.add_n(outputs), second_bias)
