"""Keras's recurrent layers. On a GPU they call cuDNN, which requires right padding and no fully masked sentence."""

from keras_nli.layers.base import Tensor, zero_padding
from keras_nli.layers.kernels.base import Kernel, RNNInputs


class KerasRNNKernel(Kernel):
    def run_rnn(self, inputs: RNNInputs) -> list[Tensor]:
        outputs = []
        for index, (batch, mask) in enumerate(zip(inputs.batches, inputs.masks, strict=True)):
            state = (
                None if inputs.initial_states is None else inputs.cell.make_initial_state(inputs.initial_states[index])
            )
            states = inputs.layer(batch, mask=mask, initial_state=state, training=inputs.training)
            outputs.append(zero_padding(states, mask))
        return outputs


KERNEL = KerasRNNKernel()
