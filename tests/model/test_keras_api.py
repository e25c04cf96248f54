"""The public methods of `keras.Model` either work as in Keras or raise `InputError`."""

import itertools
import os
import pickle
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_nli
from keras_nli import InputError

PAIRS = [("The parcel has arrived.", "It is here."), ("The shop is shut.", "It is open."), ("We met.", "It was late.")]
LABELS = ["entailment", "contradiction", "neutral"]
RELEASED_MODEL_PATH = Path(__file__).parents[1] / "fixtures/model-1/model.keras"


@pytest.fixture
def model(create_tiny_model):
    return create_tiny_model("sum_of_words", dropout=0.0)


@pytest.fixture(scope="module")
def shared_model(create_tiny_model):
    """A model that no test modifies."""
    return create_tiny_model("sum_of_words")


def assert_same_weights(actual, expected):
    for actual_weight, expected_weight in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_weight, expected_weight, atol=1e-6)


def test_train_on_batch_equals_one_step_of_fit(create_tiny_model, model):
    reference, weights = (
        create_tiny_model("sum_of_words", dropout=0.0),
        {"class_weight": [1, 2, 3], "sample_weight": [1, 0.5, 2]},
    )
    history = reference.fit(PAIRS, LABELS, verbose=0, **weights).history  # one epoch, by default
    logs = model.train_on_batch(PAIRS, LABELS, return_dict=True, **weights)
    assert logs == pytest.approx({name: value for name, (value,) in history.items()})
    assert_same_weights(model.get_weights(), reference.get_weights())


def test_test_on_batch_and_predict_on_batch_match_predict(shared_model):
    model = shared_model
    probabilities = model.predict_on_batch(PAIRS)
    np.testing.assert_array_equal(probabilities, model.predict(PAIRS))
    loss, _ = model.test_on_batch(PAIRS, LABELS)
    assert loss == pytest.approx(-np.log(probabilities[[0, 1, 2], [0, 2, 1]]).mean(), abs=1e-5)


def test_integer_class_weight_keys_are_label_names_before_indices(create_tiny_model):
    model = create_tiny_model("sum_of_words", labels=["2", "1"])
    examples = model.make_examples(PAIRS[:2], ["2", "1"])
    assert examples.apply_class_weight({1: 5, 2: 3}, model.labels).weights.tolist() == [3, 5]
    assert examples.apply_class_weight({0: 5, 1: 3}, model.labels).weights.tolist() == [5, 3]


@pytest.fixture(scope="module")
def reloaded_model(create_tiny_model, tmp_path_factory):
    """A model that was created with `epochs=5`, and whose validation loss is constant."""
    path = tmp_path_factory.mktemp("epochs") / "model.keras"
    create_tiny_model("sum_of_words", epochs=5, optimizer="sgd", learning_rate=0.0).save(path)
    return keras_nli.load(path)


@pytest.mark.parametrize(("epochs", "expected"), [(None, 5), (7, 7)])
def test_fit_defaults_to_explicit_epochs_without_early_stopping(reloaded_model, epochs, expected):
    history = reloaded_model.fit(PAIRS, LABELS, epochs=epochs, validation_data=(PAIRS, LABELS), verbose=0)
    assert len(history.epoch) == expected


def test_explicit_patience_enables_early_stopping(model):
    model.configure(optimizer="sgd", learning_rate=0.0, patience=2)
    assert len(model.fit(PAIRS, LABELS, epochs=9, validation_data=(PAIRS, LABELS), verbose=0).epoch) == 3


def test_freezing_all_layers_except_the_last_trains_only_the_head(model):
    for layer in model.layers[:-1]:
        layer.trainable = False
    initial_weights = model.get_weights()
    model.train_on_batch(PAIRS, LABELS)
    is_updated = [not np.array_equal(*pair) for pair in zip(initial_weights, model.get_weights(), strict=True)]
    assert is_updated == [False] * (len(is_updated) - 2) + [True, True]


def test_unregistered_loss_and_metrics_survive_recompilation(model):
    class ConfidenceSum(keras.metrics.Sum):
        def update_state(self, y_true, y_pred, sample_weight=None):
            super().update_state(y_pred)

    def count_labels(y_true, y_pred):
        return keras.ops.sum(y_true, axis=1)

    model.compile(loss=lambda y_true, y_pred: 7 + 0 * y_pred[:, 0], metrics=[ConfidenceSum("total"), count_labels])
    logs = model.relabel(LABELS).train_on_batch(PAIRS, LABELS, return_dict=True)
    assert logs == pytest.approx({"loss": 7, "total": 3, "count_labels": 1})


def test_stop_predicting_flag_stops_predict(shared_model):
    class StopPrediction(keras.callbacks.Callback):
        def on_predict_batch_end(self, batch, logs=None):
            self.model.stop_predicting = True

    assert len(shared_model.predict(PAIRS, batch_size=2, callbacks=[StopPrediction()], verbose=0)) == 2


def test_compute_output_shape_accepts_each_input_structure(shared_model):
    for shape in [(4, 2), [(4,), (4,)], {"premise": (4,), "hypothesis": (4,)}]:
        assert shared_model.compute_output_shape(shape) == (4, 3)


def test_pickled_model_has_identical_predictions(shared_model):
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(shared_model)).predict(PAIRS), shared_model.predict(PAIRS))


def test_export_prints_only_if_verbose(shared_model, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("keras_nli.model.storage.write_saved_model", lambda *_: None)
    for verbose in (False, True):
        shared_model.export(tmp_path / "serving", format="tf_saved_model", verbose=verbose)
        assert ("Saved artifact at" in capsys.readouterr().out) == verbose


@pytest.mark.slow
def test_enclosing_model_trains_saves_and_exports(create_tiny_model, tmp_path):
    inputs, texts = keras.Input((2,), dtype="string"), tf.constant(PAIRS)
    outer_model = keras.Model(inputs, keras.layers.Dense(1)(create_tiny_model("lstm")(inputs)))
    outer_model.compile("sgd", "mse")
    outer_model.train_on_batch(texts, np.ones((3, 1)))
    outer_model.export(tmp_path / "serving", verbose=False)
    outer_model.save(tmp_path / "outer_model.keras")
    saved_model, expected = tf.saved_model.load(tmp_path / "serving"), outer_model(texts)
    np.testing.assert_allclose(saved_model.serve(texts), expected, atol=1e-6)
    np.testing.assert_allclose(keras.saving.load_model(tmp_path / "outer_model.keras")(texts), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.quantize("int8"), "quantize=True"),
        (lambda model: model.export("unused", format="litert"), "saved_model, onnx"),
        (lambda model: model.export("unused", input_signature=[]), "input_signature"),
        (lambda model: model.save("unused.keras", zipped=False), "zipped=False"),
        (lambda model: model.fit(itertools.repeat((PAIRS, LABELS)), steps_per_epoch=2), "generator of batches"),
        (lambda model: model.fit(keras.utils.PyDataset()), "PyDataset"),
        (lambda model: model.fit(PAIRS, LABELS, steps_per_epoch=-1), "steps_per_epoch"),
        (lambda model: model.evaluate(PAIRS, LABELS, batch_size=0), "batch_size"),
        (lambda model: model.predict(PAIRS, batch_size=-1), "batch_size"),
        (lambda model: model.predict(np.ones((3, 2), int)), "model.network"),
        (lambda model: model(tf.constant(["a", "b"])), r"\(pairs, 2\)"),
        (lambda model: keras.models.clone_model(model).fit(PAIRS, LABELS), "all zeros"),
    ],
)
def test_unsupported_call_raises_input_error(shared_model, call, message):
    with pytest.raises(InputError, match=message):
        call(shared_model)


def test_changed_process_id_raises_configuration_error(shared_model, monkeypatch):
    monkeypatch.setattr("keras_nli.model.forking._runtime_pid", os.getpid() + 1)
    with pytest.raises(keras_nli.ConfigurationError, match="forked"):
        shared_model.predict(PAIRS)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="requires os.fork")
def test_forked_process_raises_input_error(run_python):
    script = f"""
import multiprocessing, keras_nli, pytest

def use_model():
    for call in (
        lambda: model.predict([("a", "b")]),
        lambda: model.classify("a", "b"),
        lambda: model.fit([("a", "b")], model.labels[:1]),
        lambda: model([("a", "b")]),
        lambda: keras_nli.zoo.get("sum_of_words"),
        lambda: keras_nli.load({str(RELEASED_MODEL_PATH)!r}),
    ):
        with pytest.raises(keras_nli.InputError, match="forked"):
            call()

model = keras_nli.load({str(RELEASED_MODEL_PATH)!r})
child = multiprocessing.get_context("fork").Process(target=use_model)
child.start()
child.join(timeout=120)
print(child.exitcode)
child.kill()
"""
    assert run_python("-c", script).stdout.strip() == "0"


@pytest.mark.slow
def test_another_backend_raises_input_error_and_still_builds_networks(run_python):
    pytest.importorskip("jax")
    script = """
import importlib, sys
sys.modules["tensorflow"] = None
import keras_nli, numpy as np, pytest

for call in (
    lambda: keras_nli.zoo.get("sum_of_words"),
    lambda: keras_nli.load("model.keras"),
    lambda: importlib.import_module("keras_nli.model"),
):
    with pytest.raises(keras_nli.InputError, match="Received: 'jax'. Set KERAS_BACKEND=tensorflow"):
        call()
print(keras_nli.zoo.entry("sum_of_words").network(np.ones((5, 2)), units=2).output.shape)
"""
    assert run_python("-c", script, KERAS_BACKEND="jax").stdout.strip() == "(None, 3)"
