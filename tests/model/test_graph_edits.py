"""Changing the labels and the vocabulary of an existing model."""

from types import SimpleNamespace

import keras
import numpy as np
import pytest

import keras_nli
from keras_nli import ConfigurationError, NotFittedError, zoo

PAIRS = [("The parcel is with Zorblax.", "Zorblax has it."), ("We are not open.", "Quenneville is open.")]


@pytest.fixture
def model(create_tiny_model):
    return create_tiny_model("sum_of_words", optimizer="sgd", learning_rate=0.1)


@pytest.fixture(scope="module")
def initial_probabilities(create_tiny_model):
    return create_tiny_model("sum_of_words").predict(PAIRS)


@pytest.fixture(scope="module")
def relabel_result(create_tiny_model, tmp_path_factory):
    """A model with a new head after a save and load, and its hidden kernel before relabeling."""
    model, path = create_tiny_model("sum_of_words"), tmp_path_factory.mktemp("relabeled") / "model.keras"
    hidden_kernel = model.get_layer("hidden").get_weights()[0]
    model.relabel(["duplicate", "distinct"]).save(path)
    return SimpleNamespace(model=keras_nli.load(path), hidden_kernel=hidden_kernel)


def test_relabel_with_permutation_keeps_head(model, initial_probabilities):
    model.relabel(["Contradiction", "entailment", "neutral"])
    assert model.labels == ("Contradiction", "entailment", "neutral")
    np.testing.assert_allclose(model.predict(PAIRS), initial_probabilities[:, [2, 0, 1]], atol=1e-6)


def test_relabel_to_two_way_sums_probabilities(model, initial_probabilities):
    model.relabel(["neutral", "contradiction", "entailment"]).relabel(["not_entailment", "entailment"])
    expected = np.c_[initial_probabilities[:, 1:].sum(axis=1), initial_probabilities[:, 0]]
    np.testing.assert_allclose(model.predict(PAIRS), expected, atol=1e-6)


def test_evaluate_on_two_way_labels_sums_probabilities(model, initial_probabilities):
    expected = -np.log([initial_probabilities[0, 0], initial_probabilities[1, 1:].sum()]).mean()
    assert model.evaluate(PAIRS, ["entailment", "not_entailment"], verbose=0)[0] == pytest.approx(expected, abs=1e-5)


def test_relabel_keeps_hidden_layers(relabel_result):
    np.testing.assert_array_equal(
        relabel_result.model.get_layer("hidden").get_weights()[0], relabel_result.hidden_kernel
    )


@pytest.mark.parametrize(
    ("method_name", "arguments"),
    [("predict", [PAIRS]), ("classify", PAIRS[0]), ("evaluate", [PAIRS, ["distinct"] * 2]), ("export", ["unused"])],
)
def test_new_head_raises_not_fitted_error_after_reload(relabel_result, method_name, arguments):
    with pytest.raises(NotFittedError, match="'duplicate', 'distinct'"):
        getattr(relabel_result.model, method_name)(*arguments)


def test_fit_trains_new_head_on_too_few_pairs_for_regression(model):
    model.relabel(["duplicate", "distinct"]).fit(PAIRS, ["distinct", "duplicate"], epochs=10, verbose=0)
    assert model.predict(PAIRS).argmax(axis=1).tolist() == [1, 0]


def test_set_weights_updates_fitted(create_tiny_model, model):
    model.relabel(["duplicate", "distinct"]).set_weights(
        create_tiny_model("sum_of_words", labels=model.labels).get_weights()
    )
    assert model.fitted


def test_adapt_preserves_predictions(model, initial_probabilities):
    model.adapt(PAIRS[:1], min_count=1).adapt(PAIRS, min_count=1)
    assert {"zorblax", "quenneville"} <= set(model.vocabulary.words)
    np.testing.assert_allclose(model.predict(PAIRS), initial_probabilities, atol=1e-6)


def test_fit_updates_only_added_vectors(model):
    initial_size = model.vocabulary.size
    ids = np.arange(model.adapt(PAIRS, min_count=1).vocabulary.size)
    vectors = model.get_layer("embedding")(ids).numpy()
    model.fit([*PAIRS, ("unseen", "words")], ["neutral"] * 3, verbose=0)
    is_updated = (model.get_layer("embedding")(ids).numpy() != vectors).any(axis=1)
    assert not is_updated[:initial_size].any() and is_updated[initial_size:].all()
    assert model.vocabulary.size == len(ids)


def test_adapt_selects_most_frequent_words(model):
    word_count = len(model.vocabulary.words)
    model.adapt([("xx yy yy", "zz zz zz")], max_words=2, min_count=1)
    assert model.vocabulary.words[word_count:] == ("zz", "yy")


def test_adapt_reads_rare_words_from_user_vectors(tmp_path, monkeypatch):
    monkeypatch.setattr("keras_nli.text.embedding_table.GENERAL_WORD_COUNT", 2)
    (tmp_path / "vectors.txt").write_text("the 1 2\nof 3 4\nunused 5 6\nRare 7 8\nrarer 9 10\n")
    model = zoo.get("sum_of_words", pretrained=False, vectors=tmp_path / "vectors.txt", units=2)
    model.adapt([("rare", "absent")], min_count=1).adapt([("rarer", "secret")])
    vocabulary, embedding = model.vocabulary, model.get_layer("embedding")
    assert set(vocabulary.words) == {"the", "of", "rare", "rarer", "absent"}
    vectors = embedding(np.array(vocabulary.encode("the rare rarer absent")[1:])).numpy().tolist()
    assert vectors == [[1, 2], [7, 8], [9, 10], embedding.vectors.numpy()[vocabulary.hash_to_bucket("absent")].tolist()]


def test_adapt_rejects_unregistered_layer(vector_file):
    class UnregisteredLayer(keras.layers.Layer):
        def call(self, words):
            return words[:, 0]

    entry = zoo.Entry("custom", lambda premise, hypothesis: UnregisteredLayer()(premise.vectors), "", zoo.Recipe())
    with pytest.raises(ConfigurationError, match=r"UnregisteredLayer is not registered.*register_keras_serializable"):
        entry.create(False, None, vector_file, {}).adapt(PAIRS, min_count=1)


@pytest.mark.parametrize("is_parent_trainable", [True, False])
def test_sublayer_trainable_flags_survive_add_words_and_reload(model, tmp_path, is_parent_trainable):
    model.get_layer("hidden").trainable = is_parent_trainable
    model.get_layer("hidden").dense[1].trainable = not is_parent_trainable
    model.add_words(["xx", "yy"]).build_optimizer()
    model.save(tmp_path / "model.keras")
    reloaded_model = keras_nli.load(tmp_path)
    kernels = [dense.kernel for dense in reloaded_model.get_layer("hidden").dense]
    initial_values = [kernel.numpy() for kernel in kernels]
    reloaded_model.train_on_batch(PAIRS, ["neutral"] * 2)
    is_updated = [(kernel.numpy() != values).any() for kernel, values in zip(kernels, initial_values, strict=True)]
    assert is_updated == [is_parent_trainable, not is_parent_trainable, is_parent_trainable]
