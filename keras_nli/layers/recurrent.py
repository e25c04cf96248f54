"""The recurrent encoder."""

from typing import Any

import keras

from keras_nli.layers import kernels
from keras_nli.layers.base import Shape, Tensor, register_serializable, resolve_mask
from keras_nli.layers.kernels.base import RNNInputs
from keras_nli.layers.kernels.cells import GRUCell, LSTMCell, SimpleRNNCell
from keras_nli.utils.errors import ConfigurationError, make_unknown_name_error
from keras_nli.utils.types import Config

_KERAS_LAYERS = {"lstm": keras.layers.LSTM, "gru": keras.layers.GRU, "rnn": keras.layers.SimpleRNN}
_CELLS = {"lstm": LSTMCell(), "gru": GRUCell(), "rnn": SimpleRNNCell()}


@register_serializable
class RecurrentEncoder(keras.layers.Layer):
    """An LSTM, GRU or simple RNN that runs on the fastest kernel for the backend and device.

        h_t = cell(x_t, h_{t−1}), with the equations and weights of the Keras layer `self.recurrent`

    Args:
        units: The state width of each direction.
        cell: "lstm", "gru" or "rnn".
        bidirectional: Whether to concatenate the states of a forward and a backward pass.

    Call arguments:
        sentences: x, (batch, length, width), or a list of such batches. A list is encoded in one pass, which is faster
            than one call per batch. The other arguments and the result are then lists too.
        mask: (batch, length). The layer skips padding.
        ids: Optional token ids, (batch, length). Pass them only if they determine `sentences` at inference, which then
            computes each unique token and sentence once.
        initial_state: Optional h_0, (batch, units). It requires `bidirectional=False`.

    Returns:
        h, (batch, length, units), or (batch, length, 2 × units) if `bidirectional`, with zeros at padding.

    Example:
        >>> import numpy as np
        >>> from keras_nli.layers import RecurrentEncoder
        >>> outputs = RecurrentEncoder(3, "gru")([np.ones((2, 5, 8)), np.ones((2, 4, 8))])
        >>> [tuple(output.shape) for output in outputs]
        [(2, 5, 6), (2, 4, 6)]
    """

    def __init__(self, units: int, cell: str = "lstm", bidirectional: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if cell not in _CELLS:
            raise make_unknown_name_error("cell", cell, _CELLS)
        self.units, self.cell, self.bidirectional = units, cell, bidirectional
        policy = self.dtype_policy.name
        recurrent = _KERAS_LAYERS[cell](units, return_sequences=True, dtype=policy, name=cell)
        if bidirectional:
            # `Bidirectional` copies its layer, and while a model loads, Keras caches each copy by the address of its
            # source. The closure keeps the source alive, so that another encoder cannot reuse that address.
            self._get_source_layer = lambda source_layer=recurrent: source_layer
            recurrent = keras.layers.Bidirectional(recurrent, dtype=policy, name="bidirectional")
        self.recurrent = recurrent
        # The recurrent layers of Keras 3.16 apply a mask, but warn that they do not support masking.
        direction_layers = (recurrent.forward_layer, recurrent.backward_layer) if bidirectional else ()
        for layer in (self, recurrent, *direction_layers):
            layer.supports_masking = True

    def build(self, sentences_shape: Shape) -> None:
        batch_shape = sentences_shape[0] if _is_shape_list(sentences_shape) else sentences_shape
        self.recurrent.build((None, None, batch_shape[-1]))

    def call(
        self,
        sentences: Tensor,
        mask: Tensor | None = None,
        ids: Tensor | None = None,
        initial_state: Tensor | None = None,
        training: bool = False,
        sentences_mask: Tensor | None = None,  # Keras passes a propagated mask here, given several tensor inputs
    ) -> Tensor:
        mask = sentences_mask if mask is None else mask
        if initial_state is not None and self.bidirectional:
            raise ConfigurationError("`initial_state` requires `bidirectional=False`. Received: bidirectional=True.")
        is_list = isinstance(sentences, list | tuple)
        if not is_list:
            sentences, mask, ids, initial_state = (
                None if argument is None else [argument] for argument in (sentences, mask, ids, initial_state)
            )
        masks = [resolve_mask(*pair) for pair in zip(mask or [None] * len(sentences), sentences, strict=True)]
        inputs = RNNInputs(self.recurrent, _CELLS[self.cell], sentences, masks, ids, initial_state, bool(training))
        outputs = kernels.get_kernel().run_rnn(inputs)
        return outputs if is_list else outputs[0]

    def compute_output_shape(self, sentences_shape: Shape) -> Shape | list[Any]:
        if _is_shape_list(sentences_shape):
            return [self.compute_output_shape(shape) for shape in sentences_shape]
        return (*sentences_shape[:2], self.units * (2 if self.bidirectional else 1))

    def get_config(self) -> Config:
        return super().get_config() | {"units": self.units, "cell": self.cell, "bidirectional": self.bidirectional}


def _is_shape_list(shape: Shape) -> bool:
    return isinstance(shape[0], list | tuple)
