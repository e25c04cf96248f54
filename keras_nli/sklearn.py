"""Any entry of the zoo as a scikit-learn classifier."""

import random
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from keras_nli import data, training, zoo
from keras_nli.predictor import find_unscorable_pairs
from keras_nli.training.preparation import VALIDATION_FRACTION
from keras_nli.utils.errors import DataError, make_unknown_name_error
from keras_nli.utils.types import Config


class NLIClassifier(ClassifierMixin, BaseEstimator):
    """A classifier that trains as `keras-nli train` does. `X` is a DataFrame of pairs, or rows of two strings.

    Args:
        model: one of `zoo.names()`.
        pretrained: start from the packaged weights. Their head is kept only if `y` has the NLI label names.
        vectors: a word-vector file or a gensim `KeyedVectors`, for training from scratch.
        validation_fraction: the fraction of the pairs that is held out to select the epoch.
        random_state: determines the starting weights, dropout and the order of batches.
        hyperparameters: any of `zoo.entry(model).hyperparameters`, such as `units` or `epochs`. Each can be searched.

    Attributes:
        classes_: the distinct values of `y`, sorted, which is the order of `predict_proba`'s columns.
        model_: the fitted Keras model, to save or export.
        n_features_in_: the number of columns of `X`, and `feature_names_in_` their names if it is a DataFrame.
        history_: each epoch's loss and accuracy.

    Example:
        >>> from keras_nli import data
        >>> from keras_nli.sklearn import NLIClassifier
        >>> corpus = data.load("sample")
        >>> NLIClassifier("sum_of_words", epochs=1).fit(corpus.train).predict_proba(corpus.test).shape
        (90, 3)
    """

    def __init__(
        self,
        model: str = "esim_bilinear",
        *,
        pretrained: bool = True,
        vectors: Any = None,
        validation_fraction: float = VALIDATION_FRACTION,
        random_state: int | np.random.RandomState | None = 0,
        **hyperparameters: Any,
    ) -> None:
        self.model, self.pretrained, self.vectors = model, pretrained, vectors
        self.validation_fraction, self.random_state = validation_fraction, random_state
        self._hyperparameters = hyperparameters

    def get_params(self, deep: bool = True) -> Config:
        return super().get_params(deep) | self._hyperparameters

    def set_params(self, **params: Any) -> Self:
        estimator_params = super().get_params(deep=False)
        hyperparameters = self._hyperparameters | {
            name: value for name, value in params.items() if name not in estimator_params
        }
        # Unknown names fail here, as in any estimator; in `fit`, a search would turn the error into a score of NaN.
        # Values, including an unknown `model`, are validated by `fit` alone, as scikit-learn requires.
        if isinstance(model := params.get("model", self.model), str) and model in zoo.names():
            valid_names = zoo.entry(model).hyperparameters
            for name in hyperparameters.keys() - valid_names.keys():
                raise make_unknown_name_error(f"parameter for {model}:", name, [*estimator_params, *valid_names])
        self._hyperparameters = hyperparameters
        return super().set_params(**{name: value for name, value in params.items() if name in estimator_params})

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train a new model. `y` is optional if `X` has a label column. Pairs without a gold label are dropped."""
        pairs, is_labelled = _get_labelled_pairs(X, y)
        gold_labels = np.ravel(pairs["label"] if y is None else y)[is_labelled]
        classes = np.unique(gold_labels)
        check_classification_targets(classes.tolist() * 2)  # duplicated, or it warns that all labels are distinct
        labels = data.check_labels(classes.tolist())

        # Keras takes its seeds from `random`. Seeding NumPy too would change the shuffling of an enclosing search.
        seed, previous_state = int(check_random_state(self.random_state).randint(2**31 - 1)), random.getstate()
        random.seed(seed)
        try:
            settings = {"pretrained": self.pretrained, "vectors": self.vectors} | self._hyperparameters
            model = zoo.get(self.model, labels=labels, **settings)
            examples, validation = model.make_examples(pairs, None, sample_weight).split(self.validation_fraction)
            model.adapt(pairs.iloc[examples.rows])  # only the training split, as in `training.train`
            tokens = model.tokenize(pairs)
            examples, validation = (replace(split, pairs=tokens) for split in (examples, validation))
            progress = training.fit_best(model, examples, validation, seed=seed)
        finally:
            random.setstate(previous_state)
        validate_data(self, X if isinstance(X, pd.DataFrame) else np.empty((1, 2)), skip_check_array=True)
        self.classes_, self.model_, self.history_ = classes, model, progress.history
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.model_.predict(X, verbose=0)

    def predict(self, X: Any) -> np.ndarray:
        indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[indices]

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the accuracy on the pairs that have a gold label, with labels matched by name as in `fit`."""
        check_is_fitted(self)
        pairs, is_labelled = _get_labelled_pairs(X, y)
        is_labelled = is_labelled & ~find_unscorable_pairs(pairs)
        predictions = np.array([data.label_key(name) for name in self.predict(pairs[is_labelled])])
        weights = None if sample_weight is None else np.asarray(sample_weight)[is_labelled]
        return float(np.average(predictions == pairs["label"][is_labelled].to_numpy(), weights=weights))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.two_d_array = False  # as for scikit-learn's text vectorizers: X is not a numeric matrix
        return tags


def _get_labelled_pairs(X: Any, y: Any) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the pairs, and a mask of those that have a gold label."""
    pairs = data.as_pairs(X, y)
    if not data.labels_of(pairs):
        raise DataError(
            "No pair has a gold label. NLIClassifier requires y to be passed, but the target y is None."
            if y is None
            else "No pair has a gold label in y."
        )
    return pairs, pairs["label"].notna().to_numpy()
