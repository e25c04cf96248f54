import keras
import numpy as np
import pytest
from gensim.models import KeyedVectors

import keras_nli
from keras_nli import InputError, layers, zoo
from keras_nli.zoo import registry

PAIRS = [("A man plays guitar.", "Someone makes music."), ("A dog runs.", "The dog is asleep.")]


@pytest.fixture
def isolated_registry(monkeypatch):
    monkeypatch.setattr(registry, "_entries", dict(registry._entries))


def test_names_filters_by_pattern():
    assert zoo.names("esim*") == ["esim", "esim_bilinear", "esim_concat"]
    assert zoo.names("ebim*") == ["ebim", "ebim_bilinear"]


ESIM_PARAMETER_COUNT = 4_326_303
# Without the projection, 2400 → 300, both directions of the second LSTM have 2400 inputs instead of 300.
EBIM_PARAMETER_COUNT = ESIM_PARAMETER_COUNT - (2400 * 300 + 300) + 2 * 2100 * 1200
PARAMETER_COUNTS = {
    "esim": ESIM_PARAMETER_COUNT,
    "esim_bilinear": ESIM_PARAMETER_COUNT + 600 * 600,
    "esim_concat": ESIM_PARAMETER_COUNT + 1200 * 64 + 64,
    "ebim": EBIM_PARAMETER_COUNT,
    "ebim_bilinear": EBIM_PARAMETER_COUNT + 600 * 600,
    "decomposable": 381_803,
    "decomposable_intra": 582_203 + 12,  # and the distance biases
    "match_lstm": 2_073_603,
    "re2": 2_771_256,  # without the gains of weight normalization
}


@pytest.mark.parametrize("name", PARAMETER_COUNTS)
def test_parameter_count_matches_paper_equations(name):
    table = np.zeros((2, 300), "float32")
    assert zoo.entry(name).network(table).count_params() - table.size == PARAMETER_COUNTS[name]


def test_esim_defaults_match_paper():
    expected = {"units": 300, "optimizer": "adam", "learning_rate": 4e-4, "dropout": 0.5, "clipnorm": 5}
    expected |= {"batch_size": 32, "train_vectors": False, "max_tokens": 2048, "truncate": False}
    for name in zoo.names("e?im*"):
        assert expected.items() <= zoo.entry(name).hyperparameters.items()


def test_get_applies_hyperparameters(create_tiny_model):
    model = create_tiny_model(
        "esim", units=np.int64(5), dropout=0.25, optimizer="sgd", learning_rate=0.5, clipnorm=0, batch_size=7
    )
    assert (model.get_layer("encoder").units, model.get_layer("dropout").rate, model.recipe.batch_size) == (5, 0.25, 7)
    assert type(model.optimizer) is keras.optimizers.SGD
    assert (model.optimizer.learning_rate.numpy(), model.optimizer.global_clipnorm) == (0.5, None)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("esim_bilnear", {}, "Did you mean 'esim_bilinear'"),
        ("esim", {"unit": 8}, "Did you mean 'units'"),
        ("esim", {"optimizer": "adamm"}, "Did you mean 'adam'"),
        ("esim", {"scorer": "concatt"}, "Did you mean 'concat'"),
        ("esim", {"units": 0}, "`units` must be"),
        ("esim", {"units": 2.5}, "`units` must be"),
        ("esim", {"dropout": 1}, "`dropout` must be"),
        ("esim", {"learning_rate": "fast"}, "`learning_rate` must be"),
        ("esim", {"l2": -1}, "`l2` must be"),
        ("esim", {"truncate": "no"}, "`truncate` must be"),
        ("esim", {"labels": "yes,no"}, "yes,no"),
        ("ebim", {"pretrained": True}, "no trained weights.*pretrained=False"),
    ],
)
def test_get_rejects_invalid_argument(create_tiny_model, name, settings, message):
    with pytest.raises(InputError, match=message):
        create_tiny_model(name, **settings)


@pytest.fixture(scope="module")
def keyed_vectors():
    vectors = KeyedVectors(50)
    vectors.add_vectors(["The", "cat"], 3 * np.random.default_rng(0).standard_normal((2, 50)))
    return vectors


def embed_text(model, text):
    return model.get_layer("embedding")(np.array(model.vocabulary.encode(text)[1:])).numpy()


def test_keyed_vectors_become_frozen_embeddings(create_tiny_model, keyed_vectors):
    model = create_tiny_model("sum_of_words", vectors=keyed_vectors)
    np.testing.assert_array_equal(embed_text(model, "the cat"), keyed_vectors.vectors)
    assert not model.get_layer("embedding").trainable_weights


def test_unknown_word_vector_is_deterministic_and_scaled(create_tiny_model, keyed_vectors):
    vectors = [
        embed_text(create_tiny_model("sum_of_words", seed=seed, vectors=keyed_vectors), "zorblax") for seed in (1, 2)
    ]
    np.testing.assert_array_equal(*vectors)
    assert 2 < vectors[0].std() < 4


@pytest.mark.parametrize("argument", ["space", "fine_tuning"])
def test_register_rejects_unknown_hyperparameter(argument):
    with pytest.raises(InputError, match=f"{argument} of custom: 'unit'"):
        zoo.register(lambda premise, hypothesis, units=1: None, name="custom", **{argument: {"unit": [2]}})


def test_register_rejects_duplicate_name(isolated_registry):
    with pytest.raises(InputError, match="already has an entry named 'esim'"):
        zoo.register(name="esim")(lambda premise, hypothesis: None)


def test_registered_architecture_trains_and_reloads(isolated_registry, vector_file, tmp_path):
    @zoo.register
    def pooled_words(premise, hypothesis, mode="mean"):
        """Matches pooled embeddings"""
        pooling = layers.Pooling(mode)
        return layers.HeuristicMatching()(*(pooling(side.vectors, side.mask) for side in (premise, hypothesis)))

    assert zoo.entry("pooled_words").summary == "Matches pooled embeddings"
    model = zoo.get("pooled_words", pretrained=False, vectors=vector_file, mode="max", learning_rate=0.1).adapt(PAIRS)
    model.fit(PAIRS, ["entailment", "contradiction"], epochs=10, verbose=0)
    model.save(tmp_path / "pooled_words.keras")
    assert keras_nli.load(tmp_path / "pooled_words.keras").predict(PAIRS).argmax(axis=1).tolist() == [0, 2]


@pytest.mark.parametrize("settings", [{"units": 8}, {"scorer": "dot"}, {"keep_case": True}, {"vectors": "vectors.txt"}])
def test_pretrained_entry_rejects_incompatible_setting(settings):
    with pytest.raises(InputError, match="pretrained=False"):
        zoo.get("esim_bilinear", **settings)


def test_pretrained_entry_rejects_negative_dropout():
    with pytest.raises(InputError, match="dropout=-1"):
        zoo.get("esim_bilinear", dropout=-1)


@pytest.fixture(scope="module")
def pretrained_model():
    return zoo.get("decomposable", labels=["contradiction", "neutral", "entailment"], dropout=0.1)


def test_pretrained_head_follows_label_order(pretrained_model):
    probabilities = pretrained_model.predict([("A man plays a guitar.", "A man plays music."), PAIRS[1]])
    assert probabilities.argmax(axis=1).tolist() == [2, 0]


def test_pretrained_model_uses_fine_tuning_rate(pretrained_model):
    expected = zoo.entry("decomposable").fine_tuning["learning_rate"]
    assert pretrained_model.optimizer.learning_rate.numpy() == pytest.approx(expected)


def test_pretrained_model_uses_packaged_vocabulary(pretrained_model):
    assert len(pretrained_model.vocabulary.words) > 45_000


def test_pretrained_model_with_custom_labels_is_not_fitted():
    assert not zoo.get("sum_of_words", labels=("duplicate", "distinct")).fitted
