"""A checkpoint directory in the format of the `transformers` library."""

import json
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from keras_nli.transformer.bart import BartFamily
from keras_nli.transformer.bert import BertFamily
from keras_nli.transformer.deberta import DebertaFamily
from keras_nli.transformer.distilbert import DistilBertFamily
from keras_nli.transformer.download import download_files
from keras_nli.transformer.family import Family, check_choice
from keras_nli.transformer.modernbert import ModernBertFamily
from keras_nli.transformer.roberta import RobertaFamily, XlmRobertaFamily
from keras_nli.utils.errors import ConfigurationError, StorageError
from keras_nli.utils.types import Config, PathLike

# The keys are the values of `model_type` in config.json.
FAMILIES: dict[str, type[Family]] = {
    "bart": BartFamily,
    "bert": BertFamily,
    "deberta-v2": DebertaFamily,
    "distilbert": DistilBertFamily,
    "modernbert": ModernBertFamily,
    "roberta": RobertaFamily,
    "xlm-roberta": XlmRobertaFamily,
}
TOKENIZER_FILES = ["tokenizer.json", "vocab.txt", "vocab.json", "merges.txt", "spm.model", "sentencepiece.bpe.model"]
_METADATA_FILES = ["config.json", "tokenizer_config.json", *TOKENIZER_FILES]
_WEIGHT_PATTERNS = ["model.safetensors", "model-*-of-*.safetensors"]
# The patterns of alternative tensor names, and their replacements: TensorFlow-era names, and BART's tied embeddings.
_TENSOR_ALIASES = {
    r"LayerNorm\.gamma$": "LayerNorm.weight",
    r"LayerNorm\.beta$": "LayerNorm.bias",
    r"(en|de)coder\.embed_tokens\.": "shared.",
}


@dataclass(frozen=True)
class Checkpoint:
    """`name` is the repository name or path for error messages, and `config` is the content of config.json."""

    name: str
    directory: Path
    config: Config
    family: Family

    @classmethod
    def resolve(cls, source: PathLike, include_weights: bool, revision: str | None = None) -> Self:
        """Open the directory `source`, or else download the repository `source`. No pickle is downloaded or read."""
        name, directory = os.fspath(source), Path(source).expanduser()
        is_local = directory.is_dir()
        if not is_local:
            directory = download_files(name, _METADATA_FILES, revision)
        if not (directory / "config.json").is_file():
            raise StorageError(f"{name} has no config.json. Expected a model saved by the transformers library.")
        config = read_json(directory / "config.json")
        try:
            check_choice(config, "model_type", FAMILIES)
            family_class = FAMILIES[config["model_type"]]
            family = family_class(family_class.convert_config(config))
        except ConfigurationError as error:
            raise ConfigurationError(f"In the config.json of {name}, {error}") from None
        if include_weights and not is_local:
            directory = download_files(name, _METADATA_FILES + _WEIGHT_PATTERNS, revision)
        if include_weights and not _list_weight_files(directory):
            advice = "To convert pickled weights, load them with transformers and call save_pretrained."
            if is_local:
                raise StorageError(f"{name} has no model.safetensors. {advice}")
            raise StorageError(
                f"The Hugging Face cache has no model.safetensors for {name}. Check the connection. {advice}"
            )
        return cls(name, directory, config, family)

    @property
    def labels(self) -> tuple[str, ...] | None:
        """The label of each output of the head, or None unless the checkpoint is a single-label classifier."""
        is_classifier = any(
            name.endswith("ForSequenceClassification") for name in self.config.get("architectures") or ()
        )
        is_single_label = self.config.get("problem_type") in (None, "single_label_classification")
        labels = self.config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}  # transformers omits this default
        if not (is_classifier and is_single_label and len(labels) > 1):
            return None
        return tuple(labels[index] for index in sorted(labels, key=int))

    def has_tensor(self, name: str) -> bool:
        return name.removeprefix(self.family.prefix) in self._tensor_locations

    def read_tensor(self, name: str) -> np.ndarray:
        if not self.has_tensor(name):
            raise StorageError(f"The weights of {self.name} lack {name}, which its config.json requires.")
        path, stored_name = self._tensor_locations[name.removeprefix(self.family.prefix)]
        with _open_weights(path) as file:
            return file.get_tensor(stored_name).astype(np.float32, copy=False)

    @cached_property
    def _tensor_locations(self) -> dict[str, tuple[Path, str]]:
        """The file and the stored name of each tensor, by its canonical name without the family's prefix."""
        locations = {}
        for path in _list_weight_files(self.directory):
            with _open_weights(path) as file:
                stored_names = file.keys()
            for stored_name in stored_names:
                name = stored_name.removeprefix(self.family.prefix)
                for pattern, replacement in _TENSOR_ALIASES.items():
                    name = re.sub(pattern, replacement, name)
                locations[name] = (path, stored_name)
        return locations


def read_json(path: Path) -> Config:
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise StorageError(f"{path} is damaged: {error}.") from error


def _list_weight_files(directory: Path) -> list[Path]:
    return [path for pattern in _WEIGHT_PATTERNS for path in directory.glob(pattern)]


def _open_weights(path: Path) -> Any:
    from safetensors import SafetensorError, safe_open

    try:
        return safe_open(path, "np")
    except SafetensorError as error:
        raise StorageError(f"{path} is damaged: {error}.") from error
