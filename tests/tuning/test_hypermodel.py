"""`ZooHyperModel` with keras-tuner's tuners."""

import gc
import json
from functools import partial
from types import SimpleNamespace
from unittest.mock import Mock

import h5py
import keras
import keras_tuner
import numpy as np
import pytest

from keras_nli import InputError
from keras_nli.model import NLIModel
from keras_nli.text.batching import TokenizedPairs
from keras_nli.tuning import ZooHyperModel, preprocessing

LABELS = ("same", "other")
TUNERS = {
    "random": partial(keras_tuner.RandomSearch, max_trials=2),
    "grid": partial(keras_tuner.GridSearch, max_trials=2),
    "bayesian": partial(keras_tuner.BayesianOptimization, max_trials=2, num_initial_points=1),
    "hyperband": partial(keras_tuner.Hyperband, max_epochs=2, factor=2),
}
RELOAD_SCRIPT = """
import json, sys
import keras_nli, keras_tuner
from keras_nli import data
vectors, directory = sys.argv[1:]
train, validation = (data.read(f"{directory}/{split}.csv") for split in ("train", "validation"))
hypermodel = keras_nli.tuning.ZooHyperModel(
    "sum_of_words", ("same", "other"), train, pretrained=False, vectors=vectors, units=8, train_vectors=False
)
rebuilt_model = keras_tuner.RandomSearch(hypermodel, "val_accuracy", directory=directory).get_best_models()[0]
models = rebuilt_model, keras_nli.load(f"{directory}/best.keras")
print(json.dumps([model.evaluate(validation, verbose=0) for model in models]))
"""


@pytest.fixture(scope="module")
def corpus(sample):
    """Training and validation pairs with custom labels."""
    train, validation = (
        pairs.assign(label=np.where(pairs.label == "entailment", *LABELS))
        for pairs in (sample.train[:64], sample.validation)
    )
    return SimpleNamespace(train=train, validation=validation)


@pytest.fixture(scope="module")
def open_tuner(corpus, vector_file):
    def create_tuner(algorithm, directory, **settings):
        settings = {"pretrained": False, "vectors": vector_file, "units": 8, "train_vectors": False} | settings
        hypermodel = ZooHyperModel("sum_of_words", LABELS, corpus.train, **settings)
        return TUNERS[algorithm](hypermodel, objective="val_accuracy", seed=1, directory=directory)

    return create_tuner


def count_live_models():
    keras.backend.clear_session()
    gc.collect()
    return sum(type(instance) is NLIModel for instance in gc.get_objects())


def get_best_scores(tuner):
    (trial,) = tuner.oracle.get_best_trials()
    return [trial.metrics.get_last_value("val_loss"), trial.score]


@pytest.fixture(
    scope="module",
    params=["random", *(pytest.param(name, marks=pytest.mark.slow) for name in ("hyperband", "grid", "bayesian"))],
)
def search(request, open_tuner, corpus, tmp_path_factory):
    """A finished search, reopened by a second tuner."""
    algorithm, directory, initial_model_count = request.param, tmp_path_factory.mktemp("tuner"), count_live_models()
    tokenize, read_vectors = Mock(wraps=TokenizedPairs.from_dataframe), Mock(wraps=preprocessing.read_vectors)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(TokenizedPairs, "from_dataframe", tokenize)
        monkeypatch.setattr(preprocessing, "read_vectors", read_vectors)
        tuner = open_tuner(algorithm, directory)
        if algorithm == "hyperband":
            tuner.oracle.max_trials = 3  # two trials and one promotion
        tuner.search(corpus.train, validation_data=corpus.validation, epochs=2, verbose=0)
    leaked_model_count = count_live_models() - initial_model_count
    reopened_tuner = open_tuner(algorithm, directory)
    return SimpleNamespace(
        algorithm=algorithm,
        directory=directory,
        trials=list(tuner.oracle.trials.values()),
        call_counts={"tokenize": tokenize.call_count, "read_vectors": read_vectors.call_count},
        leaked_model_count=leaked_model_count,
        best_model=reopened_tuner.get_best_models()[0],
        best_scores=get_best_scores(reopened_tuner),
    )


def test_all_trials_complete(search):
    assert {trial.status for trial in search.trials} == {"COMPLETED"} and len(search.trials) > 1
    assert ("tuner/trial_id" in search.trials[-1].hyperparameters.values) == (search.algorithm == "hyperband")


def test_preprocessing_runs_once_per_search(search):
    assert search.call_counts == {"tokenize": 2, "read_vectors": 1}


def test_trial_models_are_garbage_collected(search):
    assert search.leaked_model_count <= 0


def test_best_model_has_custom_labels_and_adapted_vocabulary(search):
    assert search.best_model.labels == LABELS and search.best_model.get_layer("embedding").added > 0


def test_best_model_reproduces_trial_scores(search, corpus):
    assert search.best_model.evaluate(corpus.validation, verbose=0) == pytest.approx(search.best_scores, abs=1e-6)


def test_checkpoint_omits_frozen_embedding_table(search):
    shapes, embedding = [], search.best_model.get_layer("embedding")
    with h5py.File(next(search.directory.glob("*/trial_*/checkpoint.weights.h5"))) as checkpoint:
        checkpoint.visititems(lambda name, node: shapes.append(getattr(node, "shape", None)))
    assert embedding.added_vectors.shape in shapes and embedding.vectors.shape not in shapes


@pytest.mark.slow
def test_trial_without_epochs_keeps_initial_weights_if_training_degrades_them(sample, tmp_path):
    hypermodel = ZooHyperModel("sum_of_words", optimizer="sgd", learning_rate=10.0, epochs=1, train_vectors=False)
    tuner = keras_tuner.RandomSearch(hypermodel, "val_accuracy", max_trials=1, seed=1, directory=tmp_path)
    tuner.search(sample.train[:32], validation_data=sample.validation, verbose=0)
    initial_model = hypermodel.build(tuner.get_best_hyperparameters()[0])
    np.testing.assert_equal(tuner.get_best_models()[0].get_weights(), initial_model.get_weights())
    assert get_best_scores(tuner)[1] == pytest.approx(initial_model.score(sample.validation).accuracy)


@pytest.mark.slow
def test_search_without_epochs_reloads_in_new_process(open_tuner, corpus, run_python, vector_file, tmp_path):
    open_tuner("random", tmp_path, epochs=3).search(corpus.train, validation_data=corpus.validation, verbose=0)
    tuner = open_tuner("random", tmp_path)  # a reopened tuner can order tied trials differently
    tuner.get_best_models()[0].save(tmp_path / "best.keras")
    for split, pairs in vars(corpus).items():
        pairs.to_csv(tmp_path / f"{split}.csv", index=False)
    stdout = run_python("-c", RELOAD_SCRIPT, vector_file, tmp_path).stdout
    assert json.loads(stdout.splitlines()[-1]) == [pytest.approx(get_best_scores(tuner), abs=1e-6)] * 2


@pytest.fixture(scope="module")
def diverged_tuner(open_tuner, corpus, tmp_path_factory):
    tuner = open_tuner("random", tmp_path_factory.mktemp("tuner"), optimizer="sgd", learning_rate=1e30, clipnorm=0)
    tuner.oracle.max_trials = 1
    tuner.search(corpus.train, validation_data=corpus.validation, epochs=2, verbose=0)
    return tuner


def test_nan_loss_fails_trial(diverged_tuner):
    trial = diverged_tuner.oracle.trials["0"]
    assert trial.status == "FAILED" and "The loss is NaN" in trial.message


def test_changed_training_data_stops_search(diverged_tuner, corpus):
    diverged_tuner.oracle.max_trials = 2
    with pytest.raises(InputError, match="changed: training data"):
        diverged_tuner.search(corpus.train[1:], validation_data=corpus.validation, epochs=2, verbose=0)


def test_unknown_labels_stop_search(open_tuner, sample, tmp_path):
    with pytest.raises(InputError, match=r"entailment|neutral|contradiction"):
        open_tuner("random", tmp_path).search(sample.train, verbose=0)
