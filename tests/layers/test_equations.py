"""Compares each layer with a NumPy implementation of its equation, applied to one unpadded sentence at a time.

As in the equations, a is the premise and b is the hypothesis.
"""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import expit, softmax

from keras_nli import layers
from keras_nli.layers import kernels
from keras_nli.utils.errors import ConfigurationError

A_MASK = np.array([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0], [1, 0, 1, 1, 0]], bool)
B_MASK = np.array([[1, 0, 0, 0], [1, 1, 1, 1], [0, 1, 1, 0]], bool)
MASKS = arrays(bool, st.tuples(st.integers(1, 4), st.integers(1, 6)))


def generate_batch(mask, width=6, seed=0):
    """Return random vectors, with large values at padding to expose masking errors."""
    vectors = np.random.default_rng(seed).standard_normal((*mask.shape, width))
    return np.where(mask[..., None], vectors, 50 * vectors).astype("float32")


A_BATCH, B_BATCH = generate_batch(A_MASK), generate_batch(B_MASK, seed=1)
UNPADDED_PAIRS = [(row, A_BATCH[row, A_MASK[row]], B_BATCH[row, B_MASK[row]]) for row in range(3)]


def call_with_random_weights(layer, *args, **kwargs):
    """Randomize the weights of `layer`, and return its output and its weights by name."""
    layer(*args, **kwargs)
    generator = np.random.default_rng(2)
    layer.set_weights([0.5 * generator.standard_normal(weight.shape) for weight in layer.weights])
    return layer(*args, **kwargs), {weight.name: weight.numpy() for weight in layer.weights}


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=2e-5, rtol=1e-5)


def assert_close_with_zero_padding(actual, mask, expected):
    assert_close(np.asarray(actual)[mask], expected)
    assert not np.asarray(actual)[~mask].any()


@pytest.fixture(params=["packed", "scanned"])
def kernel(request):
    with kernels.use_kernel(request.param):
        yield


def compute_concat_score(a, b, weights):
    concatenated_kernel = np.concatenate([weights["a_kernel"], weights["b_kernel"]])
    return (np.tanh(np.concatenate([a, b]) @ concatenated_kernel) @ weights["vector"]).item()


SCORE_FUNCTIONS = {
    "dot": lambda a, b, weights: a @ b,
    "bilinear": lambda a, b, weights: a @ weights["kernel"] @ b,
    "concat": compute_concat_score,
}


@pytest.mark.parametrize("scale", [None, 0.3])
@pytest.mark.parametrize("scorer", SCORE_FUNCTIONS)
def test_soft_alignment_matches_equation(scorer, scale, kernel):
    layer = layers.SoftAlignment(scorer, scale=scale, return_weights=True)
    (a_aligned, b_aligned, attention), weights = call_with_random_weights(layer, A_BATCH, B_BATCH, A_MASK, B_MASK)
    for row, a, b in UNPADDED_PAIRS:
        scores = np.array([[SCORE_FUNCTIONS[scorer](a_i, b_j, weights) for b_j in b] for a_i in a])
        scores *= weights.get("factor", 1)
        expected_attention = softmax(scores, axis=0).T
        assert_close_with_zero_padding(a_aligned[row], A_MASK[row], softmax(scores, axis=1) @ b)
        assert_close_with_zero_padding(b_aligned[row], B_MASK[row], expected_attention @ a)
        assert_close_with_zero_padding(attention[row], np.outer(B_MASK[row], A_MASK[row]), expected_attention.ravel())


def test_soft_alignment_scores_keys_and_averages_values():
    layer = layers.SoftAlignment("bilinear")
    keys = [generate_batch(A_MASK, 2, seed=3), generate_batch(B_MASK, 3, seed=4)]
    (a_aligned, _), weights = call_with_random_weights(layer, A_BATCH, B_BATCH, A_MASK, B_MASK, keys=keys)
    for row, _, b in UNPADDED_PAIRS:
        scores = keys[0][row, A_MASK[row]] @ weights["kernel"] @ keys[1][row, B_MASK[row]].T
        assert_close_with_zero_padding(a_aligned[row], A_MASK[row], softmax(scores, axis=1) @ b)


def test_soft_alignment_returns_zeros_for_fully_masked_sentence():
    a_aligned, b_aligned = layers.SoftAlignment()(A_BATCH, B_BATCH, A_MASK, np.zeros_like(B_MASK))
    assert not np.any(a_aligned) and not np.any(b_aligned)


def test_dot_scorer_rejects_unequal_widths():
    with pytest.raises(ConfigurationError, match="6 and 4"):
        layers.DotScorer()(A_BATCH, B_BATCH[:, :, :4])


def test_intra_attention_matches_equation():
    keys = generate_batch(A_MASK, 3, seed=3)
    keys[~A_MASK] /= 50
    output, weights = call_with_random_weights(layers.IntraAttention(max_distance=2), A_BATCH, keys, A_MASK)
    for row, a, _ in UNPADDED_PAIRS:
        row_keys, indices = keys[row, A_MASK[row]], np.flatnonzero(A_MASK[row])
        bias = np.array([[weights["distance_bias"][min(abs(i - j), 3)] for j in indices] for i in indices])
        assert_close_with_zero_padding(output[row], A_MASK[row], softmax(row_keys @ row_keys.T + bias, axis=1) @ a)


@pytest.mark.parametrize("units", [None, 4])
@pytest.mark.parametrize(
    "parts", [("own", "aligned", "difference", "product"), ("product", "own"), ("difference", "distance")]
)
def test_heuristic_matching_matches_equation(parts, units, kernel):
    layer, aligned_batch = layers.HeuristicMatching(parts, units, "tanh"), generate_batch(A_MASK, seed=5)
    output, weights = call_with_random_weights(layer, A_BATCH, aligned_batch, A_MASK)
    a, b = A_BATCH[A_MASK], aligned_batch[A_MASK]
    features_by_part = {"own": a, "aligned": b, "difference": a - b, "product": a * b, "distance": abs(a - b)}
    features = np.concatenate([features_by_part[part] for part in parts], axis=1)
    expected = np.tanh(features @ weights["kernel"] + weights["bias"]) if units else features
    assert_close_with_zero_padding(output, A_MASK, expected)


def test_heuristic_matching_accepts_2d_inputs():
    assert_close(layers.HeuristicMatching()(np.array([[2.0]]), np.array([[5.0]])), [[2, 5, -3, 10]])


POOLING_FUNCTIONS = {
    "mean": lambda tokens: tokens.mean(axis=0),
    "max": lambda tokens: tokens.max(axis=0),
    "sum": lambda tokens: tokens.sum(axis=0),
    "last": lambda tokens: tokens[-1],
    "ends": lambda tokens: np.concatenate([tokens[-1, :3], tokens[0, 3:]]),
}


@settings(max_examples=25)
@given(MASKS)
def test_pooling_ignores_padding_for_any_mask(mask):
    batch = generate_batch(mask) - 5  # negative values expose a maximum that treats padding as 0
    outputs = layers.Pooling(tuple(POOLING_FUNCTIONS))(batch, mask)
    for sentence, row_mask, output in zip(batch, mask, outputs, strict=True):
        tokens = sentence[row_mask]
        expected = np.concatenate([function(tokens) for function in POOLING_FUNCTIONS.values()]) if len(tokens) else 0
        assert_close(output, expected)


def compute_lstm_step(x, h, c, kernel, recurrent_kernel, bias):
    i, f, g, o = np.split(x @ kernel + h @ recurrent_kernel + bias, 4)
    c = expit(f) * c + expit(i) * np.tanh(g)
    return expit(o) * np.tanh(c), c


def compute_gru_step(x, h, c, kernel, recurrent_kernel, bias):
    (x_z, x_r, x_n), (h_z, h_r, h_n) = np.split(x @ kernel + bias[0], 3), np.split(h @ recurrent_kernel + bias[1], 3)
    z = expit(x_z + h_z)
    return z * h + (1 - z) * np.tanh(x_n + expit(x_r + h_r) * h_n), c


def compute_rnn_step(x, h, c, kernel, recurrent_kernel, bias):
    return np.tanh(x @ kernel + h @ recurrent_kernel + bias), c


STEP_FUNCTIONS = {"lstm": compute_lstm_step, "gru": compute_gru_step, "rnn": compute_rnn_step}


def compute_states(cell, tokens, weights):
    h = c = np.zeros(len(weights[1]))
    states = np.zeros((len(tokens), len(h)))
    for index, token in enumerate(tokens):
        h, c = STEP_FUNCTIONS[cell](token, h, c, *weights)
        states[index] = h
    return states


def compute_bidirectional_states(cell, tokens, weights):
    return np.hstack([compute_states(cell, tokens, weights[:3]), compute_states(cell, tokens[::-1], weights[3:])[::-1]])


@pytest.mark.parametrize("cell", STEP_FUNCTIONS)
def test_recurrent_encoder_matches_equation(cell):
    layer = layers.RecurrentEncoder(4, cell)
    output, _ = call_with_random_weights(layer, A_BATCH, A_MASK)
    for row, a, _ in UNPADDED_PAIRS:
        expected = compute_bidirectional_states(cell, a, layer.get_weights())
        assert_close_with_zero_padding(output[row], A_MASK[row], expected)


@settings(max_examples=15)
@given(MASKS)
def test_recurrent_encoder_ignores_padding_for_any_mask(mask):
    layer, batch = layers.RecurrentEncoder(2, "rnn"), generate_batch(mask)
    for sentence, row_mask, output in zip(batch, mask, layer(batch, mask), strict=True):
        expected = compute_bidirectional_states("rnn", sentence[row_mask], layer.get_weights())
        assert_close_with_zero_padding(output, row_mask, expected)


@pytest.mark.parametrize("scorer", ["concat", "dot"])
def test_match_lstm_matches_equation(scorer):
    layer = layers.MatchLSTM(4, scorer)
    (final_state, attention), weights = call_with_random_weights(layer, A_BATCH, B_BATCH, A_MASK, B_MASK)
    context_kernel, recurrent_kernel = np.split(weights["recurrent_kernel"], [6])
    lstm_weights = np.concatenate([context_kernel, weights["kernel"]]), recurrent_kernel, weights["bias"]
    for row, a, b in UNPADDED_PAIRS:
        h, c, attention_rows = np.zeros(4), np.zeros(4), []
        for b_k in b:
            query = np.concatenate([b_k, h]) @ weights.get("query_kernel", np.eye(10))
            attention_rows.append(softmax([SCORE_FUNCTIONS[scorer](query, a_j, weights) for a_j in a]))
            h, c = compute_lstm_step(np.concatenate([attention_rows[-1] @ a, b_k]), h, c, *lstm_weights)
        assert_close(final_state[row], h)
        assert_close_with_zero_padding(attention[row], np.outer(B_MASK[row], A_MASK[row]), np.ravel(attention_rows))


def test_feed_forward_matches_equation(kernel):
    layer = layers.FeedForward(4, depth=2, dropout=0.5)
    output, _ = call_with_random_weights(layer, A_BATCH, A_MASK)
    w1, b1, w2, b2 = layer.get_weights()
    assert_close_with_zero_padding(output, A_MASK, np.maximum(np.maximum(A_BATCH[A_MASK] @ w1 + b1, 0) @ w2 + b2, 0))


def test_feed_forward_applies_dropout_in_training(kernel):
    layer = layers.FeedForward(4, activation=None, dropout=0.5)
    assert not np.allclose(layer(A_BATCH, A_MASK, training=True), layer(A_BATCH, A_MASK))


@pytest.mark.parametrize("window", [1, 2, 3])
def test_word_convolution_matches_equation(window, kernel):
    output, weights = call_with_random_weights(layers.WordConvolution(4, window), A_BATCH, A_MASK)
    for row, a, _ in UNPADDED_PAIRS[:2]:  # the third sentence has interior padding
        x = np.pad(a, [((window - 1) // 2, window // 2), (0, 0)])
        sums = np.array([sum(x[i + k] @ weights["kernel"][k] for k in range(window)) for i in range(len(a))])
        assert_close_with_zero_padding(output[row], A_MASK[row], np.maximum(sums + weights["bias"], 0))


def test_classifier_sums_probabilities_of_grouped_classes():
    logits, weights = call_with_random_weights(layers.Classifier(3, groups=[[2], [0, 1]]), A_BATCH[0])
    probabilities = softmax(A_BATCH[0] @ weights["kernel"] + weights["bias"], axis=1)
    assert_close(softmax(logits, axis=1), np.stack([probabilities[:, 2], probabilities[:, :2].sum(axis=1)], axis=1))


def test_word_embedding_indexes_concatenated_tables():
    ids = np.array([[0, 3, 4, 5]])
    output, weights = call_with_random_weights(layers.WordEmbedding(4, 3, added=2), ids)
    assert_close(output, np.concatenate([weights["vectors"], weights["added_vectors"]])[ids])


def test_word_embedding_trains_only_added_vectors_by_default():
    layer = layers.WordEmbedding(4, 3, added=2)
    layer.build((None, None))
    assert [weight.name for weight in layer.trainable_weights] == ["added_vectors"]


def test_padding_mask_is_false_at_id_zero():
    assert layers.PaddingMask()(np.array([[0, 3, 4]])).numpy().tolist() == [[False, True, True]]


@pytest.mark.parametrize(
    ("create_layer", "suggestion"),
    [
        (lambda: layers.SoftAlignment("bilinaer"), "bilinear"),
        (lambda: layers.Pooling("maximum"), "max"),
        (lambda: layers.HeuristicMatching(["prodcut"]), "product"),
        (lambda: layers.RecurrentEncoder(4, "LSTM"), "lstm"),
    ],
)
def test_unknown_option_error_suggests_closest_name(create_layer, suggestion):
    with pytest.raises(ConfigurationError, match=f"Did you mean '{suggestion}'"):
        create_layer()
