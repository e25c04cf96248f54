"""Cosine similarity features between the tokens of two sentences."""

from keras import ops

from keras_nli.layers.base import (
    MaskConsumingLayer,
    Shape,
    Tensor,
    compute_inverse_norm,
    multiply_matrices,
    register_serializable,
    resolve_mask,
)

_MASKED_COSINE = -2.0  # less than any cosine


@register_serializable
class WordCosines(MaskConsumingLayer):
    """Computes the mean maximum cosine similarity between two sentences' tokens, in both directions.

        [mean_i max_j cos(a_i, b_j), mean_j max_i cos(a_i, b_j)]

    A zero vector, which represents an out-of-vocabulary token, has cosine 0 with every token.

    Call arguments:
        a, b: (batch, m, width) and (batch, n, width).
        a_mask, b_mask: (batch, m) and (batch, n). The layer excludes padding from the maxima and the means.

    Returns:
        (batch, 2). Both values are 0 if either sentence is fully masked.

    Example:
        >>> import numpy as np
        >>> from keras_nli.layers import WordCosines
        >>> np.array(WordCosines()(np.array([[[1.0, 0.0], [0.0, 1.0]]]), np.array([[[1.0, 0.0]]]))).round(3).tolist()
        [[0.5, 1.0]]
    """

    def call(self, a: Tensor, b: Tensor, a_mask: Tensor | None = None, b_mask: Tensor | None = None) -> Tensor:
        # Normalizing the m × n dot products is cheaper than normalizing the vectors.
        dot_products = ops.cast(multiply_matrices(a, b, transpose_b=True), "float32")
        cosines = dot_products * compute_inverse_norm(a)[:, :, None] * compute_inverse_norm(b)[:, None, :]
        pair_mask = ops.logical_and(resolve_mask(a_mask, a)[:, :, None], resolve_mask(b_mask, b)[:, None, :])
        cosines = ops.where(pair_mask, cosines, _MASKED_COSINE)
        means = []
        for maxima in (ops.max(cosines, axis=2), ops.max(cosines, axis=1)):
            token_mask = ops.cast(maxima > _MASKED_COSINE, "float32")
            means.append(ops.sum(maxima * token_mask, axis=1) / ops.maximum(ops.sum(token_mask, axis=1), 1))
        return ops.cast(ops.stack(means, axis=1), self.compute_dtype)

    def compute_output_shape(self, a_shape: Shape) -> Shape:
        return (a_shape[0], 2)
