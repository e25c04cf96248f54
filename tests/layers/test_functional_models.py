"""The layers in a custom Keras functional model."""

import keras
import numpy as np
import pytest
from keras import ops

from keras_nli import layers
from keras_nli.layers import kernels

INPUTS = [np.array([[3, 4, 5, 6], [7, 8, 0, 0]]), np.array([[9, 0, 0], [2, 3, 4]])]
LABELS = np.array([0, 2])


@keras.saving.register_keras_serializable(package="tests")
class WeightedDistance(keras.layers.Layer):
    def build(self, a_shape, b_shape):
        self.feature_weights = self.add_weight((a_shape[-1],), "ones")

    def call(self, a, b):
        return -ops.sum(self.feature_weights * ops.square(a[:, :, None] - b[:, None]), axis=-1)


def build_model(explicit_masks, scorer="bilinear"):
    """Chain the masked layers, with explicit masks or with those propagated from `Embedding(mask_zero=True)`."""
    keras.utils.set_random_seed(0)
    ids = [keras.Input((None,), dtype="int32") for _ in range(2)]
    embedding = keras.layers.Embedding(10, 4, keras.initializers.RandomNormal(stddev=1), mask_zero=not explicit_masks)
    premise_mask, hypothesis_mask = ([layers.PaddingMask()(side)] if explicit_masks else [] for side in ids)
    encoder = layers.RecurrentEncoder(2)
    premise = encoder(embedding(ids[0]), *premise_mask)
    hypothesis = encoder(embedding(ids[1]), *hypothesis_mask, ids=ids[1])
    premise = layers.FeedForward(4, activation="tanh")(premise, *premise_mask)
    premise = layers.WordConvolution(4)(premise, *premise_mask)
    premise = layers.IntraAttention()(premise, premise, *premise_mask)
    aligned = layers.SoftAlignment(scorer)(premise, hypothesis, *premise_mask, *hypothesis_mask)
    pooling = layers.Pooling(("mean", "max", "last"))
    features = [
        pooling(layers.HeuristicMatching(units=3)(premise, aligned[0], *premise_mask), *premise_mask),
        pooling(aligned[1], *hypothesis_mask),
        layers.MatchLSTM(3)(premise, hypothesis, *premise_mask, *hypothesis_mask)[0],
    ]
    return keras.Model(ids, layers.Classifier(3)(keras.layers.Concatenate()(features)))


@pytest.mark.parametrize(("explicit_masks", "kernel_name"), [(True, "packed"), (False, "packed"), (False, "keras_rnn")])
def test_logits_are_invariant_to_padding(explicit_masks, kernel_name):
    model = build_model(explicit_masks)
    with kernels.use_kernel(kernel_name):
        unpadded_logits = [model([ids[ids > 0][None] for ids in pair])[0] for pair in zip(*INPUTS, strict=True)]
        np.testing.assert_allclose(model(INPUTS), unpadded_logits, atol=1e-6)


@pytest.fixture(scope="module")
def custom_scorer_model():
    model = build_model(explicit_masks=False, scorer=WeightedDistance())
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True), run_eagerly=True)
    model.fit(INPUTS, LABELS, verbose=0)
    return model


def test_fit_updates_custom_scorer(custom_scorer_model):
    (alignment,) = (layer for layer in custom_scorer_model.layers if isinstance(layer, layers.SoftAlignment))
    assert (alignment.scorer.feature_weights.numpy() != 1).any()


def test_model_with_custom_scorer_round_trips_through_file(custom_scorer_model, tmp_path):
    custom_scorer_model.save(tmp_path / "model.keras")
    loaded_model = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded_model(INPUTS), custom_scorer_model(INPUTS))


@pytest.mark.slow
def test_graph_mode_fit_reduces_loss():
    model = build_model(explicit_masks=False)
    model.compile(keras.optimizers.Adam(0.05), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    losses = model.fit(INPUTS, LABELS, epochs=20, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2
