from dataclasses import replace
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from gensim.models import KeyedVectors

import keras_nli
from keras_nli import InputError, NotFittedError, data, zoo
from keras_nli.model.feature_table import FeatureTable
from keras_nli.text import normalization
from keras_nli.utils.package_data import get_weights_path
from keras_nli.zoo import skipthought_entry

ENTRY_NAMES = zoo.names("*_logistic") + zoo.names("skipthought*mlp") + ["skipthought_transfer"]


def compute_head_inputs(model, pairs):
    tokenized_pairs = model.tokenize(pairs)
    ids = [side.gather_padded(np.arange(len(pairs))) for side in (tokenized_pairs.premise, tokenized_pairs.hypothesis)]
    return keras.Function(model.network.inputs, model.get_layer("head").input)(ids).numpy()


def find_pretrained_layers(model, encoder):
    """Return the names of the layers that start with the kernel of the encoder's or the decoder's first GRU."""
    kernels = [encoder.weights[name][0] for name in ("uni/encoder", "uni/next")]
    layers = [layer for layer in model.layers if layer.weights]
    return {layer.name for layer in layers if any(np.array_equal(layer.weights[0], kernel) for kernel in kernels)}


@pytest.fixture(scope="module")
def gensim_cosines(vector_file, sample):
    rows, vectors = [line.split() for line in vector_file.read_text().splitlines()], KeyedVectors(8)
    vectors.add_vectors([row[0] for row in rows], np.array([row[1:] for row in rows], np.float32))

    def compute_mean_max_cosine(words, other_words):
        cosines = [
            [vectors.similarity(a, b) if a in vectors and b in vectors else 0 for b in other_words] for a in words
        ]
        return np.max(cosines, axis=1).mean()

    pairs = sample.test[["premise", "hypothesis"]].iloc[:8].map(normalization.split_tokens).to_numpy()
    return [[compute_mean_max_cosine(*tokens), compute_mean_max_cosine(*tokens[::-1])] for tokens in pairs]


@pytest.fixture
def packaged_encoder(encoder, monkeypatch):
    """The tiny encoder, as a replacement for the packaged one."""
    monkeypatch.setattr(skipthought_entry, "load", lambda source: source or encoder)
    return encoder


@pytest.fixture(scope="module")
def frozen_fit(encoder, sample):
    model, row_counts, write_rows = (
        zoo.get("skipthought_decoder_mlp", encoder=encoder, units=8),
        [],
        FeatureTable.write_rows,
    )

    def record_write(table, rows, values):
        row_counts.append(len(rows))
        write_rows(table, rows, values)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(FeatureTable, "write_rows", record_write)
        history = model.fit(sample.train, validation_split=0.25, epochs=3, verbose=0).history
    return SimpleNamespace(model=model, history=history, written_row_count=sum(row_counts))


def test_cosine_features_match_gensim(gensim_cosines, vector_file, sample):
    model = zoo.get("cosine_logistic", vectors=vector_file)
    np.testing.assert_allclose(compute_head_inputs(model, sample.test.iloc[:8]), gensim_cosines, atol=1e-5)


def test_combined_features_are_matched_vectors_and_cosines(encoder, gensim_cosines, vector_file, sample):
    pairs = sample.test.iloc[:8]
    u, v = encoder.encode(pairs.premise), encoder.encode(pairs.hypothesis)
    model = zoo.get("skipthought_cosine_logistic", encoder=encoder, vectors=vector_file)
    expected = np.hstack([abs(u - v), u * v, gensim_cosines])
    np.testing.assert_allclose(compute_head_inputs(model, pairs), expected, atol=1e-5)


def test_packaged_encoder_file_is_at_most_8_mb():
    assert get_weights_path("skipthoughts").stat().st_size <= 8e6


def test_packaged_encoder_embeds_similar_sentences_as_nearest_neighbors():
    texts = ["Where are you going?", "What did she say?", "The ship sailed at dawn.", "The boat sank at night."]
    vectors = keras_nli.skipthoughts.load().encode(texts)
    assert np.argsort(vectors @ vectors.T)[:, -2].tolist() == [1, 0, 3, 2]


def test_pretrained_entry_requires_fit(encoder):
    with pytest.raises(NotFittedError):
        zoo.get("skipthought_logistic", encoder=encoder).predict([("a", "b")])


def test_fit_encodes_each_sentence_and_pair_once(frozen_fit, sample):
    assert frozen_fit.written_row_count == len({*sample.train.premise, *sample.train.hypothesis}) + len(sample.train)


def test_validation_on_cached_features_matches_predict(frozen_fit, sample):
    pairs, model = sample.train.iloc[data.split(sample.train, 0.25)[1]], frozen_fit.model
    gold_probabilities = model.predict(pairs)[np.arange(len(pairs)), data.encode_labels(pairs, model.labels)]
    assert frozen_fit.history["val_loss"][-1] == pytest.approx(-np.log(gold_probabilities).mean(), abs=1e-5)


def test_frozen_layers_remain_frozen_after_reload(frozen_fit, tmp_path):
    frozen_fit.model.save(tmp_path / "model.keras")
    for model in (frozen_fit.model, keras_nli.load(tmp_path)):
        expected = model.get_layer("hidden").weights + model.get_layer("head").weights
        assert list(map(id, model.trainable_weights)) == list(map(id, expected))
        assert len(model.trainable_variables) == len(expected)


@pytest.mark.parametrize(
    ("init", "expected"),
    [("auto", {"encoder", "decoder"}), ("both", {"encoder", "decoder"}), ("encoder", {"encoder"}), ("none", set())],
)
def test_init_selects_pretrained_layers_of_explicit_encoder(encoder, init, expected):
    model = zoo.get("skipthought_transfer", encoder=encoder, init=init, pretrained=False)
    assert find_pretrained_layers(model, encoder) == expected
    assert len(model.trainable_weights) == 8


def test_default_init_omits_packaged_decoder(packaged_encoder):
    assert find_pretrained_layers(zoo.get("skipthought_transfer"), packaged_encoder) == {"encoder"}


@pytest.mark.parametrize("name", ["skipthought_decoder_mlp", "skipthought_transfer"])
def test_from_scratch_randomizes_all_weights_except_embeddings(packaged_encoder, name):
    model = zoo.get(name, pretrained=False)
    assert not find_pretrained_layers(model, packaged_encoder)
    assert 0.05 < np.abs(model.get_layer("head").kernel).max() <= 0.1
    np.testing.assert_array_equal(model.get_layer("embedding").vectors, packaged_encoder.table.astype(np.float32))


def test_version_1_defaults_keep_packaged_weights_from_scratch(packaged_encoder):
    model = zoo.entry("skipthought_transfer").with_version_1_defaults().create(False, None, None, {})
    assert find_pretrained_layers(model, packaged_encoder) == {"encoder", "decoder"}


@pytest.fixture
def decoderless_encoder(encoder):
    return replace(encoder, weights={name: arrays for name, arrays in encoder.weights.items() if "encoder" in name})


@pytest.mark.parametrize("name", ["skipthought_decoder_mlp", "skipthought_transfer"])
def test_decoder_entry_rejects_encoder_without_decoder(decoderless_encoder, name):
    with pytest.raises(InputError, match="decoder"):
        zoo.get(name, encoder=decoderless_encoder)


def test_init_encoder_accepts_encoder_without_decoder(decoderless_encoder):
    assert zoo.get("skipthought_transfer", encoder=decoderless_encoder, init="encoder").get_layer("decoder").built


def test_adapt_adds_only_words_with_vectors(monkeypatch):
    monkeypatch.setattr("keras_nli.text.embedding_table.GENERAL_WORD_COUNT", 1)
    vectors = KeyedVectors(2)
    vectors.add_vectors(["cat", "lynx"], [[1, 0], [3, 4]])
    model, pairs = zoo.get("cosine_logistic", vectors=vectors), [("cat", "lynx zyxq")]
    assert compute_head_inputs(model, pairs).tolist() == [[0, 0]]
    np.testing.assert_allclose(compute_head_inputs(model.adapt(pairs, min_count=1), pairs), [[0.6, 0.3]], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ENTRY_NAMES)
def test_entry_trains_and_exports_offline(name, sample, run_cli, tmp_path):
    assert run_cli("train", name, "--data", "sample", "--epochs", 2, "--out", tmp_path)[0] == 0
    model = keras_nli.load(tmp_path)
    model.export(tmp_path / "model.onnx")
    probabilities = keras_nli.onnx.load(tmp_path / "model.onnx").predict(sample.test)
    np.testing.assert_allclose(probabilities, model.predict(sample.test), atol=1e-4)


@pytest.mark.slow
def test_networks_build_on_jax_without_tensorflow_or_nlp_dependencies(run_python):
    program = f"""
import sys
sys.modules.update(dict.fromkeys(["tensorflow", "nltk", "gensim", "sklearn"]))
import numpy as np
from keras_nli import zoo
table = np.random.default_rng(0).normal(size=(9, 300))
for name in {ENTRY_NAMES}:
    print(np.isfinite(zoo.entry(name).network(table)([np.array([[1, 5, 0]])] * 2)).sum())
"""
    assert run_python("-c", program, KERAS_BACKEND="jax").stdout.split() == ["3"] * 6
