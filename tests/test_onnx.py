import errno
import json
import os
import pickle
import re
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import ops

import keras_nli
from keras_nli import ConfigurationError, InputError, LimitError, StorageError, layers, onnx_session, zoo
from keras_nli.model import NLIModel
from keras_nli.testing.tiny_model import TinyModel

onnx = pytest.importorskip("onnx")

EDGE_CASE_PAIRS = [("?", " a"), ("Zoë didn’t 来", "qwxz"), ("a " * 70, "the"), ("the", "b " * 70)]
SENTENCES = st.lists(st.sampled_from(["the", "is", "zq", "."]), min_size=1, max_size=40).map(" ".join)
# Some synthetic sentences consist of out-of-vocabulary words.
IGNORE_LANGUAGE_WARNING = pytest.mark.filterwarnings("ignore:.*language other than English:keras_nli.DataWarning")
NO_TENSORFLOW_SCRIPT = """
import contextlib, sys
sys.modules.update(tensorflow=None, keras=None, onnx=None)
import keras_nli
model = keras_nli.onnx.load(sys.argv[1], 1)
model.predict([("a", "b")])
model.classify("a", "b")
assert not {"pandas", "gensim", "joblib"} & set(sys.modules)
from keras_nli.cli import main
for command in [["predict", "--data", "sample", "--out", sys.argv[2]], ["evaluate", "--data", "sample", "--json"]]:
    with contextlib.suppress(SystemExit):
        main([*command, sys.argv[1]])
"""


@pytest.fixture(scope="module")
def pairs(sample):
    return [*zip(sample.test.premise, sample.test.hypothesis, strict=True), *EDGE_CASE_PAIRS]


@pytest.fixture(scope="module")
def onnx_path(tmp_path_factory, fitted_model):
    path = tmp_path_factory.mktemp("onnx") / "model.onnx"
    fitted_model.export(path, format="onnx")
    return path


@pytest.fixture(scope="module")
def onnx_model(onnx_path):
    return keras_nli.onnx.load(onnx_path, threads=1)


@pytest.fixture(scope="module")
def base_model(create_tiny_model):
    return create_tiny_model("sum_of_words")


@pytest.fixture(scope="module")
def quantizable_model(base_model):
    """A model whose LSTM and dense weights are large enough to be quantized."""

    def compute_features(premise, hypothesis, masks):
        states = layers.RecurrentEncoder(56)([premise, hypothesis], masks)
        return layers.MatchLSTM(56)(*states, *masks)[0]

    return build_model(base_model, compute_features, embedding_dimension=64)


@pytest.fixture(scope="module")
def int8_path(quantizable_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("int8") / "model.onnx"
    quantizable_model.export(path, format="onnx", quantize=True)
    return path


def build_model(base_model, compute_features, embedding_dimension=8):
    """Return a model whose network is `compute_features(premise, hypothesis, masks)` followed by a classifier."""
    keras.utils.set_random_seed(0)
    ids = [keras.Input((None,), dtype="int32") for _ in range(2)]
    embedding = layers.WordEmbedding(base_model.vocabulary.size, embedding_dimension)
    logits = layers.Classifier(3)(compute_features(*map(embedding, ids), [layers.PaddingMask()(side) for side in ids]))
    embedding.vectors.assign(np.random.default_rng(0).normal(size=embedding.vectors.shape))
    return NLIModel(base_model.tokenizer, keras.Model(ids, logits), base_model.labels, base_model.recipe)


def list_operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def save_with_metadata(source_path, output_path, overrides):
    """Copy a file without its checksum, updating its metadata with `overrides`. None removes the metadata."""
    model = onnx.load(source_path)
    metadata = json.loads({entry.key: entry.value for entry in model.metadata_props}["keras_nli"])
    onnx.helper.set_model_props(model, {} if overrides is None else {"keras_nli": json.dumps(metadata | overrides)})
    onnx.save(model, output_path)
    return output_path


def test_predict_matches_keras(fitted_model, onnx_model, pairs, sample):
    assert onnx_model.labels == tuple(fitted_model.labels)
    np.testing.assert_allclose(onnx_model.predict(pairs), fitted_model.predict(pairs), atol=1e-5)
    np.testing.assert_allclose(onnx_model.predict(sample.test), fitted_model.predict(sample.test), atol=1e-5)


def test_score_matches_keras(fitted_model, onnx_model, sample):
    assert onnx_model.score(sample.test).accuracy == fitted_model.score(sample.test).accuracy


def test_predict_accepts_empty_input(onnx_model):
    assert onnx_model.predict([]).shape == (0, 3)


@pytest.mark.parametrize("pair", [("The printer didn't start.", "The printer works."), *EDGE_CASE_PAIRS[:2]])
@IGNORE_LANGUAGE_WARNING
def test_classify_matches_keras(fitted_model, onnx_model, pair):
    actual, expected = onnx_model.classify(*pair), fitted_model.classify(*pair)
    assert (actual.label, actual.alignment.premise) == (expected.label, expected.alignment.premise)
    assert actual.probabilities == pytest.approx(expected.probabilities, abs=1e-5)
    np.testing.assert_allclose(actual.alignment.weights, expected.alignment.weights, atol=1e-5)


@IGNORE_LANGUAGE_WARNING
@settings(max_examples=25)
@given(st.lists(st.tuples(SENTENCES, SENTENCES)))
def test_probabilities_are_independent_of_batching(onnx_model, pairs):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(onnx_model, "_batch_token_count", 30)
        patch.setattr(keras_nli.onnx, "_CHUNK_PAIR_COUNT", 5)
        probabilities = onnx_model.predict(pairs)
    for pair, actual in zip(pairs, probabilities, strict=True):
        np.testing.assert_allclose(actual, list(onnx_model.classify(*pair).probabilities.values()), atol=1e-5)


def test_float_file_is_standard_onnx(onnx_path):
    onnx.checker.check_model(onnx_path, full_check=True)
    graph = onnx.load(onnx_path).graph
    assert {node.domain for node in graph.node} == {""}
    assert [side.name for side in graph.input] == ["premise", "hypothesis"]


def test_lstm_layers_use_fused_operator(onnx_path):
    operators = list_operators(onnx_path)
    assert operators.count("LSTM") == 4 and "Loop" not in operators


def test_weights_are_stored_once(fitted_model, onnx_path):
    value_count = sum(np.prod(weight.dims) for weight in onnx.load(onnx_path).graph.initializer)
    assert value_count < 1.01 * fitted_model.network.count_params()


def test_gru_rnn_and_initial_state_match_keras(base_model, pairs, tmp_path):
    def compute_features(premise, hypothesis, masks):
        encoder = layers.RecurrentEncoder(4, "gru")
        state = layers.Pooling("ends")(encoder(premise, masks[0]), masks[0])
        outputs = layers.RecurrentEncoder(8, "rnn", bidirectional=False)(hypothesis, masks[1], initial_state=state)
        for weight in encoder.weights:  # zero-initialized biases would not reveal an incorrect gate order
            weight.assign(np.random.default_rng(1).normal(0, 0.4, weight.shape))
        return keras.layers.Activation("gelu")(layers.Pooling("mean")(outputs, masks[1]))

    model, path = build_model(base_model, compute_features), tmp_path / "model.onnx"
    model.export(path)
    assert {"GRU", "RNN"} <= set(list_operators(path))
    np.testing.assert_allclose(keras_nli.onnx.load(path, 1).predict(pairs), model.predict(pairs), atol=1e-5)


def test_int8_quantizes_lstm_and_reduces_file_size(quantizable_model, int8_path):
    assert list_operators(int8_path).count("DynamicQuantizeLSTM") == 2
    assert int8_path.stat().st_size < 4 * quantizable_model.network.count_params() / 3


def test_int8_approximates_float_probabilities(quantizable_model, int8_path, pairs):
    expected = quantizable_model.predict(pairs)
    assert np.abs(keras_nli.onnx.load(int8_path, 1).predict(pairs) - expected).max() < 0.01 < expected.std(axis=0).min()


@IGNORE_LANGUAGE_WARNING
def test_int8_probabilities_are_independent_of_other_pairs(int8_path, pairs):
    model = keras_nli.onnx.load(int8_path, threads=2)
    expected = [list(model.classify(*pair).probabilities.values()) for pair in pairs]
    np.testing.assert_array_equal(model.predict(pairs), expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in zoo.names() if name != "cross_encoder"])
def test_zoo_entry_exports_to_float_and_int8(name, tmp_path):
    tiny_model, path = TinyModel(name, tmp_path, {}), tmp_path / "model.onnx"
    model, pairs = tiny_model.model, tiny_model.texts[:-2]  # the last two are at the token limit, and slow
    expected = model.predict(pairs, verbose=0)
    assert expected.std(axis=0).min() > 1e-4
    for quantize, tolerance in [(False, 1e-5), (True, 0.05)]:
        model.export(path, format="onnx", quantize=quantize)
        np.testing.assert_allclose(keras_nli.onnx.load(path, 1).predict(pairs), expected, atol=tolerance)
        assert ("Loop" in list_operators(path)) == (name == "match_lstm")
        assert ("GRU" in list_operators(path)) == name.startswith("skipthought")


def test_unsupported_operation_is_reported_and_existing_file_is_preserved(base_model, tmp_path):
    def compute_features(premise, _, masks):
        return ops.erfinv(ops.tanh(layers.Pooling("mean")(premise, masks[0])))

    (path := tmp_path / "model.onnx").write_text("previous")
    with pytest.raises(ConfigurationError, match=r"cannot be exported to ONNX.*Erfinv"):
        build_model(base_model, compute_features).export(path)
    assert path.read_text() == "previous"


def test_export_rejects_graph_with_different_outputs(base_model, tmp_path):
    def encode_left_padded(premise, _, masks):
        embeddings, mask = ops.flip(premise, 1), ops.flip(ops.cast(masks[0], "int32"), 1)
        return layers.Pooling("mean")(layers.RecurrentEncoder(4)(embeddings, mask), mask)

    with pytest.raises(ConfigurationError, match="outputs differ by"):
        build_model(base_model, encode_left_padded).export(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_failed_write_raises_os_error_and_preserves_existing_file(base_model, tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    (path := tmp_path / "model.onnx").write_text("previous")
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
            base_model.export(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [child.read_text() for child in tmp_path.iterdir()] == ["previous"]


@pytest.mark.parametrize(("options", "message"), [({"quantize": True}, "quantize"), ({"format": "onnx"}, r"\.onnx")])
def test_export_rejects_options_that_conflict_with_path(base_model, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        base_model.export(tmp_path / "serving", **options)


def test_export_command_writes_int8_file_that_preserves_truncation(run_cli, create_tiny_model, tmp_path):
    create_tiny_model("sum_of_words", truncate=True, max_tokens=2).save(tmp_path / "model.keras")
    path = tmp_path / "model.onnx"
    assert run_cli("export", tmp_path / "model.keras", "--format", "onnx", "--quantize", "--out", path)[0] == 0
    assert onnx.TensorProto.INT8 in {weight.data_type for weight in onnx.load(path).graph.initializer}
    np.testing.assert_array_equal(*keras_nli.onnx.load(path, 1).predict([("the is a", "a"), ("the is", "a")]))


@IGNORE_LANGUAGE_WARNING
def test_token_limit_error_names_row(onnx_model, tmp_path):
    rows = [("a", "b"), ("a", "b " * 2049)]
    with pytest.raises(LimitError, match="row 2: the hypothesis has 2049 tokens"):
        onnx_model.predict(rows)
    (tmp_path / "pairs.csv").write_text("premise,hypothesis\n" + "\n".join(map(",".join, rows)))
    with pytest.raises(LimitError, match=r"pairs\.csv, row 3: the hypothesis"):
        onnx_model.predict(tmp_path / "pairs.csv")


def test_load_rejects_missing_file(tmp_path):
    with pytest.raises(StorageError, match="no ONNX file"):
        keras_nli.onnx.load(tmp_path / "missing.onnx")


def test_load_rejects_keras_file(fitted_model_path):
    with pytest.raises(StorageError, match="not ONNX"):
        keras_nli.onnx.load(fitted_model_path, 1)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (None, "no valid tokenizer and labels"),
        ({"tokenizer": {"kind": "json:loads", "config": {}}}, "no valid tokenizer and labels"),
        ({"format_version": 99}, "format version 99"),
    ],
)
def test_load_rejects_invalid_metadata(onnx_path, tmp_path, overrides, message):
    with pytest.raises(StorageError, match=message):
        keras_nli.onnx.load(save_with_metadata(onnx_path, tmp_path / "model.onnx", overrides), 1)


def test_load_detects_corruption_at_any_offset(onnx_path, tmp_path):
    content, path = onnx_path.read_bytes(), tmp_path / "damaged.onnx"
    variants = [content[:-86], content[:5000], content + b"\0"]  # the first lacks only the checksum, and is valid ONNX
    for offset in [*range(0, len(content), len(content) // 50), *range(len(content) - 130, len(content))]:
        variants.append(content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :])
    for variant in variants:
        path.write_bytes(variant)
        with pytest.raises(StorageError, match="damaged"):
            keras_nli.onnx.load(path, 1)


def test_load_accepts_first_release_file_without_checksum(onnx_path, onnx_model, pairs, tmp_path):
    model = keras_nli.onnx.load(save_with_metadata(onnx_path, tmp_path / "model.onnx", {}), 1)
    np.testing.assert_array_equal(model.predict(pairs), onnx_model.predict(pairs))


def test_inference_and_commands_run_without_tensorflow(run_python, onnx_path, fitted_model, sample, tmp_path):
    process = run_python("-c", NO_TENSORFLOW_SCRIPT, onnx_path, tmp_path / "predictions.csv")
    assert json.loads(process.stdout)["accuracy"] == fitted_model.score(sample.test).accuracy
    expected_labels = [fitted_model.labels[index] for index in fitted_model.predict(sample.test).argmax(axis=1)]
    assert pd.read_csv(tmp_path / "predictions.csv")["prediction"].tolist() == expected_labels


def test_unpickled_model_predicts_without_file(onnx_path, pairs, tmp_path):
    (path := tmp_path / "copy.onnx").write_bytes(onnx_path.read_bytes())
    model = keras_nli.onnx.load(path, 1)
    expected, serialized_model = model.predict(pairs), pickle.dumps(model)
    path.unlink()
    np.testing.assert_array_equal(pickle.loads(serialized_model).predict(pairs), expected)


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="requires CPU affinity")
def test_default_thread_count_follows_cpu_affinity(onnx_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    assert keras_nli.onnx.load(onnx_path).session.get_session_options().intra_op_num_threads == 1


@pytest.mark.parametrize("threads", [-1, 1.5, "2"])
def test_load_rejects_invalid_thread_count(onnx_path, threads):
    with pytest.raises(ConfigurationError, match="`threads` must be"):
        keras_nli.onnx.load(onnx_path, threads)


def test_telemetry_is_disabled_before_runtime_is_imported(monkeypatch):
    runtime, values_at_import = onnx_session.import_runtime(), []

    def record_import(*_):
        values_at_import.append(os.environ["ORT_DISABLE_TELEMETRY"])
        return runtime

    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "0")
    monkeypatch.setattr(onnx_session, "import_optional", record_import)
    onnx_session.import_runtime()
    assert values_at_import == ["1"]


def test_only_session_module_imports_runtime():
    pattern = re.compile(r'(?:import |from |\(")onnxruntime\b')
    paths = Path(keras_nli.__file__).parent.rglob("*.py")
    assert [path.name for path in paths if pattern.search(path.read_text("utf-8"))] == ["onnx_session.py"]
