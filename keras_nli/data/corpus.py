"""A corpus whose parts are read lazily."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import pandas as pd

Value = TypeVar("Value")


class _LazyField(Generic[Value]):
    """A dataclass field that also accepts a function, which is called on first access and replaced by its result."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type | None = None) -> Value:
        if instance is None:
            raise AttributeError(self._name)  # signals to `dataclass` that the field has no default
        if callable(value := vars(instance)[self._name]):
            vars(instance)[self._name] = value()
        return vars(instance)[self._name]

    def __set__(self, instance: object, value: Value | Callable[[], Value]) -> None:
        vars(instance)[self._name] = value


@dataclass(frozen=True, eq=False, repr=False)
class Corpus:
    """The name, parts and labels of a corpus. Each part is read on first access, and is None if it does not exist.

    Example:
        >>> from keras_nli import data
        >>> data.load("sample").validation.shape
        (60, 3)
    """

    name: str
    train: _LazyField[pd.DataFrame | None] = _LazyField()
    validation: _LazyField[pd.DataFrame | None] = _LazyField()
    test: _LazyField[pd.DataFrame | None] = _LazyField()
    labels: _LazyField[tuple[str, ...]] = _LazyField()

    def __repr__(self) -> str:
        return f"Corpus({self.name!r})"
