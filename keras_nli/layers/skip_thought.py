"""The skip-thought sentence encoder (Kiros et al. 2015)."""

from typing import Any

import keras
from keras import ops

from keras_nli.layers.base import MaskConsumingLayer, Shape, Tensor, compute_inverse_norm, register_serializable
from keras_nli.layers.pooling import Pooling
from keras_nli.layers.recurrent import RecurrentEncoder
from keras_nli.utils.errors import ConfigurationError, make_unknown_name_error
from keras_nli.utils.types import Config

ENCODER_DIRECTIONS = {"uni": ("uni",), "bi": ("bi",), "combine": ("uni", "bi")}


@register_serializable
class EndToken(keras.layers.Layer):
    """Moves the start token, id 1, to the end of each sentence, where it serves as the skip-thought `<eos>` token.

        [1, a, b, 0] → [a, b, 1, 0]

    Call arguments:
        ids: Token ids, (batch, length), right-padded with 0. The output has the same padding mask.

    Returns:
        Token ids, (batch, length).

    Example:
        >>> import numpy as np
        >>> from keras_nli.layers import EndToken
        >>> np.array(EndToken()(np.array([[1, 5, 6, 0]]))).tolist()
        [[5, 6, 1, 0]]
    """

    def call(self, ids: Tensor) -> Tensor:
        next_ids = ops.pad(ids, [[0, 0], [0, 1]])[:, 1:]
        return next_ids + ops.cast(ops.logical_and(ops.equal(next_ids, 0), ops.not_equal(ids, 0)), ids.dtype)

    def compute_output_spec(self, ids: Tensor) -> keras.KerasTensor:
        return keras.KerasTensor(ids.shape, ids.dtype)


@register_serializable
class SkipThoughtEncoder(MaskConsumingLayer):
    """Encodes a sentence as the final state of a GRU (Kiros et al. 2015). From h = 0, for each unmasked token x:

        r = σ(x·W_r + h·U_r + b_r)      c = tanh(x·W + b + r ⊙ (h·U))
        u = σ(x·W_u + h·U_u + b_u)      h ← u ⊙ h + (1 − u) ⊙ c

    Args:
        units: The output width of the "uni" encoder and of the "bi" encoder.
        kind: "uni" for a forward GRU, "bi" for a bidirectional GRU with `units` / 2 per direction, or "combine" for
            the concatenation [uni; bi].
        normalize: Whether to scale each encoder's output to unit L2 norm.
        split_words: Whether each input vector concatenates an embedding for "uni" and one for "bi", as with the two
            published embedding tables.

    Call arguments:
        words: x, (batch, length, width).
        mask: (batch, length). The layer skips padding.
        ids: Optional token ids that determine `words`; see `RecurrentEncoder`.

    Returns:
        (batch, units), or (batch, 2 × units) for `kind="combine"`. A fully masked sentence yields zeros.

    Example:
        >>> import numpy as np
        >>> from keras_nli.layers import SkipThoughtEncoder
        >>> tuple(SkipThoughtEncoder(4, "combine")(np.ones((2, 5, 8))).shape)
        (2, 8)
    """

    def __init__(
        self, units: int = 2400, kind: str = "combine", normalize: bool = True, split_words: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if kind not in ENCODER_DIRECTIONS:
            raise make_unknown_name_error("kind of skip-thought encoder", kind, ENCODER_DIRECTIONS)
        if kind != "uni" and units % 2:
            raise ConfigurationError(f"`units` must be even for kind={kind!r}. Received: units={units}.")
        self.units, self.kind, self.normalize, self.split_words = units, kind, normalize, split_words
        policy, encoder_names = self.dtype_policy.name, ENCODER_DIRECTIONS[kind]
        self.halves = [
            RecurrentEncoder(units // 2 if name == "bi" else units, "gru", name == "bi", name=name, dtype=policy)
            for name in encoder_names
        ]
        self.finals = [Pooling("ends" if name == "bi" else "last", dtype=policy) for name in encoder_names]

    def build(self, words_shape: Shape) -> None:
        for encoder in self.halves:
            encoder.build((None, None, words_shape[-1] // (len(self.halves) if self.split_words else 1)))
            encoder.trainable = self.trainable  # Keras does not propagate the constructor's `trainable` to sublayers

    def call(
        self,
        words: Tensor,
        mask: Tensor | None = None,
        ids: Tensor | None = None,
        training: bool = False,
        words_mask: Tensor | None = None,  # see `sentences_mask` in `RecurrentEncoder.call`
    ) -> Tensor:
        mask = words_mask if mask is None else mask
        inputs = ops.split(words, len(self.halves), axis=2) if self.split_words else [words] * len(self.halves)
        vectors = [
            pooling(encoder(embeddings, mask=mask, ids=ids, training=training), mask=mask)
            for encoder, pooling, embeddings in zip(self.halves, self.finals, inputs, strict=True)
        ]
        return ops.concatenate([_normalize_rows(vector) if self.normalize else vector for vector in vectors], axis=1)

    def compute_output_shape(self, words_shape: Shape) -> Shape:
        return (words_shape[0], self.units * len(self.halves))

    def get_config(self) -> Config:
        config = {"units": self.units, "kind": self.kind, "normalize": self.normalize, "split_words": self.split_words}
        return super().get_config() | config


def _normalize_rows(vectors: Tensor) -> Tensor:
    return ops.cast(ops.cast(vectors, "float32") * compute_inverse_norm(vectors)[:, None], vectors.dtype)
