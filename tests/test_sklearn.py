import pickle
import random

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.utils import estimator_checks

from keras_nli import DataWarning, InputError, data
from keras_nli.sklearn import NLIClassifier

# The hypothesis determines the class, so a trained model classifies every pair correctly.
PAIRS = [(f"the order {index}", ["was not", "is", "has a"][index % 3]) for index in range(60)]
CLASSES = np.arange(60) % 3


@pytest.fixture
def estimator(vector_file):
    settings = {"units": 8, "epochs": 3, "learning_rate": 0.02, "batch_size": 4}
    return NLIClassifier("sum_of_words", pretrained=False, vectors=vector_file, **settings)


@pytest.mark.parametrize("label_names", [["neutral", "Entailment", "contradiction"], [10, -1, 2]])
def test_classes_are_sorted_and_match_predict_proba_columns(estimator, label_names):
    y = np.array(label_names)[CLASSES]
    estimator.fit(PAIRS, y.tolist())
    assert estimator.classes_.tolist() == sorted(label_names)
    assert estimator.predict_proba(PAIRS).argmax(axis=1).tolist() == [sorted(label_names).index(label) for label in y]
    assert estimator.predict(PAIRS).tolist() == y.tolist()

    # Two pairs have no gold label, one has an incorrect label, and one has a label that is not in `classes_`.
    noisy_labels = [None, np.nan, label_names[0], "unseen", *(str(label).upper() for label in y[4:])]
    assert estimator.score(PAIRS, noisy_labels) == pytest.approx(56 / 58)
    assert estimator.score(PAIRS, noisy_labels, sample_weight=[9, 9, 3] + [1] * 57) == pytest.approx(56 / 60)


@pytest.mark.slow
def test_cross_val_score_accepts_estimator(estimator):
    assert cross_val_score(estimator, np.array(PAIRS), CLASSES, cv=2, scoring="roc_auc_ovr").tolist() == [1, 1]


@pytest.mark.slow
def test_grid_search_tunes_entry_hyperparameters(estimator):
    full_split = [(np.arange(60), np.arange(60))]
    search = GridSearchCV(estimator, {"l2": np.array([1e3, 0.0])}, cv=full_split, scoring="neg_log_loss")
    assert search.fit(PAIRS, CLASSES).best_params_ == {"l2": 0}
    assert search.best_estimator_.model_.recipe.l2 == 0


@pytest.mark.slow
def test_clone_refits_to_same_model_without_changing_global_seeds(estimator, sample):
    pairs = sample.validation.copy()
    pairs.loc[0, "label"] = None
    random_states = random.getstate(), np.random.get_state()[1].tolist()
    with pytest.warns(DataWarning, match="gold label"):
        cloned_estimator = clone(estimator.fit(pairs))
    assert (random.getstate(), np.random.get_state()[1].tolist()) == random_states
    assert cloned_estimator.get_params() == estimator.get_params()
    with pytest.raises(NotFittedError):
        cloned_estimator.predict(PAIRS)
    with pytest.warns(DataWarning, match="gold label"):
        cloned_estimator.fit(pairs[["premise", "hypothesis"]], pairs["label"].fillna("-"))
    assert cloned_estimator.classes_.tolist() == ["contradiction", "entailment", "neutral"]
    np.testing.assert_allclose(cloned_estimator.predict_proba(PAIRS), estimator.predict_proba(PAIRS), atol=1e-6)


def test_misspelled_name_is_rejected_with_suggestion(estimator):
    with pytest.raises(InputError, match="'dropout'"):
        estimator.set_params(droput=0.1)
    with pytest.raises(InputError, match="'esim'"):
        NLIClassifier("esmi").fit(PAIRS, CLASSES)
    with pytest.raises(InputError, match="'dropout'"):
        NLIClassifier(droput=0.1).fit(PAIRS, CLASSES)


def test_continuous_labels_are_rejected(estimator):
    with pytest.raises(ValueError, match="continuous"):
        estimator.fit(PAIRS, np.linspace(0, 1, 60))


def test_check_estimator_skips_checks_for_text_input():
    with pytest.warns(estimator_checks.SkipTestWarning, match="requires input"):
        estimator_checks.check_estimator(NLIClassifier())


# `check_estimator` skips these for a text estimator, although they require no numeric input.
@pytest.mark.parametrize(
    "check_name",
    [
        "check_do_not_raise_errors_in_init_or_set_params",
        "check_estimator_repr",
        "check_estimator_tags_renamed",
        "check_estimators_unfitted",
        "check_get_params_invariance",
        "check_mixin_order",
        "check_no_attributes_set_in_init",
        "check_parameters_default_constructible",
        "check_set_params",
        "check_valid_tag_types",
    ],
)
def test_estimator_check_that_needs_no_numeric_input_passes(check_name):
    getattr(estimator_checks, check_name)("NLIClassifier", NLIClassifier())


@pytest.mark.slow
def test_fit_follows_scikit_learn_conventions_on_text_input(estimator):
    pairs, parameters = pd.DataFrame(PAIRS, columns=["premise", "hypothesis"]), estimator.get_params()
    with pytest.raises(ValueError, match="requires y to be passed"):
        estimator.fit(pairs, None)
    attribute_names = set(vars(estimator))
    assert estimator.fit(pairs, CLASSES) is estimator
    assert estimator.get_params() == parameters
    assert all(name.endswith("_") for name in vars(estimator).keys() - attribute_names)
    assert (estimator.n_features_in_, estimator.feature_names_in_.tolist()) == (2, ["premise", "hypothesis"])
    expected = estimator.predict_proba(pairs)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(estimator)).predict_proba(pairs), expected)
    np.testing.assert_allclose(estimator.fit(PAIRS, CLASSES).predict_proba(pairs), expected, atol=1e-6)
    assert not hasattr(estimator, "feature_names_in_")


def test_vocabulary_is_adapted_to_the_training_split_only(estimator):
    pairs = data.as_pairs(PAIRS, CLASSES)
    for rows, word in zip(data.split(pairs, 0.1), ("trainword", "heldoutword"), strict=True):
        pairs.loc[rows, "hypothesis"] = [f"{word} {row}" for row in rows]
    vocabulary = estimator.set_params(epochs=1).fit(pairs).model_.vocabulary
    assert vocabulary.has_word("trainword") and not vocabulary.has_word("heldoutword")
