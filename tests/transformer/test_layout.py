"""The optimizations for TensorFlow on a CPU, against the padded computation of the other backends."""

import numpy as np
import pytest
import tensorflow as tf

from keras_nli.layers import kernels
from keras_nli.text.ids import pad_sequences
from keras_nli.transformer.layout import PaddedLayout
from keras_nli.transformer.packed_layout import PackedLayout
from keras_nli.transformer.sublayers import create_dense


def compute_gradients(model, pairs, kernel_name):
    ids = [pad_sequences([*map(model.vocabulary.encode, side)]) for side in zip(*pairs, strict=True)]
    with kernels.use_kernel(kernel_name), tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.sin(model.network(ids)))
    gradients = tape.gradient(loss, model.network.trainable_weights)
    return np.concatenate([np.ravel(tf.convert_to_tensor(gradient)) for gradient in gradients])


@pytest.mark.parametrize("seed", range(5))
def test_packed_heads_equal_padded_heads_at_tokens(seed):
    generator = np.random.default_rng(seed)
    lengths = generator.integers(1, 7, generator.integers(1, 5))
    mask, states = np.arange(8) < lengths[:, None], generator.normal(size=(len(lengths), 8, 6)).astype(np.float32)
    layout = PackedLayout(tf.constant(mask))
    heads = layout.split_heads(layout.pack_states(tf.constant(states)), 3)
    np.testing.assert_array_equal(np.moveaxis(heads, 0, 2)[layout.mask], states[mask].reshape(-1, 3, 2))
    np.testing.assert_array_equal(layout.merge_heads(heads, 6), states[mask])


@pytest.mark.parametrize("checkpoint", ["deberta_convolution", "modernbert_biases", "bart"], indirect=True)
def test_packed_gradients_equal_padded_gradients(checkpoint, pairs):
    actual, expected = (compute_gradients(checkpoint.model, pairs, name) for name in ("packed", "keras_rnn"))
    np.testing.assert_allclose(actual, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("thread_count", [1, 2])
def test_feedforward_does_not_depend_on_thread_count(monkeypatch, thread_count):
    monkeypatch.setattr(tf.config.threading, "get_intra_op_parallelism_threads", lambda: thread_count)
    first, second = (
        create_dense("first", 12, bias_initializer="normal"),
        create_dense("second", 4, bias_initializer="ones"),
    )
    states, mask = tf.random.stateless_normal((3, 4), (0, 0)), tf.ones((1, 3), tf.bool)
    expected = PaddedLayout(mask).apply_feedforward(first, tf.tanh, second, states)
    np.testing.assert_allclose(
        PackedLayout(mask).apply_feedforward(first, tf.tanh, second, states), expected, atol=1e-6
    )


def test_lora_output_in_training_equals_merged_kernel():
    generator, layer = np.random.default_rng(0), create_dense("query", 4, lora_rank=2)
    layer.build((None, 4))
    layer.set_weights([generator.normal(size=weight.shape) for weight in layer.weights])
    (kernel, bias, kernel_a, kernel_b), inputs = layer.get_weights(), generator.normal(size=(3, 4))
    np.testing.assert_allclose(layer(inputs, training=True), inputs @ (kernel + kernel_a @ kernel_b) + bias, atol=1e-5)


def test_predict_uses_position_embeddings_assigned_after_tracing(get_checkpoint, pairs, predict_eagerly):
    model = get_checkpoint("deberta").create_model()
    initial_probabilities = model.predict(pairs)
    table = model.network.get_layer("encoder").relative_embedding.embeddings
    table.assign(table.numpy()[::-1])
    probabilities = model.predict(pairs)
    assert np.abs(probabilities - initial_probabilities).max() > 1e-4
    np.testing.assert_allclose(probabilities, predict_eagerly(model, pairs), atol=3e-6)
