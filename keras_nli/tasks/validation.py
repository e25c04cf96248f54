"""Validation of the texts and the model that a task receives."""

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import TypeAlias

import numpy as np
import pandas as pd

from keras_nli.data import label_key
from keras_nli.predictor import Predictor
from keras_nli.text.blank import find_blank_texts
from keras_nli.text.ids import SIDES
from keras_nli.utils.errors import ConfigurationError, DataError, LimitError

TextsLike: TypeAlias = str | Iterable[str]
Pair: TypeAlias = tuple[str, str]

_MAX_SPECIAL_TOKEN_COUNT = 4  # per pair, in RoBERTa and BART
_TOKENIZER_CHUNK_SIZE = 1024


def convert_texts(name: str, value: TextsLike, allow_blank: bool = False) -> list[str]:
    """Return the argument `name` as a list of strings. A string is one text."""
    if isinstance(value, bytes | Mapping | Set | pd.DataFrame) or not isinstance(value, Iterable):
        raise DataError(f"`{name}` must be a string or a list of strings. Received: {type(value).__name__}.")
    texts = [value] if isinstance(value, str) else list(value)
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise DataError(f"`{name}[{index}]` must be a string. Received: {repr(text)[:80]}.")
        try:
            text.encode()
        except UnicodeError as error:
            raise DataError(f"`{name}[{index}]` is not valid UTF-8 text: {error}.") from error
    if not allow_blank and (is_blank := find_blank_texts(texts)).any():
        raise DataError(f"`{name}[{is_blank.argmax()}]` is blank. Add text or remove it.")
    return list(map(str, texts))


def check_predictor(name: str, value: object) -> None:
    if not isinstance(value, Predictor):
        raise ConfigurationError(
            f"`{name}` must be a model from zoo.get, keras_nli.load or onnx.load. Received: {name}={repr(value)[:80]}."
        )


def get_label_index(model: Predictor, label: str) -> int:
    """Return the column of the NLI `label` in the probabilities of `model`."""
    check_predictor("model", model)
    keys = list(map(label_key, model.labels))
    if label not in keys:
        raise ConfigurationError(f"This task requires a `model` with the label {label!r}. Its labels: {model.labels}.")
    return keys.index(label)


def build_pair_table(pairs: Sequence[Pair]) -> pd.DataFrame:
    return pd.DataFrame(pairs, columns=list(SIDES), dtype="str")


def find_overlong_pairs(model: Predictor, pairs: Sequence[Pair]) -> np.ndarray:
    """Return a mask of the pairs that `model` would reject or truncate."""
    if not pairs:
        return np.zeros(0, bool)
    if len(pairs) <= _TOKENIZER_CHUNK_SIZE:
        try:
            token_counts = model.token_counts(build_pair_table(pairs))
        except LimitError:  # it identifies only one pair, so the others are found by bisection
            if len(pairs) == 1:
                return np.ones(1, bool)
        else:
            return (token_counts + _MAX_SPECIAL_TOKEN_COUNT > model.vocabulary.max_tokens) & model.vocabulary.truncate
    middle = len(pairs) // 2
    return np.concatenate([find_overlong_pairs(model, pairs[:middle]), find_overlong_pairs(model, pairs[middle:])])


def make_length_error(model: Predictor, subject: str, text: str) -> LimitError:
    return LimitError(
        f"{subject}, {text[:40]!r}, is too long for the model's limit of {model.vocabulary.max_tokens} tokens "
        "(`max_tokens`). Shorten it, or split it into sentences."
    )
