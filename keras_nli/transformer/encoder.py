"""The embeddings and the stack of blocks that all checkpoint families share."""

from collections.abc import Sequence
from typing import Any, ClassVar

from keras import ops
from keras.layers import Dropout, Embedding, Layer

from keras_nli.layers import kernels
from keras_nli.layers.base import Shape, Tensor, register_serializable
from keras_nli.transformer.block import SharedInputs, TransformerBlock
from keras_nli.transformer.layout import PaddedLayout, create_layout
from keras_nli.transformer.sublayers import LastAxisNormalization, LoraDense, SparseReadEmbedding, get_sublayers
from keras_nli.utils.errors import ConfigurationError
from keras_nli.utils.types import Config

SIZE_KEYS = (
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "max_position_embeddings",
)


def apply_blocks(
    blocks: Sequence[Layer],
    states: Tensor,
    layout: PaddedLayout,
    shared_inputs: SharedInputs,
    pool: bool,
    training: bool,
) -> Tensor:
    """Apply `blocks` in order. With `pool`, the last block computes only the token that the head reads."""
    for block in blocks:
        is_pooled = pool and block is blocks[-1]
        states = block(states, layout=layout, shared_inputs=shared_inputs, pool=is_pooled, training=training)
    return states


@register_serializable
class TransformerEncoder(Layer):
    """Maps token ids, segment ids and a mask, each (batch, tokens), to one vector per sequence, (batch, width).

    This class is BERT's encoder (Devlin et al. 2019), and returns the final hidden state of the first token.

    Args:
        config: The values of `required_keys` and optionally of `option_defaults`, named as in BERT's config.json.
        dropout: The dropout rate for hidden states and attention weights.
        lora_rank: The rank of the LoRA adapters of the query and value projections, or 0 for none.
    """

    block_class: ClassVar[type[TransformerBlock]] = TransformerBlock
    required_keys: ClassVar[tuple[str, ...]] = (*SIZE_KEYS, "hidden_act", "layer_norm_eps")
    option_defaults: ClassVar[Config] = {"type_vocab_size": 0, "position_biased_input": True}

    def __init__(self, config: Config, dropout: float = 0.0, lora_rank: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        options = [key for key, default in self.option_defaults.items() if config.get(key, default) != default]
        self.settings = {key: config[key] for key in (*self.required_keys, *options)}
        self.dropout_rate, self.lora_rank = dropout, lora_rank
        config = self.option_defaults | {key: config[key] for key in self.settings}
        # Stored files depend on the names and the order of the sublayer attributes.
        self._create_input_layers(config)
        self.dropout = Dropout(dropout, dtype=self.dtype_policy.name, name="dropout")
        self.blocks = self._create_blocks(config)

    def _create_input_layers(self, config: Config) -> None:
        width = config.get("embedding_size") or config["hidden_size"]
        position_count = config["max_position_embeddings"] if config["position_biased_input"] else 0
        self.token_embedding = self._create_embedding("token_embedding", config["vocab_size"], width)
        self.position_embedding = self._create_embedding("position_embedding", position_count, width)
        self.segment_embedding = self._create_embedding("segment_embedding", config["type_vocab_size"], width)
        self.embedding_norm = self._create_norm("embedding_norm", config)

    def _create_blocks(self, config: Config) -> list[TransformerBlock]:
        names = (f"block_{index}" for index in range(config["num_hidden_layers"]))
        return [self._create_block(self.block_class, name, config) for name in names]

    def _create_block(self, block_class: type[TransformerBlock], name: str, config: Config) -> TransformerBlock:
        return block_class(config, self.dropout_rate, self.lora_rank, dtype=self.dtype_policy.name, name=name)

    def _create_embedding(self, name: str, row_count: int, width: int) -> Embedding:
        """Return None instead of a table with `row_count=0`."""
        return SparseReadEmbedding(row_count, width, dtype="float32", name=name) if row_count else None

    def _create_norm(self, name: str, config: Config) -> LastAxisNormalization:
        epsilon, center = config["layer_norm_eps"], config.get("norm_bias", True)
        return LastAxisNormalization(epsilon=epsilon, center=center, dtype=self.dtype_policy.name, name=name)

    def build(self, ids_shape: Shape) -> None:
        for layer in (*get_sublayers(self), *self.blocks):
            if not layer.built:
                layer.build((None, None, self.settings["hidden_size"]))

    def call(self, ids: Tensor, segments: Tensor, mask: Tensor, training: bool = False) -> Tensor:
        layout = create_layout(mask)
        states = self._embed_tokens(ids, segments, layout, training)
        return apply_blocks(self.blocks, states, layout, {}, pool=True, training=training)

    def _embed_tokens(self, ids: Tensor, segments: Tensor, layout: PaddedLayout, training: bool) -> Tensor:
        states = layout.pack_states(self._sum_embeddings(ids, segments))
        return self.dropout(kernels.get_kernel().apply_layer_norm(self.embedding_norm, states), training=training)

    def _sum_embeddings(self, ids: Tensor, segments: Tensor) -> Tensor:
        states = self.token_embedding(ids)
        if self.position_embedding is not None:
            states = states + self.position_embedding(ops.arange(ops.shape(ids)[1], dtype="int32"))
        if self.segment_embedding is not None:
            states = states + self.segment_embedding(ops.minimum(segments, self.segment_embedding.input_dim - 1))
        return states

    def freeze_layers(self, frozen_blocks: int) -> None:
        """Freeze the embeddings and the lowest `frozen_blocks` blocks, and with LoRA every layer without an adapter."""
        if frozen_blocks > len(self.blocks):
            raise ConfigurationError(
                f"`frozen_blocks` must be at most the model's block count, {len(self.blocks)}. "
                f"Received: frozen_blocks={frozen_blocks}."
            )
        frozen_layers = list(self.blocks)[:frozen_blocks]
        if self.lora_rank:
            sublayers = [layer for parent in (self, *self.blocks) for layer in get_sublayers(parent)]
            frozen_layers += [layer for layer in sublayers if not isinstance(layer, LoraDense)]
        elif frozen_blocks:
            frozen_layers += [layer for layer in get_sublayers(self) if layer.name != "final_norm"]
        for layer in frozen_layers:
            layer.trainable = False

    def compute_output_shape(self, ids_shape: Shape) -> Shape:
        return (ids_shape[0], self.settings["hidden_size"])

    def get_config(self) -> Config:
        arguments = {"config": dict(self.settings), "dropout": self.dropout_rate, "lora_rank": self.lora_rank}
        return super().get_config() | arguments
