"""Dynamic int8 quantization of an ONNX graph: weights are quantized at export, and activations at run time.

ONNX Runtime's quantizer corrupts LSTM weights that both sentences share. It also uses one scale for an entire embedding
table, which rounds low-magnitude vectors to zero.
"""

from collections.abc import Iterator
from typing import Literal

import numpy as np
import onnx
from onnx import helper, numpy_helper

from keras_nli.utils.quantization import quantize_to_int8

_RUNTIME_DOMAIN = "com.microsoft"
# Matrices up to this size, such as the classifier's, remain float32, since their time and memory costs are negligible.
_MAX_FLOAT_WEIGHT_COUNT = 10_000
# Matrix multiplication uses 7-bit weights: with 8 bits, the accumulator overflows on x86 processors without VNNI.
_MATMUL_LEVELS, _TABLE_LEVELS = 63, 127


def quantize_model(model: onnx.ModelProto, by_token: bool) -> None:
    """Quantize embedding tables and the weights of dense layers and LSTMs in place, with one scale per vector.

    Args:
        by_token: scale the input of a dense layer per token instead of per batch. This is slower, but transformers have
            outlier tokens, with which a per-batch scale leaves few quantization levels for the other tokens.
    """
    graphs = list(_walk_graphs(model.graph))
    quantizer = _NodeQuantizer({weight.name: weight for graph in graphs for weight in graph.initializer}, by_token)
    for graph in reversed(graphs):
        nodes = [replacement for node in graph.node for replacement in quantizer.rewrite_node(node)]
        del graph.node[:]
        graph.node.extend(nodes)
    graphs = list(_walk_graphs(model.graph))
    consumed_names = {name for graph in graphs for node in graph.node for name in node.input}
    for graph in graphs:
        for index in reversed(range(len(graph.initializer))):
            if graph.initializer[index].name not in consumed_names:
                del graph.initializer[index]
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in quantizer.constants.items())
    if _RUNTIME_DOMAIN not in (opset.domain for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid(_RUNTIME_DOMAIN, 1))


def _walk_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yield `graph` and, recursively, the subgraphs of its loops and branches."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _walk_graphs(attribute.g)


class _NodeQuantizer:
    """Rewrites nodes to use quantized weights, and collects the initializers that they require in `constants`."""

    def __init__(self, weights: dict[str, onnx.TensorProto], by_token: bool) -> None:
        self._quantizable_ranks = {
            name: len(weight.dims)
            for name, weight in weights.items()
            if weight.data_type == onnx.TensorProto.FLOAT and np.prod(weight.dims) > _MAX_FLOAT_WEIGHT_COUNT
        }
        self._weights, self._by_token = weights, by_token
        self.constants: dict[str, np.ndarray] = {}

    def rewrite_node(self, node: onnx.NodeProto) -> list[onnx.NodeProto]:
        inputs, output = list(node.input), node.output[0]
        ranks = [self._quantizable_ranks.get(name) for name in inputs]
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        if node.op_type == "Gather" and ranks[0] == 2 and not attributes.get("axis"):
            codes, scales = self._quantize_weight(inputs[0], "table")
            return [
                helper.make_node("Gather", [codes, inputs[1]], [f"{output}_codes"]),
                helper.make_node("Gather", [scales, inputs[1]], [f"{output}_scales"]),
                helper.make_node("Cast", [f"{output}_codes"], [f"{output}_floats"], to=onnx.TensorProto.FLOAT),
                helper.make_node("Mul", [f"{output}_floats", f"{output}_scales"], [output]),
            ]
        if node.op_type == "MatMul" and ranks[1] == 2:
            inputs[1:] = self._quantize_weight(inputs[1], "dense")
            matmul = helper.make_node("DynamicQuantizeMatMul", inputs, [output], domain=_RUNTIME_DOMAIN)
            return self._scale_per_token(matmul) if self._by_token else [matmul]
        if node.op_type == "LSTM" and ranks[1] and ranks[2]:
            inputs[1], *kernel_parameters = self._quantize_weight(inputs[1], "lstm")
            inputs[2], *recurrent_parameters = self._quantize_weight(inputs[2], "lstm")
            inputs += [""] * (8 - len(inputs)) + kernel_parameters + recurrent_parameters
            attributes.pop("layout", None)
            return [helper.make_node("DynamicQuantizeLSTM", inputs, node.output, domain=_RUNTIME_DOMAIN, **attributes)]
        return [node]

    def _scale_per_token(self, matmul: onnx.NodeProto) -> list[onnx.NodeProto]:
        """Rewrite x W as s (x / s) W, where s is the maximum absolute value in each row of x."""
        activations, output = matmul.input[0], matmul.output[0]
        matmul.input[0], matmul.output[0] = f"{output}_normalized", f"{output}_matmul"
        self.constants["min_scale"] = np.array(1e-12, np.float32)
        return [
            helper.make_node("Abs", [activations], [f"{output}_abs"]),
            helper.make_node("ReduceMax", [f"{output}_abs"], [f"{output}_max"], axes=[-1]),
            helper.make_node("Max", [f"{output}_max", "min_scale"], [f"{output}_scales"]),
            helper.make_node("Div", [activations, f"{output}_scales"], [f"{output}_normalized"]),
            matmul,
            helper.make_node("Mul", [f"{output}_matmul", f"{output}_scales"], [output]),
        ]

    def _quantize_weight(self, name: str, layout: Literal["table", "dense", "lstm"]) -> list[str]:
        """Return the initializer names of the weight's codes, scales and, except for a table, zero points."""
        names = [f"{name}_{layout}_{part}" for part in ("codes", "scales", "zeros")[: 2 if layout == "table" else 3]]
        if names[0] not in self.constants:
            values = numpy_helper.to_array(self._weights[name])
            values = values.swapaxes(1, 2) if layout == "lstm" else values
            axis, levels = (1, _TABLE_LEVELS) if layout == "table" else (-2, _MATMUL_LEVELS)
            codes, scales = quantize_to_int8(values, axis, levels)
            scales = scales if layout == "table" else scales.squeeze(-2)
            self.constants |= zip(names, (codes, scales, np.zeros(scales.shape, np.int8)), strict=False)
        return names
