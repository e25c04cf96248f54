"""A pre-trained transformer that encodes both sentences as one sequence (Devlin et al. 2019)."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import keras

from keras_nli import data
from keras_nli.recipe import Recipe
from keras_nli.text.subwords import SubwordVocabulary
from keras_nli.transformer import extra
from keras_nli.transformer.checkpoint import Checkpoint
from keras_nli.transformer.family import Family, check_integers, check_value
from keras_nli.transformer.joining import JoinPair, PairTemplate
from keras_nli.transformer.network import load_checkpoint_weights
from keras_nli.transformer.tokenization.definition import read_tokenizer
from keras_nli.utils.errors import ConfigurationError
from keras_nli.utils.types import Config
from keras_nli.zoo import registry
from keras_nli.zoo.entries import Entry
from keras_nli.zoo.spaces import Range, Space

if TYPE_CHECKING:
    from keras_nli.model import NLIModel

CHECKPOINT = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
REVISION = "6f5cf0a2b59cabb106aca4c287eed12e357e90eb"  # the commit hash of `CHECKPOINT`
MAX_TOKENS = 512
FINE_TUNING_DEFAULTS = {"dropout": 0.1, "lora_rank": 0, "frozen_blocks": 0}
RECIPE = Recipe(learning_rate=2e-5, clipnorm=1.0, batch_size=32, epochs=3, patience=2)
# The default search space includes learning rates and optimizers that cause catastrophic forgetting.
SPACE: Space = {
    "learning_rate": Range(1e-5, 5e-5, log=True),
    "batch_size": (16, 32),
    "dropout": (0.0, 0.1, 0.2),
    **dict.fromkeys(("optimizer", "l2", "clipnorm")),
}


class TransformerEntry(Entry):
    """The base class of entries with a subword tokenizer and a transformer network."""

    @property
    def hyperparameters(self) -> Config:
        return self.architecture | {"max_tokens": MAX_TOKENS, "truncate": False} | asdict(self.recipe)

    def get_pretrained_defaults(self) -> Config:
        return {}  # `recipe` is already a fine-tuning recipe

    def resolve_settings(self, pretrained: bool, overrides: Mapping[str, Any]) -> Config:
        settings = super().resolve_settings(pretrained, overrides)
        check_integers(settings, ["lora_rank", "frozen_blocks"], minimum=0)
        return settings

    def _reject_vectors(self, vectors: object) -> None:
        if vectors is not None:
            raise ConfigurationError(f"{self.name} has a subword vocabulary, and does not accept `vectors`.")

    def _build_network(self, family: Family, template: PairTemplate, class_count: int, settings: Config) -> keras.Model:
        minimum, maximum = template.special_token_count + 2, family.config["max_position_embeddings"]
        is_in_range = minimum <= settings["max_tokens"] <= maximum
        check_value(settings, "max_tokens", is_in_range, f"from {minimum} to {maximum} for this model")
        join = JoinPair(**template._asdict(), max_tokens=settings["max_tokens"], name="join")
        options = {key: settings[key] for key in FINE_TUNING_DEFAULTS}
        return family.build_network(join, class_count, name=self.name, **options)

    def _build_vocabulary(self, definition: str, template: PairTemplate, settings: Config) -> SubwordVocabulary:
        return SubwordVocabulary(definition, template.special_token_count, settings["max_tokens"], settings["truncate"])


class CheckpointEntry(TransformerEntry):
    """An entry that reads its tokenizer, architecture and weights from a Hugging Face checkpoint."""

    @property
    def architecture(self) -> Config:
        return {"checkpoint": CHECKPOINT} | FINE_TUNING_DEFAULTS

    @property
    def trained(self) -> bool:
        return True

    @property
    def fixed_hyperparameters(self) -> set[str]:
        return set()

    def resolve_settings(self, pretrained: bool, overrides: Mapping[str, Any]) -> Config:
        if "convention" in overrides:
            raise ConfigurationError(
                f"{self.name} has only its checkpoint's head, and does not accept `convention`. The default checkpoint "
                "labels unrelated sentences as neutral. For SNLI's convention, pass a checkpoint that was trained on "
                "SNLI, such as checkpoint='cross-encoder/nli-deberta-v3-base'. "
                f"Received: convention={overrides['convention']!r}."
            )
        settings = super().resolve_settings(pretrained, overrides)
        is_valid = isinstance(settings["checkpoint"], str | os.PathLike) and bool(settings["checkpoint"])
        check_value(settings, "checkpoint", is_valid, "a Hugging Face repository name or a directory")
        return settings

    def create(
        self, pretrained: bool, labels: Sequence[str] | None, vectors: object, overrides: Mapping[str, Any]
    ) -> "NLIModel":
        self._reject_vectors(vectors)
        settings = self.resolve_settings(pretrained, overrides)
        labels = None if labels is None else data.check_labels(labels)
        recipe = self.build_recipe(settings)  # validated before any download
        extra.check_installed()
        revision = REVISION if settings["checkpoint"] == CHECKPOINT else None
        checkpoint = Checkpoint.resolve(settings["checkpoint"], include_weights=pretrained, revision=revision)
        definition, template = read_tokenizer(checkpoint)
        if "max_tokens" not in overrides:
            settings["max_tokens"] = min(MAX_TOKENS, checkpoint.family.config["max_position_embeddings"])
        head_labels = (checkpoint.labels if pretrained else None) or labels or data.NLI_LABELS
        network = self._build_network(checkpoint.family, template, len(head_labels), settings)
        if pretrained:
            load_checkpoint_weights(network, checkpoint)
        vocabulary = self._build_vocabulary(definition, template, settings)
        model_labels = labels or _standardize_labels(head_labels)
        model = self.assemble_model(vocabulary, network, model_labels, recipe, overrides, head_labels=head_labels)

        def recreate_with_defaults(defaults: Config) -> "NLIModel":
            return self.create(pretrained, labels, None, defaults | dict(overrides))

        if "checkpoint" not in overrides:  # a resumed run can have started with an earlier default
            model.recreate_with_defaults = recreate_with_defaults
        return model


def _standardize_labels(labels: Sequence[str]) -> Sequence[str]:
    """Return NLI labels in the spelling and order of the other entries, and any other labels unchanged."""
    keys = set(map(data.label_key, labels))
    return next((standard for standard in (data.NLI_LABELS, data.BINARY_LABELS) if keys == set(standard)), labels)


registry.add_entry(
    CheckpointEntry(
        "cross_encoder",
        Family.build_network,
        "A pre-trained transformer from Hugging Face (transformer extra)",
        RECIPE,
        space=SPACE,
    )
)
