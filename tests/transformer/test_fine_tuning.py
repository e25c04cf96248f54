"""Fine-tuning, with and without `lora_rank` and `frozen_blocks`."""

import re
import shutil
from types import SimpleNamespace

import keras
import numpy as np
import pytest

import keras_nli
from keras_nli import StorageError, training, zoo
from keras_nli.testing import CHECKS, check_architecture
from keras_nli.training.checkpoint import Progress, save_checkpoint
from keras_nli.training.run import get_run_identity
from keras_nli.tuning import Search

LORA_WEIGHT_PATTERN = r"(query|value)/(lora_kernel_[ab]|bias)$"
HEAD_WEIGHT_PATTERN = r"(hidden|hidden_norm|head)/\w+$"


def get_trainable_paths(model):
    return [weight.path for weight in model.trainable_weights]


def get_values(model):
    return {weight.path: weight.numpy() for weight in model.weights}


@pytest.fixture(scope="module")
def lora_run(get_checkpoint, sample, tmp_path_factory):
    """The initial weights, the losses, and the model before and after saving. The checkpoint is deleted in between."""
    directory = tmp_path_factory.mktemp("lora")
    checkpoint_directory = get_checkpoint("roberta").save(directory / "checkpoint")
    keras.utils.set_random_seed(0)
    settings = {"lora_rank": 2, "frozen_blocks": 1, "learning_rate": 0.03, "dropout": 0.0, "truncate": True}
    model = zoo.get("cross_encoder", checkpoint=checkpoint_directory, **settings)
    initial_values = get_values(model)
    losses = model.fit(sample.train[:12], epochs=20, verbose=0).history["loss"]
    model.save(directory / "model.keras")
    shutil.rmtree(checkpoint_directory)
    return SimpleNamespace(
        initial_values=initial_values,
        losses=losses,
        model=model,
        loaded_model=keras_nli.load(directory / "model.keras"),
    )


def test_all_weights_are_trainable_by_default(checkpoint):
    assert not checkpoint.model.network.non_trainable_weights


@pytest.mark.parametrize("checkpoint", ["bert", "deberta", "modernbert", "bart"], indirect=True)
def test_lora_trains_only_adapters_and_head(checkpoint):
    model = checkpoint.create_model(lora_rank=2)
    pattern = f"{LORA_WEIGHT_PATTERN}|{HEAD_WEIGHT_PATTERN}"
    assert get_trainable_paths(model) == [weight.path for weight in model.weights if re.search(pattern, weight.path)]
    assert any("lora_kernel_a" in path for path in get_trainable_paths(model))


@pytest.mark.parametrize("checkpoint", ["bert", "deberta", "modernbert", "bart"], indirect=True)
def test_frozen_blocks_freezes_embeddings_and_lower_blocks(checkpoint):
    model, frozen_pattern = checkpoint.create_model(frozen_blocks=1), "embedding|relative_norm|/block_0/"
    expected = [weight.path for weight in model.weights if not re.search(frozen_pattern, weight.path)]
    assert get_trainable_paths(model) == expected


@pytest.mark.parametrize("settings", [{"lora_rank": 2}, {"frozen_blocks": 1}], ids=str)
@pytest.mark.parametrize("checkpoint", ["bert", "roberta", "deberta", "bart"], indirect=True)
def test_training_checkpoint_has_only_trainable_weights(checkpoint, settings, tmp_path):
    model, progress = checkpoint.create_model(**settings), Progress()
    progress.record_starting_weights(model, {})
    save_checkpoint(tmp_path / "checkpoint.npz", model, progress)
    expected = [weight.numpy() for weight in model.trainable_weights]
    with np.load(tmp_path / "checkpoint.npz") as archive:
        for group in ("network/", "best/"):
            arrays = [archive[key] for key in archive.files if key.startswith(group)]
            np.testing.assert_equal([array for array in arrays if array.dtype == np.float32], expected)


def test_run_identity_depends_on_frozen_blocks(roberta, sample):
    models = [roberta.create_model(frozen_blocks=count, truncate=True) for count in (1, 2)]
    examples = models[0].make_examples(sample.validation)
    first, second = (get_run_identity(model, examples, examples) for model in models)
    assert [key for key in first if first[key] != second[key]] == ["frozen layers"]


@pytest.mark.slow
def test_resumed_lora_run_equals_uninterrupted_run(roberta, sample, tmp_path):
    def train_model(epochs, checkpoint_path):
        keras.utils.set_random_seed(0)
        model = roberta.create_model(lora_rank=2, frozen_blocks=1, learning_rate=0.01, truncate=True, epochs=epochs)
        progress = training.fit_best(model, sample.validation, sample.validation, checkpoint_path=checkpoint_path)
        return progress.history, model.get_weights()

    train_model(1, tmp_path / "checkpoint.npz")
    np.testing.assert_equal(train_model(2, tmp_path / "checkpoint.npz"), train_model(2, None))


@pytest.mark.slow
def test_search_does_not_resume_with_other_frozen_weights(roberta, sample, tmp_path):
    def run_search():
        settings = {"checkpoint": tmp_path / "checkpoint", "frozen_blocks": 1, "truncate": True, "epochs": 1}
        Search("cross_encoder", sample.validation, tmp_path / "search", **settings).run(trials=1, resume=True)

    roberta.save(tmp_path / "checkpoint")
    run_search()
    roberta.save(tmp_path / "checkpoint", {name: 2 * tensor for name, tensor in roberta.weights.items()})
    with pytest.raises(StorageError, match="omits the frozen weights"):
        run_search()


def test_lora_initial_weights_are_deterministic(roberta):
    np.testing.assert_equal(*(get_values(roberta.create_model(lora_rank=2)) for _ in range(2)))


def test_lora_preserves_initial_predictions(roberta, pairs, predict_eagerly):
    np.testing.assert_allclose(
        predict_eagerly(roberta.create_model(lora_rank=2), pairs), roberta.probabilities, atol=3e-6
    )


def test_lora_fit_reduces_loss(lora_run):
    assert lora_run.losses[-1] < 0.5 * lora_run.losses[0]


def test_lora_fit_updates_exactly_trainable_weights(lora_run):
    values = get_values(lora_run.model)
    updated_paths = [path for path in values if not np.array_equal(values[path], lora_run.initial_values[path])]
    assert updated_paths == get_trainable_paths(lora_run.model)


def test_loaded_lora_model_has_same_predictions(lora_run, pairs, predict_eagerly):
    expected = predict_eagerly(lora_run.model, pairs)
    np.testing.assert_allclose(predict_eagerly(lora_run.loaded_model, pairs), expected, atol=1e-5)


def test_loaded_lora_model_has_same_trainable_weights(lora_run):
    assert get_trainable_paths(lora_run.loaded_model) == get_trainable_paths(lora_run.model)


def test_loaded_lora_adapters_are_not_all_zero(lora_run):
    adapters = [values for path, values in get_values(lora_run.loaded_model).items() if path.endswith("lora_kernel_a")]
    assert len(adapters) == 4
    assert all(values.any() for values in adapters)


@pytest.mark.slow
def test_deberta_xsmall_with_fine_tuning_options_keeps_packaged_predictions(pairs):
    model = zoo.get("deberta_xsmall", lora_rank=4, frozen_blocks=10)
    assert {path.split("/")[1] for path in get_trainable_paths(model)} == {"block_10", "block_11", "kernel", "bias"}
    np.testing.assert_allclose(model.predict(pairs), zoo.get("deberta_xsmall").predict(pairs), atol=1e-6)


@pytest.mark.slow
def test_family_passes_conformance_checks(checkpoint):
    """These include fitting, saving, the SavedModel, mixed precision and JAX."""
    assert check_architecture("cross_encoder", checkpoint=checkpoint.directory, pretrained=True) == list(CHECKS)
