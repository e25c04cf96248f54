"""The kernel for one pair with TensorFlow on a CPU, where operation dispatch and threading dominate an RNN step.

The sentences are concatenated in time, and XLA compiles the loop over them. XLA requires static shapes, so the loop
runs in chunks of `CHUNK_SIZE` tokens, and compiles once for all lengths, both directions and all layers of one size.
"""

from collections.abc import Callable, Sequence

import tensorflow as tf

from keras_nli.layers.base import Tensor
from keras_nli.layers.kernels.base import Kernel, RNNInputs
from keras_nli.layers.kernels.cells import Cell
from keras_nli.layers.kernels.packed import PackedSequenceKernel

CHUNK_SIZE = 32


class SinglePairKernel(PackedSequenceKernel):
    def map_unpadded(self, function: Callable[..., Tensor], inputs: Sequence[Tensor], mask: Tensor) -> Tensor:
        return Kernel.map_unpadded(self, function, inputs, mask)

    def run_rnn(self, inputs: RNNInputs) -> list[Tensor]:
        is_supported = all(batch.shape[0] == 1 and batch.dtype == tf.float32 for batch in inputs.batches)
        if not is_supported or inputs.initial_states is not None:
            return super().run_rnn(inputs)
        lengths = [tf.size(mask) for mask in inputs.masks]
        tokens, mask = (_split_chunks(tf.concat(tensors, axis=1)[0]) for tensors in (inputs.batches, inputs.masks))
        states = []
        for direction, (kernel, *weights) in enumerate(inputs.get_direction_weights()):
            is_start = tf.concat([tf.range(length) == (length - 1) * direction for length in lengths], axis=0)
            chunks = [tf.tensordot(tokens, kernel, 1), mask, _split_chunks(is_start)]
            states.append(_run_direction(inputs.cell, chunks, sum(lengths), bool(direction), weights))
        return tf.split(tf.concat(states, axis=1)[None], lengths, axis=1)


def _split_chunks(rows: Tensor) -> Tensor:
    padding = [[0, -tf.shape(rows)[0] % CHUNK_SIZE]] + [[0, 0]] * (len(rows.shape) - 1)
    return tf.reshape(tf.pad(rows, padding), (-1, CHUNK_SIZE, *rows.shape[1:]))


def _run_direction(cell: Cell, chunks: list[Tensor], length: Tensor, backward: bool, weights: list[Tensor]) -> Tensor:
    """Return the states, (length, units). `chunks` holds x·W, the mask, and a flag for each sentence's first step."""
    chunk_count, units = tf.shape(chunks[0])[0], weights[1].shape[0]

    def run_iteration(iteration: Tensor, state: list[Tensor], outputs: tf.TensorArray) -> tuple[Tensor, ...]:
        index = chunk_count - 1 - iteration if backward else iteration
        step_count = tf.minimum(length - index * CHUNK_SIZE, CHUNK_SIZE)
        start, stride = (step_count - 1, tf.constant(-1)) if backward else (tf.constant(0), tf.constant(1))
        chunk = [tensor[index] for tensor in chunks]
        state, chunk_outputs = _run_chunk(cell, chunk, (start, stride, step_count), state, weights)
        return iteration + 1, state, outputs.write(index, chunk_outputs)

    outputs = tf.TensorArray(tf.float32, chunk_count, element_shape=(CHUNK_SIZE, units))
    loop_variables = (0, [tf.zeros((1, units))] * cell.state_count, outputs)
    _, _, outputs = tf.while_loop(lambda iteration, *_: iteration < chunk_count, run_iteration, loop_variables)
    return tf.reshape(outputs.stack(), (-1, units))[:length]


@tf.function(jit_compile=True, autograph=False)
def _run_chunk(
    cell: Cell, chunk: list[Tensor], step_range: tuple[Tensor, ...], state: list[Tensor], weights: list[Tensor]
) -> tuple[list[Tensor], Tensor]:
    (projections, mask, is_start), (bias, recurrent_kernel, recurrent_bias) = chunk, weights
    start, stride, step_count = step_range

    def run_step(step: Tensor, state: list[Tensor], outputs: Tensor) -> tuple[Tensor, ...]:
        index = start + stride * step
        state = [tf.where(tf.gather(is_start, index), 0.0, tensor) for tensor in state]
        recurrent_projection = state[0] @ recurrent_kernel + (0.0 if recurrent_bias is None else recurrent_bias)
        next_state, _ = cell.compute_step(tf.gather(projections, [index]) + bias, recurrent_projection, state)
        state = [tf.where(tf.gather(mask, index), new, old) for new, old in zip(next_state, state, strict=True)]
        return step + 1, state, tf.tensor_scatter_nd_update(outputs, [[index]], state[0])

    outputs = tf.zeros((CHUNK_SIZE, recurrent_kernel.shape[0]))
    _, state, outputs = tf.while_loop(lambda step, *_: step < step_count, run_step, (0, state, outputs))
    return state, tf.where(mask[:, None], outputs, 0.0)


KERNEL = SinglePairKernel()
