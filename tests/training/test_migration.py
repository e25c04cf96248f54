"""Checkpoints of format versions 1 and 2, and runs that started from the packaged weights of version 1.

`fixtures/packaged-run-1` is from version 0.1.0: `keras-nli train sum_of_words --data run-1/pairs.csv --epochs 1` with
the optimizer and the learning rate of `SETTINGS`. Its `expected.json` has the resulting model's probabilities.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from keras_nli import InputError, training, zoo
from keras_nli.training import checkpoint

FIXTURES_DIRECTORY = Path(__file__).parents[1] / "fixtures"
PAIRS_PATH = FIXTURES_DIRECTORY / "run-1" / "pairs.csv"
SETTINGS = {"optimizer": "sgd", "learning_rate": 0.01, "epochs": 1}


@pytest.fixture
def run_directory(tmp_path):
    return shutil.copytree(FIXTURES_DIRECTORY / "packaged-run-1" / "run", tmp_path / "run")


def save_version_2_checkpoint(path, model):
    variables = [variable for variable in model.network.variables if variable.path != "embedding/vectors"]
    groups = {"now": variables + model.optimizer.variables, "best": variables}
    arrays = {f"{name}/{index}": value.numpy() for name, group in groups.items() for index, value in enumerate(group)}
    np.savez(path, progress="{}", **arrays)


def test_run_from_earlier_packaged_weights_resumes_to_its_recorded_probabilities(run_directory):
    expected, model = (
        json.loads((FIXTURES_DIRECTORY / "packaged-run-1/expected.json").read_bytes()),
        zoo.get("sum_of_words", **SETTINGS),
    )
    metrics = training.train(model, PAIRS_PATH, run_directory, resume=True)
    np.testing.assert_allclose(model.predict(expected["pairs"]), expected["probabilities"], atol=1e-5)
    assert metrics["accuracy_before"] is None


@pytest.mark.parametrize(("name", "overrides"), [("lstm", {}), ("sum_of_words", {"dropout": 0.1})])
def test_run_from_earlier_packaged_weights_rejects_another_architecture(name, overrides, run_directory):
    with pytest.raises(InputError, match="changed: architecture"):
        training.train(zoo.get(name, **SETTINGS | overrides), PAIRS_PATH, run_directory, resume=True)


def test_checkpoint_without_exact_match_restores_the_other_adam_moments(create_tiny_model, sample, tmp_path):
    base_model, exact_match_model = (
        create_tiny_model("sum_of_words"),
        create_tiny_model("sum_of_words", seed=1, exact_match=True),
    )
    base_model.fit(sample.validation, verbose=0)
    save_version_2_checkpoint(tmp_path / "checkpoint.npz", base_model)
    exact_match_model.build_optimizer()
    checkpoint.restore_checkpoint(tmp_path / "checkpoint.npz", exact_match_model)
    restored_variables = {variable.name: variable.numpy() for variable in exact_match_model.optimizer.variables}
    for variable in base_model.optimizer.variables:
        np.testing.assert_array_equal(restored_variables.pop(variable.name), variable.numpy())
    assert len(restored_variables) == 4 and not any(moment.any() for moment in restored_variables.values())


@pytest.fixture
def create_frozen_model(create_tiny_model):
    def create_model(seed):
        model = create_tiny_model("sum_of_words", seed=seed)
        model.get_layer("hidden").trainable = False
        model.build_optimizer()
        return model

    return create_model


def test_version_2_checkpoint_is_saved_again_without_its_frozen_weights(create_frozen_model, tmp_path):
    model, path = create_frozen_model(0), tmp_path / "checkpoint.npz"
    save_version_2_checkpoint(path, model)
    frozen_bytes = model.get_layer("hidden").weights[0].numpy().tobytes()
    assert frozen_bytes in path.read_bytes()
    checkpoint.save_checkpoint(path, model, checkpoint.restore_checkpoint(path, model))
    assert frozen_bytes not in path.read_bytes()


def test_version_2_checkpoint_keeps_replaced_frozen_weights_over_two_resumes(create_frozen_model, tmp_path):
    original_model, path = create_frozen_model(0), tmp_path / "checkpoint.npz"
    save_version_2_checkpoint(path, original_model)
    for model in (create_frozen_model(1), create_frozen_model(1)):
        checkpoint.save_checkpoint(path, model, checkpoint.restore_checkpoint(path, model))
        np.testing.assert_equal(model.get_weights(), original_model.get_weights())
