"""The interface between a Hugging Face model type and a network from [premise ids, hypothesis ids] to logits."""

import re
from collections.abc import Callable, Collection, Iterable
from typing import ClassVar, TypeAlias

import keras
import numpy as np
from keras.layers import Dropout, Layer

from keras_nli.layers import Classifier
from keras_nli.layers.base import Tensor
from keras_nli.text.ids import SIDES
from keras_nli.transformer.encoder import SIZE_KEYS, TransformerEncoder
from keras_nli.transformer.joining import JoinPair
from keras_nli.transformer.sublayers import ACTIVATIONS
from keras_nli.utils.errors import ConfigurationError, StorageError
from keras_nli.utils.types import Config

TensorReader: TypeAlias = Callable[[str], np.ndarray]

# The activations that a serializable `Dense` layer accepts by their config.json name.
HEAD_ACTIVATIONS = ("gelu", "relu", "tanh")
# The checkpoint module for each sublayer of a block, in BERT and the families derived from it.
BERT_BLOCK_MODULES = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "attention_output": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "intermediate": "intermediate.dense",
    "feedforward_output": "output.dense",
    "feedforward_norm": "output.LayerNorm",
}
BERT_EMBEDDING_MODULES = {
    "token_embedding": "embeddings.word_embeddings",
    "position_embedding": "embeddings.position_embeddings",
    "segment_embedding": "embeddings.token_type_embeddings",
    "embedding_norm": "embeddings.LayerNorm",
}


def check_value(config: Config, key: str, is_valid: bool, expected: str) -> None:
    if not is_valid:
        raise ConfigurationError(f"`{key}` must be {expected}. Received: {key}={config.get(key)!r}.")


def check_choice(config: Config, key: str, choices: Collection[object]) -> None:
    check_value(config, key, config.get(key) in tuple(choices), " or ".join(map(repr, choices)))


def check_integers(config: Config, keys: Iterable[str], minimum: int = 1) -> None:
    for key in keys:
        check_value(config, key, type(config.get(key)) is int and config[key] >= minimum, f"an integer >= {minimum}")


class Family:
    """Maps the config keys and tensor names of a model type to an encoder and a head."""

    encoder_class: ClassVar[type[Layer]] = TransformerEncoder
    # The values that transformers uses for keys that config.json omits.
    config_defaults: ClassVar[Config] = {}
    # The config.json key for each key of the encoder's config that has another name there.
    config_keys: ClassVar[dict[str, str]] = {}
    # The prefix of the encoder's tensor names. A checkpoint without a task head omits it.
    prefix: ClassVar[str]
    # The checkpoint module for each sublayer of the encoder, for each list of blocks, and for each sublayer of a block.
    encoder_modules: ClassVar[dict[str, str]] = BERT_EMBEDDING_MODULES
    stack_modules: ClassVar[dict[str, str]] = {"block": "encoder.layer"}
    block_modules: ClassVar[dict[str, str]] = BERT_BLOCK_MODULES
    # The checkpoint module, with any prefix, for each layer after the encoder.
    head_modules: ClassVar[dict[str, str]]

    def __init__(self, config: Config) -> None:
        self.config = config

    @classmethod
    def convert_config(cls, config: Config) -> Config:
        """Validate the content of config.json, and return the config for `encoder_class`."""
        config = cls.config_defaults | {key: value for key, value in config.items() if value is not None}
        check_integers(config, (cls.config_keys.get(key, key) for key in SIZE_KEYS))
        check_choice(config, cls.config_keys.get("hidden_act", "hidden_act"), ACTIVATIONS)
        for key, supported_value in (("position_embedding_type", "absolute"), ("is_decoder", False)):
            check_choice({key: supported_value} | config, key, [supported_value])
        config |= {key: config.get(checkpoint_key) for key, checkpoint_key in cls.config_keys.items()}
        width, head_count = config["hidden_size"], config["num_attention_heads"]
        head_count_key = cls.config_keys.get("num_attention_heads", "num_attention_heads")
        check_value(config, head_count_key, width % head_count == 0, f"a divisor of the hidden size {width}")
        return config

    def build_head_features(self, features: Tensor, dropout: Dropout) -> Tensor:
        """Apply the layers between the encoder and the dropout before the classifier."""
        return features

    def convert_tensor(self, layer_name: str, tensor: np.ndarray, read_tensor: TensorReader) -> np.ndarray:
        """Return the part of the checkpoint's `tensor` that the sublayer `layer_name` uses."""
        return tensor

    def build_network(
        self, join: JoinPair, class_count: int, dropout: float, name: str, lora_rank: int = 0, frozen_blocks: int = 0
    ) -> keras.Model:
        """Return the network with random weights."""
        inputs = [keras.Input((None,), dtype="int32", name=side) for side in SIDES]
        encoder = self.encoder_class(self.config, dropout, lora_rank, name="encoder")
        features, dropout_layer = encoder(*join(*inputs)), Dropout(dropout, name="dropout")
        encoder.freeze_layers(frozen_blocks)
        features = dropout_layer(self.build_head_features(features, dropout_layer))
        return keras.Model(inputs, Classifier(class_count, name="head")(features), name=name)

    def get_tensor_name(self, weight: keras.Variable) -> str:
        """Return the name of the checkpoint's tensor for `weight`."""
        layer_name = weight.path.split("/")[-2]
        if block := re.search(r"/(\w*block)_(\d+)/", weight.path):
            module = f"{self.prefix}{self.stack_modules[block[1]]}.{block[2]}.{self.block_modules[layer_name]}"
        else:
            module = self.head_modules.get(layer_name) or self.prefix + self.encoder_modules[layer_name]
        return f"{module}.{'bias' if weight.name in ('bias', 'beta') else 'weight'}"

    def assign_weights(self, weights: Iterable[keras.Variable], read_tensor: TensorReader) -> None:
        """Copy the checkpoint's tensors into `weights`. LoRA adapters keep their initial values."""
        for weight in weights:
            if weight.name.startswith("lora_"):
                continue
            tensor_name, shape = self.get_tensor_name(weight), tuple(weight.shape)
            tensor = self.convert_tensor(weight.path.split("/")[-2], read_tensor(tensor_name), read_tensor)
            tensor = tensor.T if weight.name == "kernel" else tensor
            if tensor.ndim == len(shape) - 1 and tensor.size == np.prod(shape):  # `weight` has an axis for the heads
                tensor = tensor.reshape(shape)
            if tensor.shape != shape:
                raise StorageError(
                    f"The checkpoint's weights do not match its config.json: {tensor_name} has shape {tensor.shape} "
                    f"after conversion; expected {shape}."
                )
            weight.assign(tensor)
