import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from keras_nli import DataWarning, InputError, data
from keras_nli.model import data_adapter
from keras_nli.text.tokenizer import Tokenizer

LABELS = ["entailment", "neutral", "contradiction"]
from_slices = tf.data.Dataset.from_tensor_slices


@pytest.fixture(scope="module")
def model_and_weights(create_tiny_model):
    model = create_tiny_model("sum_of_words", dropout=0.0)
    model.compile(keras.optimizers.SGD(0.1))
    return model, model.get_weights()


@pytest.fixture
def model(model_and_weights):
    """A deterministic model without optimizer state, reset to its initial weights. It keeps its traced functions."""
    model, initial_weights = model_and_weights
    model.set_weights(initial_weights)
    return model


@pytest.fixture(scope="module")
def fit_head(model_and_weights):
    """A function that fits the model from its initial weights, and returns the head's kernel."""
    model, initial_weights = model_and_weights

    def fit_head(*args, **kwargs):
        model.set_weights(initial_weights)
        model.fit(*args, verbose=0, seed=0, **kwargs)
        return model.get_layer("head").kernel.numpy()

    return fit_head


@pytest.fixture(scope="module")
def reference_kernel(fit_head, sample):
    return fit_head(sample.validation)


@pytest.fixture(scope="module")
def weighted_kernel(fit_head, sample):
    return fit_head(sample.validation, sample_weight=np.where(sample.validation.label == "neutral", 5, 1))


@pytest.fixture
def partly_labeled_pairs(sample):
    unlabeled_pairs = pd.DataFrame({"premise": ["a", "b", "c"], "hypothesis": "d", "label": ["-", "-1", None]})
    return pd.concat([unlabeled_pairs, sample.validation])


def compute_losses(model, pairs):
    return -np.log(model.predict(pairs)[np.arange(len(pairs)), [LABELS.index(label) for label in pairs.label]])


def list_texts(pairs):
    return list(zip(pairs.premise, pairs.hypothesis, strict=True))


def test_fit_reaches_training_accuracy_above_chance(fitted_model, sample):
    assert fitted_model.score(sample.train).accuracy > 0.6


def test_evaluate_matches_cross_entropy_and_accuracy_of_predict(model, sample):
    is_correct = np.array(LABELS)[model.predict(sample.test).argmax(axis=1)] == sample.test.label
    expected = {"loss": compute_losses(model, sample.test).mean(), "accuracy": is_correct.mean()}
    assert model.evaluate(sample.test, batch_size=32, return_dict=True, verbose=0) == pytest.approx(expected, abs=1e-5)


def test_evaluate_rejects_dataset_of_token_ids(model):
    ids = np.ones((2, 4), np.int32)
    with pytest.raises(InputError, match="element_spec"):
        model.evaluate(from_slices(((ids, ids), np.eye(2, 3))).batch(2))


def test_evaluate_excludes_unlabeled_pairs(model, sample, partly_labeled_pairs):
    with pytest.warns(DataWarning, match="3 of 63 pairs have no gold label"):
        assert model.evaluate(partly_labeled_pairs, verbose=0) == model.evaluate(sample.validation, verbose=0)


def test_fit_excludes_unlabeled_pairs(fit_head, reference_kernel, partly_labeled_pairs):
    with pytest.warns(DataWarning, match="3 of 63 pairs have no gold label"):
        np.testing.assert_array_equal(fit_head(partly_labeled_pairs), reference_kernel)


INPUT_FORMATS = {
    "lists": lambda pairs: (list_texts(pairs), pairs.label.tolist()),
    "unnormalized_labels": lambda pairs: (list_texts(pairs), [f" {label.upper()} " for label in pairs.label]),
    "alphabetical_probabilities": lambda pairs: (list_texts(pairs), pd.get_dummies(pairs.label)),
    "row_dataset": lambda pairs: (from_slices((list_texts(pairs), pairs.label.tolist())).batch(7),),
    "tuple_dataset": lambda pairs: (from_slices(((list(pairs.premise), list(pairs.hypothesis)), list(pairs.label))),),
    "dict_dataset": lambda pairs: (from_slices(pairs.to_dict("list")).batch(7),),
}


@pytest.mark.parametrize("format_name", INPUT_FORMATS)
def test_fit_is_independent_of_input_format(fit_head, reference_kernel, sample, format_name):
    np.testing.assert_array_equal(fit_head(*INPUT_FORMATS[format_name](sample.validation)), reference_kernel)


def test_fit_reads_file_path(fit_head, reference_kernel, sample, tmp_path):
    sample.validation.to_csv(tmp_path / "pairs.csv", index=False)
    np.testing.assert_array_equal(fit_head(str(tmp_path / "pairs.csv")), reference_kernel)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": [0, 1]}, "label_names"),
        ({"y": ["neutral", "nuetral"]}, "row 2.*'nuetral'"),
        ({"y": [None, None]}, "No pair has a gold label"),
        ({"y": None}, "label"),
        ({"y": np.eye(2, 3)}, "label"),
        ({"y": pd.DataFrame(np.ones((2, 3)), columns=LABELS)}, "sum to 1"),
        ({"class_weight": {3: 2.0}}, "class_weight: 3"),
        ({"class_weight": [1.0, 2.0]}, "one number for each of"),
        ({"class_weight": "balanced"}, "class_weight='balanced'"),
        ({"class_weight": {"neutral": float("nan")}}, r"class_weight\['neutral'\]"),
        ({"sample_weight": [1.0]}, "each of the 2 pairs"),
        ({"validation_data": [("a", "b", "maybe")]}, "'maybe'"),
        ({"batch_size": 0}, "batch_size"),
        ({"initial_step": 1, "epochs": 2}, "initial_step"),
    ],
)
def test_fit_rejects_invalid_argument(model, arguments, message):
    with pytest.raises(InputError, match=message):
        model.fit([("a", "b"), ("c", "d")], **{"y": LABELS[:2]} | arguments)


def test_sample_weight_scales_per_pair_loss(model, sample):
    weights = np.random.default_rng(0).random(len(sample.test))
    loss, _ = model.evaluate(sample.test, sample_weight=weights, verbose=0)
    assert loss == pytest.approx((weights * compute_losses(model, sample.test)).mean(), abs=1e-5)


def test_sample_weight_changes_trained_weights(weighted_kernel, reference_kernel):
    assert not np.allclose(weighted_kernel, reference_kernel)


@pytest.mark.parametrize("class_weight", [{"Neutral": 5}, {1: 5}, {np.int64(1): 5}, [1, 5, 1], np.array([1.0, 5, 1])])
def test_class_weight_accepts_names_indices_and_lists(fit_head, weighted_kernel, sample, class_weight):
    np.testing.assert_array_equal(fit_head(sample.validation, class_weight=class_weight), weighted_kernel)


@pytest.mark.parametrize("row_count", [2, 3, 4])
def test_unpack_validation_data_distinguishes_short_row_list_from_x_y_tuple(sample, row_count):
    pairs = sample.test.head(row_count)
    texts, labels, rows = pairs[["premise", "hypothesis"]], pairs.label.tolist(), pairs.to_numpy().tolist()
    for validation_data in (
        rows,
        pairs.to_dict("records"),
        (list_texts(pairs), labels),
        [texts.to_dict("list"), labels],
    ):
        x, y, _ = data_adapter.unpack_validation_data(validation_data)
        assert data_adapter.to_dataframe(x, y).to_numpy().tolist() == rows


def test_validation_split_is_stratified_and_grouped_for_sorted_labels(model, sample):
    pairs = sample.train.sort_values("label")
    history = model.fit(pairs, validation_split=0.25, verbose=0).history
    train, validation = (pairs.iloc[rows] for rows in data.split(pairs, 0.25))
    assert history["val_loss"][0] == pytest.approx(compute_losses(model, validation).mean(), abs=1e-5)
    assert validation.label.value_counts().min() >= 15 and not set(train.premise) & set(validation.premise)


def test_fit_runs_keras_callbacks(model, sample, tmp_path):
    callbacks = [
        keras.callbacks.EarlyStopping(min_delta=10, patience=2, restore_best_weights=True),
        keras.callbacks.ModelCheckpoint(tmp_path / "best.keras", save_best_only=True),
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
    ]
    history = model.fit(sample.train, validation_data=sample.validation, epochs=9, callbacks=callbacks, verbose=0)
    assert len(history.epoch) == len(pd.read_csv(tmp_path / "log.csv")) == 3
    assert compute_losses(model, sample.validation).mean() == pytest.approx(history.history["val_loss"][0], abs=1e-5)
    assert keras.saving.load_model(tmp_path / "best.keras").labels == model.labels


def test_steps_per_epoch_preserves_batch_sequence(fit_head, sample):
    expected = fit_head(sample.train, batch_size=40, epochs=2)
    np.testing.assert_array_equal(fit_head(sample.train, batch_size=40, epochs=3, steps_per_epoch=4), expected)


def test_fit_does_not_retrace_for_new_shapes(model, sample, monkeypatch):
    model.fit(sample.test, validation_data=sample.test, verbose=0)
    monkeypatch.setattr(type(model.get_layer("head")), "call", None)
    history = model.fit(sample.train, validation_data=sample.validation, batch_size=7, epochs=2, verbose=0).history
    assert np.isfinite(history["val_loss"]).all()


@pytest.mark.parametrize("loss", [None, "sparse_categorical_crossentropy"])
def test_custom_compile_reports_correct_loss_and_accuracy(create_tiny_model, model, sample, loss):
    compiled_model = create_tiny_model("sum_of_words", dropout=0.0)
    compiled_model.compile(optimizer=keras.optimizers.SGD(0.0), loss=loss)
    history = compiled_model.fit(sample.test, verbose=0).history
    assert history["loss"][0] == pytest.approx(compute_losses(model, sample.test).mean(), abs=1e-5)
    assert history["accuracy"][0] == pytest.approx(model.score(sample.test).accuracy)


def test_freezing_takes_effect_without_compile(create_tiny_model, sample):
    model = create_tiny_model("sum_of_words", train_vectors=True, optimizer="sgd", learning_rate=0.1, clipnorm=0)

    def find_updated_layers():
        kernels = {layer.name: layer.get_weights()[0] for layer in model.layers if layer.weights}
        model.fit(sample.validation, verbose=0)
        return {name for name, kernel in kernels.items() if (kernel != model.get_layer(name).get_weights()[0]).any()}

    assert find_updated_layers() == {"embedding", "projection", "hidden", "head"}
    model.get_layer("hidden").trainable = model.get_layer("embedding").trainable = False
    assert find_updated_layers() == {"projection", "head"}


def test_l2_penalizes_matrices_except_embeddings(create_tiny_model, model, sample):
    regularized_model = create_tiny_model("sum_of_words", dropout=0.0, l2=0.01, train_vectors=True)
    squared_norm = sum(np.square(matrix).sum() for matrix in model.network.get_weights()[1:] if matrix.ndim == 2)
    expected = compute_losses(model, sample.test).mean() + 0.01 * squared_norm
    assert regularized_model.evaluate(sample.test, verbose=0)[0] == pytest.approx(expected, abs=1e-5)


def test_random_seed_determines_trained_weights(create_tiny_model, sample):
    def train_head(seed):
        model = create_tiny_model("sum_of_words", seed=seed, optimizer="sgd", clipnorm=0)
        model.fit(sample.validation, epochs=2, verbose=0)
        return model.get_layer("head").kernel.numpy()

    kernel = train_head(1)
    np.testing.assert_array_equal(train_head(1), kernel)
    assert not np.allclose(train_head(2), kernel)


def test_summary_lists_network_layers(model, capsys):
    model.summary()
    output = capsys.readouterr().out
    assert "projection" in output and f"{model.count_params():,}" in output


def test_retracing_warning_is_logged_only_for_user_functions(model, caplog):
    user_function = tf.function(lambda value: tf.constant(value), autograph=False)
    caplog.set_level("WARNING", "tensorflow")
    for value in range(6):
        Tokenizer(model.vocabulary).encode(tf.constant(["A man."]))
        user_function(value)
    messages = [message for message in caplog.messages if "retracing" in message]
    assert messages and all("<lambda>" in message for message in messages)
