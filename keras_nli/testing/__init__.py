"""The conformance suite for the zoo's architectures and for custom ones."""

import logging
import random
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras

from keras_nli.testing.checks import CHECKS
from keras_nli.testing.jax_backend import CheckSkippedError
from keras_nli.testing.tiny_model import TinyModel
from keras_nli.testing.tiny_settings import WORDS
from keras_nli.utils.errors import make_unknown_name_error

__all__ = ["CHECKS", "WORDS", "ConformanceError", "check_architecture"]

logger = logging.getLogger(__name__)


class ConformanceError(AssertionError):
    """An architecture failed at least one conformance check.

    Args:
        name: The name of the architecture.
        failures: The error message of each failed check, by check name. It is also an attribute.

    Example:
        >>> from keras_nli.testing import ConformanceError
        >>> list(ConformanceError("custom", {"padding": "The output changed."}).failures)
        ['padding']
    """

    def __init__(self, name: str, failures: dict[str, str]) -> None:
        lines = (f"- {check_name}: {message}" for check_name, message in failures.items())
        super().__init__("\n".join([f"{name} failed {len(failures)} of the conformance checks:", *lines]))
        self.failures = failures


def check_architecture(name: str, *, checks: Sequence[str] = tuple(CHECKS), **hyperparameters: Any) -> list[str]:
    """Fit a tiny model of a registered architecture to synthetic pairs, and run the conformance checks on it.

    The model has `units=16` and a small embedding table. An `Entry` that requires other settings returns them, as
    keyword arguments of `zoo.get`, from its method `tiny_settings(directory)`.

    Args:
        name: The registered name of the architecture.
        checks: The keys of `CHECKS` to run. "fit" always runs first, and no other check runs if it fails.
        **hyperparameters: Keyword arguments of `zoo.get`, such as `scorer` or `labels`, that override the settings.

    Returns:
        The names of the checks that passed. A skipped check is omitted, and logs a warning.

    Raises:
        ConformanceError: If any check fails. It lists every failure.
        InputError: If `name`, a check name or a hyperparameter is invalid.

    Example:
        >>> from keras_nli import testing
        >>> testing.check_architecture("sum_of_words", checks=["padding"])
        ['fit', 'padding']
    """
    for check_name in checks:
        if check_name not in CHECKS:
            raise make_unknown_name_error("check", check_name, CHECKS)
    passed_checks, errors = [], {}
    with tempfile.TemporaryDirectory() as directory, _isolate_global_state():
        tiny_model = TinyModel(name, Path(directory), hyperparameters)
        for check_name in dict.fromkeys(["fit", *checks]):
            try:
                CHECKS[check_name](tiny_model)
                passed_checks.append(check_name)
            except CheckSkippedError as error:
                logger.warning("Skipped the %s check of %s: %s", check_name, name, error)
            except Exception as error:
                errors[check_name] = error
            if "fit" in errors:
                break
    if errors:
        failures = {check_name: _format_error(error) for check_name, error in errors.items()}
        raise ConformanceError(name, failures) from next(iter(errors.values()))
    return passed_checks


def _format_error(error: Exception) -> str:
    message = str(error).strip()
    if type(error) is AssertionError:
        return message
    # A Keras error message can contain the config of a whole model.
    return f"{type(error).__name__}: {message if len(message) < 700 else f'{message[:300]} … {message[-300:]}'}"


@contextmanager
def _isolate_global_state() -> Iterator[None]:
    """Set the dtype policy to float32 and seed `random`, which seeds Keras's initializers. Restore both on exit."""
    dtype_policy, random_state = keras.config.dtype_policy(), random.getstate()
    keras.config.set_dtype_policy("float32")
    random.seed(0)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(dtype_policy)
        random.setstate(random_state)
