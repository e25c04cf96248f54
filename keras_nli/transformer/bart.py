"""BART checkpoints (Lewis et al. 2020)."""

from typing import Any, ClassVar

import numpy as np
from keras import ops
from keras.layers import Dense, Dropout

from keras_nli.layers import kernels
from keras_nli.layers.base import Tensor, register_serializable
from keras_nli.transformer.block import (
    SharedInputs,
    TransformerBlock,
    compute_distances,
    compute_dot_products,
    restrict_scores,
)
from keras_nli.transformer.encoder import TransformerEncoder, apply_blocks
from keras_nli.transformer.family import Family, TensorReader, check_choice, check_integers, check_value
from keras_nli.transformer.layout import PaddedLayout, create_layout
from keras_nli.utils.types import Config

_POSITION_OFFSET = 2  # the first two rows of each position embedding table are unused
_DECODER_SIZE_KEYS = ("decoder_layers", "decoder_attention_heads", "decoder_ffn_dim")


class BartDecoderBlock(TransformerBlock):
    """Causal self-attention, cross-attention over `shared_inputs["memory"]`, and a feed-forward network.

    The decoder's input is the encoder's shifted by one token, so both have the same mask.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        projections = map(self._create_projection, ("cross_query", "cross_key", "cross_value", "cross_output"))
        self.cross_query, self.cross_key, self.cross_value, self.cross_output = projections
        self.cross_norm = self._create_norm(name="cross_norm")

    def call(
        self,
        states: Tensor,
        *,
        layout: PaddedLayout,
        shared_inputs: SharedInputs,
        pool: bool = False,
        training: bool = False,
    ) -> Tensor:
        states = self._apply_self_attention(states, layout, shared_inputs, pool, training)
        projections, memory = (self.cross_query, self.cross_key, self.cross_value), shared_inputs["memory"]
        context = self._compute_context(projections, states, memory, layout, compute_dot_products, pool, training)
        states = self._add_residual(self.cross_norm, states, self.cross_output(context), training)
        return self._apply_feedforward(states, layout, pool, training)

    def _select_pooled_token(self, states: Tensor, layout: PaddedLayout) -> Tensor:
        return layout.select_last_tokens(states)

    def _compute_scores(self, queries: Tensor, keys: Tensor, shared_inputs: SharedInputs) -> Tensor:
        scores = compute_dot_products(queries, keys)
        is_last_token = queries.shape[2] == 1  # which attends to every token
        return scores if is_last_token else restrict_scores(scores, compute_distances(queries, keys) >= 0)


@register_serializable
class BartEncoderDecoder(TransformerEncoder):
    """Returns the decoder's final hidden state at the last token. `blocks` has the encoder's, then the decoder's."""

    required_keys = (*TransformerEncoder.required_keys, *_DECODER_SIZE_KEYS, "decoder_start_token_id")

    def _create_input_layers(self, config: Config) -> None:
        super()._create_input_layers(config)
        self.decoder_position_embedding = self._create_embedding(
            "decoder_position_embedding", config["max_position_embeddings"], config["hidden_size"]
        )
        self.decoder_embedding_norm = self._create_norm("decoder_embedding_norm", config)

    def _create_blocks(self, config: Config) -> list[TransformerBlock]:
        sizes = {
            "num_attention_heads": config["decoder_attention_heads"],
            "intermediate_size": config["decoder_ffn_dim"],
        }
        names = (f"decoder_block_{index}" for index in range(config["decoder_layers"]))
        encoder_blocks = super()._create_blocks(config)
        return encoder_blocks + [self._create_block(BartDecoderBlock, name, config | sizes) for name in names]

    def call(self, ids: Tensor, segments: Tensor, mask: Tensor, training: bool = False) -> Tensor:
        blocks, encoder_block_count = list(self.blocks), self.settings["num_hidden_layers"]
        layout = create_layout(mask)
        states = self._embed_tokens(ids, segments, layout, training)
        memory = apply_blocks(blocks[:encoder_block_count], states, layout, {}, pool=False, training=training)
        states = self.dropout(self._embed_shifted_tokens(ids, layout), training=training)
        return apply_blocks(
            blocks[encoder_block_count:], states, layout, {"memory": memory}, pool=True, training=training
        )

    def _embed_shifted_tokens(self, ids: Tensor, layout: PaddedLayout) -> Tensor:
        start_ids = ops.zeros_like(ids[:, :1]) + self.settings["decoder_start_token_id"]
        states = self.token_embedding(ops.concatenate([start_ids, ids[:, :-1]], axis=1))
        states = states + self.decoder_position_embedding(ops.arange(ops.shape(ids)[1], dtype="int32"))
        return kernels.get_kernel().apply_layer_norm(self.decoder_embedding_norm, layout.pack_states(states))


class BartFamily(Family):
    encoder_class = BartEncoderDecoder
    config_defaults: ClassVar = {"layer_norm_eps": 1e-5, "decoder_start_token_id": 2, "scale_embedding": False}
    config_keys: ClassVar = {
        "hidden_size": "d_model",
        "intermediate_size": "encoder_ffn_dim",
        "num_hidden_layers": "encoder_layers",
        "num_attention_heads": "encoder_attention_heads",
        "hidden_act": "activation_function",
    }
    prefix = "model."
    encoder_modules: ClassVar = {
        "token_embedding": "shared",
        "position_embedding": "encoder.embed_positions",
        "embedding_norm": "encoder.layernorm_embedding",
        "decoder_position_embedding": "decoder.embed_positions",
        "decoder_embedding_norm": "decoder.layernorm_embedding",
    }
    stack_modules: ClassVar = {"block": "encoder.layers", "decoder_block": "decoder.layers"}
    block_modules: ClassVar = {
        "query": "self_attn.q_proj",
        "key": "self_attn.k_proj",
        "value": "self_attn.v_proj",
        "attention_output": "self_attn.out_proj",
        "attention_norm": "self_attn_layer_norm",
        "cross_query": "encoder_attn.q_proj",
        "cross_key": "encoder_attn.k_proj",
        "cross_value": "encoder_attn.v_proj",
        "cross_output": "encoder_attn.out_proj",
        "cross_norm": "encoder_attn_layer_norm",
        "intermediate": "fc1",
        "feedforward_output": "fc2",
        "feedforward_norm": "final_layer_norm",
    }
    head_modules: ClassVar = {"hidden": "classification_head.dense", "head": "classification_head.out_proj"}

    @classmethod
    def convert_config(cls, config: Config) -> Config:
        config = super().convert_config(config)
        check_integers(config, _DECODER_SIZE_KEYS)
        check_integers(config, ["decoder_start_token_id"], minimum=0)
        check_choice(config, "scale_embedding", [False])
        is_divisor = config["d_model"] % config["decoder_attention_heads"] == 0
        check_value(config, "decoder_attention_heads", is_divisor, f"a divisor of d_model={config['d_model']}")
        return config

    def build_head_features(self, features: Tensor, dropout: Dropout) -> Tensor:
        return Dense(self.config["hidden_size"], "tanh", name="hidden")(dropout(features))

    def convert_tensor(self, layer_name: str, tensor: np.ndarray, read_tensor: TensorReader) -> np.ndarray:
        return tensor[_POSITION_OFFSET:] if layer_name.endswith("position_embedding") else tensor
