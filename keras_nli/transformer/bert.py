"""BERT checkpoints (Devlin et al. 2019)."""

from typing import ClassVar

from keras_nli.transformer.family import Family, check_integers
from keras_nli.transformer.migration import FirstTokenEncoder
from keras_nli.utils.types import Config


class BertFamily(Family):
    encoder_class = FirstTokenEncoder  # includes the pooler, as the sublayer "hidden"
    config_defaults: ClassVar = {"layer_norm_eps": 1e-12, "type_vocab_size": 2}
    prefix = "bert."
    head_modules: ClassVar = {"hidden": "bert.pooler.dense", "head": "classifier"}

    @classmethod
    def convert_config(cls, config: Config) -> Config:
        config = super().convert_config(config)
        check_integers(config, ["type_vocab_size"])
        return config
