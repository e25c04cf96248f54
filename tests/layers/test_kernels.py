"""Compares the outputs and gradients of each kernel with those of Keras's recurrent layers."""

import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_nli.layers import RecurrentEncoder, kernels
from keras_nli.utils.errors import ConfigurationError

# The Keras 3.16 reference layers apply a mask, but warn that they do not support masking.
pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking")

KERAS_LAYERS = {"lstm": keras.layers.LSTM, "gru": keras.layers.GRU, "rnn": keras.layers.SimpleRNN}
# Two batches of different shapes, with duplicate tokens and sentences, an empty row, and interior and left padding.
IDS = [np.array([[1, 2, 3, 2], [4, 0, 0, 0], [0, 0, 0, 0], [1, 2, 3, 2], [2, 0, 5, 0]]), np.array([[4, 0], [0, 3]])]
MASKS = [ids > 0 for ids in IDS]


def generate_array(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, "float32")


def compute_outputs_and_gradients(encode_batches, layer, bidirectional):
    """Return the outputs, then the gradients of a random loss for the embeddings, initial states and weights."""
    table = tf.Variable(generate_array(6, 5))
    initial_states = [] if bidirectional else [tf.Variable(generate_array(len(ids), 3)) for ids in IDS]
    with tf.GradientTape() as tape:
        batches = [tf.gather(table, ids) for ids in IDS]
        outputs = encode_batches(batches, [state.value() for state in initial_states] or None)
        loss = sum(tf.reduce_sum(output * generate_array(*output.shape)) for output in outputs)
    gradients = tape.gradient(loss, [table, *initial_states, *layer.trainable_weights])
    return [*outputs, *map(tf.convert_to_tensor, gradients)]


@pytest.fixture(scope="module", params=list(itertools.product(KERAS_LAYERS, (True, False))), ids=str)
def encoder(request):
    layer = RecurrentEncoder(3, *request.param)
    layer.build((None, None, 5))
    layer.set_weights([0.5 * generate_array(*weight.shape, seed=index) for index, weight in enumerate(layer.weights)])
    return layer


@pytest.fixture(scope="module")
def expected_tensors(encoder):
    """The outputs and gradients of a separate Keras layer with the weights of `encoder`."""
    layer = KERAS_LAYERS[encoder.cell](3, return_sequences=True)
    layer = keras.layers.Bidirectional(layer) if encoder.bidirectional else layer
    layer.build((None, None, 5))
    layer.set_weights(encoder.get_weights())

    def encode_batches(batches, initial_states):
        states = [None, None]
        if initial_states:
            states = [[state, tf.zeros_like(state)] if encoder.cell == "lstm" else [state] for state in initial_states]
        return [
            layer(batch, mask=tf.constant(mask), initial_state=state) * mask[..., None]
            for batch, mask, state in zip(batches, MASKS, states, strict=True)
        ]

    return compute_outputs_and_gradients(encode_batches, layer, encoder.bidirectional)


@pytest.mark.parametrize(
    ("kernel_name", "training"), [("packed", True), ("packed", False), ("scanned", True), ("keras_rnn", True)]
)
def test_outputs_and_gradients_match_keras(encoder, expected_tensors, kernel_name, training):
    def encode_batches(batches, initial_states):
        return encoder(batches, MASKS, initial_state=initial_states, training=training)

    with kernels.use_kernel(kernel_name):
        actual_tensors = compute_outputs_and_gradients(encode_batches, encoder, encoder.bidirectional)
    for actual, expected in zip(actual_tensors, expected_tensors, strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-5)


def test_deduplication_by_ids_preserves_outputs(encoder):
    batches = [generate_array(6, 5)[ids] for ids in IDS]
    for actual, expected in zip(encoder(batches, MASKS, ids=IDS), encoder(batches, MASKS), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_graph_with_dynamic_shapes_matches_eager_gradients():
    layer = RecurrentEncoder(3, "gru")
    layer.build((None, None, 5))

    def compute_gradients(batch, mask):
        with tf.GradientTape() as tape:
            tape.watch(batch)
            loss = tf.reduce_sum(tf.sin(layer(batch, mask, training=True)))
        return tape.gradient(loss, [batch, *layer.trainable_weights])

    specs = [tf.TensorSpec((None, None, 5)), tf.TensorSpec((None, None), tf.bool)]
    graph_function = tf.function(compute_gradients, specs, autograph=False)
    with kernels.use_kernel("packed"):
        for mask in [*MASKS, np.zeros((2, 3), bool)]:
            inputs = tf.constant(generate_array(*mask.shape, 5)), tf.constant(mask)
            for actual, expected in zip(graph_function(*inputs), compute_gradients(*inputs), strict=True):
                np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_bidirectional_encoder_rejects_initial_state():
    with pytest.raises(ConfigurationError, match="bidirectional=False"):
        RecurrentEncoder(3)(generate_array(2, 4, 5), initial_state=generate_array(2, 3))
