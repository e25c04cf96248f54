"""The limits that `--max-pairs` puts on the work of one request."""

import numpy as np
import pandas as pd
from starlette.exceptions import HTTPException

from keras_nli.predictor import Predictor
from keras_nli.text.ids import SIDES, AnyVocabulary

# A task repeats its texts in many pairs, so the size of the request body does not bound the characters to process.
CHARACTERS_PER_PAIR = 1000


def check_count(unit: str, count: int, limit: int) -> None:
    """Raise an `HTTPException` with status 413 if `count` exceeds a `limit` that derives from `--max-pairs`."""
    if count > limit:
        raise HTTPException(
            413,
            f"The request requires at least {count:,} {unit}, over the limit of {limit:,} (--max-pairs). Split it.",
        )


def check_workload(pair_count: int, character_count: int, max_pairs: int) -> None:
    check_count("pairs", pair_count, max_pairs)
    check_count("characters in its pairs", character_count, max_pairs * CHARACTERS_PER_PAIR)


class LimitedModel(Predictor):
    """A proxy of `model` for one task, which rejects the call that would exceed the limits of `check_workload`."""

    def __init__(self, model: Predictor, max_pairs: int) -> None:
        self._model, self.max_pairs, self.labels = model, max_pairs, model.labels
        self._pair_count = self._character_count = 0

    @property
    def vocabulary(self) -> AnyVocabulary:
        return self._model.vocabulary

    def predict(self, x: pd.DataFrame, verbose: int = 0) -> np.ndarray:
        self._add_workload(x)
        return self._model.predict(x, verbose=0)

    def predict_logits(self, x: pd.DataFrame) -> np.ndarray:
        self._add_workload(x)
        return self._model.predict_logits(x)

    def token_counts(self, pairs: pd.DataFrame) -> np.ndarray:
        return self._model.token_counts(pairs)

    def _add_workload(self, pairs: pd.DataFrame) -> None:
        self._pair_count += len(pairs)
        self._character_count += sum(int(pairs[side].str.len().sum()) for side in SIDES)
        check_workload(self._pair_count, self._character_count, self.max_pairs)
