"""DistilBERT checkpoints (Sanh et al. 2019)."""

from typing import ClassVar

from keras.layers import Dense, Dropout

from keras_nli.layers.base import Tensor
from keras_nli.transformer.family import Family


class DistilBertFamily(Family):
    config_defaults: ClassVar = {"layer_norm_eps": 1e-12}
    config_keys: ClassVar = {
        "hidden_size": "dim",
        "intermediate_size": "hidden_dim",
        "num_hidden_layers": "n_layers",
        "num_attention_heads": "n_heads",
        "hidden_act": "activation",
    }
    prefix = "distilbert."
    stack_modules: ClassVar = {"block": "transformer.layer"}
    block_modules: ClassVar = {
        "query": "attention.q_lin",
        "key": "attention.k_lin",
        "value": "attention.v_lin",
        "attention_output": "attention.out_lin",
        "attention_norm": "sa_layer_norm",
        "intermediate": "ffn.lin1",
        "feedforward_output": "ffn.lin2",
        "feedforward_norm": "output_layer_norm",
    }
    head_modules: ClassVar = {"hidden": "pre_classifier", "head": "classifier"}

    def build_head_features(self, features: Tensor, dropout: Dropout) -> Tensor:
        return Dense(self.config["hidden_size"], "relu", name="hidden")(features)
