"""A cache of the preprocessing that trials have in common: word vectors, added words and tokenized pairs."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from keras_nli.model import NLIModel
from keras_nli.model.data_adapter import PairsLike, to_dataframe
from keras_nli.text.batching import TokenizedPairs
from keras_nli.text.embedding_table import GENERAL_WORD_COUNT
from keras_nli.text.ids import SIDES
from keras_nli.text.tokenizer import Tokenizer
from keras_nli.text.vectors import InMemoryVectors, read_vectors
from keras_nli.text.vocabulary import Vocabulary
from keras_nli.utils.errors import ConfigurationError
from keras_nli.utils.hashing import hash_arrays, hash_tables
from keras_nli.utils.types import Config


class PreprocessingCache:
    """The arguments are those of `ZooHyperModel`."""

    def __init__(self, vectors: object, vocabulary_from: PairsLike | None, min_count: int) -> None:
        self.vector_sources = _index_vector_sources(vectors)
        self._vocabulary_pairs = None if vocabulary_from is None else to_dataframe(vocabulary_from)
        self._min_count = min_count
        self._vectors: dict[tuple[str, bool], InMemoryVectors] = {}
        self._new_words: dict[str, tuple[list[str], set[str]]] = {}
        self._tokenized_pairs: dict[tuple[str, str], TokenizedPairs] = {}

    def load_vectors(self, name: str, keep_case: bool) -> InMemoryVectors:
        """Return the rows of the source `name` that `zoo.get` and `adapt` would read."""
        if (name, keep_case) not in self._vectors:
            # The vocabulary only splits text, but TensorFlow rejects an empty lookup table.
            vocabulary, required_words = Vocabulary(("word",), keep_case=keep_case), set()
            if self._vocabulary_pairs is not None:
                texts: Any = pd.concat([self._vocabulary_pairs[side] for side in SIDES]).array
                required_words = set(Tokenizer(vocabulary).count_tokens(texts))
            words, rows = read_vectors(
                self.vector_sources[name],
                required_words=required_words,
                frequent_word_count=GENERAL_WORD_COUNT,
                normalize=vocabulary.normalize_token,
            )
            self._vectors[name, keep_case] = InMemoryVectors(words, rows)
        return self._vectors[name, keep_case]

    def adapt_model(self, model: NLIModel) -> None:
        if self._vocabulary_pairs is None:
            return
        key = _hash_tokenizer(model)
        if key not in self._new_words:
            self._new_words[key] = model.select_new_words(self._vocabulary_pairs, min_count=self._min_count)
        model.record_trained_scripts(self._vocabulary_pairs)
        model.add_words(*self._new_words[key])

    def tokenize_pairs(self, model: NLIModel, x: PairsLike) -> TokenizedPairs:
        pairs = to_dataframe(x)
        # Keyed by content, because a caller can modify a DataFrame in place between two searches.
        key = _hash_tokenizer(model), hash_tables(pairs[list(SIDES)])
        if key not in self._tokenized_pairs:
            self._tokenized_pairs[key] = model.tokenize(pairs)
        return replace(self._tokenized_pairs[key], pairs=pairs)

    def get_identity(self) -> Config:
        sources = (self.load_vectors(name, keep_case=False) for name in self.vector_sources)
        return {
            "vectors": [hash_arrays(" ".join(source.index_to_key), source.vectors) for source in sources],
            "vocabulary": None if self._vocabulary_pairs is None else hash_tables(self._vocabulary_pairs[list(SIDES)]),
        }


def _hash_tokenizer(model: NLIModel) -> str:
    return hash_arrays(json.dumps(model.tokenizer.get_config()))


def _index_vector_sources(vectors: object) -> dict[str, Any]:
    if vectors is None or isinstance(vectors, Mapping):
        return dict(vectors or {})
    if not isinstance(vectors, list | tuple):
        return {os.fspath(vectors) if isinstance(vectors, str | os.PathLike) else "in_memory": vectors}
    if not all(isinstance(source, str | os.PathLike) for source in vectors):
        raise ConfigurationError(
            'A list in `vectors` must contain only paths. Name in-memory ones: vectors={"news": ..., "web": ...}.'
        )
    return {os.fspath(source): source for source in vectors}
