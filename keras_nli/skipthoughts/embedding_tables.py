"""The embedding tables of the skip-thought entries."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from keras_nli.skipthoughts.model import SkipThoughts
from keras_nli.text import embedding_table
from keras_nli.text.vectors import VectorSource, read_vectors
from keras_nli.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from keras_nli.model.transfer import VectorLookup


class EmbeddingTable(NamedTuple):
    vocabulary: Vocabulary
    table: np.ndarray
    lookup: "VectorLookup | None" = None  # returns the rows of out-of-vocabulary words


def build_cosine_table(vectors: VectorSource | None) -> EmbeddingTable:
    """Return the table for cosine features, in which out-of-vocabulary words have a zero vector."""
    vocabulary, table = embedding_table.load_embedding_table(Vocabulary((), buckets=1), vectors)
    table[: vocabulary.first_word_id] = 0
    if vectors is None:
        return EmbeddingTable(vocabulary, table)

    def look_up_words(words: Sequence[str]) -> tuple[Sequence[str], np.ndarray]:
        return read_vectors(vectors, required_words=words, frequent_word_count=0, normalize=vocabulary.normalize_token)

    return EmbeddingTable(vocabulary, table, look_up_words)


def build_encoder_table(encoder: SkipThoughts, vectors: VectorSource | None) -> EmbeddingTable:
    """Return the table of `encoder`, expanded with the words of `vectors`."""
    if vectors is None:
        return EmbeddingTable(encoder.vocabulary, encoder.table)

    def look_up_words(words: Sequence[str]) -> tuple[Sequence[str], np.ndarray]:
        model = encoder.expand(vectors, words, frequent_word_count=0)
        return model.vocabulary.words[len(encoder.vocabulary.words) :], model.table[len(encoder.table) :]

    expanded_encoder = encoder.expand(vectors)
    return EmbeddingTable(expanded_encoder.vocabulary, expanded_encoder.table, look_up_words)


def build_joint_table(encoder: SkipThoughts, vectors: VectorSource | None) -> EmbeddingTable:
    """Return the columns of the encoder's table followed by those of the cosine table, for the words of both.

    If both are the packaged table, it is returned once.
    """
    if vectors is None and encoder.packaged_word_count:
        return EmbeddingTable(encoder.vocabulary, encoder.table)
    vocabulary = encoder.vocabulary
    cosine_vocabulary, cosine_table, look_up_cosine_words = build_cosine_table(vectors)
    cosine_vectors = dict(zip(cosine_vocabulary.words, cosine_table[cosine_vocabulary.first_word_id :], strict=True))
    zero_vector = cosine_table[0]

    def build_rows(words: Sequence[str]) -> np.ndarray:
        encoder_rows = encoder.table[
            [vocabulary.word_ids.get(word) or vocabulary.hash_to_bucket(word) for word in words]
        ]
        cosine_rows = np.array([cosine_vectors.get(word.casefold(), zero_vector) for word in words], np.float32)
        return np.hstack([encoder_rows, cosine_rows.reshape(len(words), len(zero_vector))])

    def load_cosine_vectors(words: Sequence[str]) -> None:
        missing_words = [word for word in map(str.casefold, words) if word not in cosine_vectors]
        if look_up_cosine_words and missing_words:
            cosine_vectors.update(zip(*look_up_cosine_words(missing_words), strict=True))

    def look_up_words(words: Sequence[str]) -> tuple[Sequence[str], np.ndarray]:
        load_cosine_vectors(words)
        matches = [word for word in words if word.casefold() in cosine_vectors]
        return matches, build_rows(matches)

    load_cosine_vectors(vocabulary.words)
    all_words = (*vocabulary.words, *vocabulary.find_missing_words(cosine_vectors))
    reserved_rows = np.pad(encoder.table[: vocabulary.first_word_id], [(0, 0), (0, len(zero_vector))])
    table = np.concatenate([reserved_rows, build_rows(all_words)])
    return EmbeddingTable(replace(vocabulary, words=all_words), table, None if vectors is None else look_up_words)
