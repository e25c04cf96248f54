"""A zoo entry: an architecture with its defaults, and the construction of its network and model."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import keras
import numpy as np

from keras_nli import layers
from keras_nli.data import NLI_LABELS, check_labels
from keras_nli.layers.base import Tensor
from keras_nli.recipe import Recipe
from keras_nli.text import embedding_table
from keras_nli.text.ids import SIDES
from keras_nli.text.vectors import VectorSource
from keras_nli.text.vocabulary import MAX_TOKENS, Vocabulary
from keras_nli.utils.errors import ConfigurationError, make_unknown_name_error
from keras_nli.utils.package_data import get_weights_path
from keras_nli.utils.types import Config
from keras_nli.utils.validation import check_flag, check_number
from keras_nli.zoo import pretrained_weights
from keras_nli.zoo.spaces import Range, Space, create_default_space

if TYPE_CHECKING:
    from keras_nli.model import NLIModel
    from keras_nli.text.subwords import SubwordVocabulary

TEXT_DEFAULTS = {"train_vectors": False, "keep_case": False, "max_tokens": MAX_TOKENS, "truncate": False}
_FROM_SCRATCH_HINT = "pass pretrained=False (--from-scratch on the command line)"


class Sentence(NamedTuple):
    """A builder's input for the premise or the hypothesis. It begins with a start token, so it is never empty.

    Attributes:
        vectors: the token embeddings, (batch, tokens, width).
        mask: (batch, tokens), False at padding.
        ids: the token ids, (batch, tokens).
    """

    vectors: Tensor
    mask: Tensor
    ids: Tensor


def mark_exact_matches(words: Sequence[Tensor], premise: Sentence, hypothesis: Sentence) -> list[Tensor]:
    """Apply one shared `ExactMatch` layer to the premise's and the hypothesis's `words`."""
    layer = layers.ExactMatch(name="exact_match")
    return [layer(words[0], premise.ids, hypothesis.ids), layer(words[1], hypothesis.ids, premise.ids)]


@dataclass(frozen=True)
class Entry:
    """An architecture with its defaults, recipe and search space. `register` creates one, and `entry` returns it.

    Attributes:
        name: the key in the registry.
        builder: maps two `Sentence`s and keyword hyperparameters to one feature vector per pair.
        summary: the description that `keras-nli list` shows.
        recipe: the training settings for random initial weights.
        overrides: replacements for the builder's defaults.
        space: replacements for dimensions of the default search space.
        fine_tuning: replacements for any hyperparameter's default when the model starts from trained weights.

    Example:
        >>> from keras_nli import zoo
        >>> zoo.entry("esim").hyperparameters["units"]
        300
    """

    name: str
    builder: Callable[..., Tensor]
    summary: str
    recipe: Recipe
    overrides: Mapping[str, Any] = field(default_factory=dict)
    space: Space = field(default_factory=dict, kw_only=True)
    fine_tuning: Mapping[str, Any] = field(default_factory=dict, kw_only=True)

    def __post_init__(self) -> None:
        for name, value in self.architecture.items():
            if value is inspect.Parameter.empty:
                raise ConfigurationError(f"The hyperparameter {name!r} of {self.name} requires a default value.")
            if name in asdict(self.recipe) | TEXT_DEFAULTS:
                raise ConfigurationError(f"The hyperparameter name {name!r} is reserved. Rename it in {self.name}.")
        for argument, settings in (("space", self.space), ("fine_tuning", self.fine_tuning)):
            for name in settings.keys() - self.hyperparameters.keys():
                kind = f"hyperparameter in the {argument} of {self.name}:"
                raise make_unknown_name_error(kind, name, self.hyperparameters)

    @property
    def architecture(self) -> Config:
        """The builder's hyperparameters, with their defaults."""
        parameters = list(inspect.signature(self.builder).parameters.values())[2:]
        return {parameter.name: parameter.default for parameter in parameters} | dict(self.overrides)

    @property
    def hyperparameters(self) -> Config:
        """All hyperparameters that `zoo.get` accepts, with their defaults for training from scratch."""
        convention = {"convention": self.conventions[0]} if self.conventions else {}
        return self.architecture | convention | TEXT_DEFAULTS | asdict(self.recipe)

    @property
    def conventions(self) -> list[str]:
        """The label conventions of the packaged heads, the default first. Empty without packaged weights."""
        return pretrained_weights.list_conventions(self.name)

    @property
    def trained(self) -> bool:
        """Whether the entry has trained weights, including a head."""
        return bool(self.conventions)

    @property
    def fixed_hyperparameters(self) -> set[str]:
        """The hyperparameters that trained weights depend on."""
        return self.architecture.keys() - {"dropout"} | {"keep_case"}

    def get_pretrained_defaults(self) -> Config:
        """Return the defaults that differ when the model starts from trained weights."""
        if "exact_match/scale" in pretrained_weights.list_weight_names(self.name):
            return {**self.fine_tuning, "exact_match": True}
        return dict(self.fine_tuning)

    def with_version_1_defaults(self) -> Self:
        """Return the entry with the pretrained layers of release 0.1.0, to resume a run or search of that release."""
        return self

    def resolve_settings(self, pretrained: bool, user_settings: Mapping[str, Any]) -> Config:
        """Validate `user_settings`, and return them merged with the defaults of all other hyperparameters."""
        scratch_defaults = self.hyperparameters
        defaults = scratch_defaults | (self.get_pretrained_defaults() if pretrained else {})
        settings = {
            name: value.item() if isinstance(value, np.generic) else value for name, value in user_settings.items()
        }
        for name, value in settings.items():
            if name not in defaults:
                raise make_unknown_name_error(f"hyperparameter of {self.name}:", name, defaults)
            _check_value(name, value, scratch_defaults[name])
            if pretrained and name in self.fixed_hyperparameters and value != defaults[name]:
                raise ConfigurationError(
                    f"The trained weights of {self.name} require {name}={defaults[name]!r}. "
                    f"To use {name}={value!r}, {_FROM_SCRATCH_HINT}."
                )
        if self.conventions and "convention" in settings:
            self._check_convention(settings["convention"], pretrained)
        return defaults | settings

    def _check_convention(self, convention: object, pretrained: bool) -> None:
        if convention not in self.conventions:
            raise ConfigurationError(
                f"`convention` must be {' or '.join(map(repr, self.conventions))} for {self.name}, which has no other "
                f"trained head. Received: convention={convention!r}."
            )
        if convention != self.conventions[0] and not pretrained:
            raise ConfigurationError(f"`convention` requires `pretrained=True`. Received: convention={convention!r}.")

    def build_recipe(self, settings: Mapping[str, Any]) -> Recipe:
        return replace(self.recipe, **{name: settings[name] for name in asdict(self.recipe) if name in settings})

    def search_space(self, pretrained: bool) -> dict[str, Range | Sequence[Any]]:
        """Return the default search space of the tuner.

        Args:
            pretrained: whether trials start from trained weights, which excludes `fixed_hyperparameters`.

        Returns:
            A `Range` or a list of values for each tunable hyperparameter.

        Example:
            >>> from keras_nli import zoo
            >>> zoo.entry("esim").search_space(pretrained=False)["units"]
            [150, 300, 450]
        """
        space = create_default_space(self.resolve_settings(pretrained, {})) | dict(self.space)
        excluded_names = self.fixed_hyperparameters if pretrained else set()
        return {name: values for name, values in space.items() if values is not None and name not in excluded_names}

    def network(
        self, table: np.ndarray, classes: int = 3, train_vectors: bool = False, **architecture: Any
    ) -> keras.Model:
        """Build the network with random weights, on any Keras backend.

        Args:
            table: the embedding table, (token ids, width).
            classes: the number of logits.
            train_vectors: whether `table` is trainable.
            **architecture: replacements for the builder's defaults.

        Returns:
            A functional model from [premise ids, hypothesis ids] to logits.

        Raises:
            ConfigurationError: if the builder does not return a tensor of shape (batch, width).

        Example:
            >>> import numpy as np
            >>> from keras_nli import zoo
            >>> zoo.entry("sum_of_words").network(np.ones((10, 4)), classes=2).output.shape
            (None, 2)
        """
        inputs = [keras.Input((None,), dtype="int32", name=side) for side in SIDES]
        embedding = layers.WordEmbedding(len(table), table.shape[1], train_vectors=train_vectors, name="embedding")
        masking = layers.PaddingMask(name="mask")
        sentences = [Sentence(embedding(ids), masking(ids), ids) for ids in self._transform_ids(inputs)]
        features = self.builder(*sentences, **self.architecture | architecture)
        if not keras.backend.is_keras_tensor(features) or len(features.shape) != 2:
            raise ConfigurationError(
                f"The builder of {self.name} must return one tensor of shape (batch, width). Received: {features}."
            )
        embedding.vectors.assign(table)
        return keras.Model(inputs, layers.Classifier(classes, name="head")(features), name=self.name)

    def _transform_ids(self, inputs: list[Tensor]) -> list[Tensor]:
        """Map the tokenizer's ids to those that the builder receives."""
        return inputs

    def create(
        self,
        pretrained: bool,
        labels: Sequence[str] | None,
        vectors: VectorSource | None,
        user_settings: Mapping[str, Any],
    ) -> "NLIModel":
        """Implement `zoo.get`."""
        if pretrained and not self.trained:
            raise ConfigurationError(f"{self.name} has no trained weights. To train it, {_FROM_SCRATCH_HINT}.")
        if pretrained and vectors is not None:
            raise ConfigurationError(
                f"The trained weights of {self.name} require the packaged embedding table. "
                f"To use `vectors`, {_FROM_SCRATCH_HINT}."
            )
        labels = NLI_LABELS if labels is None else check_labels(labels)
        settings = self.resolve_settings(pretrained, user_settings)
        recipe = self.build_recipe(settings)
        vocabulary = Vocabulary((), **{name: settings[name] for name in ("keep_case", "max_tokens", "truncate")})
        vocabulary, table = embedding_table.load_embedding_table(vocabulary, vectors)
        head_labels = NLI_LABELS if pretrained else labels
        architecture = {name: settings[name] for name in self.architecture}
        network = self.network(table, len(head_labels), settings["train_vectors"], **architecture)
        if pretrained:
            pretrained_weights.load_weights(network, get_weights_path(self.name), settings["convention"])
        return self.assemble_model(
            vocabulary, network, labels, recipe, user_settings, head_labels=head_labels, vectors_source=vectors
        )

    def assemble_model(
        self,
        vocabulary: "Vocabulary | SubwordVocabulary",
        network: keras.Model,
        labels: Sequence[str],
        recipe: Recipe,
        user_settings: Mapping[str, Any],
        **kwargs: Any,
    ) -> "NLIModel":
        """Return the compiled model for `network`. `kwargs` are those of `model.factory.create_model`."""
        from keras_nli.model.factory import create_model  # imports TensorFlow, which the rest of the zoo does not need

        return create_model(
            vocabulary, network, labels, recipe, explicit_settings=user_settings, name=self.name, **kwargs
        )


def _check_value(name: str, value: Any, default: object) -> None:
    """Validate a hyperparameter against the type of its default."""
    if isinstance(default, bool):
        check_flag(name, value)
    elif isinstance(default, int | float) and (default > 0 or name == "dropout"):
        check_number(name, value, integer=isinstance(default, int) and default > 0)
    if name == "dropout" and value >= 1:
        raise ConfigurationError(f"`dropout` must be less than 1. Received: dropout={value!r}.")
