"""Imports of optional dependencies, which the package's extras install."""

import importlib
from types import ModuleType

from keras_nli.utils.errors import MissingDependencyError


def import_optional(module_name: str, extra: str) -> ModuleType:
    """Import `module_name`. If it or a dependency is missing, raise `MissingDependencyError` naming `extra`."""
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise MissingDependencyError(
            f"The module {error.name!r} is not installed. Install the {extra} extra: pip install 'keras-nli[{extra}]'"
        ) from error
