"""A teacher's probabilities, cached on disk so that no pair is scored twice."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from keras_nli import data
from keras_nli.model import NLIModel
from keras_nli.onnx import OnnxModel
from keras_nli.predictor import Predictor
from keras_nli.text.blank import find_blank_pairs
from keras_nli.text.ids import SIDES
from keras_nli.utils import console
from keras_nli.utils.atomic import atomic_write
from keras_nli.utils.errors import ConfigurationError, StorageError
from keras_nli.utils.hashing import hash_arrays

CHUNK_SIZE = 4096  # pairs per cache file, which bounds the number of pairs to rescore after an interruption


def hash_pair_text(pairs: pd.DataFrame) -> str:
    starts = range(0, len(pairs), CHUNK_SIZE)
    chunks = (
        json.dumps([pairs[side].array[start : start + CHUNK_SIZE].tolist() for side in SIDES]) for start in starts
    )
    return hash_arrays(*map(hash_arrays, chunks))


class Teacher:
    """Maps the predictions of a Keras or ONNX `model` to the student's `labels`.

    A cache file is named by hashes of the teacher's weights and the pairs' text, so runs can share `cache_directory`.
    """

    def __init__(self, model: Predictor, labels: Sequence[str], cache_directory: Path) -> None:
        self.model, self._labels, self._cache_directory = model, tuple(labels), cache_directory
        self.previous_identity: str | None = None  # the `identity` whose cache files take precedence
        indices = data.map_label_indices(model.labels, labels) or []
        if len(set(indices)) < len(labels):
            raise ConfigurationError(
                f"The teacher's labels ({', '.join(model.labels)}) are not the student's ({', '.join(labels)}). "
                "Create the student with labels=teacher.labels, or first fine-tune the teacher on your labels."
            )
        self._label_matrix = np.eye(len(labels), dtype=np.float32)[indices]
        if isinstance(model, OnnxModel):
            self.identity = hash_arrays(np.fromfile(model.path, np.uint8))
        else:
            assert isinstance(model, NLIModel)
            settings = json.dumps([list(model.labels), model.tokenizer.get_config()])
            self.identity = hash_arrays(settings, *(weight.numpy() for weight in model.network.weights))

    def predict_probabilities(self, pairs: pd.DataFrame) -> np.ndarray:
        probabilities = np.empty((len(pairs), len(self._labels)), np.float32)
        with console.open_progress_bar("Teacher") as update_progress_bar:
            for start in range(0, len(pairs), CHUNK_SIZE):
                update_progress_bar(start, len(pairs), "")
                rows = slice(start, start + CHUNK_SIZE)
                probabilities[rows] = self._predict_chunk(pairs.iloc[rows]) @ self._label_matrix
        return probabilities

    def label_pairs(self, pairs: pd.DataFrame) -> pd.DataFrame:
        """Return `pairs` with the teacher's most probable label as the label column."""
        return pairs.assign(label=np.array(self._labels)[self.predict_probabilities(pairs).argmax(axis=1)])

    def _predict_chunk(self, pairs: pd.DataFrame) -> np.ndarray:
        suffix = f"-{hash_pair_text(pairs)}.npy"
        path = self._cache_directory / f"{self.previous_identity}{suffix}"
        path = path if path.exists() else self._cache_directory / f"{self.identity}{suffix}"
        if not path.exists():
            probabilities = self.model.predict_nonblank(pairs)
            probabilities[find_blank_pairs(pairs)] = 1 / len(self.model.labels)
            with atomic_write(path) as temporary_path:
                np.save(temporary_path, probabilities)
        try:
            return np.load(path)
        except (ValueError, EOFError) as error:
            raise StorageError(f"{path} is damaged. Delete it, and its pairs will be scored again.") from error
