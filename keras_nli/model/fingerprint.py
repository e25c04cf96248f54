"""The vocabulary and label order that a weights file was trained with, stored in the file and checked on loading."""

import hashlib
import json
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self, TypeAlias

import keras
import numpy as np

from keras_nli import data
from keras_nli.layers import Classifier
from keras_nli.utils.errors import StorageError

_STORE_KEY = "fingerprint"
# The tokenizer settings that determine token ids. Stored files hold their hash, so this list must not change.
_ID_SETTINGS = ("words", "buckets", "keep_case", "definition")

VariableStore: TypeAlias = Any  # the dict-like object that Keras passes to `save_own_variables`


@dataclass(frozen=True)
class Fingerprint:
    """`unit_labels` has the label of each column of the head's kernel, or is empty if they are unknown."""

    vocabulary_hash: str
    unit_labels: list[str]

    @classmethod
    def from_model(cls, tokenizer_config: Mapping[str, Any], head: Classifier, labels: Sequence[str]) -> Self:
        unit_labels = {unit: label for label, units in zip(labels, head.class_groups, strict=True) for unit in units}
        return cls(
            hash_vocabulary(tokenizer_config), [data.label_key(unit_labels[unit]) for unit in sorted(unit_labels)]
        )

    @classmethod
    def from_store(cls, store: VariableStore) -> Self | None:
        """Return the fingerprint in a Keras variable store, or None if the file predates fingerprints."""
        if _STORE_KEY not in set(store.keys()):
            return None
        return cls(**json.loads(np.asarray(store[_STORE_KEY]).tobytes()))

    @classmethod
    def from_file(cls, path: Path) -> Self | None:
        """Return the fingerprint of a weights file or a `.keras` file, without loading any weight."""
        reader = _FingerprintReader()
        reader.built = True
        reader.load_weights(path)
        if reader.encoded_fingerprint is not None:
            return cls.from_store({_STORE_KEY: reader.encoded_fingerprint})
        if path.suffix == ".keras" and path.is_file():
            with zipfile.ZipFile(path) as archive:
                if tokenizer := json.loads(archive.read("config.json"))["config"].get("tokenizer"):
                    return cls(hash_vocabulary(tokenizer["config"]), [])
        return None

    def write_to_store(self, store: VariableStore) -> None:
        store[_STORE_KEY] = np.frombuffer(json.dumps(asdict(self)).encode(), np.uint8)

    def check_vocabulary(self, expected: Self, source: str) -> None:
        if self.vocabulary_hash != expected.vocabulary_hash:
            raise StorageError(
                f"{source} was saved with another vocabulary, so its token ids denote other words. Create the model "
                "with the same vectors and adapt it to the same pairs, or use model.save and keras_nli.load."
            )

    def check_labels(self, expected: Self, source: str) -> None:
        if len(self.unit_labels) != len(expected.unit_labels):
            return  # either unknown, or a shape mismatch that Keras reports
        for stored_label, label in zip(self.unit_labels, expected.unit_labels, strict=True):
            # A two-way head is a three-way head whose neutral and contradiction units are summed.
            is_merged = {stored_label, label} in ({"not_entailment", "neutral"}, {"not_entailment", "contradiction"})
            if stored_label != label and not is_merged:
                raise StorageError(
                    f"{source} has a head for the labels {self.unit_labels}, but this model's head is for "
                    f"{expected.unit_labels}. Create the model with the same labels in the same order."
                )


class _FingerprintReader(keras.Model):
    """A model without layers, through which Keras reads the root variables of any of its weights formats."""

    encoded_fingerprint: np.ndarray | None = None

    def load_own_variables(self, store: VariableStore) -> None:
        if _STORE_KEY in set(store.keys()):
            self.encoded_fingerprint = np.asarray(store[_STORE_KEY])


def hash_vocabulary(tokenizer_config: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps([tokenizer_config.get(name) for name in _ID_SETTINGS]).encode()).hexdigest()
