"""Attention scoring functions."""

from typing import Any, TypeAlias

import keras
from keras import ops

from keras_nli.layers import kernels
from keras_nli.layers.base import MaskConsumingLayer, Shape, Tensor, multiply_matrices, register_serializable
from keras_nli.utils.errors import ConfigurationError, make_unknown_name_error
from keras_nli.utils.types import Config

# A key of `SCORERS`, a serialized layer, or any layer with `call(a, b)`.
ScorerSpec: TypeAlias = str | Config | keras.layers.Layer


class Scorer(MaskConsumingLayer):
    """The base class of attention scoring functions. It computes dot products unless a subclass overrides a method.

        e = compute_scores(a, project_keys(b))

    The two methods are separate so that a recurrent caller projects the keys once for all its queries.

    Call arguments:
        a, b: The queries, (batch, m, width), and the keys, (batch, n, width).
        b_mask: Optional, (batch, n). It only lets `project_keys` skip padding. The caller must mask the scores.

    Returns:
        Unnormalized scores e, (batch, m, n).

    Example:
        >>> import numpy as np
        >>> from keras_nli.layers import Scorer
        >>> class ScaledDotScorer(Scorer):
        ...     def project_keys(self, b):
        ...         return b / b.shape[-1] ** 0.5
        >>> np.array(ScaledDotScorer()(np.ones((1, 1, 4)), np.ones((1, 2, 4)))).tolist()
        [[[2.0, 2.0]]]
    """

    def project_keys(self, b: Tensor) -> Tensor:
        """Apply the token-wise transformation of `b`, which does not depend on the queries."""
        return b

    def compute_scores(self, a: Tensor, keys: Tensor) -> Tensor:
        """Score the queries `a` against `keys`, the result of `project_keys`."""
        return multiply_matrices(a, keys, transpose_b=True)

    def call(self, a: Tensor, b: Tensor, b_mask: Tensor | None = None) -> Tensor:
        return self.compute_scores(a, kernels.apply_to_tokens(self.project_keys, [b], b_mask if self.weights else None))

    def compute_output_shape(self, a_shape: Shape, b_shape: Shape) -> Shape:
        return (*a_shape[:2], b_shape[1])


@register_serializable
class DotScorer(Scorer):
    """Unscaled dot-product attention scores: e_ij = a_i·b_j.

    Call arguments:
        a, b: (batch, m, width) and (batch, n, width), with equal widths.

    Returns:
        e, (batch, m, n). The caller must mask it.

    Example:
        >>> import numpy as np
        >>> from keras_nli.layers import DotScorer
        >>> tuple(DotScorer()(np.ones((2, 5, 8)), np.ones((2, 3, 8))).shape)
        (2, 5, 3)
    """

    def build(self, a_shape: Shape, b_shape: Shape) -> None:
        if a_shape[-1] != b_shape[-1]:
            raise ConfigurationError(
                f"scorer='dot' requires inputs of equal widths. Received: widths {a_shape[-1]} and {b_shape[-1]}. "
                "Use scorer='bilinear'."
            )


@register_serializable
class BilinearScorer(Scorer):
    """Bilinear attention scores: e_ij = a_iᵀWb_j (Luong et al. 2015). W is initialized to the identity.

    Call arguments:
        a, b: (batch, m, a_width) and (batch, n, b_width).

    Returns:
        e, (batch, m, n). The caller must mask it.

    Example:
        >>> import numpy as np
        >>> from keras_nli.layers import BilinearScorer
        >>> tuple(BilinearScorer()(np.ones((2, 5, 8)), np.ones((2, 3, 6))).shape)
        (2, 5, 3)
    """

    def build(self, a_shape: Shape, b_shape: Shape) -> None:
        self.kernel = self.add_weight((a_shape[-1], b_shape[-1]), "identity", name="kernel")

    def project_keys(self, b: Tensor) -> Tensor:
        return ops.matmul(b, ops.transpose(self.kernel))


@register_serializable
class ConcatScorer(Scorer):
    """Additive attention scores: e_ij = vᵀtanh(W[a_i; b_j]) (Bahdanau et al. 2015).

    W[a; b] is computed as aW₁ + bW₂, so the projections are O(m + n) and only the tanh is O(m × n).

    Args:
        units: The number of hidden units.

    Call arguments:
        a, b: (batch, m, a_width) and (batch, n, b_width).

    Returns:
        e, (batch, m, n). The caller must mask it.

    Example:
        >>> import numpy as np
        >>> from keras_nli.layers import ConcatScorer
        >>> tuple(ConcatScorer(4)(np.ones((2, 5, 8)), np.ones((2, 3, 6))).shape)
        (2, 5, 3)
    """

    def __init__(self, units: int = 64, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units

    def build(self, a_shape: Shape, b_shape: Shape) -> None:
        self.a_kernel = self.add_weight((a_shape[-1], self.units), "glorot_uniform", name="a_kernel")
        self.b_kernel = self.add_weight((b_shape[-1], self.units), "glorot_uniform", name="b_kernel")
        self.vector = self.add_weight((self.units, 1), "glorot_uniform", name="vector")

    def project_keys(self, b: Tensor) -> Tensor:
        return ops.matmul(b, self.b_kernel)

    def compute_scores(self, a: Tensor, keys: Tensor) -> Tensor:
        hidden = ops.tanh(ops.matmul(a, self.a_kernel)[:, :, None, :] + keys[:, None, :, :])
        return ops.reshape(ops.matmul(ops.reshape(hidden, (-1, self.units)), self.vector), ops.shape(hidden)[:3])

    def get_config(self) -> Config:
        return super().get_config() | {"units": self.units}


SCORERS: dict[str, type[Scorer]] = {"dot": DotScorer, "bilinear": BilinearScorer, "concat": ConcatScorer}


def get_scorer(scorer: ScorerSpec, dtype: str) -> keras.layers.Layer:
    """Return the layer that `scorer` specifies. `dtype` applies only to a layer created from a name."""
    if isinstance(scorer, keras.layers.Layer):
        return scorer
    if isinstance(scorer, dict):
        return keras.saving.deserialize_keras_object(scorer)
    if scorer not in SCORERS:
        raise make_unknown_name_error("scorer", scorer, SCORERS)
    return SCORERS[scorer](dtype=dtype, name="scorer")


def build_scorer(scorer: keras.layers.Layer, a_width: int, b_width: int) -> None:
    """Create the weights of `scorer` with a symbolic call, which works for any signature of a custom `build`."""
    scorer.supports_masking = True  # suppresses Keras's warning; the caller masks the scores
    scorer(*(keras.KerasTensor((None, None, width), dtype=scorer.compute_dtype) for width in (a_width, b_width)))
