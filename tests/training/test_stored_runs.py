"""Files of every format version load. `fixtures/make_model_and_run.py` writes those of a new version."""

import json
import logging
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import keras_nli
from keras_nli import training
from keras_nli.utils import format_versions

FIXTURES_DIRECTORY = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize("version", range(1, format_versions.MODEL + 1))
def test_model_of_each_version_predicts_recorded_probabilities(version):
    fixture_directory = FIXTURES_DIRECTORY / f"model-{version}"
    model, expected = keras_nli.load(fixture_directory), json.loads((fixture_directory / "expected.json").read_bytes())
    assert list(model.labels) == expected["labels"]
    # Call the model on a tensor, because the recorded pairs include a blank sentence, which `predict` rejects.
    np.testing.assert_allclose(model(tf.constant(expected["pairs"])), expected["probabilities"], atol=1e-5)


@pytest.mark.parametrize("version", range(1, format_versions.RUN + 1))
def test_run_of_each_version_resumes_to_recorded_history(version, tmp_path, caplog):
    fixture_directory = FIXTURES_DIRECTORY / f"run-{version}"
    run_directory = shutil.copytree(fixture_directory / "run", tmp_path / "run")
    with caplog.at_level(logging.INFO, "keras_nli"):
        history = training.train(
            keras_nli.load(fixture_directory / "start.keras"),
            fixture_directory / "pairs.csv",
            run_directory,
            resume=True,
        )["history"]
    assert "Resuming at epoch 2, batch 2" in caplog.text
    for name, expected_values in json.loads((fixture_directory / "expected.json").read_bytes()).items():
        assert history[name] == pytest.approx(expected_values, abs=1e-4)
