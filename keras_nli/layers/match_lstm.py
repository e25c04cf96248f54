"""An LSTM over the hypothesis with attention over the premise."""

from typing import Any

import keras
from keras import ops

from keras_nli.layers import kernels, scorers
from keras_nli.layers.base import (
    MaskConsumingLayer,
    Shape,
    Tensor,
    masked_softmax,
    multiply_matrices,
    register_serializable,
    resolve_mask,
)
from keras_nli.layers.kernels.cells import LSTMCell
from keras_nli.utils.types import Config


@register_serializable
class MatchLSTM(MaskConsumingLayer):
    """An LSTM over the hypothesis whose attention over the premise depends on its state (Wang and Jiang 2016).

        α_k = softmax_j scorer(query_k, p_j)        a_k = Σ_j α_kj p_j        m_k = LSTM([a_k; q_k], m_{k−1})

    For a `ConcatScorer` the query is [q_k; m_{k−1}], which yields the paper's wᵀtanh(p_j W_p + q_k W_q + m_{k−1} W_m).
    For other scorers it is a linear projection of that vector to the width of the premise.

    Args:
        units: The state width.
        scorer: "concat", "dot", "bilinear", or a scoring layer, as in `SoftAlignment`.

    Call arguments:
        premise, hypothesis: p, (batch, m, width), and q, (batch, n, width).
        premise_mask, hypothesis_mask: (batch, m) and (batch, n). The layer assigns weight 0 to premise padding, and
            skips hypothesis padding.

    Returns:
        The state after the last unmasked token, (batch, units), and α, (batch, n, m).

    Example:
        >>> import numpy as np
        >>> from keras_nli.layers import MatchLSTM
        >>> [tuple(output.shape) for output in MatchLSTM(4)(np.ones((2, 5, 8)), np.ones((2, 3, 8)))]
        [(2, 4), (2, 3, 5)]
    """

    return_weights = True

    def __init__(self, units: int, scorer: scorers.ScorerSpec = "concat", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units
        if scorer == "concat":
            scorer = scorers.ConcatScorer(units, dtype=self.dtype_policy.name, name="scorer")
        self.scorer = scorers.get_scorer(scorer, self.dtype_policy.name)

    def build(self, premise_shape: Shape, hypothesis_shape: Shape) -> None:
        premise_width, gates_width = premise_shape[-1], 4 * self.units
        query_width = hypothesis_shape[-1] + self.units
        self.query_kernel = None
        if not isinstance(self.scorer, scorers.ConcatScorer):
            self.query_kernel = self.add_weight((query_width, premise_width), "glorot_uniform", name="query_kernel")
            query_width = premise_width
        scorers.build_scorer(self.scorer, query_width, premise_width)
        self.kernel = self.add_weight((hypothesis_shape[-1], gates_width), "glorot_uniform", name="kernel")
        recurrent_shape = (premise_width + self.units, gates_width)
        self.recurrent_kernel = self.add_weight(recurrent_shape, "glorot_uniform", name="recurrent_kernel")
        self.bias = self.add_weight((gates_width,), "zeros", name="bias")

    def call(
        self,
        premise: Tensor,
        hypothesis: Tensor,
        premise_mask: Tensor | None = None,
        hypothesis_mask: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        premise_mask, width = resolve_mask(premise_mask, premise), hypothesis.shape[-1]
        compute_scores, keys = self.scorer, premise
        if isinstance(self.scorer, scorers.Scorer):
            compute_scores, keys = self.scorer.compute_scores, self.scorer.project_keys(premise)

        def run_step(carry: list[Tensor], step_inputs: Tensor) -> list[Tensor]:
            *state, _ = carry
            token, input_projection, step_mask = ops.split(step_inputs, [width, width + 4 * self.units], axis=1)
            query = ops.concatenate([token, state[0]], axis=-1)
            if self.query_kernel is not None:
                query = ops.matmul(query, self.query_kernel)
            weights = masked_softmax(compute_scores(ops.expand_dims(query, 1), keys), premise_mask)
            context = ops.squeeze(multiply_matrices(weights, premise), 1)
            recurrent_projection = ops.matmul(ops.concatenate([context, state[0]], axis=-1), self.recurrent_kernel)
            next_state, _ = LSTMCell().compute_step(input_projection, recurrent_projection, state)
            state = [ops.where(step_mask > 0, new, old) for new, old in zip(next_state, state, strict=True)]
            return [*state, ops.squeeze(weights, 1) * step_mask]

        projections = ops.matmul(hypothesis, self.kernel) + self.bias
        mask = ops.cast(resolve_mask(hypothesis_mask, hypothesis), projections.dtype)[..., None]
        # Concatenated, because `ops.scan` on TensorFlow fails for several tensors of unknown length.
        time_major_inputs = ops.swapaxes(ops.concatenate([hypothesis, projections, mask], axis=-1), 0, 1)
        zeros = ops.zeros_like(projections[:, 0, : self.units])
        initial_carry = [zeros, zeros, ops.zeros_like(premise[:, :, 0])]
        final_carry, attention = kernels.get_kernel().scan(run_step, initial_carry, time_major_inputs)
        return final_carry[0], ops.swapaxes(attention, 0, 1)

    def compute_output_shape(self, premise_shape: Shape, hypothesis_shape: Shape) -> tuple[Shape, Shape]:
        return (premise_shape[0], self.units), (*hypothesis_shape[:2], premise_shape[1])

    def get_config(self) -> Config:
        return super().get_config() | {"units": self.units, "scorer": keras.saving.serialize_keras_object(self.scorer)}
