"""A Keras model zoo for natural-language inference. Submodules load on first use."""

import importlib
from typing import TYPE_CHECKING, Any

from keras_nli.utils.errors import (
    ConfigurationError,
    DataError,
    DataWarning,
    InputError,
    LimitError,
    MissingDependencyError,
    NotFittedError,
    StorageError,
)

if TYPE_CHECKING:
    from keras_nli.model import load

__version__ = "0.1.0"
__all__ = [
    "ConfigurationError",
    "DataError",
    "DataWarning",
    "InputError",
    "LimitError",
    "MissingDependencyError",
    "NotFittedError",
    "StorageError",
    "load",
]

_SUBMODULES = (
    "data",
    "layers",
    "model",
    "onnx",
    "reports",
    "reproduction",
    "skipthoughts",
    "sklearn",
    "tasks",
    "testing",
    "text",
    "training",
    "tuning",
    "zoo",
)


def __getattr__(name: str) -> Any:
    if name == "load":
        return importlib.import_module("keras_nli.model").load
    if name in _SUBMODULES:
        return importlib.import_module(f"keras_nli.{name}")
    raise AttributeError(f"module 'keras_nli' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]
