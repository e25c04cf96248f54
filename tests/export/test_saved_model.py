import json

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from keras_nli import StorageError, data, zoo
from keras_nli.layers import kernels

SERVE_SCRIPT = """
import json, sys
sys.modules["keras_nli"] = None
import tensorflow as tf
with open(sys.argv[2]) as file:
    texts = {side: tf.constant(column) for side, column in json.load(file).items()}
model = tf.saved_model.load(sys.argv[1])
outputs = model.signatures["serving_default"](**texts)
print(json.dumps([outputs["probabilities"].numpy().tolist(), [label.decode() for label in outputs["label"].numpy()]]))
"""
RELOAD_SCRIPT = """
import json, sys
import keras, keras_nli.model
with open(sys.argv[2]) as file:
    print(json.dumps(keras.saving.load_model(sys.argv[1]).predict(json.load(file), verbose=0).tolist()))
"""
HIDDEN_FILE_NAMES = [".DS_Store", "._saved_model.pb", ".gitignore", "Thumbs.db"]


@pytest.fixture(scope="module")
def pairs(sample):
    return data.as_pairs([*sample.test.to_numpy()[:, :2].tolist(), ("?", " a"), ("“Zorblax’s”\xa0CAFÉ", "猫在睡觉。")])


@pytest.fixture(scope="module")
def export_path(fitted_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("exported") / "serving"
    with kernels.use_kernel("keras_rnn"):  # the kernel that is selected if a GPU is visible
        fitted_model.export(path)
    return path


@pytest.fixture(scope="module")
def saved_model(export_path):
    return tf.saved_model.load(export_path)


@pytest.fixture(scope="module")
def truncating_model(create_tiny_model):
    return create_tiny_model("sum_of_words", max_tokens=3, truncate=True)


@pytest.fixture(scope="module")
def overwritten_path(truncating_model, tmp_path_factory):
    """An export of `truncating_model` to a directory that contained a SavedModel and hidden files."""
    path = tmp_path_factory.mktemp("overwritten")
    for name in ["saved_model.pb", *HIDDEN_FILE_NAMES]:
        (path / name).write_text(name)
    truncating_model.export(path)
    return path


def call_signature(saved_model, premises, hypotheses):
    texts = {"premise": tf.constant(premises, tf.string), "hypothesis": tf.constant(hypotheses, tf.string)}
    return saved_model.signatures["serving_default"](**texts)


def assert_subprocesses_match_model(run_python, model, keras_path, saved_model_path, pairs, directory):
    (pairs_path := directory / "pairs.json").write_text(json.dumps(pairs[["premise", "hypothesis"]].to_dict("list")))
    expected = model.predict(pairs, verbose=0)
    reloaded_probabilities = json.loads(run_python("-c", RELOAD_SCRIPT, keras_path, pairs_path).stdout)
    served_probabilities, labels = json.loads(run_python("-c", SERVE_SCRIPT, saved_model_path, pairs_path).stdout)
    np.testing.assert_allclose(reloaded_probabilities, expected, atol=1e-5, rtol=0)
    np.testing.assert_allclose(served_probabilities, expected, atol=1e-5, rtol=0)
    assert labels == [model.labels[index] for index in np.argmax(served_probabilities, axis=1)]


def test_signature_matches_predict(fitted_model, saved_model, pairs):
    outputs = call_signature(saved_model, pairs.premise.tolist(), pairs.hypothesis.tolist())
    expected = fitted_model.predict(pairs)
    np.testing.assert_allclose(outputs["probabilities"], expected, atol=1e-5, rtol=0)
    assert outputs["label"].numpy().tolist() == [
        fitted_model.labels[index].encode() for index in expected.argmax(axis=1)
    ]


@pytest.mark.slow
def test_keras_file_and_saved_model_match_in_subprocesses(
    run_python, fitted_model, fitted_model_path, export_path, pairs, tmp_path
):
    assert_subprocesses_match_model(run_python, fitted_model, fitted_model_path, export_path, pairs, tmp_path)


@pytest.mark.slow
def test_pretrained_model_matches_in_subprocesses_on_snli_dev(run_python, corpora_directory, tmp_path):
    model = zoo.get("esim_bilinear")
    model.save(tmp_path / "model.keras")
    model.export(tmp_path / "serving")
    pairs = data.read(corpora_directory / "snli/snli_1.0_dev.jsonl.gz")
    assert_subprocesses_match_model(run_python, model, tmp_path / "model.keras", tmp_path / "serving", pairs, tmp_path)


def test_weights_are_stored_once_without_optimizer_state(fitted_model, export_path):
    variables = tf.train.list_variables(str(export_path / "variables/variables"))
    extra_value_count = sum(np.prod(shape) for _, shape in variables) - fitted_model.count_params()
    assert 0 <= extra_value_count < 20  # label names and dropout seeds


def test_graph_contains_no_cudnn_or_python_operation(export_path):
    graph = SavedModel.FromString((export_path / "saved_model.pb").read_bytes()).meta_graphs[0].graph_def
    nodes = [node for function in graph.library.function for node in function.node_def]
    assert not [node.op for node in nodes if "Cudnn" in node.op or "PyFunc" in node.op]
    # Keras selects cuDNN only with a GPU, so also check for the Keras layers that would select it.
    assert not [node.name for node in nodes if "lstm_cell" in node.name]


def test_signature_accepts_empty_batch(saved_model):
    shapes = {name: output.shape for name, output in call_signature(saved_model, [], []).items()}
    assert shapes == {"probabilities": (0, 3), "label": (0,), "labels": (0, 3)}


def test_signature_repeats_label_names_in_every_row(fitted_model, saved_model):
    outputs = call_signature(saved_model, ["a", "b"], ["c", "d"])
    assert {output.shape[0] for output in outputs.values()} == {2}
    assert outputs["labels"].numpy().tolist() == [[label.encode() for label in fitted_model.labels]] * 2


@pytest.mark.parametrize(
    ("hypotheses", "message"),
    [
        (["c", "d " * 2049], r"Row.*\[2\].*hypothesis.*limit of 2048"),
        (["c", " \u200b"], r"Row.*\[2\].*hypothesis is blank"),
        (["c"], "same number"),
    ],
    ids=["over_limit", "blank", "size_mismatch"],
)
def test_signature_rejects_invalid_input(saved_model, hypotheses, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        call_signature(saved_model, ["a", "b"], hypotheses)


def test_export_preserves_truncation(truncating_model, overwritten_path):
    saved_model = tf.saved_model.load(overwritten_path)
    probabilities = saved_model.serve(["a b c d e"], ["f"])["probabilities"]
    np.testing.assert_allclose(probabilities, truncating_model.predict([("a b c", "f")]), atol=1e-6)


def test_export_replaces_saved_model_and_preserves_hidden_files(overwritten_path):
    assert (overwritten_path / "saved_model.pb").read_bytes() != b"saved_model.pb"
    assert [(overwritten_path / name).read_text() for name in HIDDEN_FILE_NAMES] == HIDDEN_FILE_NAMES


@pytest.mark.parametrize(("name", "method_name"), [("notes.txt", "touch"), (".git", "mkdir")])
def test_export_rejects_directory_with_other_entries(truncating_model, tmp_path, name, method_name):
    getattr(tmp_path / name, method_name)()
    with pytest.raises(StorageError, match=f"more than a SavedModel: {name}"):
        truncating_model.export(tmp_path)
    assert (tmp_path / name).exists()
