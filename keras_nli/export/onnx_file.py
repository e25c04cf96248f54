"""ONNX export: the network's graph, with the vocabulary and the labels in its metadata."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import keras
import numpy as np
import onnx

from keras_nli.export import onnx_graph, onnx_int8
from keras_nli.layers.alignment_output import add_alignment_output
from keras_nli.onnx import build_metadata
from keras_nli.onnx_session import CHECKSUM_METADATA, encode_checksum, import_runtime
from keras_nli.text.ids import SIDES, pad_sequences
from keras_nli.text.subwords import SubwordVocabulary
from keras_nli.text.tokenizer import Tokenizer
from keras_nli.utils.atomic import atomic_write
from keras_nli.utils.errors import ConfigurationError, LimitError, StorageError
from keras_nli.utils.types import PathLike

if TYPE_CHECKING:
    from keras_nli.onnx_session import InferenceSession

_VERIFICATION_TEXTS = (
    ["A man who is not tall plays the guitar.", "", "Dogs run."],
    ["No.", "Two dogs are in a park.", "It is."],
)
_VERIFICATION_TOLERANCE = 1e-3


def write_onnx(
    path: PathLike,
    tokenizer: Tokenizer,
    network: keras.Model,
    labels: Sequence[str],
    quantize: bool,
    trained_scripts: frozenset[str] | None = None,
) -> None:
    """Convert `network`, verify the converted graph's outputs, and write it to `path` atomically."""
    if Path(path).suffix != ".onnx" or Path(path).expanduser().is_dir():
        raise StorageError(f"`filepath` must be a file path ending in .onnx. Received: filepath={path}.")
    if any(layer.compute_dtype in ("float16", "bfloat16") for layer in network.layers):
        raise ConfigurationError(
            "ONNX export requires a float32 model. Build one without mixed precision, and copy the weights into it."
        )
    if (byte_count := 4 * network.count_params()) >= onnx.checker.MAXIMUM_PROTOBUF:
        raise LimitError(
            f"{network.name} has {byte_count / 2**30:.1f} GiB of weights, and an ONNX file is limited to 2 GiB. "
            "Export a SavedModel instead."
        )
    model = onnx_graph.convert_network(network)
    metadata = build_metadata(tokenizer.vocabulary, labels, trained_scripts)
    onnx.helper.set_model_props(model, metadata | CHECKSUM_METADATA)
    with atomic_write(path) as temporary_path:
        _verify_outputs(_write_optimized_model(model, temporary_path, network.name), tokenizer, network)
        if quantize:
            model = onnx.load(temporary_path)
            onnx_int8.quantize_model(model, by_token=isinstance(tokenizer.vocabulary, SubwordVocabulary))
            onnx.save(model, temporary_path)
        _append_bytes(temporary_path, encode_checksum(temporary_path.read_bytes()))


def _write_optimized_model(model: onnx.ModelProto, path: Path, network_name: str) -> "InferenceSession":
    """Write `model` after constant folding, and return a session that runs it."""
    onnxruntime = import_runtime()
    content, options = model.SerializeToString(), onnxruntime.SessionOptions()
    # This level introduces only standard ONNX operators.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path)
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        return onnxruntime.InferenceSession(
            content, options, ["CPUExecutionProvider"], disabled_optimizers=["MatMulAddFusion"], enable_fallback=0
        )
    except Exception as error:  # ONNX Runtime's errors have no narrower base class
        # ONNX Runtime omits the cause of a failed write. If the disk is full, this write raises the OSError.
        _append_bytes(path, content)
        raise onnx_graph.make_conversion_error(network_name, str(error)) from error


def _append_bytes(path: Path, content: bytes) -> None:
    with path.open("ab") as file:
        file.write(content)


def _verify_outputs(session: "InferenceSession", tokenizer: Tokenizer, network: keras.Model) -> None:
    """Compare `session` with `network`. A custom layer can convert without an error and compute a different result."""
    ids = [pad_sequences([*map(tokenizer.vocabulary.encode, side)]) for side in _VERIFICATION_TEXTS]
    expected_outputs = onnx_graph.compute_outputs(add_alignment_output(network), *ids)
    actual_outputs = session.run(list(expected_outputs), dict(zip(SIDES, ids, strict=True)))
    output_pairs = zip(actual_outputs, expected_outputs.values(), strict=True)
    max_error = np.max([np.abs(actual - expected).max() for actual, expected in output_pairs])
    if not max_error < _VERIFICATION_TOLERANCE:  # also rejects NaN
        raise onnx_graph.make_conversion_error(
            network.name,
            f"the converted graph's outputs differ by {max_error:.2g}. Fused RNN operators require right padding",
        )
