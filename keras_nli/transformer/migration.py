"""The BERT and RoBERTa encoder in the storage layout of release 0.1.0, which wrapped a keras-hub backbone.

Model and weights files address a weight by its attribute path. Optimizer state, run checkpoints and the flags of frozen
layers address it by index, and a run's identity hashes the shapes. `FirstTokenEncoder` reproduces all of these around a
`TransformerEncoder`, so that only the layer's config requires conversion.
"""

from collections.abc import Mapping
from typing import Any, Self

import keras
from keras import ops
from keras.layers import Dense, Dropout, Layer

from keras_nli.layers.base import Shape, Tensor, register_serializable
from keras_nli.transformer.block import TransformerBlock
from keras_nli.transformer.encoder import TransformerEncoder
from keras_nli.utils.types import Config

# The key in a keras-hub backbone's config for each key of `TransformerEncoder`'s config.
_BACKBONE_KEYS = {
    "vocab_size": "vocabulary_size",
    "hidden_size": "hidden_dim",
    "intermediate_size": "intermediate_dim",
    "num_hidden_layers": "num_layers",
    "num_attention_heads": "num_heads",
    "max_position_embeddings": "max_sequence_length",
    "type_vocab_size": "num_segments",  # absent for RoBERTa
}


class _HeadwiseDense(Layer):
    """A square dense layer whose weights have a separate axis for the attention heads."""

    def __init__(self, kernel_shape: Shape, bias_shape: Shape, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.kernel_shape, self.bias_shape = kernel_shape, bias_shape

    def build(self, input_shape: Shape) -> None:
        self.kernel = self.add_weight(self.kernel_shape, keras.initializers.RandomNormal(stddev=0.02), name="kernel")
        self.bias = self.add_weight(self.bias_shape, "zeros", name="bias")

    def call(self, inputs: Tensor) -> Tensor:
        width = inputs.shape[-1]
        return ops.add(ops.matmul(inputs, ops.reshape(self.kernel, (width, width))), ops.reshape(self.bias, (width,)))


class _HeadwiseBlock(TransformerBlock):
    def _create_projection(self, name: str) -> Layer:
        if self.lora_rank:  # requires matrices, and did not exist in that release
            return super()._create_projection(name)
        heads, width = (self.head_count, self.head_width), (self.width,)
        input_shape, output_shape = (heads, width) if name == "attention_output" else (width, heads)
        return _HeadwiseDense(input_shape + output_shape, output_shape, dtype=self.dtype_policy.name, name=name)


class _HeadwiseEncoder(TransformerEncoder):
    block_class = _HeadwiseBlock


class _LayerGroup(Layer):
    """Tracks `sublayers` in order. Keras stores each at the HDF5 path that is its key."""

    def __init__(self, sublayers: Mapping[str, Layer]) -> None:
        super().__init__()
        for path, layer in sublayers.items():
            setattr(self, path, layer)
        self.built = True


class _EmbeddingGroup(_LayerGroup):
    """Does not propagate `trainable` to `token_embedding`, which the parent also tracks and loading restores first."""

    @property
    def trainable(self) -> bool:
        return super().trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        is_token_embedding_trainable = self.token_embedding.trainable
        Layer.trainable.fset(self, value)
        self.token_embedding.trainable = is_token_embedding_trainable


def _group_block_layers(block: TransformerBlock) -> _LayerGroup:
    attention_layers = {
        "query_dense": block.query,
        "key_dense": block.key,
        "value_dense": block.value,
        "_dropout_layer": block.dropout,
        "output_dense": block.attention_output,
    }
    # The other two dropout layers are never called. Run checkpoints contain their seed states.
    return _LayerGroup(
        {
            "_self_attention_layer": _LayerGroup(attention_layers),
            "_self_attention_layer_norm": block.attention_norm,
            "_self_attention_dropout": Dropout(block.dropout.rate),
            "_feedforward_layer_norm": block.feedforward_norm,
            "_feedforward_intermediate_dense": block.intermediate,
            "_feedforward_output_dense": block.feedforward_output,
            "_feedforward_dropout": Dropout(block.dropout.rate),
        }
    )


def _group_encoder_layers(encoder: TransformerEncoder, pooler: Dense | None) -> _LayerGroup:
    if pooler is None:
        embeddings = {"token_embedding": encoder.token_embedding, "position_embedding": encoder.position_embedding}
        layers = {"layers/token_and_position_embedding": _EmbeddingGroup(embeddings)}
        layers["token_embedding"] = encoder.token_embedding
    else:
        layers = {
            "layers/reversible_embedding": encoder.token_embedding,
            "layers/position_embedding": encoder.position_embedding,
            "layers/embedding": encoder.segment_embedding,
        }
    layers |= {"layers/layer_normalization": encoder.embedding_norm, "layers/dropout": encoder.dropout}
    for index, block in enumerate(encoder.blocks):
        layers[f"layers/transformer_encoder_{index}".removesuffix("_0")] = _group_block_layers(block)
    return _LayerGroup(layers if pooler is None else layers | {"layers/dense": pooler})


@register_serializable
class FirstTokenEncoder(Layer):
    """A `TransformerEncoder` with the same arguments, followed by BERT's pooler if it has segment embeddings."""

    _encoder: TransformerEncoder
    _pooler: Dense | None

    def __init__(self, config: Config, dropout: float = 0.0, lora_rank: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        policy, pooler = self.dtype_policy.name, None
        encoder = _HeadwiseEncoder(config, dropout, lora_rank, dtype=policy, name="transformer")
        if encoder.segment_embedding is not None:
            # A masked language model's checkpoint has no pooler, and keeps this initial value.
            pooler = Dense(config["hidden_size"], "tanh", kernel_initializer="identity", dtype=policy, name="hidden")
        self.backbone = _group_encoder_layers(encoder, pooler)
        # Bypasses Keras's attribute tracking, so that only `backbone` defines the layout.
        self.__dict__.update(_encoder=encoder, _pooler=pooler)

    def build(self, ids_shape: Shape) -> None:
        self._encoder.build(ids_shape)
        if self._pooler is not None:
            self._pooler.build(self.compute_output_shape(ids_shape))

    def call(self, ids: Tensor, segments: Tensor, mask: Tensor, training: bool = False) -> Tensor:
        features = self._encoder(ids, segments, mask, training=training)
        return features if self._pooler is None else self._pooler(features)

    def freeze_layers(self, frozen_blocks: int) -> None:
        self._encoder.freeze_layers(frozen_blocks)

    def compute_output_shape(self, ids_shape: Shape) -> Shape:
        return self._encoder.compute_output_shape(ids_shape)

    def get_config(self) -> Config:
        encoder_config = self._encoder.get_config()
        arguments = {key: encoder_config[key] for key in ("config", "dropout", "lora_rank")}
        # A run's identity hashes the top-level keys "activation" and "dropout". The release had only the first.
        return super().get_config() | {"activation": arguments["config"]["hidden_act"], "arguments": arguments}

    @classmethod
    def from_config(cls, config: Config) -> Self:
        config = dict(config)
        activation = config.pop("activation")
        if "backbone" not in config:
            return cls(**config.pop("arguments"), **config)
        backbone_config = config.pop("backbone")["config"]
        settings = {key: backbone_config.get(backbone_key, 0) for key, backbone_key in _BACKBONE_KEYS.items()}
        settings |= {"hidden_act": activation, "layer_norm_eps": config.pop("epsilon")}
        return cls(settings, backbone_config["dropout"], **config)
