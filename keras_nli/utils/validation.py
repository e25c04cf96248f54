"""Validation of scalar arguments."""

import math
from numbers import Integral, Real

from keras_nli.utils.errors import ConfigurationError


def check_number(name: str, value: object, integer: bool) -> None:
    """Raise `ConfigurationError` unless `value` is a positive integer or, with `integer=False`, finite and >= 0."""
    number_type, minimum = (Integral, 1) if integer else (Real, 0)
    if isinstance(value, bool) or not isinstance(value, number_type) or not minimum <= float(value) < math.inf:
        expected = "an integer" if integer else "a finite number"
        raise ConfigurationError(f"`{name}` must be {expected} >= {minimum}. Received: {name}={value!r}.")


def check_flag(name: str, value: object) -> None:
    """Raise `ConfigurationError` unless `value` is a bool."""
    if not isinstance(value, bool):
        raise ConfigurationError(f"`{name}` must be true or false. Received: {name}={value!r}.")
