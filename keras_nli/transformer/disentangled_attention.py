"""The DeBERTa-v2 encoder (He et al. 2021), whose attention scores have separate terms for content and distance."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ClassVar

import numpy as np
from keras import ops
from keras.layers import Layer

from keras_nli.layers import kernels
from keras_nli.layers.base import Shape, Tensor, register_serializable, zero_padding
from keras_nli.transformer.block import SharedInputs, TransformerBlock, compute_dot_products
from keras_nli.transformer.encoder import TransformerEncoder, apply_blocks
from keras_nli.transformer.layout import create_layout, select_odd_rows
from keras_nli.transformer.sublayers import ACTIVATIONS, create_dense
from keras_nli.utils.types import Config

# The result of `project_distances` for each encoder, by its id.
_hoisted_projections: ContextVar[Mapping[int, SharedInputs] | None] = ContextVar("hoisted_projections", default=None)


@contextmanager
def hoist_position_projections(layers: Iterable[Layer], max_length: Tensor) -> Iterator[None]:
    """Within the block, each `DebertaEncoder` in `layers` reuses position projections that are computed on entry.

    They depend only on the weights, so a loop over batches of at most `max_length` tokens needs them once. Nothing is
    cached after the block, so they cannot go stale.
    """
    encoders = [layer for layer in layers if isinstance(layer, DebertaEncoder)]
    token = _hoisted_projections.set({id(encoder): encoder.project_distances(max_length) for encoder in encoders})
    try:
        yield
    finally:
        _hoisted_projections.reset(token)


def get_bucket_indices(max_length: int, bucket_count: int, max_distance: int) -> np.ndarray:
    """Return the row of the relative embedding table for each distance i − j, from `max_length` to −`max_length`.

    Each distance up to `bucket_count` / 2 has a separate row. Larger distances are bucketed on a logarithmic scale that
    ends at `max_distance`. If `bucket_count` is below 1, each distance up to `max_distance` has a separate row.
    """
    distances = np.arange(max_length, -max_length - 1, -1)
    if bucket_count < 1:
        return np.clip(distances + max_distance, 0, 2 * max_distance - 1).astype(np.int32)
    exact_count = bucket_count // 2
    scale = np.log(np.maximum(np.abs(distances), 1) / exact_count) / np.log((max_distance - 1) / exact_count)
    logarithmic_buckets = np.sign(distances) * (np.ceil(scale * (exact_count - 1)) + exact_count)
    buckets = np.where(np.abs(distances) <= exact_count, distances, logarithmic_buckets)
    return np.clip(buckets + bucket_count, 0, 2 * bucket_count - 1).astype(np.int32)


def _score_distances(tokens: Tensor, distances: Tensor) -> Tensor:
    """Return scores[h, b, i, j] = tokens[h, b, i] · distances[h, length − i + j]. `distances` has 2 × length + 1 rows.

    One matrix multiplication scores every token against every distance. The `length` scores of token i start at the
    flat index (2i + 1) × length, so they are the odd rows of the result reshaped to `length` columns.
    """
    head_count, batch_size, length, head_width = ops.shape(tokens)
    scores = ops.matmul(ops.reshape(tokens, (head_count, -1, head_width)), ops.swapaxes(distances, 1, 2))
    return select_odd_rows(ops.reshape(scores, (head_count, batch_size, -1, length)))


class TokenConvolution(Layer):
    """A grouped convolution with an odd `kernel_size` that preserves the shape (batch, tokens, width).

    It uses matrix multiplications, since tf2onnx cannot convert `Conv1D` for a variable number of tokens.
    """

    def __init__(self, kernel_size: int, group_count: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.kernel_size, self.group_count = kernel_size, group_count

    def build(self, input_shape: Shape) -> None:
        width = input_shape[-1]
        self.kernel = self.add_weight((self.kernel_size, width // self.group_count, width), name="kernel")
        self.bias = self.add_weight((width,), "zeros", name="bias")

    def call(self, states: Tensor) -> Tensor:
        padding, length, offsets = self.kernel_size // 2, ops.shape(states)[1], range(self.kernel_size)
        groups = ops.split(ops.pad(states, [[0, 0], [padding, padding], [0, 0]]), self.group_count, axis=2)
        outputs = [
            sum(ops.matmul(group[:, offset : offset + length], kernel[offset]) for offset in offsets)
            for group, kernel in zip(groups, ops.split(self.kernel, self.group_count, axis=2), strict=True)
        ]
        return ops.concatenate(outputs, axis=2) + self.bias


class DebertaBlock(TransformerBlock):
    """Adds the content-to-position ("c2p") and position-to-content ("p2c") terms to the attention scores.

    `shared_inputs` contains the result of `project_distances`.
    """

    def __init__(self, config: Config, *args: Any, **kwargs: Any) -> None:
        super().__init__(config, *args, **kwargs)
        terms = tuple(term for term in ("c2p", "p2c") if term in config["pos_att_type"])
        # As in transformers, the scale counts the terms even if `relative_attention` is false.
        self.query_scale = ((1 + len(terms)) * self.head_width) ** -0.5
        self.position_terms = terms if config["relative_attention"] else ()
        unshared_terms = () if config["share_att_key"] else self.position_terms
        self.position_query = self._create_projection("position_query") if "p2c" in unshared_terms else None
        self.position_key = self._create_projection("position_key") if "c2p" in unshared_terms else None

    def _compute_scores(self, queries: Tensor, keys: Tensor, shared_inputs: SharedInputs) -> Tensor:
        scores, length, is_pooled = compute_dot_products(queries, keys), ops.shape(keys)[2], queries.shape[2] == 1
        if "c2p" in self.position_terms:
            position_keys = shared_inputs[f"{self.name}/c2p"]
            if is_pooled:
                scores = scores + compute_dot_products(queries, position_keys[:, None, length:-1])
            else:
                scores = scores + _score_distances(queries, position_keys)
        if "p2c" in self.position_terms:
            position_queries = shared_inputs[f"{self.name}/p2c"]
            if is_pooled:
                scores = scores + ops.sum(keys * position_queries[:, None, length:-1], axis=3)[:, :, None]
            else:
                scores = scores + ops.swapaxes(_score_distances(keys, ops.flip(position_queries, axis=1)), 2, 3)
        return scores

    def project_distances(self, embeddings: Tensor, indices: Tensor | None) -> SharedInputs:
        """Return (heads, distances, head width) for each term. The distances are the rows `indices` of `embeddings`."""
        projections = {}
        for term in self.position_terms:
            if term == "c2p":
                outputs = (self.position_key or self.key)(embeddings)
            else:
                outputs = (self.position_query or self.query)(embeddings) * self.query_scale
            outputs = outputs if indices is None else ops.take(outputs, indices, axis=0)
            outputs = ops.reshape(outputs, (-1, self.head_count, self.head_width))
            projections[f"{self.name}/{term}"] = ops.swapaxes(outputs, 0, 1)
        return projections


@register_serializable
class DebertaEncoder(TransformerEncoder):
    """Returns the first token's final hidden state. `option_defaults` are the values of DeBERTa-v3."""

    block_class = DebertaBlock
    required_keys = (*TransformerEncoder.required_keys, "position_buckets")
    option_defaults: ClassVar = {
        "embedding_size": None,
        "position_biased_input": False,
        "type_vocab_size": 0,
        "relative_attention": True,
        "max_relative_positions": -1,
        "norm_rel_ebd": "layer_norm",
        "pos_att_type": ["p2c", "c2p"],
        "share_att_key": True,
        "conv_kernel_size": 0,
        "conv_groups": 1,
        "conv_act": "tanh",
    }

    def _create_input_layers(self, config: Config) -> None:
        super()._create_input_layers(config)
        width, policy, bucket_count = config["hidden_size"], self.dtype_policy.name, config["position_buckets"]
        self.embedding_projection: Layer = None
        self.relative_embedding: Layer = None
        self.relative_norm: Layer = None
        self.convolution: Layer = None
        if self.token_embedding.output_dim != width:
            self.embedding_projection = create_dense("embedding_projection", width, use_bias=False, dtype=policy)
        if config["relative_attention"] and {"c2p", "p2c"} & set(config["pos_att_type"]):
            max_length, max_distance = config["max_position_embeddings"], config["max_relative_positions"]
            max_distance = max_distance if max_distance > 0 else max_length
            self.bucket_indices = get_bucket_indices(max_length, bucket_count, max_distance)
            row_count = 2 * (bucket_count if bucket_count > 0 else max_distance)
            self.relative_embedding = self._create_embedding("relative_embedding", row_count, width)
            if config["norm_rel_ebd"] == "layer_norm":
                self.relative_norm = self._create_norm("relative_norm", config)
        if (kernel_size := config["conv_kernel_size"]) > 0:
            self.convolution = TokenConvolution(kernel_size, config["conv_groups"], dtype=policy, name="convolution")
            self.convolution_norm = self._create_norm("convolution_norm", config)
            self.convolution_activation = ACTIVATIONS[config["conv_act"]]

    def build(self, ids_shape: Shape) -> None:
        if self.embedding_projection is not None:
            self.embedding_projection.build((None, self.token_embedding.output_dim))
        super().build(ids_shape)

    def call(self, ids: Tensor, segments: Tensor, mask: Tensor, training: bool = False) -> Tensor:
        layout, blocks = create_layout(mask), list(self.blocks)
        shared_inputs = self._get_position_projections(layout.length)
        states = embeddings = self._embed_tokens(ids, segments, layout, training)
        if self.convolution is not None:
            states = apply_blocks([blocks.pop(0)], states, layout, shared_inputs, pool=not blocks, training=training)
            update = self.convolution(zero_padding(layout.unpack_states(embeddings), layout.mask))
            update = layout.pack_states(update) if blocks else update[:, 0]
            update = self.convolution_activation(self.dropout(update, training=training))
            states = kernels.get_kernel().apply_layer_norm(self.convolution_norm, states + update)
        return apply_blocks(blocks, states, layout, shared_inputs, pool=True, training=training)

    def _sum_embeddings(self, ids: Tensor, segments: Tensor) -> Tensor:
        states = super()._sum_embeddings(ids, segments)
        return states if self.embedding_projection is None else self.embedding_projection(states)

    def project_distances(self, length: Tensor) -> SharedInputs:
        """Return every block's position projections for the distances from `length` to −`length`."""
        if self.relative_embedding is None:
            return {}
        max_length = self.settings["max_position_embeddings"]
        indices = ops.convert_to_tensor(self.bucket_indices)[max_length - length : max_length + length + 1]
        # The projections of the whole table depend only on weights, so an exported graph stores them precomputed.
        uses_table = kernels.get_kernel().folds_constants
        embeddings = self.relative_embedding(np.arange(self.relative_embedding.input_dim) if uses_table else indices)
        if self.relative_norm is not None:
            embeddings = self.relative_norm(embeddings)
        projections = [block.project_distances(embeddings, indices if uses_table else None) for block in self.blocks]
        return {key: tensor for block_projections in projections for key, tensor in block_projections.items()}

    def _get_position_projections(self, length: Tensor) -> SharedInputs:
        if (projections := (_hoisted_projections.get() or {}).get(id(self))) is None:
            return self.project_distances(length)

        def select_distances(tensor: Tensor) -> Tensor:
            center = ops.shape(tensor)[1] // 2
            return tensor[:, center - length : center + length + 1]

        return {key: select_distances(tensor) for key, tensor in projections.items()}
