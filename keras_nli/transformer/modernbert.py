"""ModernBERT checkpoints (Warner et al. 2024)."""

from typing import Any, ClassVar

import numpy as np
from keras import ops
from keras.layers import Dense, Dropout, LayerNormalization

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
from keras_nli.transformer.family import (
    HEAD_ACTIVATIONS,
    Family,
    TensorReader,
    check_choice,
    check_integers,
    check_value,
)
from keras_nli.transformer.layout import create_layout
from keras_nli.utils.types import Config

# The config key of the rotary base for each value in `layer_types`.
_THETA_KEYS = {"full_attention": "global_rope_theta", "sliding_attention": "local_rope_theta"}
_FUSED_PROJECTIONS = ("query", "key", "value")


class ModernBertBlock(TransformerBlock):
    """A pre-normalization block with rotary position embeddings (Su et al. 2021) and an optional sliding window."""

    normalizes_inputs = is_gated = True

    def __init__(self, config: Config, *args: Any, **kwargs: Any) -> None:
        super().__init__(config, *args, **kwargs)
        self.window_radius = config["local_attention"] // 2 if config["layer_type"] == "sliding_attention" else None
        exponents = np.arange(0, self.head_width, 2) / self.head_width
        self.frequencies = np.tile(config[_THETA_KEYS[config["layer_type"]]] ** -exponents, 2).astype(np.float32)

    def _compute_scores(self, queries: Tensor, keys: Tensor, shared_inputs: SharedInputs) -> Tensor:
        scores = compute_dot_products(self._rotate_heads(queries), self._rotate_heads(keys))
        if self.window_radius is None:
            return scores
        return restrict_scores(scores, ops.abs(compute_distances(queries, keys)) <= self.window_radius)

    def _rotate_heads(self, heads: Tensor) -> Tensor:
        angles = ops.cast(ops.arange(ops.shape(heads)[2], dtype="int32"), "float32")[:, None] * self.frequencies
        cosines, sines = (ops.cast(function(angles), heads.dtype) for function in (ops.cos, ops.sin))
        first_half, second_half = ops.split(heads, 2, axis=3)
        return heads * cosines + ops.concatenate([-second_half, first_half], axis=3) * sines


@register_serializable
class ModernBertEncoder(TransformerEncoder):
    """Returns the first token's final hidden state or, with `classifier_pooling="mean"`, the mean over all tokens."""

    required_keys = (*TransformerEncoder.required_keys, "layer_types")
    option_defaults: ClassVar = {
        "type_vocab_size": 0,
        "position_biased_input": False,
        "attention_bias": False,
        "mlp_bias": False,
        "norm_bias": False,
        "local_attention": 128,
        "global_rope_theta": 160_000.0,
        "local_rope_theta": 10_000.0,
        "classifier_pooling": "cls",
    }

    def __init__(self, config: Config, *args: Any, **kwargs: Any) -> None:
        super().__init__(config, *args, **kwargs)
        self.final_norm = self._create_norm("final_norm", self.option_defaults | config)

    def _create_blocks(self, config: Config) -> list[TransformerBlock]:
        # The input of block 0 is the output of `embedding_norm`, and is not normalized again.
        return [
            self._create_block(
                ModernBertBlock, f"block_{index}", config | {"layer_type": layer_type, "attention_norm": index > 0}
            )
            for index, layer_type in enumerate(config["layer_types"])
        ]

    def call(self, ids: Tensor, segments: Tensor, mask: Tensor, training: bool = False) -> Tensor:
        pool = self.settings.get("classifier_pooling") != "mean"
        layout = create_layout(mask)
        states = self._embed_tokens(ids, segments, layout, training)
        states = apply_blocks(self.blocks, states, layout, {}, pool, training)
        states = kernels.get_kernel().apply_layer_norm(self.final_norm, states)
        if pool:
            return states
        states, token_weights = layout.unpack_states(states), ops.cast(layout.mask, states.dtype)[:, :, None]
        return ops.sum(states * (token_weights / ops.sum(token_weights, axis=1, keepdims=True)), axis=1)


class ModernBertFamily(Family):
    encoder_class = ModernBertEncoder
    config_defaults: ClassVar = ModernBertEncoder.option_defaults | {
        "norm_eps": 1e-5,
        "global_attn_every_n_layers": 3,
        "classifier_activation": "gelu",
        "classifier_bias": False,
    }
    config_keys: ClassVar = {"hidden_act": "hidden_activation", "layer_norm_eps": "norm_eps"}
    prefix = "model."
    encoder_modules: ClassVar = {
        "token_embedding": "embeddings.tok_embeddings",
        "embedding_norm": "embeddings.norm",
        "final_norm": "final_norm",
    }
    stack_modules: ClassVar = {"block": "layers"}
    block_modules: ClassVar = dict.fromkeys(_FUSED_PROJECTIONS, "attn.Wqkv") | {
        "attention_output": "attn.Wo",
        "attention_norm": "attn_norm",
        "intermediate": "mlp.Wi",
        "feedforward_output": "mlp.Wo",
        "feedforward_norm": "mlp_norm",
    }
    head_modules: ClassVar = {"hidden": "head.dense", "hidden_norm": "head.norm", "head": "classifier"}

    @classmethod
    def convert_config(cls, config: Config) -> Config:
        config = super().convert_config(config)
        check_integers(config, ["local_attention", "global_attn_every_n_layers"])
        check_choice(config, "classifier_pooling", ["cls", "mean"])
        check_choice(config, "classifier_activation", HEAD_ACTIVATIONS)
        check_choice(config, "rope_scaling", [None])
        # transformers 5 writes `rope_parameters` and `layer_types`; earlier versions write the keys that they replace.
        for layer_type, theta_key in _THETA_KEYS.items():
            parameters = {"rope_type": "default"} | (config.get("rope_parameters", {}).get(layer_type) or {})
            check_choice(parameters, "rope_type", ["default"])
            config[theta_key] = parameters.get("rope_theta", config[theta_key])
        block_count, period = config["num_hidden_layers"], config["global_attn_every_n_layers"]
        default_types = ["sliding_attention" if index % period else "full_attention" for index in range(block_count)]
        layer_types = config.setdefault("layer_types", default_types)
        is_valid = len(layer_types) == block_count and set(layer_types) <= _THETA_KEYS.keys()
        check_value(config, "layer_types", is_valid, f"{block_count} values from {list(_THETA_KEYS)}")
        return config

    def build_head_features(self, features: Tensor, dropout: Dropout) -> Tensor:
        config = self.config
        hidden = Dense(config["hidden_size"], config["classifier_activation"], config["classifier_bias"], name="hidden")
        norm = LayerNormalization(epsilon=config["layer_norm_eps"], center=config["norm_bias"], name="hidden_norm")
        return norm(hidden(features))

    def convert_tensor(self, layer_name: str, tensor: np.ndarray, read_tensor: TensorReader) -> np.ndarray:
        if layer_name in _FUSED_PROJECTIONS:
            return np.array_split(tensor, 3)[_FUSED_PROJECTIONS.index(layer_name)]
        return tensor
