"""Edits of a network that preserve its trained weights: another head, more words, frozen layers, an L2 penalty."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import keras
import numpy as np

from keras_nli import data
from keras_nli.layers import Classifier, WordEmbedding
from keras_nli.layers.base import flatten_layers
from keras_nli.text.vocabulary import Vocabulary
from keras_nli.utils.errors import ConfigurationError


@dataclass(frozen=True)
class WordList:
    """Words as a model attribute. Keras and TensorFlow would traverse a plain tuple when they track and save."""

    words: tuple[str, ...]


def get_head(network: keras.Model) -> Classifier:
    return network.layers[-1]


def get_embedding(network: keras.Model) -> WordEmbedding | None:
    return next((layer for layer in network.layers if isinstance(layer, WordEmbedding)), None)


def count_parameters(network: keras.Model) -> int:
    """Return the parameter count without the embedding table, as papers report it."""
    embedding = get_embedding(network)
    return network.count_params() - (embedding.count_params() if embedding else 0)


def replace_head(network: keras.Model, old_labels: Sequence[str], labels: Sequence[str]) -> keras.Model:
    """Return a network for `labels` that shares every layer except the head.

    If each old label maps to a new one, the head keeps its weights. Otherwise they are zero.
    """
    old_head = get_head(network)
    indices = data.map_label_indices(old_labels, labels) or []
    if len(set(indices)) == len(labels):
        groups: list[list[int]] = [[] for _ in labels]
        for index, units in zip(indices, old_head.class_groups, strict=True):
            groups[index] += units
        head = Classifier(old_head.classes, groups, name=old_head.name)
        logits = head(old_head.input)
        head.set_weights(old_head.get_weights())
    else:
        head = Classifier(len(labels), name=old_head.name)
        logits = head(old_head.input)
        head.zero_weights()
    return keras.Model(network.inputs, logits, name=network.name)


def get_trainable_words(network: keras.Model, vocabulary: Vocabulary) -> tuple[str, ...]:
    """Return the words at the end of `vocabulary` whose vectors are in `added_vectors`, not in the table."""
    embedding = get_embedding(network)
    return vocabulary.words[embedding.size - vocabulary.first_word_id :] if embedding else ()


def extend_vocabulary(
    network: keras.Model, vocabulary: Vocabulary, table_words: Sequence[str], trainable_words: Sequence[str]
) -> Vocabulary:
    """Return `vocabulary` with `table_words` appended to the table's words, and its trainable words replaced."""
    table_word_count = len(vocabulary.words) - len(get_trainable_words(network, vocabulary))
    return replace(vocabulary, words=(*vocabulary.words[:table_word_count], *table_words, *trainable_words))


def extend_embedding(network: keras.Model, table_rows: np.ndarray | None, token_ids: Sequence[int]) -> keras.Model:
    """Return a copy with `table_rows` appended to the table, and the vectors of `token_ids` as `added_vectors`."""
    old_embedding = get_embedding(network)
    assert old_embedding is not None
    table, ids = old_embedding.vectors.numpy(), np.array(token_ids, np.int64)
    added_vectors = table[np.minimum(ids, len(table) - 1)]
    if (is_added := ids >= len(table)).any():
        added_vectors[is_added] = old_embedding.added_vectors.numpy()[ids[is_added] - len(table)]
    if table_rows is not None:
        table = np.concatenate([table, table_rows])

    config = network.get_config()
    layer_config = next(layer["config"] for layer in config["layers"] if layer["name"] == old_embedding.name)
    layer_config.update(size=len(table), added=len(added_vectors))
    try:
        clone = keras.Model.from_config(config)
    except TypeError as error:
        if unregistered_name := find_unregistered_name(error):
            raise ConfigurationError(
                f"{unregistered_name} is not registered with Keras, so {network.name} can be neither adapted nor "
                "reloaded. Decorate it with @keras.saving.register_keras_serializable()."
            ) from error
        raise
    set_trainable_flags(clone, get_trainable_flags(network))
    for layer in network.layers:
        if layer is not old_embedding and layer.weights:
            clone.get_layer(layer.name).set_weights(layer.get_weights())
    embedding = clone.get_layer(old_embedding.name)
    embedding.vectors.assign(table)
    if len(added_vectors):
        embedding.added_vectors.assign(added_vectors)
    return clone


def find_unregistered_name(error: Exception) -> str | None:
    """Return the class or function name that Keras failed to deserialize, or None if `error` has another cause."""
    names = re.findall(r"Could not locate (?:class|function) '([\w>.]+)'", str(error))
    return names[-1] if names else None


def get_trainable_flags(network: keras.Model) -> dict[str, list[bool]]:
    """Return, for each layer that is at least partly frozen, `trainable` of the layer and of its sublayers."""
    flags = {layer.name: [sublayer.trainable for sublayer in _list_sublayers(layer)] for layer in network.layers}
    return {name: layer_flags for name, layer_flags in flags.items() if not all(layer_flags)}


def set_trainable_flags(network: keras.Model, flags: Mapping[str, Sequence[bool]]) -> None:
    """Restore the result of `get_trainable_flags`. A layer that is rebuilt from its config has trainable sublayers."""
    for layer in network.layers:
        if layer.name in flags or not layer.trainable:
            for sublayer, trainable in zip(_list_sublayers(layer), flags.get(layer.name, [False]), strict=False):
                sublayer.trainable = not trainable  # TensorFlow skips the setter if the value is unchanged
                sublayer.trainable = trainable


def _list_sublayers(layer: keras.layers.Layer) -> list[keras.layers.Layer]:
    """Return `layer` and its sublayers that have weights, each parent before its children."""
    return [sublayer for sublayer in flatten_layers(layer) if sublayer is layer or sublayer.weights]


def set_l2_penalty(network: keras.Model, l2: float) -> None:
    """Regularize every matrix, except the embeddings and those that have a regularizer from their own layer."""
    embedding = get_embedding(network)
    embedding_ids = set(map(id, embedding.weights if embedding else ()))
    for weight in network.weights:
        is_hidden_matrix = weight.ndim > 1 and id(weight) not in embedding_ids
        if is_hidden_matrix and isinstance(weight.regularizer, _RecipeRegularizer | None):
            weight.regularizer = _RecipeRegularizer(l2) if l2 else None


class _RecipeRegularizer(keras.regularizers.L2):
    """Distinguishes the recipe's penalty from a layer's own regularizer."""
