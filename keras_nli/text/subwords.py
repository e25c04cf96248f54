"""The subword vocabulary of a transformer checkpoint. It tokenizes without TensorFlow, for ONNX inference."""

import json
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from keras_nli.text.vocabulary import START_ID
from keras_nli.utils.optional_imports import import_optional
from keras_nli.utils.types import Config
from keras_nli.utils.validation import check_flag

if TYPE_CHECKING:
    import tokenizers

# In-graph byte-pair merging is quadratic in the word length, so longer words are split into chunks of this many bytes.
MAX_WORD_LENGTH = 1024
# Unigram segmentation takes one loop iteration per character, so longer words are split after this many characters.
MAX_UNIGRAM_WORD_LENGTH = 16_384
_MAX_WORD_LENGTHS = {"BPE": MAX_WORD_LENGTH, "Unigram": MAX_UNIGRAM_WORD_LENGTH}
_UNIGRAM_SPECIAL_TOKENS = ("[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]")


@dataclass(frozen=True)
class SubwordVocabulary:
    """Token ids are the checkpoint's plus 1, since 0 is padding. `JoinPair` skips each sentence's `START_ID`.

    Args:
        definition: JSON in the format of the `tokenizers` library. It adds no special tokens, and tokenizes "</s>" in
            a sentence as ordinary text.
        markers: the number of special tokens that `JoinPair` adds to a pair. They count toward `max_tokens`.
        max_tokens: the token limit for a pair.
        truncate: whether `JoinPair` truncates a longer pair. Otherwise the pair is rejected.
    """

    definition: str
    markers: int
    max_tokens: int
    truncate: bool

    def __post_init__(self) -> None:
        check_flag("truncate", self.truncate)

    def parse_definition(self) -> Config:
        """Return `definition` as a dictionary in which no text matches a special token."""
        definition = json.loads(self.definition)
        if definition["model"]["type"] == "Unigram":
            for entry in definition["model"]["vocab"]:
                if entry[0] in _UNIGRAM_SPECIAL_TOKENS:
                    entry[0] = f" {entry[0]}"  # the pre-tokenizer leaves no space in a word
        return definition

    @cached_property
    def _tokenizer(self) -> "tokenizers.Tokenizer":
        definition = self.parse_definition()
        if max_length := _MAX_WORD_LENGTHS.get(definition["model"]["type"]):
            splitter = {"type": "Split", "pattern": {"Regex": f"(?m:.{{1,{max_length}}})"}, "behavior": "Isolated"}
            steps = [definition["pre_tokenizer"], splitter | {"invert": False}]
            definition["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
        return import_optional("tokenizers", "onnx").Tokenizer.from_str(json.dumps(definition))

    def encode(self, text: str) -> list[int]:
        """Return `START_ID` and the first `max_tokens` token ids of `text`."""
        return [START_ID, *(token_id + 1 for token_id in self._tokenizer.encode(text).ids[: self.max_tokens])]

    def tokenize(self, text: str) -> list[str]:
        """Return the first `max_tokens` tokens of `text`, without the start token."""
        return self._tokenizer.encode(text).tokens[: self.max_tokens]

    def has_word(self, word: str) -> bool:
        """Return whether `word` is a single token. A multilingual vocabulary is assumed to cover every word."""
        return self._english_words is None or word.lower() in self._english_words

    @cached_property
    def _english_words(self) -> frozenset[str] | None:
        """The ASCII tokens without their word-start markers, or None if over 10% of all tokens are not ASCII."""
        entries = json.loads(self.definition)["model"]["vocab"]
        tokens = [(entry if isinstance(entry, str) else entry[0]).lstrip("▁Ġ").lower() for entry in entries]
        ascii_tokens = list(filter(str.isascii, tokens))
        return frozenset(ascii_tokens) if len(ascii_tokens) >= 0.9 * len(tokens) else None

    def count_limited_tokens(
        self, premise_lengths: np.ndarray, hypothesis_lengths: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return the token counts that `max_tokens` applies to, by subject. The lengths may also be tensors."""
        return {} if self.truncate else {"pair": premise_lengths + hypothesis_lengths - 2 + self.markers}

    def format_length_error(self, subject: str, token_count: int | str) -> str:
        # `token_count` is omitted because it is only a lower bound: encoding stops at `max_tokens`.
        return (
            f"{subject} has too many tokens, over the limit of {self.max_tokens} (`max_tokens`) for both sentences "
            "together. Shorten it, or build the model with truncate=True (--set truncate=true)."
        )

    def get_config(self) -> Config:
        return asdict(self)

    @classmethod
    def from_config(cls, config: Config) -> Self:
        return cls(**config)
