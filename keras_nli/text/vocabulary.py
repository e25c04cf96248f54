"""The mapping from tokens to ids and to initial embeddings."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from keras_nli.text import normalization
from keras_nli.utils.errors import ConfigurationError
from keras_nli.utils.types import Config
from keras_nli.utils.validation import check_flag

PADDING_ID, START_ID, FIRST_BUCKET_ID = 0, 1, 2
MAX_TOKENS = 2048
DEFAULT_MIN_COUNT = 2  # a token enters the vocabulary only if it occurs in this number of distinct contexts
HASH_MODULUS = 2**31 - 1
# The hash of an out-of-vocabulary token is the sum of its code points, weighted cyclically by these factors.
HASH_FACTORS = tuple(pow(48271, 7 * (index + 3), HASH_MODULUS) for index in range(16))


@dataclass(frozen=True)
class Vocabulary:
    """The token ids, in order: padding, the start token, `buckets` hash buckets for unknown tokens, and `words`."""

    words: tuple[str, ...]
    buckets: int = 4096
    keep_case: bool = False
    max_tokens: int = MAX_TOKENS
    truncate: bool = False

    def __post_init__(self) -> None:
        # Stricter than `check_number`, because a NumPy integer is not JSON-serializable.
        if type(self.max_tokens) is not int or self.max_tokens < 1:
            raise ConfigurationError(f"`max_tokens` must be an int >= 1. Received: max_tokens={self.max_tokens!r}.")
        check_flag("truncate", self.truncate)

    @property
    def first_word_id(self) -> int:
        return FIRST_BUCKET_ID + self.buckets

    @property
    def size(self) -> int:
        return self.first_word_id + len(self.words)

    @cached_property
    def word_ids(self) -> dict[str, int]:
        return dict(zip(self.words, range(self.first_word_id, self.size), strict=True))

    def hash_to_bucket(self, token: str) -> int:
        """Return the id of the hash bucket that represents `token` if it is not in `words`."""
        token_hash = sum(
            ord(character) * HASH_FACTORS[index % len(HASH_FACTORS)] % HASH_MODULUS
            for index, character in enumerate(token)
        )
        return FIRST_BUCKET_ID + token_hash % HASH_MODULUS % self.buckets

    def encode(self, text: str) -> list[int]:
        """Return `START_ID` and the token ids of `text`. Without `truncate`, the caller must enforce `max_tokens`."""
        tokens = normalization.split_tokens(text, self.keep_case)[: self.max_tokens if self.truncate else None]
        return [START_ID, *(self.word_ids.get(token) or self.hash_to_bucket(token) for token in tokens)]

    def tokenize(self, text: str) -> list[str]:
        """Return the first `max_tokens` tokens of `text`, without the start token."""
        return normalization.split_tokens(text, self.keep_case)[: self.max_tokens]

    def count_limited_tokens(
        self, premise_lengths: np.ndarray, hypothesis_lengths: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return the token counts that `max_tokens` applies to, by subject. The lengths may also be tensors."""
        return {"premise": premise_lengths - 1, "hypothesis": hypothesis_lengths - 1}

    def format_length_error(self, subject: str, token_count: int | str) -> str:
        return (
            f"{subject} has {token_count} tokens, over the limit of {self.max_tokens} (`max_tokens`). "
            "Shorten it, or build the model with truncate=True (--set truncate=true)."
        )

    def build_embedding_table(self, word_vectors: np.ndarray) -> np.ndarray:
        """Return an embedding table: zeros for padding, seeded random rows of matching scale, then `word_vectors`."""
        # RandomState, unlike default_rng, guarantees the same sequence in every version of NumPy.
        reserved_rows = np.random.RandomState(0).standard_normal((self.first_word_id, word_vectors.shape[1]))
        reserved_rows *= word_vectors[:10_000].std(dtype=np.float64)
        reserved_rows[PADDING_ID] = 0
        return np.concatenate([reserved_rows, word_vectors], dtype=np.float32)

    def normalize_token(self, word: str) -> str | None:
        """Return the normalized form of `word`, or None if it is not exactly one token."""
        tokens = normalization.split_tokens(word, self.keep_case)
        return tokens[0] if len(tokens) == 1 else None

    def has_word(self, word: str) -> bool:
        """Return whether `word` is tokenized without an out-of-vocabulary token."""
        return all(token in self.word_ids for token in normalization.split_tokens(word, self.keep_case))

    def find_missing_words(self, tokens: Iterable[str]) -> list[str]:
        return [token for token in tokens if token not in self.word_ids]

    def get_config(self) -> Config:
        return {field.name: getattr(self, field.name) for field in fields(self)} | {"words": " ".join(self.words)}

    @classmethod
    def from_config(cls, config: Config) -> Self:
        return replace(cls(**config), words=tuple(filter(None, config["words"].split(" "))))
