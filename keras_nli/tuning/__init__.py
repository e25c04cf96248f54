"""Hyperparameter search: `ZooHyperModel` for keras-tuner's tuners, and `Search`, which implements `keras-nli tune`."""

import keras_nli.utils.keras_import  # noqa: F401
from keras_nli.tuning.hypermodel import ZooHyperModel
from keras_nli.tuning.search import Search
from keras_nli.zoo.spaces import Range

__all__ = ["Range", "Search", "ZooHyperModel"]
