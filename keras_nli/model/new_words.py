"""Selection of the out-of-vocabulary tokens that `adapt` adds."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import tensorflow as tf

from keras_nli.text.ids import SIDES
from keras_nli.text.tokenizer import TOKENIZER_CHUNK_SIZE, Tokenizer


@dataclass
class _Contexts:
    """The distinct sentences that contain a token, and the distinct premises of their pairs."""

    sentences: set[str] = field(default_factory=set)
    premises: set[str] = field(default_factory=set)

    @property
    def count(self) -> int:
        return min(len(self.sentences), len(self.premises))


def find_new_words(
    tokenizer: Tokenizer, pairs: pd.DataFrame, max_words: int, min_count: int
) -> tuple[list[str], set[str]]:
    """Return the `max_words` most frequent out-of-vocabulary tokens, and those with under `min_count` contexts.

    A premise is one context together with all its hypotheses, and so is a sentence that is repeated in several pairs.
    Counting occurrences instead would count one confidential message with three hypotheses three times.
    """
    frequencies: Counter[str] = Counter()
    contexts: defaultdict[str, _Contexts] = defaultdict(_Contexts)
    for start in range(0, len(pairs), TOKENIZER_CHUNK_SIZE):
        premises, hypotheses = (pairs[side].array[start : start + TOKENIZER_CHUNK_SIZE].tolist() for side in SIDES)
        for texts in (premises, hypotheses):
            for token, rows in _locate_unknown_tokens(tokenizer, texts).items():
                frequencies[token] += len(rows)
                for row in rows:
                    if contexts[token].count >= min_count:
                        break
                    contexts[token].sentences.add(_normalize_sentence(texts[row]))
                    contexts[token].premises.add(_normalize_sentence(premises[row]))
    words = sorted(frequencies, key=lambda word: (-frequencies[word], word))[:max_words]
    return words, {word for word in words if contexts[word].count < min_count}


def _locate_unknown_tokens(tokenizer: Tokenizer, texts: list[str]) -> dict[str, np.ndarray]:
    """Return, for each out-of-vocabulary token, the index in `texts` of each of its occurrences."""
    tokens, text_indices = tokenizer.split_tokens(tf.constant(texts, tf.string))
    unique_tokens, token_indices, counts = tf.unique_with_counts(tokens)
    sorted_rows, ends = text_indices.numpy()[np.argsort(token_indices, kind="stable")], np.cumsum(counts)
    spans = zip((token.decode() for token in unique_tokens.numpy()), ends - counts.numpy(), ends, strict=True)
    return {token: sorted_rows[start:end] for token, start, end in spans if token not in tokenizer.vocabulary.word_ids}


def _normalize_sentence(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
