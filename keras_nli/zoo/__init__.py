"""The model registry: `names` lists the architectures, `get` creates a model, and `register` adds an architecture."""

import importlib
import pkgutil

import keras_nli.utils.keras_import  # noqa: F401
from keras_nli.recipe import Recipe
from keras_nli.zoo import families
from keras_nli.zoo.entries import Entry, Sentence
from keras_nli.zoo.registry import entry, get, names, register
from keras_nli.zoo.spaces import Range

__all__ = ["Entry", "Range", "Recipe", "Sentence", "entry", "get", "names", "register"]

for _family in pkgutil.iter_modules(families.__path__):
    importlib.import_module(f"{families.__name__}.{_family.name}")
