"""The kernel for export to ONNX's fused LSTM, GRU, RNN and LayerNormalization operators. It requires right padding.

TensorFlow has no equivalent operations, so the traced graph contains placeholder nodes that name the operators. The
graph cannot run in TensorFlow; `keras_nli.export` replaces each placeholder with its operator.
"""

import json
from collections.abc import Sequence

import keras
import tensorflow as tf

from keras_nli.layers.base import Shape, Tensor
from keras_nli.layers.kernels.base import Kernel, RNNInputs, StepFunction
from keras_nli.layers.kernels.cells import GRUCell, LSTMCell, SimpleRNNCell

PLACEHOLDER_PREFIX = "PyFuncStateless"

# For each cell: the operator name, the Keras index of each ONNX gate, and the operator's attributes.
_OPERATORS: dict[type, tuple[str, Sequence[int], dict[str, int]]] = {
    LSTMCell: ("LSTM", (0, 3, 1, 2), {}),
    GRUCell: ("GRU", (0, 1, 2), {"linear_before_reset": 1}),
    SimpleRNNCell: ("RNN", (0,), {}),
}


def _add_placeholder(operator_name: str, inputs: Sequence[Tensor], shape: Shape, **attributes: str | float) -> Tensor:
    token = json.dumps([operator_name, attributes])
    output = getattr(tf.raw_ops, PLACEHOLDER_PREFIX)(input=inputs, token=token, Tout=[tf.float32])[0]
    output.set_shape(shape)
    return output


class OnnxExportKernel(Kernel):
    folds_constants = True

    def run_rnn(self, inputs: RNNInputs) -> list[Tensor]:
        operator_name, gate_order, attributes = _OPERATORS[type(inputs.cell)]

        def reorder_gates(weight: Tensor) -> Tensor:
            gates = tf.split(tf.transpose(weight), len(gate_order))
            return tf.concat([gates[index] for index in gate_order], axis=0)

        kernels, recurrent_kernels, biases = [], [], []
        for kernel, bias, recurrent_kernel, recurrent_bias in inputs.get_direction_weights():
            kernels.append(reorder_gates(kernel))
            recurrent_kernels.append(reorder_gates(recurrent_kernel))
            recurrent_bias = tf.zeros_like(bias) if recurrent_bias is None else recurrent_bias
            biases.append(tf.concat([reorder_gates(bias), reorder_gates(recurrent_bias)], axis=0))
        weights = [tf.stack(tensors) for tensors in (kernels, recurrent_kernels, biases)]
        direction_count, _, units = weights[1].shape
        direction = "forward" if direction_count == 1 else "bidirectional"

        outputs = []
        for index, (batch, mask) in enumerate(zip(inputs.batches, inputs.masks, strict=True)):
            operands = [tf.transpose(batch, (1, 0, 2)), *weights, tf.reduce_sum(tf.cast(mask, tf.int32), axis=1)]
            if inputs.initial_states is not None:
                operands.append(inputs.initial_states[index][None])
            states_shape = (None, direction_count, None, units)
            states = _add_placeholder(
                operator_name, operands, states_shape, hidden_size=units, direction=direction, **attributes
            )
            mask_shape = tf.shape(mask)
            output_shape = (mask_shape[0], mask_shape[1], direction_count * units)
            outputs.append(tf.reshape(tf.transpose(states, (2, 0, 1, 3)), output_shape))
        return outputs

    def apply_layer_norm(self, layer: keras.layers.LayerNormalization, inputs: Tensor) -> Tensor:
        operands = [inputs, *map(tf.convert_to_tensor, (layer.gamma, layer.beta))]
        return _add_placeholder("LayerNormalization", operands, inputs.shape, epsilon=layer.epsilon)

    def scan(self, run_step: StepFunction, state: list[Tensor], sequence: Tensor) -> tuple[list[Tensor], Tensor]:
        # `ops.scan` stores the state in tensor arrays, which tf2onnx cannot convert.
        def run_iteration(step: Tensor, state: list[Tensor], outputs: tf.TensorArray) -> tuple[Tensor, ...]:
            state = run_step(state, tf.gather(sequence, step))
            return step + 1, state, outputs.write(step, state[-1])

        step_count = tf.shape(sequence)[0]
        outputs = tf.TensorArray(state[-1].dtype, step_count, element_shape=state[-1].shape)
        _, final_state, outputs = tf.while_loop(lambda step, *_: step < step_count, run_iteration, (0, state, outputs))
        return final_state, outputs.stack()


KERNEL = OnnxExportKernel()
