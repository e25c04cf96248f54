"""One RNN direction over packed sequences, with a custom gradient that uses one matmul per weight for all steps."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import tensorflow as tf

from keras_nli.layers.base import Tensor
from keras_nli.layers.kernels.base import RNNWeights
from keras_nli.layers.kernels.cells import Cell

GradientFunction: TypeAlias = Callable[[Tensor], Tensor | list[Tensor]]
LoopVariables: TypeAlias = tuple[Tensor, list[Tensor], list[tf.TensorArray]]  # the step index, state and outputs


def _attach_gradient(output: Tensor, gradient_function: GradientFunction) -> tuple[Tensor, GradientFunction]:
    """Return the result for `tf.custom_gradient`, with the lifetime of `gradient_function` tied to the graph.

    TensorFlow's global gradient registry would otherwise leak the function, its graph and every captured weight.
    """
    if tf.executing_eagerly():
        return output, gradient_function
    output.graph.add_to_collection(__name__, gradient_function)
    weak_function = weakref.proxy(gradient_function)
    return output, lambda upstream: weak_function(upstream)


def gather_rows(table: Tensor, indices: Tensor) -> Tensor:
    """Apply `tf.gather` with a dense gradient. TensorFlow warns whenever it converts the default sparse gradient."""

    @tf.custom_gradient
    def gather_table_rows(table: Tensor) -> tuple[Tensor, GradientFunction]:
        rows = tf.gather(table, indices)
        return _attach_gradient(rows, lambda d_rows: tf.math.unsorted_segment_sum(d_rows, indices, tf.shape(table)[0]))

    return gather_table_rows(table)


def apply_dense(rows: Tensor, kernel: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return rows·kernel + bias, with a shape check between the two operations that prevents their fusion.

    oneDNN's fused operation copies the kernel at every call, and is recompiled for every row count.
    """
    outputs = rows @ kernel
    return outputs if bias is None else tf.nn.bias_add(tf.ensure_shape(outputs, (None, kernel.shape[1])), bias)


@dataclass(frozen=True)
class PackedLoop:
    """A loop whose step t processes `step_sizes[t]` packed rows from `step_offsets[t]`, one per unfinished sentence."""

    cell: Cell
    step_sizes: Tensor
    step_offsets: Tensor

    def compute_outputs(
        self, tokens: Tensor, token_indices: Tensor, weights: RNNWeights, initial_state: Tensor | None, training: bool
    ) -> Tensor:
        """Return the output state of every packed row. The input of row n is `tokens[token_indices[n]]`."""
        if initial_state is None:
            initial_state = tf.zeros((self.step_sizes[0], weights.recurrent_kernel.shape[0]), tokens.dtype)
        # `tf.custom_gradient` does not accept None as an argument.
        recurrent_weights = [weight for weight in weights[2:] if weight is not None]
        if training:
            projections = apply_dense(gather_rows(tokens, token_indices), weights.kernel, weights.bias)
            return tf.custom_gradient(self._run_with_gradient)(projections, initial_state, *recurrent_weights)
        projections = apply_dense(tokens, weights.kernel, weights.bias)
        outputs, *_ = self._run_forward(
            lambda step: gather_rows(projections, self._slice_step(token_indices, step)),
            initial_state,
            recurrent_weights,
        )
        return outputs.concat()

    def _slice_step(self, packed_rows: Tensor, step: Tensor) -> Tensor:
        return packed_rows[self.step_offsets[step] : self.step_offsets[step] + self.step_sizes[step]]

    def _create_arrays(self, array_count: int, width: int, dtype: tf.DType) -> list[tf.TensorArray]:
        options = {"element_shape": (None, width), "infer_shape": False, "clear_after_read": False}
        return [tf.TensorArray(dtype, tf.size(self.step_sizes), **options) for _ in range(array_count)]

    def _run_loop(self, run_step: Callable[..., LoopVariables], loop_variables: LoopVariables) -> LoopVariables:
        _, state, arrays = loop_variables
        state_shapes = [tf.TensorShape((None, tensor.shape[-1])) for tensor in state]
        return tf.while_loop(
            lambda *_: True,
            run_step,
            loop_variables,
            shape_invariants=(tf.TensorShape(()), state_shapes, [tf.TensorShape(None)] * len(arrays)),
            maximum_iterations=tf.size(self.step_sizes),
        )

    def _run_forward(
        self,
        get_step_inputs: Callable[[Tensor], Tensor],
        initial_state: Tensor,
        recurrent_weights: Sequence[Tensor],
        return_cache: bool = False,
    ) -> list[tf.TensorArray]:
        """Return the outputs of all steps and, with `return_cache=True`, the previous outputs and the cell's cache."""

        def run_step(step: Tensor, state: list[Tensor], arrays: list[tf.TensorArray]) -> LoopVariables:
            state = [tensor[: self.step_sizes[step]] for tensor in state]
            step_inputs = get_step_inputs(step)
            next_state, cache = self.cell.compute_step(step_inputs, apply_dense(state[0], *recurrent_weights), state)
            tensors = [next_state[0], state[0], *cache]
            arrays = [array.write(step, tensor) for array, tensor in zip(arrays, tensors, strict=False)]
            return step + 1, list(next_state), arrays

        array_count = 2 + self.cell.cache_size if return_cache else 1
        arrays = self._create_arrays(array_count, recurrent_weights[0].shape[0], initial_state.dtype)
        return self._run_loop(run_step, (0, self.cell.make_initial_state(initial_state), arrays))[2]

    def _run_with_gradient(self, *arguments: Tensor) -> tuple[Tensor, GradientFunction]:
        # Without `stop_gradient`, an active tape would record the loop's intermediates for an unused default gradient.
        projections, initial_state, *recurrent_weights = map(tf.stop_gradient, arguments)
        outputs, previous_outputs, *cache = self._run_forward(
            lambda step: self._slice_step(projections, step), initial_state, recurrent_weights, return_cache=True
        )
        units, gates_width = recurrent_weights[0].shape

        def compute_gradients(d_outputs: Tensor) -> list[Tensor]:
            transposed_kernel = tf.transpose(recurrent_weights[0])

            def run_step(step: Tensor, d_state: list[Tensor], arrays: list[tf.TensorArray]) -> LoopVariables:
                # Sentences that end at this step receive no gradient from later steps.
                zero_rows = tf.zeros((self.step_sizes[step] - tf.shape(d_state[0])[0], units), d_outputs.dtype)
                d_state = [tf.concat([tensor, zero_rows], axis=0) for tensor in d_state]
                d_state[0] += self._slice_step(d_outputs, step)
                step_cache = [array.read(step) for array in cache]
                d_x, d_r, (d_h, *d_other_states) = self.cell.compute_gradients(step_cache, d_state)
                d_h = d_r @ transposed_kernel if d_h is None else d_r @ transposed_kernel + d_h
                arrays = [array.write(step, tensor) for array, tensor in zip(arrays, (d_x, d_r), strict=False)]
                return step - 1, [d_h, *d_other_states], arrays

            # d_x and d_r differ only for a cell with a recurrent bias, so other cells need one array.
            arrays = self._create_arrays(len(recurrent_weights), gates_width, d_outputs.dtype)
            last_step, empty_state = tf.size(self.step_sizes) - 1, [d_outputs[:0]] * self.cell.state_count
            _, d_state, arrays = self._run_loop(run_step, (last_step, empty_state, arrays))
            d_projections = [array.concat() for array in arrays]
            d_recurrent_kernel = tf.matmul(previous_outputs.concat(), d_projections[-1], transpose_a=True)
            d_recurrent_biases = [tf.reduce_sum(d_r, axis=0) for d_r in d_projections[1:]]
            return [d_projections[0], d_state[0], d_recurrent_kernel, *d_recurrent_biases]

        return _attach_gradient(outputs.concat(), compute_gradients)
