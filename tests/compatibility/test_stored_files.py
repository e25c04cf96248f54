"""Files saved by release 0.1.0 load with the current code and reproduce the outputs that the release recorded.

`tests/fixtures/make_release_files.py` wrote them. `train` runs and searches have separate fixtures.
"""

import gc
import importlib.util
import json
import shutil
import tarfile
import weakref
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_nli
from keras_nli import skipthoughts, training, zoo

RELEASE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "release-1"
EXPECTED = json.loads((RELEASE_DIRECTORY / "expected.json").read_bytes())
PAIRS = [tuple(pair) for pair in EXPECTED["pairs"]]
TOLERANCE = 1e-5
# ONNX Runtime's int8 kernels round differently on different instruction sets.
INT8_TOLERANCE = 5e-3
# Together these contain every word-level layer class and model class. `-m slow` tests every stored model.
DEFAULT_MODEL_NAMES = [
    "custom_labels",
    "decomposable_intra",
    "esim_bilinear",
    "match_lstm",
    "re2",
    "skipthought_cosine_logistic",
    "skipthought_mlp",
    "skipthought_transfer",
]

# Keras 3.15 emits this NumPy warning when it converts one of its own variables.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")
requires_transformer_extra = pytest.mark.skipif(
    not importlib.util.find_spec("tokenizers"), reason="requires the transformer extra"
)


def mark_nondefault_params_slow(names, default_names):
    return [pytest.param(name, marks=() if name in default_names else pytest.mark.slow) for name in names]


@pytest.fixture(scope="module")
def extracted_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("release")
    with tarfile.open(RELEASE_DIRECTORY / "files.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    yield directory
    shutil.rmtree(directory)


@pytest.fixture(autouse=True)
def enter_extracted_directory(extracted_directory, monkeypatch):
    """The recorded arguments of `zoo.get` contain paths relative to the archive's root."""
    monkeypatch.chdir(extracted_directory)


def create_model(record):
    return zoo.get(record["entry"], **record["arguments"])


def assert_recorded_outputs(model, record, tolerance=TOLERANCE):
    """Call the Keras `model` eagerly, which is several times faster than tracing the graph of `predict`."""
    assert list(model.labels) == record["labels"]
    np.testing.assert_allclose(model(tf.constant(PAIRS)), record["probabilities"], rtol=0, atol=tolerance)


def assert_recorded_predictions(model, record, tolerance=TOLERANCE):
    assert list(model.labels) == record["labels"]
    np.testing.assert_allclose(model.predict(PAIRS), record["probabilities"], rtol=0, atol=tolerance)


@pytest.mark.parametrize("entry_name", EXPECTED["hyperparameters"])
def test_entry_keeps_its_hyperparameters(entry_name):
    assert set(EXPECTED["hyperparameters"][entry_name]) <= set(zoo.entry(entry_name).hyperparameters)


@pytest.mark.parametrize("name", DEFAULT_MODEL_NAMES)
def test_keras_file_reproduces_recorded_outputs(name):
    assert_recorded_outputs(keras_nli.load(f"models/{name}.keras"), EXPECTED["models"][name])


@pytest.mark.parametrize("name", mark_nondefault_params_slow(EXPECTED["models"], {"sum_of_words"}))
def test_keras_file_reproduces_recorded_predictions(name):
    assert_recorded_predictions(keras_nli.load(f"models/{name}.keras"), EXPECTED["models"][name])


@pytest.mark.slow
def test_keras_file_with_two_bidirectional_layers_loads_when_addresses_are_reused(monkeypatch):
    """Make the reuse of a freed LSTM's address deterministic. Without this, it depends on the garbage collector."""
    lstms_by_address = weakref.WeakValueDictionary()

    def get_lowest_address(instance):
        if not isinstance(instance, keras.layers.LSTM):
            return id(instance)
        gc.collect()
        addresses = [address for address, lstm in lstms_by_address.items() if lstm is instance]
        address = addresses[0] if addresses else min(set(range(len(lstms_by_address) + 1)) - set(lstms_by_address))
        lstms_by_address[address] = instance
        return address

    monkeypatch.setattr("keras.src.saving.serialization_lib.id", get_lowest_address, raising=False)
    assert_recorded_outputs(keras_nli.load("models/esim.keras"), EXPECTED["models"]["esim"])


def test_keras_file_saved_after_adapt_reproduces_recorded_outputs():
    assert_recorded_outputs(keras_nli.load("models/adapted.keras"), EXPECTED["adapted"])


@pytest.mark.slow
@requires_transformer_extra
@pytest.mark.parametrize("model_type", EXPECTED["cross_encoders"])
def test_cross_encoder_reproduces_recorded_outputs(model_type):
    assert_recorded_outputs(keras_nli.load(f"models/{model_type}.keras"), EXPECTED["cross_encoders"][model_type])


@pytest.mark.slow
def test_keras_file_reproduces_recorded_alignment():
    prediction = keras_nli.load("models/esim_bilinear.keras").classify(*PAIRS[0])
    np.testing.assert_allclose(prediction.alignment.weights, EXPECTED["alignment"], rtol=0, atol=TOLERANCE)


@pytest.mark.slow
@pytest.mark.parametrize("optimizer_name", EXPECTED["after_next_step"])
def test_keras_file_continues_training_from_its_optimizer_state(optimizer_name):
    model = keras_nli.load(f"models/trained_{optimizer_name}.keras")
    model.fit("pairs.csv", epochs=1, verbose=0)
    assert_recorded_outputs(model, EXPECTED["after_next_step"][optimizer_name], tolerance=1e-4)


@pytest.mark.parametrize("name", mark_nondefault_params_slow(EXPECTED["models"], {"sum_of_words"}))
def test_weights_file_loads_into_a_new_model(name):
    model = create_model(EXPECTED["models"][name])
    model.load_weights(f"models/{name}.weights.h5")
    assert_recorded_outputs(model, EXPECTED["models"][name])


@pytest.mark.slow
def test_weights_file_of_a_pretrained_entry_loads_into_a_new_model():
    model = create_model(EXPECTED["pretrained"])
    model.load_weights("models/pretrained.weights.h5")
    assert_recorded_outputs(model, EXPECTED["pretrained"])


def test_weights_file_saved_after_adapt_loads_after_the_same_adapt_call():
    model = create_model(EXPECTED["adapted"]).adapt("pairs.csv")
    model.load_weights("models/adapted.weights.h5")
    assert_recorded_outputs(model, EXPECTED["adapted"])


def test_weights_file_saved_after_adapt_loads_with_min_count_1():
    model = create_model(EXPECTED["adapted"]).adapt("pairs.csv", min_count=1)
    model.load_weights("models/adapted.weights.h5")
    assert_recorded_outputs(model, EXPECTED["adapted"])


@pytest.mark.parametrize("name", mark_nondefault_params_slow(EXPECTED["sentence_vectors"], {"bi_packaged_embeddings"}))
def test_skipthought_file_reproduces_recorded_sentence_vectors(name):
    vectors = skipthoughts.load(f"skipthoughts/{name}.npz").encode(EXPECTED["sentences"])
    np.testing.assert_allclose(vectors, EXPECTED["sentence_vectors"][name], rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize("name", EXPECTED["onnx"])
def test_onnx_file_reproduces_recorded_outputs(name):
    tolerance = INT8_TOLERANCE if name.endswith("int8") else TOLERANCE
    assert_recorded_predictions(keras_nli.onnx.load(f"onnx/{name}.onnx"), EXPECTED["onnx"][name], tolerance)


def test_onnx_graph_reproduces_recorded_probabilities_for_token_ids():
    model = keras_nli.onnx.load("onnx/esim_bilinear_float32.onnx")
    premise_ids, hypothesis_ids = (np.array([model.vocabulary.encode(text)], np.int32) for text in PAIRS[0])
    (probabilities,) = model.session.run(["probabilities"], {"premise": premise_ids, "hypothesis": hypothesis_ids})
    expected = EXPECTED["onnx"]["esim_bilinear_float32"]["probabilities"][:1]
    np.testing.assert_allclose(probabilities, expected, rtol=0, atol=TOLERANCE)


@pytest.mark.slow
def test_interrupted_pretrain_run_resumes_to_recorded_sentence_vectors(tmp_path, caplog):
    run_directory = shutil.copytree("runs/pretrain", tmp_path / "run")
    with caplog.at_level("INFO", "keras_nli"):
        model = skipthoughts.pretrain(
            "corpus.txt", run_directory, resume=True, **EXPECTED["runs"]["pretrain"]["settings"]
        )
    assert "epoch 2, batch 2" in caplog.text
    expected = EXPECTED["sentence_vectors"]["combine"]
    np.testing.assert_allclose(model.encode(EXPECTED["sentences"]), expected, rtol=0, atol=1e-4)


@pytest.fixture(scope="module")
def resumed_distill_history(extracted_directory, tmp_path_factory):
    run_directory = shutil.copytree(extracted_directory / "runs/distill", tmp_path_factory.mktemp("distill") / "run")
    student, teacher = (keras_nli.load(extracted_directory / f"models/{name}.keras") for name in ("student", "adapted"))
    pairs_path, more_pairs = extracted_directory / "pairs.csv", EXPECTED["runs"]["distill"]["more_pairs"]
    return training.distill(student, teacher, pairs_path, run_directory, more_pairs=more_pairs, resume=True)["history"]


@pytest.mark.slow
def test_interrupted_distill_run_resumes_after_its_completed_epoch(resumed_distill_history):
    for metric_name, values in EXPECTED["runs"]["distill"]["history"].items():
        assert resumed_distill_history[metric_name] == [pytest.approx(values[0], abs=1e-6), mock.ANY], metric_name
