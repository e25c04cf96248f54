import io

import numpy as np
import pytest
from gensim.models import KeyedVectors

from keras_nli import InputError, skipthoughts
from keras_nli.utils.errors import DataError, StorageError
from keras_nli.utils.package_data import get_weights_path

TEXTS = ["A man is outside.", "", "A woman is outside. A dog runs.", "zyxq", "A man is outside."]
NEW_EMBEDDINGS = np.random.default_rng(1).normal(size=(2, 6))


@pytest.fixture(scope="module")
def rotated_vectors(encoder):
    """An affine transform of the embeddings of `encoder`, and of `NEW_EMBEDDINGS` for two new words."""
    embeddings = np.vstack([encoder.table[encoder.vocabulary.first_word_id :], NEW_EMBEDDINGS])
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(6, 6)))[0]
    vectors = KeyedVectors(6)
    vectors.add_vectors([*encoder.vocabulary.words, "Yak", "emu"], embeddings @ rotation + 1)
    return vectors


def test_encode_is_independent_of_batching(encoder):
    vectors = encoder.encode(TEXTS)
    np.testing.assert_allclose(vectors, [encoder.encode([text])[0] for text in TEXTS], atol=1e-5)
    assert len(np.unique(vectors.round(3), axis=0)) == len(set(TEXTS))


def test_encode_normalizes_each_half(encoder):
    np.testing.assert_allclose(np.linalg.norm(encoder.encode(TEXTS).reshape(-1, 2, 4), axis=2), 1, atol=1e-5)


def test_encode_accepts_empty_list(encoder):
    assert encoder.encode([]).shape == (0, 8)


@pytest.mark.parametrize(
    ("sentences", "message"), [("A man.", "list of strings"), ([1], "list of strings"), (["a", "a " * 3000], "3,?000")]
)
def test_encode_rejects_invalid_sentences(encoder, sentences, message):
    with pytest.raises(InputError, match=message):
        encoder.encode(sentences)


def test_expand_recovers_affine_map(encoder, rotated_vectors):
    expanded_model = encoder.expand(rotated_vectors)
    assert expanded_model.vocabulary.words == (*encoder.vocabulary.words, "yak", "emu")
    np.testing.assert_allclose(expanded_model.table, np.vstack([encoder.table, NEW_EMBEDDINGS]), atol=1e-3)


def test_expand_adds_only_tokens_of_texts_without_most_frequent(encoder, rotated_vectors):
    expanded_model = encoder.expand(rotated_vectors, ["An emu."], frequent_word_count=0)
    assert expanded_model.vocabulary.words == (*encoder.vocabulary.words, "emu")


def test_expand_rejects_too_few_shared_words(encoder, rotated_vectors):
    with pytest.raises(DataError, match="2 words in common"):
        encoder.expand(rotated_vectors.vectors_for_all([*encoder.vocabulary.words[:2], "emu"]))


@pytest.mark.parametrize("content_name", ["truncated", "text", "empty", "single_array", "classifier"])
def test_load_rejects_invalid_file(encoder, tmp_path, content_name):
    path, single_array = tmp_path / "model.npz", io.BytesIO()
    encoder.save(path)
    np.save(single_array, np.zeros(3))
    contents = {"truncated": path.read_bytes()[:-100], "text": b"text", "empty": b""}
    contents |= {"single_array": single_array.getvalue(), "classifier": get_weights_path("esim_bilinear").read_bytes()}
    path.write_bytes(contents[content_name])
    with pytest.raises(StorageError, match="damaged"):
        skipthoughts.load(path)


def test_load_rejects_directory_without_model(tmp_path):
    with pytest.raises(StorageError, match="no skip-thought model"):
        skipthoughts.load(tmp_path)
