import logging
import math

import keras
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score, brier_score_loss
from sklearn.utils.class_weight import compute_class_weight, compute_sample_weight

from keras_nli import training, zoo
from keras_nli.metrics import SelectionMetrics
from keras_nli.training import checkpoint
from keras_nli.training.class_weights import compute_class_weights


@pytest.fixture(scope="module")
def early_stopped_run(create_tiny_model, sample):
    """A model with custom metrics, and its progress after early stopping."""
    model = create_tiny_model("sum_of_words", learning_rate=0.02, patience=2, epochs=50)
    model.compile(metrics=[keras.metrics.TopKCategoricalAccuracy(2, name="top_2")])
    return model, training.fit_best(model, sample.train, sample.validation)


def test_training_stops_after_patience_epochs_without_improvement(early_stopped_run):
    _, progress = early_stopped_run
    assert progress.epoch == progress.best_epoch + 2 < 50


def test_epoch_with_lowest_brier_score_is_restored(early_stopped_run, sample):
    model, progress = early_stopped_run
    gold = sample.validation["label"].map(model.labels.index)
    expected = brier_score_loss(gold, model.predict(sample.validation))
    assert min(progress.history["val_brier_score"]) == pytest.approx(expected, abs=1e-5)


def test_epoch_log_has_validation_brier_score(create_tiny_model, sample, caplog):
    with caplog.at_level(logging.INFO, "keras_nli"):
        progress = training.fit_best(create_tiny_model("sum_of_words", epochs=1), sample.test, sample.validation)
    assert f"Brier score {progress.history['val_brier_score'][0]:.4f}, the best so far" in caplog.text


def test_random_starting_weights_are_not_epoch_0(early_stopped_run):
    _, progress = early_stopped_run
    assert progress.initial_logs == {}


def test_history_contains_custom_metrics(early_stopped_run):
    _, progress = early_stopped_run
    assert len(progress.history["val_top_2"]) == progress.epoch


def test_compiled_metrics_are_restored_after_training(early_stopped_run, sample):
    model, _ = early_stopped_run
    assert set(model.evaluate(sample.validation, verbose=0, return_dict=True)) == {"loss", "top_2"}


@pytest.mark.parametrize("early_stopping", [True, False])
def test_initial_weights_are_restored_if_no_epoch_improves(early_stopping, sample):
    model, validation = zoo.get("sum_of_words", epochs=2, learning_rate=0.01), sample.validation
    expected = model.get_weights()
    mislabeled_pairs = validation.assign(label=np.roll(model.labels, 1)[validation["label"].map(model.labels.index)])
    progress = training.fit_best(model, mislabeled_pairs, validation, early_stopping=early_stopping)
    assert (progress.epoch, progress.best_epoch) == (2, 0)
    assert all(map(np.array_equal, model.get_weights(), expected))


def test_checkpoint_keeps_epoch_0_across_resume(create_tiny_model, sample, tmp_path):
    model, path = create_tiny_model("sum_of_words", epochs=1, learning_rate=0.0), tmp_path / "checkpoint.npz"
    model.get_layer("head").bias.assign([1, 0, 0])
    initial_logs = training.fit_best(model, sample.test, sample.validation, checkpoint_path=path).initial_logs
    progress = checkpoint.restore_checkpoint(path, model)
    assert progress.best_epoch == 0 and progress.best_logs == initial_logs != {}


@pytest.mark.parametrize(("balance_classes", "expected"), [(True, 1 / 2), (False, 9 / 10)])
def test_class_weights_remove_the_prior_of_imbalanced_labels(balance_classes, expected, create_tiny_model):
    # All pairs have the same text, so the optimal prediction is the weighted frequency of each label.
    pairs = pd.DataFrame({"premise": "The door is open.", "hypothesis": "It is.", "label": ["a"] * 90 + ["b"] * 10})
    recipe = {"optimizer": "sgd", "learning_rate": 0.3, "batch_size": 100, "epochs": 1, "dropout": 0.0}
    model = create_tiny_model("sum_of_words", labels=["a", "b"], balance_classes=balance_classes, **recipe)
    model.get_layer("head").bias.assign([0, 4])
    training.fit_best(model, pairs, pairs, steps_per_epoch=150)
    assert model.predict(pairs[:1])[0, 0] == pytest.approx(expected, abs=0.02)


def test_class_weights_match_scikit_learn():
    gold = np.repeat([0, 1, 2], [90, 6, 4])
    expected = compute_class_weight("balanced", classes=np.arange(3), y=gold)
    np.testing.assert_allclose(compute_class_weights(np.eye(3)[gold]), expected)


def test_class_weights_are_none_below_imbalance_threshold():
    assert compute_class_weights(np.eye(4)[np.repeat([0, 1, 2], [57, 29, 14])]) is None


@given(seed=st.integers(0, 1000), balanced=st.booleans(), sparse=st.booleans())
def test_selection_metrics_match_scikit_learn(seed, balanced, sparse):
    generator = np.random.default_rng(seed)
    gold, probabilities = np.r_[0, 1, 2, generator.integers(3, size=9)], generator.dirichlet([1, 1, 1], 12)
    metric = SelectionMetrics(3, balanced)
    for rows in (slice(3), slice(3, None)):
        metric.update_state(gold[rows] if sparse else np.eye(3)[gold[rows]], probabilities[rows])
    weights = compute_sample_weight("balanced", gold) if balanced else None
    assert {name: float(value) for name, value in metric.result().items()} == pytest.approx(
        {
            "brier_score": brier_score_loss(gold, probabilities, sample_weight=weights),
            "balanced_accuracy": balanced_accuracy_score(gold, probabilities.argmax(axis=1)),
        },
        abs=1e-5,
    )


def test_callbacks_receive_events_of_one_fit_call_and_can_stop_training(create_tiny_model, sample):
    events = []
    recorder = keras.callbacks.LambdaCallback(
        on_train_begin=lambda logs: events.append("begin"),
        on_epoch_end=lambda epoch, logs: events.append(epoch),
        on_train_end=lambda logs: events.append("end"),
    )
    early_stopping = keras.callbacks.EarlyStopping(min_delta=100, patience=2)
    model = create_tiny_model("sum_of_words", epochs=9, patience=9)
    training.fit_best(model, sample.train, sample.validation, callbacks=[recorder, early_stopping])
    assert events == ["begin", 0, 1, 2, "end"]


def test_large_checkpoint_is_saved_only_after_first_and_last_epoch(create_tiny_model, sample, tmp_path, monkeypatch):
    saved_epochs = []

    def record_save(path, model, progress):
        saved_epochs.append(progress.epoch)
        path.write_bytes(bytes(2000))

    monkeypatch.setattr(checkpoint, "save_checkpoint", record_save)
    monkeypatch.setattr(checkpoint, "LARGE_CHECKPOINT_BYTES", 1000)
    monkeypatch.setattr(checkpoint, "CHECKPOINT_SECONDS", math.inf)
    model = create_tiny_model("sum_of_words", epochs=4)
    training.fit_best(model, sample.test, sample.validation, checkpoint_path=tmp_path / "checkpoint.npz")
    assert saved_epochs == [1, 4]
