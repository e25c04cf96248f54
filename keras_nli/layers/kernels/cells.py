"""The forward and backward step of each RNN cell, with gates in Keras's order.

The kernels perform the matrix multiplications. A step receives x = input·W + b and r = h·U, so that x can be computed
for all tokens at once, and the gradients of W and U in one multiplication each. `d_name` is the gradient of `name`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TypeAlias

from keras import ops

from keras_nli.layers.base import Tensor

Tensors: TypeAlias = Sequence[Tensor]
StepGradients: TypeAlias = tuple[Tensor, Tensor, Sequence[Tensor | None]]


class Cell(ABC):
    state_count = 1  # the first state is the output, h
    cache_size: int  # the number of tensors that `compute_step` caches, each with the shape of h

    def make_initial_state(self, h: Tensor) -> list[Tensor]:
        """Return an initial state with the output `h`, and zeros for any other state tensor."""
        return [h] + [ops.zeros_like(h)] * (self.state_count - 1)

    @abstractmethod
    def compute_step(self, x: Tensor, r: Tensor, state: Tensors) -> tuple[Tensors, Tensors]:
        """Return the next state, and the cache for `compute_gradients`."""

    @abstractmethod
    def compute_gradients(self, cache: Tensors, d_state: Tensors) -> StepGradients:
        """Return d_x, d_r, and the gradient of the previous state excluding the path through r."""


class SimpleRNNCell(Cell):
    cache_size = 1

    def compute_step(self, x: Tensor, r: Tensor, state: Tensors) -> tuple[Tensors, Tensors]:
        h = ops.tanh(x + r)
        return [h], [h]

    def compute_gradients(self, cache: Tensors, d_state: Tensors) -> StepGradients:
        d_x = d_state[0] * (1 - cache[0] * cache[0])
        return d_x, d_x, [None]


class LSTMCell(Cell):
    state_count = 2
    cache_size = 6

    def compute_step(self, x: Tensor, r: Tensor, state: Tensors) -> tuple[Tensors, Tensors]:
        i, f, g, o = ops.split(x + r, 4, axis=-1)
        i, f, g, o = ops.sigmoid(i), ops.sigmoid(f), ops.tanh(g), ops.sigmoid(o)
        gated_cell = f * state[1]
        c = gated_cell + i * g
        cell_tanh = ops.tanh(c)
        return [o * cell_tanh, c], [i, f, g, o, gated_cell, cell_tanh]

    def compute_gradients(self, cache: Tensors, d_state: Tensors) -> StepGradients:
        i, f, g, o, gated_cell, cell_tanh = cache
        d_cell_tanh = d_state[0] * o
        d_c = d_state[1] + d_cell_tanh * (1 - cell_tanh * cell_tanh)
        d_g = d_c * i
        d_gates = [d_g * g * (1 - i), d_c * gated_cell * (1 - f), d_g * (1 - g * g), d_cell_tanh * cell_tanh * (1 - o)]
        d_x = ops.concatenate(d_gates, axis=-1)
        return d_x, d_x, [None, d_c * f]


class GRUCell(Cell):
    """The reset gate is applied after the recurrent matrix multiplication, as in cuDNN and the skip-thoughts code."""

    cache_size = 5

    def compute_step(self, x: Tensor, r: Tensor, state: Tensors) -> tuple[Tensors, Tensors]:
        x_update, x_reset, x_candidate = ops.split(x, 3, axis=-1)
        r_update, r_reset, r_candidate = ops.split(r, 3, axis=-1)
        update, reset = ops.sigmoid(x_update + r_update), ops.sigmoid(x_reset + r_reset)
        gated_recurrent = reset * r_candidate
        candidate = ops.tanh(x_candidate + gated_recurrent)
        gated_difference = update * (state[0] - candidate)
        return [candidate + gated_difference], [update, reset, candidate, gated_recurrent, gated_difference]

    def compute_gradients(self, cache: Tensors, d_state: Tensors) -> StepGradients:
        update, reset, candidate, gated_recurrent, gated_difference = cache
        d_candidate = d_state[0] * (1 - update)
        d_x_candidate = d_candidate * (1 - candidate * candidate)
        d_gates = [d_candidate * gated_difference, d_x_candidate * gated_recurrent * (1 - reset)]
        d_x = ops.concatenate([*d_gates, d_x_candidate], axis=-1)
        d_r = ops.concatenate([*d_gates, d_x_candidate * reset], axis=-1)
        return d_x, d_r, [d_state[0] * update]
