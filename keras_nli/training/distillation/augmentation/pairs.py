"""The strategies that derive a new pair from existing pairs."""

from collections.abc import Mapping
from random import Random

import numpy as np
import pandas as pd

from keras_nli.text.vocabulary import Vocabulary
from keras_nli.training.distillation.augmentation import edits, neighbors
from keras_nli.training.distillation.augmentation.edits import Words

# Each strategy is the augmenter's method of that name, prefixed with an underscore.
STRATEGY_WEIGHTS = {
    "match_by_premise": 0.24,  # a premise with the hypothesis of a similar premise
    "match_by_hypothesis": 0.20,  # a premise with a hypothesis similar to its original one
    "match_same_side": 0.08,  # two similar premises, or two similar hypotheses
    "swap_sides": 0.02,
    "edit_one_side": 0.20,
    "substitute_on_both_sides": 0.10,
    "edit_copy": 0.16,  # a sentence with an edited copy of itself
}
SENTENCE_NEIGHBOR_COUNT, WORD_NEIGHBOR_COUNT, SUBSTITUTE_VOCABULARY_SIZE = 32, 10, 25_000
_PREMISE, _HYPOTHESIS = 0, 1

WordPair = tuple[Words, Words]


class PairAugmenter:
    """Generates unlabeled pairs from `pairs`. Similarity is the cosine in `table`, the embeddings of `vocabulary`."""

    def __init__(self, pairs: pd.DataFrame, vocabulary: Vocabulary, table: np.ndarray) -> None:
        self._sentences = [pairs["premise"].tolist(), pairs["hypothesis"].tolist()]
        self._word_ids, self._word_vectors = vocabulary.word_ids, neighbors.normalize_rows(table)
        token_ids = [list(map(vocabulary.encode, texts)) for texts in self._sentences]
        self._neighbor_rows = [
            neighbors.build_neighbor_graph(neighbors.embed_sentences(side_ids, table), SENTENCE_NEIGHBOR_COUNT)
            for side_ids in token_ids
        ]

        word_indices = np.unique(np.concatenate(token_ids[0] + token_ids[1])) - vocabulary.first_word_id
        words = [vocabulary.words[index] for index in word_indices if index >= 0]
        candidates = list(filter(str.isalpha, vocabulary.words[:SUBSTITUTE_VOCABULARY_SIZE])) or list(vocabulary.words)
        neighbor_indices = neighbors.find_neighbors(
            self._embed_words(words), self._embed_words(candidates), WORD_NEIGHBOR_COUNT
        )
        self._replacements = {
            word: [candidates[index] for index in indices if candidates[index] != word]
            for word, indices in zip(words, neighbor_indices.tolist(), strict=True)
            if word.isalpha()
        }

    def generate_pairs(
        self, pair_count: int, seed: int = 0, strategy_weights: Mapping[str, float] = STRATEGY_WEIGHTS
    ) -> pd.DataFrame:
        """Return at most `pair_count` distinct pairs, with the columns `premise`, `hypothesis` and `strategy`."""
        random, strategy_by_pair = Random(seed), {}
        for strategy in random.choices(list(strategy_weights), list(strategy_weights.values()), k=pair_count):
            row = random.randrange(len(self._sentences[_PREMISE]))
            premise, hypothesis = getattr(self, f"_{strategy}")(row, random)
            strategy_by_pair[edits.join_words(premise), edits.join_words(hypothesis)] = strategy
        records = [(*pair, strategy) for pair, strategy in strategy_by_pair.items()]
        return pd.DataFrame(records, columns=["premise", "hypothesis", "strategy"], dtype="str")

    def _embed_words(self, words: Words) -> np.ndarray:
        return self._word_vectors[[self._word_ids[word] for word in words]]

    def _get_words(self, side: int, row: int) -> Words:
        return edits.split_words(self._sentences[side][row])

    def _sample_neighbor(self, side: int, row: int, random: Random) -> int:
        return self._neighbor_rows[side][row, random.randrange(self._neighbor_rows[side].shape[1])]

    def _match_by_premise(self, row: int, random: Random) -> WordPair:
        hypothesis = self._get_words(_HYPOTHESIS, self._sample_neighbor(_PREMISE, row, random))
        return self._align_words(self._get_words(_PREMISE, row), hypothesis, random)

    def _match_by_hypothesis(self, row: int, random: Random) -> WordPair:
        hypothesis = self._get_words(_HYPOTHESIS, self._sample_neighbor(_HYPOTHESIS, row, random))
        return self._align_words(self._get_words(_PREMISE, row), hypothesis, random)

    def _match_same_side(self, row: int, random: Random) -> WordPair:
        side = random.randrange(2)
        neighbor = self._get_words(side, self._sample_neighbor(side, row, random))
        return self._align_words(self._get_words(side, row), neighbor, random)

    def _swap_sides(self, row: int, random: Random) -> WordPair:
        return self._get_words(_HYPOTHESIS, row), self._get_words(_PREMISE, row)

    def _edit_one_side(self, row: int, random: Random) -> WordPair:
        premise, hypothesis = self._get_words(_PREMISE, row), self._get_words(_HYPOTHESIS, row)
        if random.random() < 0.3:
            return self._apply_edits(premise, row, random.randint(1, 3), random), hypothesis
        return premise, self._apply_edits(hypothesis, row, random.randint(1, 2), random)

    def _substitute_on_both_sides(self, row: int, random: Random) -> WordPair:
        premise, hypothesis = self._get_words(_PREMISE, row), self._get_words(_HYPOTHESIS, row)
        content_words = [word for word in hypothesis if word.lower() not in edits.FUNCTION_WORDS]
        selected_words = random.sample(content_words, min(len(content_words), random.randint(1, 3)))
        substitutes = {word: edits.sample_substitute(word, self._replacements, random) for word in selected_words}
        return [substitutes.get(word, word) for word in premise], [substitutes.get(word, word) for word in hypothesis]

    def _edit_copy(self, row: int, random: Random) -> WordPair:
        original_words = edited_words = self._get_words(_HYPOTHESIS if random.random() < 0.3 else _PREMISE, row)
        for _ in range(random.randint(0, len(original_words) // 6)):
            edited_words = edits.delete_words(edited_words, random)
        edited_words = self._apply_edits(edited_words, row, random.choice((1, 1, 2, 2, 3, 4)), random)
        return (edited_words, original_words) if random.random() < 0.15 else (original_words, edited_words)

    def _apply_edits(self, words: Words, row: int, edit_count: int, random: Random) -> Words:
        for _ in range(edit_count):
            random_value = random.random()
            if random_value < 0.48:
                words = edits.replace_word(words, self._replacements, random)
            elif random_value < 0.63:
                words = edits.delete_words(words, random)
            elif random_value < 0.74:
                words = edits.toggle_negation(words, random)
            elif random_value < 0.91:
                source_words = self._get_words(_HYPOTHESIS, self._sample_neighbor(_HYPOTHESIS, row, random))
                words = edits.insert_words(words, source_words, random)
            else:
                words = edits.reorder_words(words, random)
        return words

    def _align_words(self, premise: Words, hypothesis: Words, random: Random) -> WordPair:
        """With probability 0.5, replace words of `hypothesis` with similar words of `premise`.

        Without this replacement, teachers label most pairs of sentences from different rows as contradictions.
        """
        premise_words, hypothesis_words = (
            [word for word in side if word.lower() in self._word_ids and word.lower() not in edits.FUNCTION_WORDS]
            for side in (premise, hypothesis)
        )
        if random.random() < 0.5 or not (premise_words and hypothesis_words):
            return premise, hypothesis
        premise_vectors, hypothesis_vectors = (
            self._embed_words([word.lower() for word in side]) for side in (premise_words, hypothesis_words)
        )
        cosines = hypothesis_vectors @ premise_vectors.T
        substitutes = {
            word: premise_words[index].lower()
            for word, index, cosine in zip(hypothesis_words, cosines.argmax(axis=1), cosines.max(axis=1), strict=True)
            if cosine > 0.55 and premise_words[index] not in hypothesis and random.random() < 0.8
        }
        return premise, [substitutes.get(word, word) for word in hypothesis]
