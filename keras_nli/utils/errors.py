"""The exceptions and the warning category for invalid or suspect input."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A file, name or setting cannot be used. The message names the value, its location, and the remedy.

    Example:
        >>> import keras_nli
        >>> try:
        ...     keras_nli.data.load("no_such_corpus")
        ... except keras_nli.InputError as error:
        ...     print(type(error).__name__)
        ConfigurationError
    """


class DataError(InputError):
    """Pairs, labels, text or word vectors are missing, malformed or ambiguous."""


class LimitError(InputError):
    """Input exceeds a documented limit, such as `max_tokens`."""


class ConfigurationError(InputError):
    """A name, argument, hyperparameter or environment setting is unknown, invalid or unsupported."""


class StorageError(InputError):
    """A saved model, checkpoint or run is missing, damaged or incompatible, or an output path cannot be used."""


class NotFittedError(InputError):
    """The model's head has not been trained, so the model cannot predict."""


class MissingDependencyError(InputError):
    """A feature requires an optional dependency that is not installed."""


class DataWarning(UserWarning):
    """Input data was dropped, truncated or is suspect. `warnings.simplefilter("error", DataWarning)` raises instead."""


def make_unknown_name_error(kind: str, name: object, valid_names: Iterable[str]) -> ConfigurationError:
    """Return the error for a `name` that is not in `valid_names`, with the closest matches as suggestions."""
    choices = list(valid_names)
    matches = difflib.get_close_matches(str(name).lower(), choices)
    hint = f"Did you mean {' or '.join(map(repr, matches))}?" if matches else f"Choose from: {', '.join(choices)}."
    return ConfigurationError(f"Unknown {kind} {name!r}. {hint}")
