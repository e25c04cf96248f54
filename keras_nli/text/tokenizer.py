"""The word tokenizer, built from TensorFlow string operations so that it is exported with the model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from keras_nli.text import normalization, strings
from keras_nli.text.vocabulary import FIRST_BUCKET_ID, HASH_FACTORS, HASH_MODULUS, Vocabulary
from keras_nli.utils.types import Config

TOKENIZER_CHUNK_SIZE = 50_000  # texts per call, which bounds the memory of the intermediate tensors
_DELIMITER = "\x01"  # normalization deletes control characters, so splitting at this one loses no text


@keras.saving.register_keras_serializable(package="keras_nli")
class Tokenizer:
    """The in-graph equivalent of `Vocabulary.encode`. `encode(texts)` returns the concatenated ids and the lengths."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        replacements = normalization.get_character_replacements(vocabulary.keep_case) | {"`": "'"}
        self._character_table = strings.create_lookup_table(list(replacements), list(replacements.values()), _DELIMITER)
        ids = np.arange(vocabulary.first_word_id, vocabulary.size, dtype=np.int32)
        self._word_table = strings.create_lookup_table(tf.constant(vocabulary.words, tf.string), ids, 0)
        self.encode = tf.function(self._encode, [tf.TensorSpec((None,), tf.string)], autograph=False)

    @property
    def resources(self) -> list[tf.lookup.StaticHashTable]:
        """The lookup tables that a SavedModel must track to run `encode`."""
        return [self._character_table, self._word_table]

    def split_tokens(self, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the tokens of all `texts`, and the index of each token's text."""
        # Only characters that may have a replacement are isolated, so printable ASCII text requires one lookup.
        delimited_texts = tf.strings.regex_replace(texts, "[^ -_a-~]", rf"{_DELIMITER}\0{_DELIMITER}")
        segments, text_indices = strings.split_texts(delimited_texts, _DELIMITER)
        replacements = self._character_table.lookup(segments)
        segments = tf.where(replacements == _DELIMITER, segments, replacements)
        texts = tf.strings.unsorted_segment_join(segments, text_indices, tf.size(texts))
        if not self.vocabulary.keep_case:
            texts = tf.strings.lower(texts)
        # No token contains a space, so the expensive regular expressions run once per unique word.
        words, text_indices = strings.split_texts(texts, " ")
        unique_words, inverse_indices = tf.unique(words)
        unique_words = tf.strings.regex_replace(unique_words, normalization.NEGATION_PATTERN, r" \0")
        unique_words = tf.strings.regex_replace(unique_words, normalization.TOKEN_PATTERN, r" \0 ")
        tokens, word_indices = strings.split_texts(tf.gather(unique_words, inverse_indices), " ")
        return tokens, tf.gather(text_indices, word_indices)

    def _encode(self, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        tokens, text_indices = self.split_tokens(texts)
        if self.vocabulary.truncate:
            tokens, text_indices = strings.truncate_tokens(self.vocabulary.max_tokens, tokens, text_indices)
        ids = self._word_table.lookup(tokens)
        unknown_indices = tf.where(ids == 0)
        bucket_ids = self._hash_tokens(tf.gather_nd(tokens, unknown_indices))
        ids = tf.tensor_scatter_nd_update(ids, unknown_indices, bucket_ids)
        return strings.assemble_sentences(ids, text_indices, tf.size(texts))

    def _hash_tokens(self, tokens: tf.Tensor) -> tf.Tensor:
        row_splits, code_points = tf.raw_ops.UnicodeDecode(input=tokens, input_encoding="UTF-8")
        token_indices = tf.searchsorted(row_splits[1:], tf.range(row_splits[-1]), side="right")
        offsets = tf.range(row_splits[-1]) - tf.gather(row_splits, token_indices)
        factors = tf.gather(tf.constant(HASH_FACTORS, tf.int64), offsets % len(HASH_FACTORS))
        terms = tf.cast(code_points, tf.int64) * factors % HASH_MODULUS
        hashes = tf.math.unsorted_segment_sum(terms, token_indices, tf.size(tokens)) % HASH_MODULUS
        return FIRST_BUCKET_ID + tf.cast(hashes % self.vocabulary.buckets, tf.int32)

    def replace_limits(self, **limits: Any) -> Self:
        """Return a copy with a different `max_tokens` or `truncate`."""
        return type(self)(replace(self.vocabulary, **limits))

    def count_tokens(self, texts: Sequence[str]) -> Counter[str]:
        """Return the frequency of each token in `texts`."""
        frequencies: Counter[str] = Counter()
        for start in range(0, len(texts), TOKENIZER_CHUNK_SIZE):
            tokens, _, counts = tf.unique_with_counts(
                self.split_tokens(tf.constant(list(texts[start : start + TOKENIZER_CHUNK_SIZE])))[0]
            )
            frequencies.update(dict(zip(map(bytes.decode, tokens.numpy()), counts.numpy().tolist(), strict=True)))
        return frequencies

    def get_config(self) -> Config:
        return self.vocabulary.get_config()

    @classmethod
    def from_config(cls, config: Config) -> Self:
        return cls(Vocabulary.from_config(config))
