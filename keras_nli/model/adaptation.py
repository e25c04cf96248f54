"""`adapt`, which adds the training data's out-of-vocabulary words to a model."""

import logging
from collections.abc import Collection, Sequence
from typing import Self

import keras
import numpy as np

from keras_nli.model import data_adapter, graph_edits
from keras_nli.model.data_adapter import PairsLike
from keras_nli.model.new_words import find_new_words
from keras_nli.model.storage import StorableModel
from keras_nli.text.tokenizer import Tokenizer
from keras_nli.text.vectors import VectorSource, read_vectors
from keras_nli.text.vocabulary import DEFAULT_MIN_COUNT
from keras_nli.utils.validation import check_number

logger = logging.getLogger(__name__)

MAX_ADDED_WORDS = 50_000


class AdaptableModel(StorableModel):
    """The vocabulary methods of `NLIModel`."""

    vectors_source: VectorSource | None
    _adds_trainable_words = True

    def adapt(self, x: PairsLike, max_words: int = MAX_ADDED_WORDS, min_count: int = DEFAULT_MIN_COUNT) -> Self:
        """Add the out-of-vocabulary words of some pairs to the vocabulary, and reset the optimizer if there are any.

        A word that is in the model's `vectors` gets that vector. Other words get a trainable copy of their hash
        bucket's vector, except in the entries with a frozen encoder, which do not add them.

        Args:
            x: the pairs, as in `fit`.
            max_words: the maximum number of words to add, in order of frequency.
            min_count: the number of distinct premises, and of distinct sentences, that a word must occur with. A saved
                model contains its vocabulary in clear text, so a rarer word is added only if it is in `vectors`.

        Returns:
            This model.

        Example:
            >>> from keras_nli import zoo
            >>> model = zoo.get("sum_of_words").adapt([("A zorblax sleeps.", "It is awake.")], min_count=1)
            >>> model.vocabulary.words[-1]
            'zorblax'
        """
        check_number("min_count", min_count, integer=True)
        pairs = data_adapter.to_dataframe(x)
        self.record_trained_scripts(pairs)
        words, rare_words = self.select_new_words(pairs, max_words, min_count)
        if words:
            initial_size = self.tokenizer.vocabulary.size
            self.add_words(words, rare_words)
            if added_count := self.tokenizer.vocabulary.size - initial_size:
                logger.info("Added %d %s to the vocabulary.", added_count, "word" if added_count == 1 else "words")
        return self

    def select_new_words(
        self, x: PairsLike, max_words: int = MAX_ADDED_WORDS, min_count: int = DEFAULT_MIN_COUNT
    ) -> tuple[list[str], set[str]]:
        """Return the arguments that `adapt` passes to `add_words`. They depend only on the vocabulary."""
        if graph_edits.get_embedding(self.network) is None:
            return [], set()
        return find_new_words(self.tokenizer, data_adapter.to_dataframe(x), max_words, min_count)

    def add_words(self, words: Sequence[str], rare_words: Collection[str] = ()) -> Self:
        """Add out-of-vocabulary `words`. Those in `rare_words` are added only if they have a pretrained vector."""
        if not words:
            return self
        table_words, table_vectors = self._look_up_vectors(words)
        table_word_set = set(table_words)
        candidates = [word for word in words if word not in table_word_set and self._adds_trainable_words]
        frequent_words = [word for word in candidates if word not in rare_words]
        current_words = graph_edits.get_trainable_words(self.network, self.tokenizer.vocabulary)
        trainable_words = (*current_words, *frequent_words)

        previous_words = self._unfiltered_words.words if self._unfiltered_words else current_words
        unfiltered_words = tuple(dict.fromkeys([*previous_words, *candidates]))
        self._unfiltered_words = None if unfiltered_words == trainable_words else graph_edits.WordList(unfiltered_words)

        if table_words or frequent_words:
            is_reproducible = bool(table_words) and self._is_table_reproducible()
            self._set_trainable_words(trainable_words, table_words, table_vectors)
            if is_reproducible:
                self.record_table_source()
        return self

    def _look_up_vectors(self, words: Sequence[str]) -> tuple[Sequence[str], np.ndarray | None]:
        """Return those of `words` that have a pretrained vector, and these vectors."""
        if (source := self._get_vectors_source(words)) is None:
            return (), None
        return read_vectors(
            source,
            required_words=set(words),
            frequent_word_count=0,
            normalize=self.tokenizer.vocabulary.normalize_token,
        )

    def _get_vectors_source(self, words: Sequence[str]) -> VectorSource | None:
        return self.vectors_source

    def _set_trainable_words(
        self, words: Sequence[str], table_words: Sequence[str] = (), table_vectors: np.ndarray | None = None
    ) -> None:
        """Replace the words that have trainable vectors, and append `table_words` to the embedding table."""
        old_vocabulary = self.tokenizer.vocabulary
        vocabulary = graph_edits.extend_vocabulary(self.network, old_vocabulary, table_words, words)
        token_ids = [old_vocabulary.word_ids.get(word) or old_vocabulary.hash_to_bucket(word) for word in words]
        network = graph_edits.extend_embedding(self.network, table_vectors if table_words else None, token_ids)
        self._set_components(Tokenizer(vocabulary), network)
        self.recompile()

    def _set_components(self, tokenizer: Tokenizer, network: keras.Model) -> None:
        raise NotImplementedError
