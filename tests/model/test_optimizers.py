import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_nli.model.optimizers import FusedAdam, RowwiseAdadelta, RowwiseRMSprop, create_optimizer
from keras_nli.recipe import OPTIMIZERS, Recipe


def run_steps(optimizer, rows_per_step, sparse):
    """Return a table stacked on a bias, after one update for each list of row indices."""
    generator = np.random.default_rng(0)
    variables = [keras.Variable(generator.standard_normal(shape), dtype="float32") for shape in [(4, 3), (3,)]]
    for rows in rows_per_step:
        row_gradients, bias_gradient = (
            tf.constant(generator.standard_normal(shape), tf.float32) for shape in [(len(rows), 3), (3,)]
        )
        slices = tf.IndexedSlices(row_gradients, tf.constant(rows), tf.constant([4, 3]))
        optimizer.apply([slices if sparse else tf.convert_to_tensor(slices), bias_gradient], variables)
    return np.vstack([variable.numpy() for variable in variables])


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"global_clipnorm": 0.5, "epsilon": 0.1},
        {"clipnorm": 0.5, "epsilon": 0.1},
        {"amsgrad": True, "beta_2": 0.5},
        {"weight_decay": 0.1},
        {"learning_rate": keras.optimizers.schedules.ExponentialDecay(0.1, 1, 0.5)},
    ],
    ids=lambda settings: ",".join(settings),
)
def test_fused_adam_matches_keras_adam(settings, sparse):
    settings, rows = {"learning_rate": 0.1} | settings, [[0, 2, 2, 1]] * 4
    expected = run_steps(keras.optimizers.Adam(**settings), rows, sparse=False)
    np.testing.assert_allclose(run_steps(FusedAdam(**settings), rows, sparse), expected, atol=1e-5)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("subclass", "keras_class", "settings"),
    [
        (RowwiseAdadelta, keras.optimizers.Adadelta, {"learning_rate": 1.0, "epsilon": 0.01}),
        (RowwiseRMSprop, keras.optimizers.RMSprop, {"learning_rate": 0.1, "epsilon": 0.01, "global_clipnorm": 0.5}),
        (RowwiseRMSprop, keras.optimizers.RMSprop, {"learning_rate": 0.1, "momentum": 0.5}),
    ],
)
def test_rowwise_optimizer_matches_keras(subclass, keras_class, settings, sparse):
    rows = [[0, 2, 2, 1]] * 4
    expected = run_steps(keras_class(**settings), rows, sparse=False)
    np.testing.assert_allclose(run_steps(subclass(**settings), rows, sparse), expected, atol=1e-5)


def test_sparse_update_skips_rows_absent_from_batch():
    after_one_step, after_three_steps = (
        run_steps(FusedAdam(0.1), rows, sparse=True) for rows in ([[0, 1]], [[0, 1], [1], [1]])
    )
    assert (after_one_step[0] == after_three_steps[0]).all() and (after_one_step[1] != after_three_steps[1]).all()


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_create_optimizer_applies_recipe(name):
    optimizer = create_optimizer(Recipe(optimizer=name, learning_rate=0.25, clipnorm=2))
    assert isinstance(optimizer, type(keras.optimizers.get(name)))
    assert (optimizer.learning_rate.numpy(), optimizer.global_clipnorm) == (0.25, 2)
