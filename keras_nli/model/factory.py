"""Construction of a complete model from a zoo entry's network and vocabulary."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_nli.model import graph_edits
from keras_nli.model.nli_model import NLIModel
from keras_nli.model.transfer import FrozenModel, LogisticModel, TransferModel
from keras_nli.recipe import Recipe
from keras_nli.text.subwords import SubwordVocabulary
from keras_nli.text.tokenizer import Tokenizer
from keras_nli.text.vocabulary import Vocabulary
from keras_nli.transformer.tokenizer import SubwordTokenizer

_MODEL_CLASSES = {"standard": NLIModel, "transfer": TransferModel, "frozen": FrozenModel, "logistic": LogisticModel}


def create_model(
    vocabulary: Vocabulary | SubwordVocabulary,
    network: keras.Model,
    labels: Sequence[str],
    recipe: Recipe,
    *,
    head_labels: Sequence[str] | None = None,
    training_mode: str = "standard",
    **kwargs: Any,
) -> NLIModel:
    """Return a compiled model for `labels`. `head_labels` are those of the head of `network`, if they differ."""
    if head_labels is not None and tuple(head_labels) != tuple(labels):
        network = graph_edits.replace_head(network, head_labels, labels)
    tokenizer: Any = Tokenizer(vocabulary) if isinstance(vocabulary, Vocabulary) else SubwordTokenizer(vocabulary)
    return _MODEL_CLASSES[training_mode](tokenizer, network, labels, recipe, reproducible_table=True, **kwargs)
