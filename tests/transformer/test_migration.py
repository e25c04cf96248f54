"""The files of release 0.1.0, which used keras-hub, open without it. `recorded/record_release.py` wrote them."""

import json
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

import keras_nli
from keras_nli import training, zoo
from keras_nli.zoo.families import cross_encoder

RELEASE_DEFAULT = "cross-encoder/nli-MiniLM2-L6-H768"
RUN_SETTINGS = {"checkpoint": "checkpoint", "learning_rate": 0.01, "truncate": True, "epochs": 2, "batch_size": 4}


@pytest.fixture(params=["bert", "roberta"])
def expected(request, transformer_extra, tmp_path, monkeypatch):
    """The release's outputs. Its files are in the working directory."""
    with tarfile.open(Path(__file__).parent / "recorded/release.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path / request.param)
    monkeypatch.setitem(sys.modules, "keras_hub", None)
    return json.loads(Path("expected.json").read_bytes())


def test_model_file_has_recorded_predictions_after_saving_again(expected, pairs, predict_eagerly):
    keras_nli.load("model.keras").save("copy.keras")
    np.testing.assert_allclose(predict_eagerly(keras_nli.load("copy.keras"), pairs), expected["saved"], atol=1e-5)


def test_model_file_keeps_frozen_layers(expected):
    assert [weight.trainable for weight in keras_nli.load("model.keras").weights] == expected["trainable"]


@pytest.mark.slow
def test_model_file_continues_from_optimizer_state(expected, pairs, predict_eagerly):
    model = keras_nli.load("model.keras")
    model.fit("pairs.csv", epochs=1, verbose=0)
    np.testing.assert_allclose(predict_eagerly(model, pairs), expected["after_next_step"], atol=1e-4)


def test_weights_file_loads_into_new_model(expected, pairs, predict_eagerly):
    model = zoo.get("cross_encoder", **RUN_SETTINGS)
    model.load_weights("model.weights.h5")
    np.testing.assert_allclose(predict_eagerly(model, pairs), expected["run"], atol=1e-5)


@pytest.mark.slow
def test_run_resumes_from_checkpoint(expected, pairs, predict_eagerly):
    model = zoo.get("cross_encoder", **RUN_SETTINGS)
    initial_probabilities = predict_eagerly(model, pairs)
    metrics = training.train(model, "pairs.csv", "run", validation="pairs.csv", resume=True)
    assert metrics["history"] == expected["history"]
    # Unlike the release, `train` restores the initial weights if no epoch has a higher validation accuracy.
    expected_probabilities = expected["run"] if metrics["best_epoch"] else initial_probabilities
    np.testing.assert_allclose(predict_eagerly(model, pairs), expected_probabilities, atol=1e-5)


@pytest.fixture
def commands(transformer_extra, get_checkpoint, tmp_path, monkeypatch):
    """The commands that `recorded/record_default_runs.py` ran. Their files are in the working directory.

    The release's default checkpoint is a tiny RoBERTa in a directory of that name. The current one is a tiny DeBERTa.
    """
    with tarfile.open(Path(__file__).parent / "recorded/default_runs.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cross_encoder, "CHECKPOINT", str(get_checkpoint("deberta").directory))
    return json.loads(Path("commands.json").read_bytes())


def read_metrics(directory):
    return json.loads(Path(directory, "metrics.json").read_bytes())


@pytest.mark.slow
@pytest.mark.parametrize("command", ["train", "tune", "distill"])
def test_command_resumes_with_default_checkpoint_of_release(command, commands, run_cli):
    expected_metrics = read_metrics(command)
    status, _, messages = run_cli(*commands[command], "--resume")
    assert status == 0, messages
    assert read_metrics(command)["history"] == expected_metrics["history"]
    assert read_metrics(command)["validation"]["confusion"] == expected_metrics["validation"]["confusion"]


@pytest.mark.slow
def test_resumed_search_runs_new_trials_with_default_checkpoint_of_release(commands, run_cli, monkeypatch):
    monkeypatch.setattr(cross_encoder, "CHECKPOINT", str(Path("missing").resolve()))
    status, _, messages = run_cli(*commands["tune"], "--trials", 2, "--resume")
    assert status == 0, messages
    assert read_metrics("tune")["trials"] == {"completed": 2}
    assert f"checkpoint={RELEASE_DEFAULT}" in read_metrics("tune")["retrain"]


@pytest.mark.slow
def test_train_function_continues_with_default_checkpoint_of_release(commands):
    expected_losses = read_metrics("train")["history"]["loss"]
    model = zoo.get("cross_encoder", learning_rate=0.01, truncate=True, epochs=2)
    losses = training.train(model, "pairs.csv", "train", validation="pairs.csv", resume=True)["history"]["loss"]
    assert len(losses) == 2 and losses[:1] == expected_losses
    assert model.vocabulary == zoo.get("cross_encoder", checkpoint=RELEASE_DEFAULT, truncate=True).vocabulary
