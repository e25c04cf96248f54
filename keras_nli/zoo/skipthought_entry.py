"""An entry with a skip-thought encoder or word-vector features, and a head that the user fits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Self

import keras
import numpy as np

from keras_nli import layers
from keras_nli.data import NLI_LABELS, check_labels
from keras_nli.layers.base import Tensor
from keras_nli.skipthoughts import embedding_tables
from keras_nli.skipthoughts.model import SkipThoughts, load
from keras_nli.text.vectors import VectorSource
from keras_nli.utils.types import Config
from keras_nli.zoo.entries import Entry

if TYPE_CHECKING:
    from keras_nli.model import NLIModel

_UNUSED_HYPERPARAMETERS = {
    "transfer": {"keep_case"},
    "frozen": {"keep_case", "train_vectors"},
    "logistic": {"keep_case", "train_vectors", "optimizer", "learning_rate", "clipnorm", "l2"},
}


@dataclass(frozen=True, kw_only=True)
class SkipThoughtEntry(Entry):
    """An entry whose builder receives sentences that end in `<eos>`, and `encoder` as a `SkipThoughts`.

    With `pretrained=True` the head is unfitted, so the model cannot predict before `fit`. With `pretrained=False` the
    head is random, and so are the encoder and the decoders unless the user passes `encoder`.

    Attributes:
        training_mode: whether all layers are trained, the layers after the frozen encoder, or only the head.
        uses_cosines: whether `vectors` is for cosine features. Otherwise it expands the encoder's vocabulary.
        uses_all_halves: whether to use both uni-skip and bi-skip, or only the first.
        always_pretrained: whether the packaged encoder keeps its weights with `pretrained=False`, as in release 0.1.0.
    """

    training_mode: Literal["transfer", "frozen", "logistic"]
    uses_cosines: bool = False
    uses_all_halves: bool = True
    always_pretrained: bool = False

    @property
    def hyperparameters(self) -> Config:
        unused_names = _UNUSED_HYPERPARAMETERS[self.training_mode]
        return {name: value for name, value in super().hyperparameters.items() if name not in unused_names}

    @property
    def fixed_hyperparameters(self) -> set[str]:
        return set()

    def with_version_1_defaults(self) -> Self:
        overrides = {"init": "both"} if "init" in self.architecture else {}
        return replace(self, overrides={**self.overrides, **overrides}, always_pretrained=True)

    def _load_encoder(self, architecture: Config, pretrained: bool = True) -> Config:
        """Return `architecture` with `encoder` loaded and `init="auto"` resolved."""
        if "encoder" not in architecture:
            return architecture
        is_packaged, encoder = architecture["encoder"] is None, load(architecture["encoder"])
        if not self.uses_all_halves:
            encoder = encoder.select_first_half()
        if is_packaged and not (pretrained or self.always_pretrained):
            encoder = _randomize_weights(encoder)
        if architecture.get("init") == "auto":
            # The packaged decoder gives lower accuracy than a random one; see docs/skip-thoughts.md.
            architecture = architecture | {"init": "encoder" if is_packaged else "both"}
        return architecture | {"encoder": encoder}

    def network(
        self, table: np.ndarray, classes: int = 3, train_vectors: bool = False, **architecture: Any
    ) -> keras.Model:
        return super().network(table, classes, train_vectors, **self._load_encoder(self.architecture | architecture))

    def _transform_ids(self, inputs: list[Tensor]) -> list[Tensor]:
        return list(map(layers.EndToken(name="end_token"), inputs))

    def create(
        self,
        pretrained: bool,
        labels: Sequence[str] | None,
        vectors: VectorSource | None,
        user_settings: Mapping[str, Any],
    ) -> "NLIModel":
        labels = NLI_LABELS if labels is None else check_labels(labels)
        settings = self.resolve_settings(pretrained, user_settings)
        recipe = self.build_recipe(settings)
        architecture = self._load_encoder({name: settings[name] for name in self.architecture}, pretrained)
        if "encoder" not in architecture:
            embeddings = embedding_tables.build_cosine_table(vectors)
        elif self.uses_cosines:
            embeddings = embedding_tables.build_joint_table(architecture["encoder"], vectors)
        else:
            embeddings = embedding_tables.build_encoder_table(architecture["encoder"], vectors)
        vocabulary = replace(embeddings.vocabulary, max_tokens=settings["max_tokens"], truncate=settings["truncate"])
        network = self.network(embeddings.table, len(labels), settings.get("train_vectors", False), **architecture)
        network.get_layer("head").zero_weights()
        return self.assemble_model(
            vocabulary,
            network,
            labels,
            recipe,
            user_settings,
            training_mode=self.training_mode,
            vector_lookup=embeddings.lookup,
            random_head=not pretrained,
        )


def _randomize_weights(encoder: SkipThoughts) -> SkipThoughts:
    """Return `encoder` with newly initialized GRUs, and the same embedding table."""
    weights = {}
    for half, layer in zip(encoder.halves, encoder.build_encoder(trained=False).halves, strict=True):
        weights[f"{half}/encoder"] = layer.get_weights()
        weights[f"{half}/next"] = encoder.build_decoder(half, trained=False).get_weights()
    return replace(encoder, weights=weights)
