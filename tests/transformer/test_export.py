"""SavedModel and ONNX export of each checkpoint family."""

import numpy as np
import pytest

import keras_nli
from keras_nli import InputError
from keras_nli.onnx_session import import_runtime

onnx = pytest.importorskip("onnx")


def parse_probabilities(output):
    return np.array([line.split() for line in output.splitlines()], float)


def test_int8_activation_scales_are_per_token():
    from keras_nli.export.onnx_int8 import quantize_model

    generator = np.random.default_rng(0)
    kernel = generator.normal(size=(128, 128)).astype(np.float32)
    tokens = (generator.normal(size=(3, 128)) * [[1], [1000], [0]]).astype(np.float32)
    graph = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> dense (float[3, 128] x) => (float[3, 128] y) { y = MatMul(x, w) }'
    )
    graph.graph.initializer.append(onnx.numpy_helper.from_array(kernel, "w"))
    quantize_model(graph, by_token=True)
    (actual,) = import_runtime().InferenceSession(graph.SerializeToString()).run(None, {"x": tokens})
    expected = tokens @ kernel
    assert (np.linalg.norm(actual - expected, axis=1) <= 0.03 * np.linalg.norm(expected, axis=1)).all()


@pytest.mark.slow
def test_float32_onnx_matches_transformers(checkpoint, pairs, tmp_path):
    checkpoint.model.export(tmp_path / "model.onnx")
    probabilities = keras_nli.onnx.load(tmp_path / "model.onnx").predict(pairs)
    np.testing.assert_allclose(probabilities, checkpoint.probabilities, atol=1e-5)


@pytest.mark.slow
def test_int8_onnx_approximates_transformers(checkpoint, pairs, tmp_path):
    checkpoint.model.export(tmp_path / "model.onnx", quantize=True)
    assert "DynamicQuantizeMatMul" in {node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node}
    probabilities = keras_nli.onnx.load(tmp_path / "model.onnx").predict(pairs)
    np.testing.assert_allclose(probabilities, checkpoint.probabilities, atol=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(
    "checkpoint",
    ["bert_unigram", "modernbert_biases", "deberta_convolution", "deberta_unshared_keys", "deberta_one_block"],
    indirect=True,
)
def test_config_variant_with_lora_matches_transformers_after_reload_and_export(checkpoint, pairs, tmp_path):
    checkpoint.create_model(lora_rank=2).save(tmp_path / "model.keras")
    keras_nli.load(tmp_path / "model.keras").export(tmp_path / "model.onnx")
    probabilities = keras_nli.onnx.load(tmp_path / "model.onnx").predict(pairs)
    np.testing.assert_allclose(probabilities, checkpoint.probabilities, atol=1e-5)


@pytest.mark.slow
def test_onnx_model_rejects_pair_over_max_tokens(roberta, tmp_path):
    roberta.model.export(tmp_path / "model.onnx")
    with pytest.raises(InputError, match="64"):
        keras_nli.onnx.load(tmp_path / "model.onnx").predict([("a " * 40, "a " * 40)])


@pytest.mark.slow
def test_onnx_model_runs_without_tensorflow(roberta, pairs, tmp_path, run_python):
    roberta.model.export(tmp_path / "model.onnx")
    program = """
import sys
sys.modules["tensorflow"] = sys.modules["keras"] = None
import keras_nli
print(*keras_nli.onnx.load(sys.argv[1]).predict([tuple(sys.argv[2:])])[0])
"""
    output = run_python("-c", program, tmp_path / "model.onnx", *pairs[0]).stdout
    np.testing.assert_allclose(parse_probabilities(output), roberta.probabilities[:1], atol=1e-5)


@pytest.mark.slow
def test_saved_models_run_with_only_tensorflow(get_checkpoint, pairs, tmp_path, run_python):
    names = ["bert", "roberta", "xlm_roberta", "distilbert", "deberta", "modernbert", "bart"]
    for name in names:
        get_checkpoint(name).model.export(tmp_path / name)
    program = """
import sys
sys.modules["tensorflow_text"] = sys.modules["tokenizers"] = sys.modules["keras_nli"] = None
import tensorflow as tf
inputs = {"premise": tf.constant([sys.argv[1]]), "hypothesis": tf.constant([sys.argv[2]])}
for path in sys.argv[3:]:
    module = tf.saved_model.load(path)
    print(*module.signatures["serving_default"](**inputs)["probabilities"].numpy()[0])
"""
    output = run_python("-c", program, *pairs[0], *(tmp_path / name for name in names)).stdout
    expected = [get_checkpoint(name).probabilities[0] for name in names]
    np.testing.assert_allclose(parse_probabilities(output), expected, atol=3e-6)
