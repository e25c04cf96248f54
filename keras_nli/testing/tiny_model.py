"""The tiny model and the synthetic pairs that the conformance checks use."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from keras_nli import zoo
from keras_nli.layers.base import Tensor
from keras_nli.testing.tiny_settings import WORDS, create_tiny_settings
from keras_nli.utils.types import Config

if TYPE_CHECKING:
    from keras_nli.model import NLIModel

PAIR_COUNT = 24
_SHORT_SENTENCE, _LONG_SENTENCE = " ".join(WORDS[:3]), " ".join(WORDS * 60)
# `predict` rejects these pairs, but `fit` accepts them.
BLANK_PAIRS = {
    "two blank sentences": ("", ""),
    "a blank premise": (" \t", _SHORT_SENTENCE),
    "a blank hypothesis": (_SHORT_SENTENCE, ""),
}
EDGE_CASE_PAIRS = {
    "out-of-vocabulary words": ("zyxq wvut 猫", "qqqq 🙂"),
    "a premise at the token limit": (_LONG_SENTENCE, _SHORT_SENTENCE),
    "a hypothesis at the token limit": (_SHORT_SENTENCE, _LONG_SENTENCE),
}


class TinyModel:
    """A tiny model of a zoo entry, with its test data. The "fit" check trains `model`; no other check modifies it."""

    def __init__(self, name: str, directory: Path, hyperparameters: Config) -> None:
        self.name, self.directory = name, directory
        self._settings = create_tiny_settings(zoo.entry(name), directory, PAIR_COUNT) | hyperparameters
        self.model = self.create_model()
        self.pairs = _generate_pairs(self.model.labels)
        self.texts = [*zip(self.pairs["premise"], self.pairs["hypothesis"], strict=True), *EDGE_CASE_PAIRS.values()]

    def create_model(self) -> "NLIModel":
        model = zoo.get(self.name, **self._settings).configure(truncate=True)
        model.trained_scripts = None  # disables the language check for the synthetic sentences
        return model

    @cached_property
    def ids(self) -> list[np.ndarray]:
        """The padded token ids of the premises and the hypotheses of `pairs`."""
        return [ids.numpy() for ids in compute_padded_ids(self.model, self.texts[:PAIR_COUNT])]

    @cached_property
    def logits(self) -> np.ndarray:
        """The logits for `pairs`, computed as one batch."""
        return self.model.network(self.ids, training=False).numpy()

    @cached_property
    def probabilities(self) -> np.ndarray:
        """The predicted probabilities for `texts`."""
        return self.model.predict(self.texts, verbose=0)


def compute_padded_ids(model: "NLIModel", texts: list[tuple[str, str]]) -> list[Tensor]:
    tokens = model.tokenize(texts)
    return [side.gather_padded(np.arange(len(texts))) for side in (tokens.premise, tokens.hypothesis)]


def _generate_pairs(labels: Sequence[str]) -> pd.DataFrame:
    """Return sentences of 1 to 14 words. Each label has a disjoint vocabulary, so a frozen encoder separates them."""
    generator = np.random.default_rng(0)

    def generate_sentence(label_index: int) -> str:
        label_words = WORDS[label_index % len(WORDS) :: len(labels)][:4]
        return " ".join(generator.choice(label_words, generator.integers(1, 15)))

    label_indices = [row % len(labels) for row in range(PAIR_COUNT)]
    rows = [(generate_sentence(index), generate_sentence(index), labels[index]) for index in label_indices]
    return pd.DataFrame(rows, columns=["premise", "hypothesis", "label"])
