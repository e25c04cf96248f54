"""The concatenation of a premise and a hypothesis into one token sequence."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_nli.layers.base import Tensor, register_serializable
from keras_nli.utils.types import Config


@register_serializable
class JoinPair(keras.layers.Layer):
    """Builds the sequence `first`, premise, `between`, hypothesis, `last`.

    The inputs are the right-padded ids of `SubwordTokenizer`. The outputs are the checkpoint's token ids, segment ids
    and a mask, each of shape (batch, tokens). Segment ids are 0 before the hypothesis, and 1 from its first token.

    Args:
        first: The id of the special token before the premise.
        between: The ids of the special tokens between the sentences.
        last: The id of the special token after the hypothesis.
        max_tokens: The maximum sequence length. Tokens are removed from the end of the longer sentence until it is met.
        use_segments: If false, every segment id is 0.
    """

    def __init__(
        self, first: int, between: Sequence[int], last: int, max_tokens: int, use_segments: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.first, self.between, self.last, self.max_tokens = first, list(between), last, max_tokens
        self.use_segments = use_segments

    def call(self, premise: Tensor, hypothesis: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        premise_lengths, hypothesis_lengths = self._compute_truncated_lengths(premise, hypothesis)
        hypothesis_starts = 1 + premise_lengths + len(self.between)
        hypothesis_ends = hypothesis_starts + hypothesis_lengths

        # JAX requires the output length to depend only on the input shapes. The dense layers skip the extra padding.
        input_ids = ops.concatenate([premise, hypothesis, *[premise[:, :1]] * len(self.between)], axis=1)
        indices = ops.cumsum(ops.ones_like(input_ids[:, : self.max_tokens]), axis=1) - 1
        is_hypothesis, mask = indices >= hypothesis_starts, indices <= hypothesis_ends
        source_indices = ops.where(is_hypothesis, indices - hypothesis_starts + 1 + ops.shape(premise)[1], indices)
        token_ids = ops.take_along_axis(input_ids, ops.where(indices < hypothesis_ends, source_indices, 0), axis=1) - 1
        separators = [(1 + premise_lengths + offset, token_id) for offset, token_id in enumerate(self.between)]
        for index, special_id in [(0, self.first), *separators, (hypothesis_ends, self.last)]:
            token_ids = ops.where(indices == index, special_id, token_ids)
        return ops.where(mask, token_ids, 0), ops.cast(is_hypothesis, "int32") * int(self.use_segments), mask

    def _compute_truncated_lengths(self, premise: Tensor, hypothesis: Tensor) -> tuple[Tensor, Tensor]:
        """Return each sentence's token count, (batch, 1), after the `longest_first` truncation of `tokenizers`."""
        premise_lengths, hypothesis_lengths = (
            ops.sum(ops.cast(token_ids[:, 1:] > 0, "int32"), axis=1, keepdims=True)
            for token_ids in (premise, hypothesis)
        )
        capacity = self.max_tokens - len(self.between) - 2
        premise_quota = ops.where(premise_lengths > hypothesis_lengths, capacity - capacity // 2, capacity // 2)
        premise_lengths = ops.minimum(premise_lengths, ops.maximum(premise_quota, capacity - hypothesis_lengths))
        return premise_lengths, ops.minimum(hypothesis_lengths, capacity - premise_lengths)

    def compute_output_spec(self, premise: Tensor, hypothesis: Tensor) -> tuple[keras.KerasTensor, ...]:
        return tuple(keras.KerasTensor((premise.shape[0], None), dtype) for dtype in ("int32", "int32", "bool"))

    def get_config(self) -> Config:
        special_ids = {"first": self.first, "between": list(self.between), "last": self.last}
        return super().get_config() | special_ids | {"max_tokens": self.max_tokens, "use_segments": self.use_segments}


class PairTemplate(NamedTuple):
    """The arguments of `JoinPair` that a tokenizer determines."""

    first: int
    between: list[int]
    last: int
    use_segments: bool

    @property
    def special_token_count(self) -> int:
        return len(self.between) + 2
