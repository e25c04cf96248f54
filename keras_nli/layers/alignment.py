"""Cross-attention between two sentences, and self-attention within one."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_nli.layers import scorers
from keras_nli.layers.base import (
    MaskConsumingLayer,
    Shape,
    Tensor,
    masked_softmax,
    multiply_matrices,
    register_serializable,
    zero_padding,
)
from keras_nli.utils.types import Config


class _MaskAttacher(keras.layers.Layer):
    """Attaches a Keras mask to one output. `compute_mask` cannot, since it receives only the first input's mask."""

    def __init__(self) -> None:
        super().__init__(autocast=False)
        self.supports_masking = True

    def call(self, words: Tensor, mask: Tensor | None = None) -> Tensor:
        return words


@register_serializable
class SoftAlignment(MaskConsumingLayer):
    """Computes for each token an attention-weighted mean of the other sentence (Parikh et al. 2016).

        e_ij = scorer(a_i, b_j)        ã_i = Σ_j softmax_j(e_ij) b_j        b̃_j = Σ_i softmax_i(e_ij) a_i

    Args:
        scorer: "dot", "bilinear", "concat", or a layer that maps (a, b) to unnormalized scores, (batch, m, n).
        scale: The initial value of a trainable scalar that multiplies the scores, or None for no scaling.
        return_weights: Whether to return the attention weights, which `classify` reports as the alignment.

    Call arguments:
        premise, hypothesis: a, (batch, m, width), and b, (batch, n, width).
        premise_mask, hypothesis_mask: (batch, m) and (batch, n). The layer assigns weight 0 to padding.
        keys: Optional pair of tensors to score instead of `premise` and `hypothesis`.

    Returns:
        ã, (batch, m, width), and b̃, (batch, n, width), with zeros at padding. With `return_weights=True`, also the
        attention of each hypothesis token over the premise, (batch, n, m).

    Example:
        >>> import numpy as np
        >>> from keras_nli.layers import SoftAlignment
        >>> outputs = SoftAlignment(return_weights=True)(np.ones((2, 5, 8)), np.ones((2, 3, 8)))
        >>> [tuple(output.shape) for output in outputs]
        [(2, 5, 8), (2, 3, 8), (2, 3, 5)]
    """

    def __init__(
        self,
        scorer: scorers.ScorerSpec = "dot",
        scale: float | None = None,
        return_weights: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.scorer = scorers.get_scorer(scorer, self.dtype_policy.name)
        self.scale, self.return_weights = scale, return_weights
        self._masked = _MaskAttacher()

    def build(self, premise_shape: Shape, hypothesis_shape: Shape, keys_shape: Sequence[Shape] | None = None) -> None:
        scorers.build_scorer(self.scorer, *(shape[-1] for shape in keys_shape or (premise_shape, hypothesis_shape)))
        if self.scale is not None:
            self.factor = self.add_weight((), keras.initializers.Constant(self.scale), name="factor")

    def call(
        self,
        premise: Tensor,
        hypothesis: Tensor,
        premise_mask: Tensor | None = None,
        hypothesis_mask: Tensor | None = None,
        keys: Sequence[Tensor] | None = None,
    ) -> tuple[Tensor, ...]:
        mask_kwargs = {"b_mask": hypothesis_mask} if isinstance(self.scorer, scorers.Scorer) else {}
        scores = self.scorer(*(keys or (premise, hypothesis)), **mask_kwargs)
        if self.scale is not None:
            scores = scores * self.factor
        hypothesis_weights = zero_padding(masked_softmax(scores, hypothesis_mask), premise_mask)
        premise_weights = zero_padding(masked_softmax(ops.swapaxes(scores, 1, 2), premise_mask), hypothesis_mask)
        outputs = (
            self._masked(multiply_matrices(hypothesis_weights, hypothesis), mask=premise_mask),
            self._masked(multiply_matrices(premise_weights, premise), mask=hypothesis_mask),
        )
        return (*outputs, premise_weights) if self.return_weights else outputs

    def compute_output_shape(self, premise_shape: Shape, hypothesis_shape: Shape) -> tuple[Shape, ...]:
        shapes = (*premise_shape[:2], hypothesis_shape[2]), (premise_shape[0], hypothesis_shape[1], premise_shape[2])
        return (*shapes, (*shapes[1][:2], premise_shape[1])) if self.return_weights else shapes

    def get_config(self) -> Config:
        scorer = keras.saving.serialize_keras_object(self.scorer)
        return super().get_config() | {"scorer": scorer, "scale": self.scale, "return_weights": self.return_weights}


@register_serializable
class IntraAttention(keras.layers.Layer):
    """Self-attention with a trainable bias d for each token distance (Parikh et al. 2016).

        a'_i = Σ_j softmax_j(k_i·k_j + d[|i − j|]) a_j

    Args:
        max_distance: The largest distance with a separate bias. All larger distances use one common bias.

    Call arguments:
        words, keys: a, (batch, length, width), and k, (batch, length, key_width).
        words_mask: (batch, length). The layer assigns weight 0 to padding.

    Returns:
        a', (batch, length, width), with zeros at padding.

    Example:
        >>> import numpy as np
        >>> from keras_nli.layers import IntraAttention
        >>> tuple(IntraAttention()(np.ones((2, 5, 8)), np.ones((2, 5, 4))).shape)
        (2, 5, 8)
    """

    def __init__(self, max_distance: int = 10, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.max_distance = max_distance
        self.supports_masking = True

    def build(self, words_shape: Shape) -> None:
        self.distance_bias = self.add_weight((self.max_distance + 2,), "zeros", name="distance_bias")

    def call(self, words: Tensor, keys: Tensor, words_mask: Tensor | None = None) -> Tensor:
        indices = ops.arange(ops.shape(words)[1], dtype="int32")
        distances = ops.minimum(ops.abs(indices[:, None] - indices[None, :]), self.max_distance + 1)
        scores = multiply_matrices(keys, keys, transpose_b=True) + ops.take(self.distance_bias, distances, axis=0)
        return multiply_matrices(zero_padding(masked_softmax(scores, words_mask), words_mask), words)

    def compute_output_shape(self, words_shape: Shape) -> Shape:
        return words_shape

    def get_config(self) -> Config:
        return super().get_config() | {"max_distance": self.max_distance}
