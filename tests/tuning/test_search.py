"""`Search` from packaged weights. `tests/cli/test_tune.py` covers searches from scratch."""

from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from keras_nli import StorageError, tuning, zoo
from keras_nli.tuning import search as search_module

# SGD with `learning_rate=10.0` degrades the validation score of the packaged weights.
DEGRADING_SETTINGS = {"optimizer": "sgd", "learning_rate": 10.0, "epochs": 1, "train_vectors": False}


@pytest.fixture(scope="module")
def imbalanced_validation(sample):
    pairs = sample.validation
    return pairs[(pairs.label == "neutral") | (pairs.groupby("label").cumcount() < 5)]


@pytest.fixture(scope="module")
def degrading_search(sample, imbalanced_validation, tmp_path_factory):
    """A search in which training only degrades the model. Exporting and reporting are stubbed."""
    write_results = Mock(side_effect=lambda model, directory, splits, metadata, *args: metadata)
    search = tuning.Search(
        "sum_of_words",
        sample.train[:32],
        tmp_path_factory.mktemp("search"),
        validation=imbalanced_validation,
        min_count=1000,
        **DEGRADING_SETTINGS,
    )
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(search_module, "write_results", write_results)
        metrics = search.run(trials=1)
    return SimpleNamespace(metrics=metrics, trials=search.trials, model=write_results.call_args.args[0])


def test_search_returns_initial_weights_if_training_degrades_them(degrading_search, imbalanced_validation):
    assert degrading_search.metrics["best_epoch"] == 0
    expected = zoo.get("sum_of_words").predict(imbalanced_validation)
    np.testing.assert_allclose(degrading_search.model.predict(imbalanced_validation), expected, atol=1e-6)


def test_imbalanced_validation_is_scored_by_balanced_accuracy(degrading_search, imbalanced_validation):
    scores = degrading_search.model.score(imbalanced_validation)
    assert degrading_search.metrics["objective"] == "val_balanced_accuracy"
    actual = degrading_search.trials.loc[0, ["val_balanced_accuracy", "val_accuracy"]].tolist()
    assert actual == pytest.approx([scores.balanced_accuracy, scores.accuracy])


@pytest.fixture(scope="module")
def stored_search(sample, tmp_path_factory):
    """A stored search whose fine-tuning defaults differ from those of the current release."""
    directory, entry = tmp_path_factory.mktemp("stored"), zoo.entry("sum_of_words")
    current_defaults = entry.resolve_settings(True, {})
    increments = {"dropout": 0.05, "learning_rate": 1e-3, "patience": 2}
    defaults = {name: current_defaults[name] + increment for name, increment in increments.items()}
    pretrained_defaults = entry.get_pretrained_defaults() | defaults

    def create_search(**settings):
        return tuning.Search("sum_of_words", sample.train[:8], directory, validation=sample.validation[:6], **settings)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(type(entry), "get_pretrained_defaults", lambda entry: pretrained_defaults)
        create_search()._check_stored_search()
    return SimpleNamespace(create_search=create_search, defaults=defaults)


def test_resumed_search_keeps_stored_defaults(stored_search):
    search = stored_search.create_search()
    search.check_joinable()
    (hp,) = search.hypermodel.space.create_default_trials()
    assert stored_search.defaults.items() <= search.hypermodel.space.get_trial_settings(hp)[1].items()


def test_resumed_search_rejects_changed_setting(stored_search):
    with pytest.raises(StorageError, match="changed: settings"):
        stored_search.create_search(patience=99).check_joinable()
