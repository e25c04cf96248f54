import keras
import numpy as np
import pytest
from gensim.models import KeyedVectors
from scipy.special import log_softmax

from keras_nli import InputError, layers
from keras_nli.layers import kernels

LENGTHS = [5, 2, 1]
MASK = np.arange(5) < np.array(LENGTHS)[:, None]
# Padded steps have large values, so that a masking error changes the output.
INPUTS = (np.random.default_rng(0).standard_normal((3, 5, 6)) * np.where(MASK, 1, 50)[..., None]).astype("float32")
TARGETS = np.random.default_rng(1).integers(0, 7, (3, 5))
CONDITION = np.random.default_rng(2).standard_normal((3, 4), "float32")


@pytest.fixture(params=["packed", "scanned", "keras_rnn"])
def kernel(request):
    with kernels.use_kernel(request.param):
        yield


@pytest.mark.parametrize(
    ("kind", "halves", "normalize"), [("uni", ["uni"], False), ("bi", ["bi"], True), ("combine", ["uni", "bi"], True)]
)
def test_encoder_matches_reference_gru(reference_encoder_class, kernel, kind, halves, normalize):
    reference = reference_encoder_class(np.random.default_rng(3), 6, 8)
    layer = layers.SkipThoughtEncoder(8, kind, normalize)
    layer.build(INPUTS.shape)
    layer.set_weights([array for half in halves for array in reference.get_keras_weights(half)])
    for output, inputs, length in zip(layer(INPUTS, MASK), INPUTS, LENGTHS, strict=True):
        vectors = reference.encode_halves(inputs[:length], inputs[:length])
        expected = [vectors[half] / (np.linalg.norm(vectors[half]) if normalize else 1) for half in halves]
        np.testing.assert_allclose(output, np.concatenate(expected), atol=1e-5, rtol=0)


def test_encoder_defaults_to_published_dimension():
    assert layers.SkipThoughtEncoder().compute_output_shape((None, None, 620)) == (None, 4800)


@pytest.mark.parametrize("conditioning", ["every_step", "initial_state"])
def test_decoder_matches_reference_gru(reference_gru_class, kernel, conditioning):
    generator, is_every_step = np.random.default_rng(4), conditioning == "every_step"
    gru = reference_gru_class(generator, 6 + 4 * is_every_step, 4)
    output_kernel, output_bias = generator.normal(size=(4, 7)), generator.normal(size=7)
    layer = layers.ConditionalDecoder(4, 7, conditioning)
    layer.build(INPUTS.shape, CONDITION.shape)
    layer.set_weights([*gru.get_keras_weights(), output_kernel, output_bias])
    states, log_likelihoods = map(np.asarray, layer(INPUTS, CONDITION, MASK, targets=TARGETS))
    for row, length in enumerate(LENGTHS):
        shifted_inputs = np.vstack([np.zeros(6), INPUTS[row, : length - 1]])
        if is_every_step:
            expected_states = gru.compute_states(np.hstack([shifted_inputs, np.tile(CONDITION[row], (length, 1))]))
        else:
            expected_states = gru.compute_states(shifted_inputs, CONDITION[row])
        log_probabilities = log_softmax(expected_states @ output_kernel + output_bias, axis=1)
        expected_log_likelihood = log_probabilities[np.arange(length), TARGETS[row, :length]].sum()
        np.testing.assert_allclose(states[row, :length], expected_states, atol=1e-5)
        np.testing.assert_allclose(log_likelihoods[row], expected_log_likelihood, atol=1e-4)
    assert not states[~MASK].any()


def test_decoder_computes_logits_only_for_unpadded_steps():
    logit_shapes = []
    output_layer = keras.layers.Dense(7, activation=lambda logits: logit_shapes.append(tuple(logits.shape)) or logits)
    layers.ConditionalDecoder(4, output_layer)(INPUTS, CONDITION, MASK, targets=TARGETS)
    assert [np.prod(shape) for shape in logit_shapes] == [sum(LENGTHS) * 7]


def test_model_with_shared_output_layer_round_trips(tmp_path):
    source_ids, target_ids = (keras.Input((None,), dtype="int32") for _ in range(2))
    embedding, output_layer = keras.layers.Embedding(7, 6, mask_zero=True), keras.layers.Dense(7)
    condition = layers.SkipThoughtEncoder(4)(embedding(source_ids))
    decoders = [layers.ConditionalDecoder(4, output_layer) for _ in range(2)]
    outputs = [decoder(embedding(target_ids), condition, targets=target_ids)[1] for decoder in decoders]
    model = keras.Model([source_ids, target_ids], outputs)
    model.save(tmp_path / "model.keras")
    loaded_model = keras.saving.load_model(tmp_path / "model.keras")
    assert len(loaded_model.weights) == len(model.weights)
    np.testing.assert_allclose(loaded_model([np.array([[1, 2, 0]])] * 2), model([np.array([[1, 2]])] * 2), atol=1e-5)


def test_end_token_moves_start_token_to_end():
    ids = np.array([[1, 5, 6, 0], [1, 0, 0, 0], [1, 7, 8, 9]])
    assert layers.EndToken()(ids).numpy().tolist() == [[5, 6, 1, 0], [1, 0, 0, 0], [7, 8, 9, 1]]


def test_word_cosines_match_gensim_with_zero_for_unknown_words():
    vectors = KeyedVectors(6)
    vectors.add_vectors(list("abcde"), INPUTS[0])
    # Each character is a token; "x" is out of vocabulary and " " is padding.
    premises, hypotheses = ["abc", "ax", "", "a"], ["de", "bxc", "a", "x"]
    embeddings = {"x": np.zeros(6), " ": np.full(6, 9)} | {token: vectors[token] for token in "abcde"}
    tokens = np.array([[list(text.ljust(4)) for text in side] for side in (premises, hypotheses)])
    embedded = np.array([embeddings[token] for token in tokens.ravel()], "float32").reshape(*tokens.shape, 6)

    def compute_cosine(query, key):
        return 0 if "x" in (query, key) else vectors.similarity(query, key)

    def compute_mean_max_cosine(queries, keys):
        cosines = [[compute_cosine(query, key) for key in keys] for query in queries]
        return np.max(cosines, axis=1).mean() if queries and keys else 0

    expected = [
        [compute_mean_max_cosine(premise, hypothesis), compute_mean_max_cosine(hypothesis, premise)]
        for premise, hypothesis in zip(premises, hypotheses, strict=True)
    ]
    np.testing.assert_allclose(layers.WordCosines()(*embedded, *(tokens != " ")), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("call_layer", "message"),
    [
        (lambda: layers.SkipThoughtEncoder(8, "combined"), "'combine'"),
        (lambda: layers.SkipThoughtEncoder(7), "even"),
        (lambda: layers.ConditionalDecoder(4, conditioning="initial"), "initial_state"),
        (lambda: layers.ConditionalDecoder(13, conditioning="initial_state")(INPUTS, CONDITION), "13"),
        (lambda: layers.ConditionalDecoder(4)(INPUTS, CONDITION, targets=TARGETS), "vocabulary"),
    ],
)
def test_layers_reject_invalid_arguments(call_layer, message):
    with pytest.raises(InputError, match=message):
        call_layer()
