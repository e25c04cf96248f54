"""Exact-match features between the tokens of two sentences."""

import itertools
from typing import Any

import keras
from keras import ops

from keras_nli.layers.base import Shape, Tensor, VariableStore, register_serializable

# Row n holds the three binary digits of n, most significant first.
_FLAG_COMBINATIONS = list(itertools.product((0.0, 1.0), repeat=3))


@register_serializable
class ExactMatch(keras.layers.Layer):
    """Scales and shifts each token's vector according to whether the other sentence contains the same token id.

        x'_i = x_i ⊙ (1 + f_i G) + f_i B

    f_i holds three flags: the other sentence contains token i, the bigram that ends at i, and the bigram that starts
    at i. The first distinguishes tokens with nearly equal embeddings, such as "1985" and "1992". The bigram flags
    detect a changed word order. G and B are initialized to zero, so a new layer is the identity.

    Call arguments:
        words: x, (batch, m, width).
        ids, other_ids: The token ids of `words`, (batch, m), and of the other sentence, (batch, n). The layer treats
            id 0 as padding, which matches nothing, so it takes no mask.

    Returns:
        x', (batch, m, width), unchanged at padding.

    Example:
        >>> import numpy as np
        >>> from keras_nli.layers import ExactMatch
        >>> tuple(ExactMatch()(np.ones((1, 3, 8)), np.array([[4, 7, 0]]), np.array([[7, 9]])).shape)
        (1, 3, 8)
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True

    def build(self, words_shape: Shape) -> None:
        self.scale = self.add_weight((3, words_shape[-1]), "zeros", name="scale")
        self.shift = self.add_weight((3, words_shape[-1]), "zeros", name="shift")

    def call(self, words: Tensor, ids: Tensor, other_ids: Tensor, training: bool = False) -> Tensor:
        unigrams = ops.cast(ops.equal(ids[:, :, None], other_ids[:, None, :]), words.dtype)
        unigrams = unigrams * ops.cast(ids > 0, words.dtype)[:, :, None]
        padded_unigrams = ops.pad(unigrams, [[0, 0], [1, 1], [1, 1]])
        matches = (unigrams, unigrams * padded_unigrams[:, :-2, :-2], unigrams * padded_unigrams[:, 2:, 2:])
        flags = [ops.max(match, axis=2) for match in matches]
        if training:  # the gradient of the lookup below would be a scatter-add of every token into 8 rows
            flag_vectors = ops.stack(flags, axis=-1)
            return words + words * ops.matmul(flag_vectors, self.scale) + ops.matmul(flag_vectors, self.shift)
        # Looking up precomputed rows is faster than two matrix multiplications per token.
        row_indices = ops.cast(4 * flags[0] + 2 * flags[1] + flags[2], "int32")
        combinations = ops.convert_to_tensor(_FLAG_COMBINATIONS, words.dtype)
        scales, shifts = 1 + ops.matmul(combinations, self.scale), ops.matmul(combinations, self.shift)
        return words * ops.take(scales, row_indices, axis=0) + ops.take(shifts, row_indices, axis=0)

    def load_own_variables(self, store: VariableStore) -> None:
        """Load the weights, or reset the layer to the identity if the file is from a model without this layer."""
        if len(store.keys()):
            super().load_own_variables(store)
        else:
            self.set_weights([ops.zeros(weight.shape) for weight in self.weights])

    def compute_output_shape(self, words_shape: Shape) -> Shape:
        return words_shape
