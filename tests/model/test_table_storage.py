"""The packaged embedding table is saved as int8, and every way of saving restores it bit for bit."""

import copy
import pickle

import keras
import numpy as np
import pytest

import keras_nli
from keras_nli import StorageError, zoo
from keras_nli.text import embedding_table

PAIRS = [("the zorblax sleeps", "a man rests"), ("a zorblax runs", "the man is outside")]


@pytest.fixture(scope="module")
def trained_model(tmp_path_factory):
    """A model with a small packaged table, some of whose rows are trained, and with one added row."""
    path = tmp_path_factory.mktemp("table") / "words.npz"
    words = ["the", "a", "man", *(f"word{index}" for index in range(2000))]
    embedding_table.save_embedding_table(path, words, np.random.RandomState(0).randn(len(words), 8).astype(np.float32))
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(embedding_table, "EMBEDDING_TABLE_PATH", path)
        model = zoo.get("sum_of_words", pretrained=False, units=4, train_vectors=True).adapt(PAIRS)
    initial_table = model.get_layer("embedding").vectors.numpy()
    model.fit(PAIRS, ["entailment", "neutral"], epochs=1, verbose=0)
    assert (model.get_layer("embedding").vectors.numpy() != initial_table)[model.vocabulary.word_ids["man"]].any()
    return model


def get_weight_bytes(model):
    return [weight.tobytes() for weight in model.get_weights()]


def create_zeroed_clone(model):
    return type(model).from_config(model.get_config())


def test_packaged_table_takes_under_a_third_of_its_float32_size(tmp_path):
    model = zoo.get("sum_of_words")
    model.save(tmp_path / "model.keras")
    table_size = 4 * model.get_layer("embedding").count_params()
    other_size = 4 * model.count_params() - table_size + 1_000_000  # the other weights and the vocabulary
    assert (tmp_path / "model.keras").stat().st_size - other_size < table_size / 3
    assert get_weight_bytes(keras_nli.load(tmp_path / "model.keras")) == get_weight_bytes(model)


def test_saved_table_has_float_rows_only_for_reserved_and_trained_ids(trained_model):
    store = {}
    trained_model.get_layer("embedding").save_own_variables(store)
    assert store["codes"].dtype == np.int8 and store["is_quantized"][-2003:].tolist() == [0] * 3 + [1] * 2000


@pytest.mark.parametrize("load_model", [keras_nli.load, keras.saving.load_model])
def test_keras_file_restores_trained_and_added_rows(trained_model, tmp_path, load_model):
    trained_model.save(tmp_path / "model.keras")
    assert get_weight_bytes(load_model(tmp_path / "model.keras")) == get_weight_bytes(trained_model)


@pytest.mark.parametrize("copy_model", [lambda model: pickle.loads(pickle.dumps(model)), copy.deepcopy])
def test_copy_restores_trained_and_added_rows(trained_model, copy_model):
    assert get_weight_bytes(copy_model(trained_model)) == get_weight_bytes(trained_model)


@pytest.mark.parametrize(
    ("file_name", "options"), [("model.weights.h5", {}), ("model.weights.json", {"max_shard_size": 0.0002})]
)
def test_weights_file_restores_trained_and_added_rows(trained_model, tmp_path, file_name, options):
    trained_model.save_weights(tmp_path / file_name, **options)
    model = create_zeroed_clone(trained_model)
    model.load_weights(tmp_path / file_name)
    assert get_weight_bytes(model) == get_weight_bytes(trained_model)


def test_layer_without_added_rows_rejects_table_with_added_rows(trained_model):
    source, store = trained_model.get_layer("embedding"), {}
    source.save_own_variables(store)
    layer = keras_nli.layers.WordEmbedding(source.size, source.width)
    layer.build((None, None))
    with pytest.raises(StorageError, match="other word vectors"):
        layer.load_own_variables(store)
