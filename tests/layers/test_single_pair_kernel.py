import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from keras_nli.layers import RecurrentEncoder, kernels

# The repeats produce lengths below, at and above the kernel's chunk size.
MASKS = st.builds(list.__mul__, st.lists(st.booleans(), min_size=1, max_size=5), st.sampled_from([1, 8, 32]))


def trace_encoder(encoder, kernel_name):
    specs = [tf.TensorSpec((1, None, 3))] * 2, [tf.TensorSpec((1, None), tf.bool)] * 2
    function = tf.function(lambda batches, masks: tf.concat(encoder(batches, masks), 1), autograph=False)
    with kernels.use_kernel(kernel_name):
        return function.get_concrete_function(*specs)


@pytest.mark.parametrize(("cell", "bidirectional"), [("lstm", True), ("gru", True), ("rnn", False)])
def test_outputs_match_keras_for_any_length_and_mask(cell, bidirectional):
    generator, encoder = np.random.default_rng(0), RecurrentEncoder(4, cell, bidirectional)
    encoder.build((None, None, 3))
    encoder.set_weights([generator.normal(0, 0.4, weight.shape) for weight in encoder.weights])
    run_single_pair, run_keras = trace_encoder(encoder, "single_pair"), trace_encoder(encoder, "keras_rnn")

    @given(st.tuples(MASKS, MASKS))
    def assert_outputs_match(masks):
        batches = [tf.constant(generator.normal(size=(1, len(mask), 3)), tf.float32) for mask in masks]
        masks = [tf.constant([mask]) for mask in masks]
        np.testing.assert_allclose(run_single_pair(batches, masks), run_keras(batches, masks), atol=1e-5)

    assert_outputs_match()


@pytest.mark.parametrize("repeat_count", [1, 100])
def test_classify_matches_predict(fitted_model, repeat_count):
    pair = ("The printer is out of paper. " * repeat_count, "It works.")
    probabilities = list(fitted_model.classify(*pair).probabilities.values())
    np.testing.assert_allclose(probabilities, fitted_model.predict([pair])[0], atol=1e-5)
