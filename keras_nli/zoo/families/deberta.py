"""DeBERTa-v3-xsmall (He et al. 2023) with a pruned vocabulary, packaged weights and a packaged tokenizer."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import keras

from keras_nli import data
from keras_nli.transformer.deberta import DebertaFamily, build_deberta_network
from keras_nli.transformer.family import check_value
from keras_nli.transformer.joining import PairTemplate
from keras_nli.utils.package_data import get_weights_path
from keras_nli.utils.types import Config
from keras_nli.zoo import pretrained_weights, registry
from keras_nli.zoo.families.cross_encoder import FINE_TUNING_DEFAULTS, RECIPE, SPACE, TransformerEntry

if TYPE_CHECKING:
    from keras_nli.model import NLIModel

TEMPLATE = PairTemplate(first=1, between=[2], last=2, use_segments=True)
HEAD_WIDTH = 64


@cache
def read_definition(name: str) -> tuple[Config, str]:
    """Return the encoder's config, and the tokenizer's definition as JSON."""
    definition = json.loads(get_weights_path(name).with_suffix(".json").read_bytes())
    return definition["config"], json.dumps(definition["tokenizer"])


def _load_packaged_weights(network: keras.Model, path: Path, convention: str) -> None:
    """LoRA adapters are not in the file, and keep their initial values."""
    arrays, head_name = pretrained_weights.read_arrays(path), pretrained_weights.CONVENTION_HEADS[convention]
    for name, weight in pretrained_weights.get_named_weights(network).items():
        if not weight.name.startswith("lora_"):
            weight.assign(arrays[f"{head_name}/{weight.name}" if name.startswith("head/") else name])


class DebertaEntry(TransformerEntry):
    @property
    def architecture(self) -> Config:
        return {"units": 384, "blocks": 12} | FINE_TUNING_DEFAULTS

    @property
    def hyperparameters(self) -> Config:
        return self.architecture | {"convention": "general"} | super().hyperparameters

    @property
    def fixed_hyperparameters(self) -> set[str]:
        return {"units", "blocks"}

    def tiny_settings(self, directory: Path) -> Config:
        """Return the settings for `testing.check_architecture`."""
        return {"units": 16, "blocks": 2, "learning_rate": 3e-3}

    def create(
        self, pretrained: bool, labels: Sequence[str] | None, vectors: object, overrides: Mapping[str, Any]
    ) -> "NLIModel":
        self._reject_vectors(vectors)
        settings = self.resolve_settings(pretrained, overrides)
        labels = data.NLI_LABELS if labels is None else data.check_labels(labels)
        units, head_labels = settings["units"], data.NLI_LABELS if pretrained else labels
        is_valid = units <= HEAD_WIDTH or units % HEAD_WIDTH == 0
        check_value(settings, "units", is_valid, f"at most {HEAD_WIDTH} or a multiple of {HEAD_WIDTH}")
        config, definition = read_definition(self.name)
        sizes = {
            "hidden_size": units,
            "intermediate_size": 4 * units,
            "num_hidden_layers": settings["blocks"],
            "num_attention_heads": max(1, units // HEAD_WIDTH),
        }
        network = self._build_network(DebertaFamily(config | sizes), TEMPLATE, len(head_labels), settings)
        if pretrained:
            _load_packaged_weights(network, get_weights_path(self.name), settings["convention"])
        vocabulary, recipe = self._build_vocabulary(definition, TEMPLATE, settings), self.build_recipe(settings)
        return self.assemble_model(vocabulary, network, labels, recipe, overrides, head_labels=head_labels)


registry.add_entry(
    DebertaEntry(
        "deberta_xsmall",
        build_deberta_network,
        "A small transformer; the most accurate packaged model",
        RECIPE,
        space={**SPACE, "units": None},
    )
)
