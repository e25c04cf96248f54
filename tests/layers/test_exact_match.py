import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_nli.layers import ExactMatch

SENTENCES = st.lists(st.integers(1, 4), min_size=1, max_size=7)
PADDED_LENGTH = 9


@pytest.mark.parametrize("training", [False, True])
@given(sentence=SENTENCES, other_sentence=SENTENCES)
def test_output_matches_equation(training, sentence, other_sentence):
    generator, layer = np.random.default_rng(0), ExactMatch()
    vectors = generator.standard_normal((1, PADDED_LENGTH, 2), "float32")
    scale, shift = generator.standard_normal((2, 3, 2))
    layer.build(vectors.shape)
    layer.set_weights([scale, shift])
    bigrams = {tuple(other_sentence[index : index + 2]) for index in range(len(other_sentence) - 1)}
    flags = np.zeros((PADDED_LENGTH, 3))
    for index, token in enumerate(sentence):
        previous_token, _, next_token = [None, *sentence, None][index : index + 3]
        flags[index] = token in other_sentence, (previous_token, token) in bigrams, (token, next_token) in bigrams
    padded_ids = [np.array([ids + [0] * (PADDED_LENGTH - len(ids))]) for ids in (sentence, other_sentence)]
    expected = vectors * (1 + flags @ scale) + flags @ shift
    np.testing.assert_allclose(layer(vectors, *padded_ids, training=training), expected, atol=1e-5)


def test_weights_file_without_layer_resets_it_to_identity(create_tiny_model, tmp_path):
    source_model, model = create_tiny_model("decomposable"), create_tiny_model("decomposable", seed=1, exact_match=True)
    model.get_layer("exact_match").shift.assign(np.ones((3, 8)))
    source_model.save_weights(tmp_path / "source.weights.h5")
    model.load_weights(tmp_path / "source.weights.h5")
    ids = [keras.ops.array([[1, 20, 21, 22]]), keras.ops.array([[1, 21, 22, 0]])]
    np.testing.assert_allclose(model.network(ids), source_model.network(ids), atol=1e-6)
