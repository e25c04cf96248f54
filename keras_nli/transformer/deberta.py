"""DeBERTa-v2 and DeBERTa-v3 checkpoints (He et al. 2021, 2023), which have the same architecture."""

from typing import ClassVar

import keras
from keras.layers import Dense, Dropout

from keras_nli.layers.base import Tensor
from keras_nli.transformer.disentangled_attention import DebertaEncoder
from keras_nli.transformer.family import (
    BERT_BLOCK_MODULES,
    BERT_EMBEDDING_MODULES,
    HEAD_ACTIVATIONS,
    Family,
    TensorReader,
    check_choice,
    check_integers,
    check_value,
)
from keras_nli.transformer.joining import JoinPair
from keras_nli.transformer.sublayers import ACTIVATIONS
from keras_nli.utils.types import Config


class DebertaFamily(Family):
    encoder_class = DebertaEncoder
    config_defaults: ClassVar = DebertaEncoder.option_defaults | {
        "layer_norm_eps": 1e-7,
        "position_biased_input": True,
        "relative_attention": False,
        "position_buckets": -1,
        "norm_rel_ebd": "none",
        "pos_att_type": [],
        "share_att_key": False,
        "pooler_hidden_act": "gelu",
    }
    prefix = "deberta."
    encoder_modules: ClassVar = BERT_EMBEDDING_MODULES | {
        "embedding_projection": "embeddings.embed_proj",
        "relative_embedding": "encoder.rel_embeddings",
        "relative_norm": "encoder.LayerNorm",
        "convolution": "encoder.conv.conv",
        "convolution_norm": "encoder.conv.LayerNorm",
    }
    block_modules: ClassVar = BERT_BLOCK_MODULES | {
        "query": "attention.self.query_proj",
        "key": "attention.self.key_proj",
        "value": "attention.self.value_proj",
        "position_query": "attention.self.pos_query_proj",
        "position_key": "attention.self.pos_key_proj",
    }
    head_modules: ClassVar = {"hidden": "pooler.dense", "head": "classifier"}

    @classmethod
    def convert_config(cls, config: Config) -> Config:
        config = super().convert_config(config)
        check_integers(config, ["max_relative_positions", "position_buckets", "conv_kernel_size"], minimum=-1)
        check_integers(config, ["type_vocab_size"], minimum=0)
        check_integers(config, ["conv_groups"] + ["embedding_size"] * (config["embedding_size"] is not None))
        width, kernel_size = config["hidden_size"], config["conv_kernel_size"]
        check_value(config, "position_buckets", config["position_buckets"] != 1, "at least 2, or -1 for no buckets")
        check_value(config, "conv_kernel_size", kernel_size <= 0 or kernel_size % 2 == 1, "odd or 0")
        check_value(config, "conv_groups", width % config["conv_groups"] == 0, f"a divisor of hidden_size={width}")
        check_choice(config, "conv_act", ACTIVATIONS)
        check_choice(config, "pooler_hidden_act", HEAD_ACTIVATIONS)
        for key in ("pos_att_type", "norm_rel_ebd"):
            check_value(config, key, isinstance(config[key], str | list), "a string or a list")
            if isinstance(config[key], str):
                config[key] = [option.strip() for option in config[key].lower().split("|")]
        return config | {"norm_rel_ebd": "layer_norm" if "layer_norm" in config["norm_rel_ebd"] else "none"}

    def build_head_features(self, features: Tensor, dropout: Dropout) -> Tensor:
        return Dense(self.config["hidden_size"], self.config.get("pooler_hidden_act", "gelu"), name="hidden")(features)


def build_deberta_network(config: Config, join: JoinPair, class_count: int, dropout: float, name: str) -> keras.Model:
    """Return the network with random weights. Options that `config` omits have the values of DeBERTa-v3."""
    return DebertaFamily(config).build_network(join, class_count, dropout, name)


def assign_checkpoint_weights(network: keras.Model, read_tensor: TensorReader) -> None:
    """Copy the tensors of a `DebertaV2ForSequenceClassification` checkpoint into `network` or one of its layers."""
    DebertaFamily({}).assign_weights(network.weights, read_tensor)
