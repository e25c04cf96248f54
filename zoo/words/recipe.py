"""Build the packaged embedding table: SNLI's training words that have a vector, then the most frequent other words.

Usage: python zoo/words/recipe.py VECTORS SNLI_TRAINING_FILE...
"""

import sys

from keras_nli import data
from keras_nli.text import embedding_table, normalization
from keras_nli.text.vectors import read_vectors
from keras_nli.text.vocabulary import Vocabulary


def is_latin_word(word: str) -> bool:
    """Return whether `word` has only Latin letters, punctuation and symbols. `model.adapt` adds other scripts."""
    return all(character < "\u0370" or "\u2000" <= character < "\u2200" for character in word)


vectors_path, *training_paths = sys.argv[1:]
texts = {text for path in training_paths for text in data.read(path)[["premise", "hypothesis"]].to_numpy().ravel()}
training_words = {token for text in texts for token in normalization.split_tokens(text)}
table_size = embedding_table.GENERAL_WORD_COUNT
words, rows = read_vectors(
    vectors_path,
    required_words=training_words,
    frequent_word_count=table_size,
    normalize=Vocabulary(()).normalize_token,
)

latin_indices = [index for index, word in enumerate(words) if is_latin_word(word)]
kept_indices = sorted(sorted(latin_indices, key=lambda index: words[index] not in training_words)[:table_size])
kept_words = [words[index] for index in kept_indices]
embedding_table.save_embedding_table(embedding_table.EMBEDDING_TABLE_PATH, kept_words, rows[kept_indices])
covered_count = len(training_words.intersection(kept_words))
print(f"{len(kept_words):,} words, including {covered_count:,} of the {len(training_words):,} training words")
