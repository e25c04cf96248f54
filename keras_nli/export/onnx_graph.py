"""Conversion of a Keras network to an ONNX graph."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
import onnx
import tensorflow as tf
import tf2onnx
from tf2onnx.graph import Graph, Node

from keras_nli.layers import kernels
from keras_nli.layers.alignment_output import add_alignment_output
from keras_nli.layers.kernels.onnx_ops import PLACEHOLDER_PREFIX
from keras_nli.text.ids import SIDES
from keras_nli.utils.errors import ConfigurationError

OPSET = 17


def compute_outputs(network: keras.Model, *ids: tf.Tensor) -> dict[str, tf.Tensor]:
    """Return the outputs of an exported file. `network` is the result of `add_alignment_output`."""
    outputs = network(list(ids), training=False)
    return {"probabilities": tf.nn.softmax(outputs.pop("logits"))} | outputs


def make_conversion_error(network_name: str, cause: str) -> ConfigurationError:
    summary = cause.partition("\n")[0].rstrip(".")
    return ConfigurationError(f"{network_name} cannot be exported to ONNX: {summary}. Export a SavedModel instead.")


def convert_network(network: keras.Model) -> onnx.ModelProto:
    """Return the graph from padded token ids to the outputs of `compute_outputs`."""
    # tf2onnx copies its graph dozens of times, so matrices are converted as inputs and become initializers afterward.
    matrices = {f"weight_{index}": weight for index, weight in enumerate(network.weights) if len(weight.shape) > 1}
    network_with_alignment = add_alignment_output(network)

    def call_network(premise: tf.Tensor, hypothesis: tf.Tensor, values: Sequence[tf.Tensor]) -> dict[str, tf.Tensor]:
        with kernels.use_kernel("onnx_ops"), keras.StatelessScope(list(zip(matrices.values(), values, strict=True))):
            return compute_outputs(network_with_alignment, premise, hypothesis)

    signature: list[Any] = [tf.TensorSpec((None, None), tf.int32, side) for side in SIDES]
    signature.append([tf.TensorSpec(weight.shape, weight.dtype, name) for name, weight in matrices.items()])
    with _raise_logged_errors(network.name):
        model, _ = tf2onnx.convert.from_function(
            tf.function(call_network, autograph=False),
            signature,
            OPSET,
            custom_op_handlers={PLACEHOLDER_PREFIX: (_convert_placeholder, []), "Erfc": (_convert_erfc, [])},
        )
    for graph_input in list(model.graph.input):
        if graph_input.name in matrices:
            model.graph.input.remove(graph_input)
            model.graph.initializer.append(
                onnx.numpy_helper.from_array(matrices[graph_input.name].numpy(), graph_input.name)
            )
    _restore_gelu_division(model.graph)
    consumed_names = {name for node in model.graph.node for name in node.input}
    for node in model.graph.node:
        if node.op_type == "Loop":
            _hoist_loop_invariants(node, consumed_names)
    return model


def _restore_gelu_division(graph: onnx.GraphProto) -> None:
    """ONNX Runtime fuses a GELU only if it divides by √2, which TensorFlow rewrites as a multiplication."""
    erf_inputs = {node.input[0] for node in graph.node if node.op_type == "Erf"}
    constants = {constant.name: constant for constant in graph.initializer if not constant.dims}
    for node in graph.node:
        if node.op_type == "Mul" and node.output[0] in erf_inputs and node.input[1] in constants:
            divisor = np.asarray(1 / onnx.numpy_helper.to_array(constants[node.input[1]]))
            node.op_type, node.input[1] = "Div", f"{node.name}_divisor"
            graph.initializer.append(onnx.numpy_helper.from_array(divisor, node.input[1]))


def _hoist_loop_invariants(loop: onnx.NodeProto, consumed_names: set[str]) -> None:
    """Read weights from the outer scope. tf2onnx passes them as loop state, which cannot be prepacked or quantized."""
    body = next(attribute.g for attribute in loop.attribute if attribute.name == "body")
    aliases = {node.output[0]: node.input[0] for node in body.node if node.op_type == "Identity"}
    # The state follows a trip count and a condition in the inputs, and a condition in the body's outputs.
    for index in reversed(range(2, len(loop.input))):
        input_name, output_name = body.input[index].name, body.output[index - 1].name
        if aliases.get(output_name, output_name) == input_name and loop.output[index - 2] not in consumed_names:
            for node in body.node:
                node.input[:] = [loop.input[index] if name == input_name else name for name in node.input]
            del body.input[index], body.output[index - 1], loop.input[index], loop.output[index - 2]


def _convert_placeholder(graph: Graph, node: Node, *_: object) -> None:
    """Replace a placeholder of the `onnx_ops` kernel with the ONNX operator that it encodes."""
    node.type, attributes = json.loads(node.get_attr_str("token"))
    node.attr.clear()
    for name, value in attributes.items():
        node.set_attr(name, value)


def _convert_erfc(graph: Graph, node: Node, *_: object) -> None:
    """Rewrite erfc(x) as 1 − erf(x). The exact GELU uses it, and tf2onnx does not support it."""
    constant_one = graph.make_const(f"{node.name}_one", np.ones((), np.float32))
    node.type = "Sub"
    graph.replace_inputs(node, [constant_one.output[0], graph.make_node("Erf", node.input).output[0]])


@contextmanager
def _raise_logged_errors(network_name: str) -> Iterator[None]:
    """Raise the first error that tf2onnx logs. It continues after an unsupported operation, with an invalid graph."""
    error_messages: list[str] = []

    def collect_error(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR:
            error_messages.append(record.getMessage())
        return False

    # Warnings are suppressed: they concern the placeholders' shapes, and lookup tables that are not in this graph.
    loggers = [logging.getLogger("tf2onnx.tfonnx"), logging.getLogger("tf2onnx.shape_inference"), tf.get_logger()]
    for logger in loggers:
        logger.addFilter(collect_error)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(collect_error)
        if error_messages:
            raise make_conversion_error(network_name, error_messages[0])
