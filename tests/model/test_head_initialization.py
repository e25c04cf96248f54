from types import SimpleNamespace

import numpy as np
import pytest

import keras_nli
from keras_nli.model import head_initialization

CUSTOM_LABELS = {"entailment": "same", "neutral": "open", "contradiction": "opposite"}


@pytest.fixture(scope="module")
def head_initialization_result(sample):
    """A model with a new head, fitted at learning rate 0 on its previous head's predictions, and those pairs."""
    model = keras_nli.zoo.get("sum_of_words", optimizer="sgd", learning_rate=0.0)
    labels = np.array([CUSTOM_LABELS[label] for label in model.labels])[model.predict(sample.train).argmax(axis=1)]
    pairs = sample.train.assign(label=labels).sort_values("label")
    for layer in model.layers[:-1]:
        layer.trainable = False  # avoids tracing their gradients
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(head_initialization, "MAX_PAIR_COUNT", 150)
        model.relabel(["opposite", "unused", "same", "open"]).fit(pairs, verbose=0)
    return SimpleNamespace(model=model, pairs=pairs)


def test_initial_head_separates_trained_features(head_initialization_result):
    scores = head_initialization_result.model.score(head_initialization_result.pairs)
    assert scores.accuracy > 0.85 > 0.7 > scores.majority


def test_absent_label_has_small_nonzero_probability(head_initialization_result):
    assert 1e-9 < head_initialization_result.model.predict(head_initialization_result.pairs)[:, 1].mean() < 0.01


def test_second_fit_does_not_reinitialize_head(head_initialization_result):
    kernel = head_initialization_result.model.get_layer("head").kernel.numpy()
    head_initialization_result.model.fit(head_initialization_result.pairs.iloc[::2], verbose=0)
    np.testing.assert_array_equal(head_initialization_result.model.get_layer("head").kernel.numpy(), kernel)
