"""Models with a pretrained encoder and a new head, trained end to end or on cached features."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

import keras
import numpy as np

from keras_nli.layers.base import Tensor, register_serializable
from keras_nli.model import graph_edits, logistic
from keras_nli.model.data_adapter import Examples, PairsLike, Targets
from keras_nli.model.features import FeatureExamples, NetworkStages, PairFeatures
from keras_nli.model.nli_model import NLIModel
from keras_nli.model.replicas import Batch, Logs
from keras_nli.text.tokenizer import Tokenizer
from keras_nli.text.vectors import InMemoryVectors
from keras_nli.utils.errors import ConfigurationError

logger = logging.getLogger(__name__)

# Maps words to those of them that have a vector, and to their rows for the embedding table.
VectorLookup: TypeAlias = Callable[[Sequence[str]], tuple[Sequence[str], np.ndarray]]


@register_serializable
class TransferModel(NLIModel):
    """A model whose unfitted head gets random weights when training starts.

    Args:
        vector_lookup: replaces `vectors_source`, whose vectors may require a projection first. It is not saved.
        random_head: whether to initialize the head now, so that the model predicts without being fitted.
    """

    def __init__(
        self, *args: Any, vector_lookup: VectorLookup | None = None, random_head: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self._vector_lookup = vector_lookup
        if random_head:
            self._randomize_head(seed=None)

    def _randomize_head(self, seed: int | None) -> None:
        kernel = graph_edits.get_head(self.network).kernel
        kernel.assign(keras.initializers.RandomUniform(-0.1, 0.1, seed)(kernel.shape))

    def _initialize_head(self, examples: Examples, seed: int | None, is_resumed: bool) -> None:
        if not self.fitted:
            self._randomize_head(seed)

    def _get_vectors_source(self, words: Sequence[str]) -> InMemoryVectors | None:
        return InMemoryVectors(*self._vector_lookup(words)) if self._vector_lookup else None


@register_serializable
class FrozenModel(TransferModel):
    """A model whose `fit` and `evaluate` run the frozen layers once per distinct sentence, not once per epoch.

    If one of those layers is made trainable, the features are not cached.
    """

    _adds_trainable_words = False

    def _set_components(self, tokenizer: Tokenizer, network: keras.Model) -> None:
        super()._set_components(tokenizer, network)
        self._stages = NetworkStages(network)

    def select_new_words(self, *args: Any, **kwargs: Any) -> tuple[list[str], set[str]]:
        return super().select_new_words(*args, **kwargs) if self._vector_lookup else ([], set())

    def make_examples(self, x: PairsLike | Examples, y: Targets = None, sample_weight: Any = None) -> Examples:
        examples = super().make_examples(x, y, sample_weight)
        field_values = (examples.pairs, examples.rows, examples.targets, examples.weights)
        if not self._stages.is_frozen:
            return Examples(*field_values)
        if isinstance(examples, FeatureExamples) and examples.features.stages is self._stages:
            return examples
        return FeatureExamples(*field_values, PairFeatures(self._stages, examples.pairs))

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if isinstance(inputs, tuple) and isinstance(inputs[1], tuple):  # a batch of `FeatureExamples`
            # Keras propagates `training` to the layers through its call context.
            return keras.activations.softmax(self._stages.compute_logits(list(inputs[1])))
        return super().call(inputs, training=training)


@register_serializable
class LogisticModel(FrozenModel):
    """A model whose `fit` solves a logistic regression and stores it in the head. Its epochs only compute metrics.

    Attributes:
        chosen_c: the inverse L2 regularization strength that cross-validation selected in the last `fit`.
    """

    chosen_c: float | None = None

    def _initialize_head(self, examples: Examples, seed: int | None, is_resumed: bool) -> None:
        if not isinstance(examples, FeatureExamples):
            raise ConfigurationError(
                f"{self.name} fits only its head. Set trainable=False on the other layers, or use skipthought_transfer."
            )
        if is_resumed and self.fitted:
            return
        features, stages = examples.features, examples.features.stages
        kernel, bias, self.chosen_c = logistic.fit_regression(
            examples, lambda rows: stages.compute_head_inputs(*features.read_rows(rows)), stages.feature_widths
        )
        logger.info("Cross-validation selected C = %g.", self.chosen_c)
        graph_edits.get_head(self.network).set_output_weights(kernel, bias)

    def train_on_batch(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ConfigurationError(f"{self.name} solves a logistic regression on all pairs at once. Call `fit` instead.")

    def train_step(self, data: Batch) -> Logs:
        return self.test_step(data)
