"""RoBERTa (Liu et al. 2019) and XLM-RoBERTa (Conneau et al. 2020) checkpoints."""

from typing import ClassVar

import keras
import numpy as np
from keras.layers import Dense, Dropout

from keras_nli.layers.base import Tensor
from keras_nli.transformer.family import Family, TensorReader, check_choice, check_integers
from keras_nli.transformer.migration import FirstTokenEncoder
from keras_nli.utils.types import Config

_POSITION_OFFSET = 2  # position ids start at pad_token_id + 1


class XlmRobertaFamily(Family):
    config_defaults: ClassVar = {"layer_norm_eps": 1e-12, "pad_token_id": 1}
    prefix = "roberta."
    head_modules: ClassVar = {"hidden": "classifier.dense", "head": "classifier.out_proj"}

    @classmethod
    def convert_config(cls, config: Config) -> Config:
        config = super().convert_config(config)
        check_choice(config, "pad_token_id", [_POSITION_OFFSET - 1])
        check_integers(config, ["max_position_embeddings"], _POSITION_OFFSET + 1)
        position_count = config["max_position_embeddings"] - _POSITION_OFFSET
        return config | {"max_position_embeddings": position_count, "type_vocab_size": 0}

    def build_head_features(self, features: Tensor, dropout: Dropout) -> Tensor:
        initializer = keras.initializers.TruncatedNormal(stddev=0.02)
        hidden_layer = Dense(self.config["hidden_size"], "tanh", kernel_initializer=initializer, name="hidden")
        return hidden_layer(dropout(features))

    def convert_tensor(self, layer_name: str, tensor: np.ndarray, read_tensor: TensorReader) -> np.ndarray:
        if layer_name != "position_embedding":
            return tensor
        # Every token has segment id 0, so that embedding is folded into the position embeddings.
        return tensor[_POSITION_OFFSET:] + read_tensor("roberta.embeddings.token_type_embeddings.weight")[0]


class RobertaFamily(XlmRobertaFamily):
    encoder_class = FirstTokenEncoder
