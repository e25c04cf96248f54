from types import SimpleNamespace

import keras
import numpy as np
import pytest

import keras_nli
from keras_nli import StorageError, training
from keras_nli.training import checkpoint
from keras_nli.training.loop import DivergedError


class BatchCounter(keras.callbacks.Callback):
    """Counts batches, and calls `action` after batch number `trigger_count`."""

    def __init__(self, trigger_count=None, action=None):
        super().__init__()
        self.batch_count, self.trigger_count, self.action = 0, trigger_count, action

    def on_train_batch_end(self, batch, logs=None):
        self.batch_count += 1
        if self.batch_count == self.trigger_count:
            self.action()


def raise_keyboard_interrupt():
    raise KeyboardInterrupt


def test_run_resumed_mid_epoch_equals_uninterrupted_run(create_tiny_model, sample, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "CHECKPOINT_SECONDS", 0)

    def train_model(**arguments):
        model = create_tiny_model("sum_of_words", epochs=3, batch_size=10).adapt(sample.test)
        return training.fit_best(model, sample.test, sample.validation, **arguments).history, model

    expected_history, expected_model = train_model()
    with pytest.raises(KeyboardInterrupt):
        train_model(checkpoint_path=tmp_path / "state.npz", callbacks=[BatchCounter(13, raise_keyboard_interrupt)])
    counter = BatchCounter()
    history, model = train_model(checkpoint_path=tmp_path / "state.npz", callbacks=[counter])
    assert counter.batch_count == 3 * 9 - 13
    assert history == expected_history
    for actual, expected in zip(model.variables, expected_model.variables, strict=True):
        np.testing.assert_array_equal(actual.numpy(), expected.numpy())


def test_nan_loss_raises_and_leaves_finite_model_and_checkpoint(create_tiny_model, sample, tmp_path):
    model = create_tiny_model("sum_of_words", batch_size=10)
    nan_injector = BatchCounter(12, lambda: model.get_layer("head").bias.assign([np.nan] * 3))
    with pytest.raises(DivergedError, match=r"loss became nan in epoch 2.*learning_rate.*epoch 1 is kept"):
        training.fit_best(
            model,
            sample.test,
            sample.validation,
            checkpoint_path=tmp_path / "state.npz",
            on_best=lambda: model.save(tmp_path / "model.keras"),
            callbacks=[nan_injector],
        )
    checkpoint.restore_checkpoint(tmp_path / "state.npz", model)
    for restored_model in (model, keras_nli.load(tmp_path)):
        assert all(np.isfinite(weight).all() for weight in restored_model.get_weights())


@pytest.fixture(scope="module")
def model_and_checkpoint(create_tiny_model, tmp_path_factory):
    model, path = create_tiny_model("sum_of_words"), tmp_path_factory.mktemp("checkpoint") / "state.npz"
    checkpoint.save_checkpoint(path, model, checkpoint.Progress())
    return model, path.read_bytes()


def test_checkpoint_excludes_frozen_embedding_table(model_and_checkpoint):
    model, content = model_and_checkpoint
    assert len(content) < model.get_layer("embedding").vectors.numpy().nbytes / 4


@pytest.mark.parametrize("corruption", ["empty", "text", "truncated", "bit_flip"])
def test_corrupt_checkpoint_raises_storage_error(corruption, model_and_checkpoint, tmp_path):
    model, content = model_and_checkpoint
    flipped_content = bytearray(content)
    flipped_content[content.index(model.get_layer("head").kernel.numpy().tobytes())] ^= 1
    variants = {"empty": b"", "text": b"text", "truncated": content[:-100], "bit_flip": flipped_content}
    (tmp_path / "state.npz").write_bytes(variants[corruption])
    with pytest.raises(StorageError, match=r"state\.npz is damaged"):
        checkpoint.restore_checkpoint(tmp_path / "state.npz", model)


def create_layered_model(seed=0):
    """Return a network with a frozen layer, batch normalization, frozen dropout and LoRA, and its optimizer."""
    keras.utils.set_random_seed(seed)
    layers = [
        keras.layers.Dense(5, name="frozen"),
        keras.layers.BatchNormalization(),
        keras.layers.BatchNormalization(trainable=False),
        keras.layers.Dropout(0.1, trainable=False),
        keras.layers.Dense(2, lora_rank=2),
    ]
    network = keras.Sequential([keras.Input((3,)), keras.Sequential(layers, name="stack")])
    layers[0].trainable = False
    network.compile("adam", "mse", run_eagerly=True)
    network.optimizer.build(network.trainable_variables)
    return SimpleNamespace(network=network, optimizer=network.optimizer)


def run_training_steps(model):
    inputs = np.random.default_rng(0).standard_normal((8, 3))
    for _ in range(2):  # the first gradient of one LoRA matrix is zero
        model.network.train_on_batch(inputs, inputs[:, :2])


def test_mutable_variables_are_exactly_those_that_training_changes():
    model = create_layered_model()
    initial_values = checkpoint.get_values(model.network.variables)
    run_training_steps(model)
    is_unchanged = map(np.array_equal, initial_values, checkpoint.get_values(model.network.variables))
    assert checkpoint.find_mutable_indices(model.network) == np.flatnonzero(~np.array(list(is_unchanged))).tolist()


def test_checkpoint_and_starting_weights_restore_every_variable(tmp_path):
    trained_model, restored_model = create_layered_model(), create_layered_model()
    run_training_steps(trained_model)
    checkpoint.save_checkpoint(tmp_path / "state.npz", trained_model, checkpoint.Progress())
    checkpoint.restore_checkpoint(tmp_path / "state.npz", restored_model)
    actual, expected = (
        model.network.variables + model.optimizer.variables for model in (restored_model, trained_model)
    )
    np.testing.assert_equal(checkpoint.get_values(actual), checkpoint.get_values(expected))


def test_checkpoint_is_rejected_by_model_with_other_frozen_weights(tmp_path):
    checkpoint.save_checkpoint(tmp_path / "state.npz", create_layered_model(), checkpoint.Progress())
    with pytest.raises(StorageError, match=r"state\.npz omits the frozen weights"):
        checkpoint.restore_checkpoint(tmp_path / "state.npz", create_layered_model(seed=1))


def test_best_weights_restore_layer_that_was_unfrozen_after_best_epoch():
    model, progress = create_layered_model(), checkpoint.Progress()
    layer = model.network.get_layer("stack").get_layer("frozen")
    expected = layer.get_weights()
    progress.record_starting_weights(model, {"score": 1})
    layer.trainable = True
    progress.end_epoch(model, {"score": 0}, lambda logs: logs["score"])
    layer.set_weights([weight + 1 for weight in expected])
    progress.restore_best_weights(model)
    np.testing.assert_equal(layer.get_weights(), expected)
