"""`save_weights` and `load_weights`."""

from pathlib import Path

import h5py
import keras
import numpy as np
import pytest

from keras_nli import StorageError, zoo

RELEASED_MODEL_PATH = Path(__file__).parents[1] / "fixtures/model-1/model.keras"
# "zorblax" has two contexts. "quenneville" has one, but is more frequent, so it comes first with `min_count=1`.
PAIRS = [("zorblax quenneville quenneville quenneville", "the"), ("a zorblax", "is")]


@pytest.fixture(scope="module")
def source_model(create_tiny_model):
    return create_tiny_model("sum_of_words", seed=1).add_words(["xx"])


@pytest.fixture(scope="module", params=["model.weights.h5", "model.keras"])
def source_path(request, source_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / request.param
    (source_model.save if path.suffix == ".keras" else source_model.save_weights)(path)
    return path


def assert_equal_weights(actual_weights, expected_weights):
    for actual, expected in zip(actual_weights, expected_weights, strict=True):
        np.testing.assert_array_equal(actual, expected)


def save_version_1_weights(model, path):
    model.save_weights(path)
    with h5py.File(path, "r+") as file:
        del file["vars/fingerprint"]
    return path


def test_load_weights_restores_weights_regardless_of_max_tokens(create_tiny_model, source_model, source_path):
    model = create_tiny_model("sum_of_words", max_tokens=9).add_words(["xx"])
    model.load_weights(source_path)
    assert_equal_weights(model.get_weights(), source_model.get_weights())


def test_load_weights_rejects_other_vocabulary_of_equal_size(create_tiny_model, source_path):
    model = create_tiny_model("sum_of_words").add_words(["yy"])
    initial_weights = model.get_weights()
    for skip_mismatch in (False, True):
        with pytest.raises(StorageError, match="another vocabulary"):
            model.load_weights(source_path, skip_mismatch=skip_mismatch)
    assert_equal_weights(model.get_weights(), initial_weights)


def test_load_weights_rejects_other_label_order(create_tiny_model, source_path):
    model = create_tiny_model("sum_of_words", labels=["entailment", "contradiction", "neutral"]).add_words(["xx"])
    with pytest.raises(StorageError, match="same labels in the same order"):
        model.load_weights(source_path)


def test_two_way_head_loads_three_way_weights(create_tiny_model, source_model, source_path):
    model = create_tiny_model("sum_of_words").add_words(["xx"]).relabel(["not_entailment", "entailment"])
    model.load_weights(source_path)
    ids = [np.array([[1, 5, 9]])] * 2
    np.testing.assert_allclose(
        model(list(map(keras.ops.array, ids)))[0, 1], keras.ops.softmax(source_model.network(ids))[0, 0], atol=1e-6
    )


def test_load_weights_checks_vocabulary_of_released_keras_file(source_model):
    with pytest.raises(StorageError, match="another vocabulary"):
        source_model.load_weights(RELEASED_MODEL_PATH)


def test_enclosing_model_rejects_weights_of_other_vocabulary(create_tiny_model, source_model, tmp_path):
    source, target = (
        keras.Sequential([keras.Input((2,), dtype="string"), model])
        for model in (source_model, create_tiny_model("sum_of_words").add_words(["yy"]))
    )
    source.save_weights(tmp_path / "outer.weights.h5")
    with pytest.raises(ValueError, match="another vocabulary"):
        target.load_weights(tmp_path / "outer.weights.h5")


def test_save_weights_omits_table_extended_from_its_source(tmp_path, monkeypatch):
    monkeypatch.setattr("keras_nli.text.embedding_table.GENERAL_WORD_COUNT", 1)
    (tmp_path / "vectors.txt").write_text("the 1 2\nrare 3 4\n")
    model = zoo.get("sum_of_words", pretrained=False, vectors=tmp_path / "vectors.txt", units=2).add_words(["rare"])
    model.save_weights(tmp_path / "model.weights.h5")
    with h5py.File(tmp_path / "model.weights.h5") as file:
        assert list(file["layers/functional/layers/word_embedding/vars"]) == ["table_hash"]


@pytest.mark.parametrize("file_format", ["table_hash", "full_table", "fingerprint"])
def test_load_weights_adds_rare_words_of_unfiltered_vocabulary(create_tiny_model, tmp_path, file_format):
    source, path = create_tiny_model("sum_of_words", seed=1).adapt(PAIRS, min_count=1), tmp_path / "model.weights.h5"
    source.get_layer("embedding").added_vectors.assign_add(np.ones((2, 8), np.float32))
    if file_format == "full_table":
        source.get_layer("embedding").vectors[1].assign(np.ones(8, np.float32))
    source.save_weights(path) if file_format == "fingerprint" else save_version_1_weights(source, path)
    model = create_tiny_model("sum_of_words").adapt(PAIRS)
    model.load_weights(path)
    assert model.vocabulary == source.vocabulary
    assert_equal_weights(model.get_weights(), source.get_weights())


def test_load_weights_restores_optimizer_of_unfiltered_vocabulary(create_tiny_model, tmp_path):
    source, model = (
        create_tiny_model("sum_of_words").adapt(PAIRS, min_count=1),
        create_tiny_model("sum_of_words").adapt(PAIRS),
    )
    source.build_optimizer()
    source.optimizer.variables[0].assign(7)
    model.build_optimizer()
    model.load_weights(save_version_1_weights(source, tmp_path / "model.weights.h5"))
    assert model.optimizer.iterations == 7


def test_load_weights_omits_rare_words_if_file_lacks_them(create_tiny_model, tmp_path):
    model = create_tiny_model("sum_of_words").adapt(PAIRS)
    model.load_weights(save_version_1_weights(model, tmp_path / "model.weights.h5"))
    assert "quenneville" not in model.vocabulary.words
