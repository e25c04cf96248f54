"""The kernel interface, with default implementations for padded batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import keras
from keras import ops

from keras_nli.layers.base import Tensor, zero_padding
from keras_nli.layers.kernels.cells import Cell

StepFunction: TypeAlias = Callable[[list[Tensor], Tensor], list[Tensor]]


class RNNWeights(NamedTuple):
    """The weights of one direction. Only a GRU has a `recurrent_bias`."""

    kernel: Tensor
    bias: Tensor
    recurrent_kernel: Tensor
    recurrent_bias: Tensor | None


@dataclass(frozen=True)
class RNNInputs:
    """The inputs of one RNN call. Each sequence has one element per batch, and the batches may differ in shape."""

    layer: keras.layers.Layer  # holds the weights: a Keras LSTM, GRU or SimpleRNN, optionally in a Bidirectional
    cell: Cell
    batches: Sequence[Tensor]
    masks: Sequence[Tensor]
    token_ids: Sequence[Tensor] | None  # if not None, tokens with equal ids have equal vectors
    initial_states: Sequence[Tensor] | None  # h_0, for a unidirectional layer only
    training: bool

    def get_direction_weights(self) -> list[RNNWeights]:
        """Return the weights of the forward direction, followed by those of the backward direction, if any."""
        is_bidirectional = isinstance(self.layer, keras.layers.Bidirectional)
        direction_weights = []
        for layer in (self.layer.forward_layer, self.layer.backward_layer) if is_bidirectional else (self.layer,):
            kernel, recurrent_kernel, bias = (ops.cast(weight, self.batches[0].dtype) for weight in layer.cell.weights)
            bias, recurrent_bias = (bias[0], bias[1]) if len(bias.shape) == 2 else (bias, None)
            direction_weights.append(RNNWeights(kernel, bias, recurrent_kernel, recurrent_bias))
        return direction_weights


class Kernel(ABC):
    """An implementation of the operations whose fastest form depends on the backend and device."""

    folds_constants = False  # whether expressions that depend only on weights are evaluated once, ahead of inference

    @abstractmethod
    def run_rnn(self, inputs: RNNInputs) -> list[Tensor]:
        """Return the output states of each batch, (batch, length, directions × units), with zeros at padding."""

    def map_unpadded(self, function: Callable[..., Tensor], inputs: Sequence[Tensor], mask: Tensor) -> Tensor:
        """Apply the token-wise `function` to `inputs`, and return the result with zeros at padding."""
        return zero_padding(function(*inputs), mask)

    def scan(self, run_step: StepFunction, state: list[Tensor], sequence: Tensor) -> tuple[list[Tensor], Tensor]:
        """Fold `run_step` over `sequence`. Return the final state, and `state[-1]` stacked over all steps."""
        final_state, states = ops.scan(lambda state, inputs: (run_step(state, inputs),) * 2, state, sequence)
        return final_state, states[-1]

    def apply_layer_norm(self, layer: keras.layers.LayerNormalization, inputs: Tensor) -> Tensor:
        """Apply `layer`, which must normalize the last axis, to `inputs`."""
        return layer(inputs)
