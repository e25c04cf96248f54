"""A checkpoint's tokenizer as a graph, so that a SavedModel requires only TensorFlow."""

from dataclasses import replace
from typing import Any, Self

import tensorflow as tf

from keras_nli.layers.base import register_serializable
from keras_nli.text import strings
from keras_nli.text.subwords import SubwordVocabulary
from keras_nli.transformer.tokenization.byte_pairs import BytePairs
from keras_nli.transformer.tokenization.unigram import Unigram
from keras_nli.transformer.tokenization.word_pieces import WordPieces
from keras_nli.utils.errors import ConfigurationError
from keras_nli.utils.types import Config


def _create_algorithm(definition: Config, max_tokens: int) -> BytePairs | Unigram | WordPieces:
    match definition["model"]["type"]:
        case "BPE":
            return BytePairs(definition, max_tokens)
        case "Unigram":
            return Unigram(definition, max_tokens)
        case _:
            return WordPieces(definition)


@register_serializable
class SubwordTokenizer:
    """The graph for a `SubwordVocabulary`, with the interface of `text.tokenizer.Tokenizer`.

    `encode` maps a vector of texts to their concatenated token ids and the token count of each text.
    """

    def __init__(self, vocabulary: SubwordVocabulary) -> None:
        self.vocabulary = vocabulary
        self._algorithm = _create_algorithm(vocabulary.parse_definition(), vocabulary.max_tokens)
        self.resources = self._algorithm.resources
        self.encode = tf.function(self._encode_texts, [tf.TensorSpec((None,), tf.string)], autograph=False)

    def _encode_texts(self, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        words, text_indices = self._algorithm.split_words(texts)
        unique_words, inverse_indices = tf.unique(words)
        token_ids, word_indices = self._algorithm.encode_words(unique_words)
        token_counts = tf.math.unsorted_segment_sum(tf.ones_like(word_indices), word_indices, tf.size(unique_words))
        ends, token_counts = (tf.gather(values, inverse_indices) for values in (tf.cumsum(token_counts), token_counts))
        token_ids = tf.gather(token_ids, tf.ragged.range(ends - token_counts, ends).values)
        tokens = strings.truncate_tokens(
            self.vocabulary.max_tokens, token_ids + 1, tf.repeat(text_indices, token_counts)
        )
        return strings.assemble_sentences(*tokens, tf.size(texts))

    def replace_limits(self, **limits: Any) -> Self:
        """Return a copy with another value of `truncate`."""
        if limits.get("max_tokens", self.vocabulary.max_tokens) != self.vocabulary.max_tokens:
            raise ConfigurationError(
                f"This model's network is built for max_tokens={self.vocabulary.max_tokens}. Set `max_tokens` in "
                f"zoo.get instead. Received: max_tokens={limits['max_tokens']!r}."
            )
        return type(self)(replace(self.vocabulary, **limits))

    def get_config(self) -> Config:
        return self.vocabulary.get_config()

    @classmethod
    def from_config(cls, config: Config) -> Self:
        return cls(SubwordVocabulary.from_config(config))
