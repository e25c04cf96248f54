"""Skip-thought sentence vectors, from the packaged model, a model pre-trained on your text, or the published model.

`pretrain` and `Settings` are imported on first use, so that `keras_nli.zoo` can be imported without TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING

import keras_nli.utils.keras_import  # noqa: F401
from keras_nli.skipthoughts.conversion import import_published
from keras_nli.skipthoughts.model import SkipThoughts, load

if TYPE_CHECKING:
    from keras_nli.skipthoughts.pretraining import Settings, pretrain

__all__ = ["Settings", "SkipThoughts", "import_published", "load", "pretrain"]


def __getattr__(name: str) -> object:
    if name not in ("Settings", "pretrain"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.pretraining"), name)


def __dir__() -> list[str]:
    return __all__
