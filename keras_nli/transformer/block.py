"""The transformer block (Vaswani et al. 2017) that all checkpoint families share."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from keras import ops
from keras.layers import Dropout, Layer

from keras_nli.layers import kernels
from keras_nli.layers.base import Shape, Tensor
from keras_nli.transformer.layout import PaddedLayout, PooledLayout
from keras_nli.transformer.sublayers import ACTIVATIONS, LastAxisNormalization, create_dense, get_sublayers
from keras_nli.utils.types import Config

# The family-specific tensors that an encoder computes once and passes to each of its blocks.
SharedInputs: TypeAlias = dict[str, Tensor]


def compute_dot_products(queries: Tensor, keys: Tensor) -> Tensor:
    return ops.matmul(queries, ops.swapaxes(keys, 2, 3))


def compute_distances(queries: Tensor, keys: Tensor) -> Tensor:
    """Return the matrix of i − j for each query index i and key index j."""
    query_indices, key_indices = (ops.arange(ops.shape(tokens)[2], dtype="int32") for tokens in (queries, keys))
    return query_indices[:, None] - key_indices[None, :]


def restrict_scores(scores: Tensor, is_allowed: Tensor) -> Tensor:
    """Return `scores` with −∞ wherever the (queries, keys) matrix `is_allowed` is false."""
    return scores + ops.cast(ops.where(is_allowed, 0.0, float("-inf")), scores.dtype)


class TransformerBlock(Layer):
    """Self-attention and a feed-forward network, each with a residual connection and layer normalization.

    This class is BERT's block. Attention tensors have the shape (heads, batch, tokens, head width).
    """

    # Whether to normalize the input of each residual branch instead of the residual sum.
    normalizes_inputs = False
    # Whether the first feed-forward layer also outputs a gate that multiplies its activations (Shazeer 2020).
    is_gated = False

    def __init__(self, config: Config, dropout: float, lora_rank: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width, self.head_count = config["hidden_size"], config["num_attention_heads"]
        self.head_width, self.intermediate_width = self.width // self.head_count, config["intermediate_size"]
        self.query_scale, self.activation = self.head_width**-0.5, ACTIVATIONS[config["hidden_act"]]
        self.lora_rank, self.use_attention_bias = lora_rank, config.get("attention_bias", True)
        policy = self.dtype_policy.name
        create_feedforward = partial(create_dense, use_bias=config.get("mlp_bias", True), dtype=policy)
        self._create_norm = partial(
            LastAxisNormalization, epsilon=config["layer_norm_eps"], center=config.get("norm_bias", True), dtype=policy
        )

        # Stored files depend on the names and the order of these attributes.
        self.query, self.key, self.value = map(self._create_projection, ("query", "key", "value"))
        self.attention_output = self._create_projection("attention_output")
        self.attention_norm = self._create_norm(name="attention_norm") if config.get("attention_norm", True) else None
        self.intermediate = create_feedforward("intermediate", self.intermediate_width * (1 + self.is_gated))
        self.feedforward_output = create_feedforward("feedforward_output", self.width)
        self.feedforward_norm = self._create_norm(name="feedforward_norm")
        self.dropout = Dropout(dropout, dtype=policy, name="dropout")

    def _create_projection(self, name: str) -> Layer:
        lora_rank = self.lora_rank if name in ("query", "value", "cross_query", "cross_value") else 0
        return create_dense(name, self.width, lora_rank, use_bias=self.use_attention_bias, dtype=self.dtype_policy.name)

    def build(self, input_shape: Shape) -> None:
        for layer in get_sublayers(self):
            layer.build((None, self.intermediate_width if layer is self.feedforward_output else self.width))

    def call(
        self,
        states: Tensor,
        *,
        layout: PaddedLayout,
        shared_inputs: SharedInputs,
        pool: bool = False,
        training: bool = False,
    ) -> Tensor:
        """Return states in `layout`. With `pool`, compute only the token that the head reads, (batch, width)."""
        states = self._apply_self_attention(states, layout, shared_inputs, pool, training)
        return self._apply_feedforward(states, layout, pool, training)

    def _select_pooled_token(self, states: Tensor, layout: PaddedLayout) -> Tensor:
        return layout.select_first_tokens(states)

    def _compute_scores(self, queries: Tensor, keys: Tensor, shared_inputs: SharedInputs) -> Tensor:
        """Return the self-attention logits, (heads, batch, queries, keys). `queries` include `query_scale`."""
        return compute_dot_products(queries, keys)

    def _apply_self_attention(
        self, states: Tensor, layout: PaddedLayout, shared_inputs: SharedInputs, pool: bool, training: bool
    ) -> Tensor:
        inputs = self._normalize_input(self.attention_norm, states)
        residual, query_inputs = (self._select_pooled_token(x, layout) if pool else x for x in (states, inputs))
        compute_scores = partial(self._compute_scores, shared_inputs=shared_inputs)
        projections = (self.query, self.key, self.value)
        context = self._compute_context(projections, query_inputs, inputs, layout, compute_scores, pool, training)
        return self._add_residual(self.attention_norm, residual, self.attention_output(context), training)

    def _compute_context(
        self,
        projections: Sequence[Layer],
        query_inputs: Tensor,
        memory: Tensor,
        layout: PaddedLayout,
        compute_scores: Callable[[Tensor, Tensor], Tensor],
        pool: bool,
        training: bool,
    ) -> Tensor:
        """Return the multi-head attention of `query_inputs` over `memory`, in the shape of `query_inputs`."""
        query_layout = PooledLayout(layout.batch_size) if pool else layout
        queries = query_layout.split_heads(projections[0](query_inputs) * self.query_scale, self.head_count)
        keys, values = (layout.split_heads(projection(memory), self.head_count) for projection in projections[1:])
        scores = compute_scores(queries, keys)
        # In float32, because the range of float16 is too small for the penalty.
        weights = ops.cast(ops.softmax(ops.cast(scores, "float32") + layout.padding_penalty), scores.dtype)
        return query_layout.merge_heads(ops.matmul(self.dropout(weights, training=training), values), self.width)

    def _apply_feedforward(self, states: Tensor, layout: PaddedLayout, pool: bool, training: bool) -> Tensor:
        inputs = self._normalize_input(self.feedforward_norm, states)
        if self.is_gated:
            hidden, gate = ops.split(self.intermediate(inputs), 2, axis=-1)
            update = self.feedforward_output(self.activation(hidden) * gate)
        else:
            layout = PooledLayout(layout.batch_size) if pool else layout
            update = layout.apply_feedforward(self.intermediate, self.activation, self.feedforward_output, inputs)
        return self._add_residual(self.feedforward_norm, states, update, training)

    def _normalize_input(self, norm: Layer | None, states: Tensor) -> Tensor:
        return (
            kernels.get_kernel().apply_layer_norm(norm, states)
            if self.normalizes_inputs and norm is not None
            else states
        )

    def _add_residual(self, norm: Layer | None, residual: Tensor, update: Tensor, training: bool) -> Tensor:
        states = residual + self.dropout(update, training=training)
        return states if self.normalizes_inputs else kernels.get_kernel().apply_layer_norm(norm, states)
