"""Search spaces as plain data. `keras_nli.tuning` converts them to keras-tuner hyperparameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from keras_nli.layers.scorers import SCORERS
from keras_nli.utils.errors import ConfigurationError


@dataclass(frozen=True)
class Range:
    """An interval to sample a hyperparameter from. The samples are integers if the hyperparameter's default is one.

    Args:
        low: the inclusive lower bound.
        high: the inclusive upper bound.
        log: whether to sample on a logarithmic scale.

    Raises:
        ConfigurationError: unless `low < high` and, with `log=True`, `low > 0`.

    Example:
        >>> from keras_nli import zoo
        >>> zoo.Range(0.001, 0.1, log=True)
        Range(low=0.001, high=0.1, log=True)
    """

    low: float
    high: float
    log: bool = False

    def __post_init__(self) -> None:
        if not self.low < self.high or (self.log and self.low <= 0):
            condition = "0 < low < high" if self.log else "low < high"
            raise ConfigurationError(f"A `Range` requires {condition}. Received: low={self.low}, high={self.high}.")


# For each hyperparameter: a range, a list of choices, or None to exclude it from the search.
Space: TypeAlias = Mapping[str, Range | Sequence[Any] | None]


def create_default_space(defaults: Mapping[str, Any]) -> dict[str, Range | Sequence[Any]]:
    """Return a space that contains `defaults`, for the hyperparameters that are common to all architectures."""
    choices: dict[str, Sequence[Any]] = {
        "optimizer": ("adam", "adadelta", "rmsprop"),
        "dropout": (0.0, 0.1, 0.2, 0.3, 0.4, 0.5),
        "l2": (0.0, 1e-6, 1e-5, 1e-4),
        "clipnorm": (1.0, 5.0, 10.0),
        "train_vectors": (False, True),
        "scorer": tuple(SCORERS),
    }
    for name, factors in (("batch_size", (0.5, 2)), ("units", (0.5, 1.5))):
        if isinstance(defaults.get(name), int):
            choices[name] = [max(1, round(defaults[name] * factor)) for factor in factors]
    space: dict[str, Range | Sequence[Any]] = {}
    for name, values in choices.items():
        if isinstance(defaults.get(name), str if isinstance(values[0], str) else int | float):
            space[name] = sorted({*values, type(values[0])(defaults[name])})
    if learning_rate := defaults.get("learning_rate"):
        space["learning_rate"] = Range(learning_rate / 4, learning_rate * 8, log=True)
    return space
