"""The outputs of a network's frozen layers, computed once and cached.

Layer names mark the end of the frozen subgraph:

- `SENTENCE_LAYERS` output each sentence's vector, which is cached once per distinct sentence.
- `PAIR_LAYER` outputs features of both sentences, which are cached once per pair.
- `MATCHING_LAYER` combines the two vectors, and is recomputed for each batch. Without it, `PAIR_LAYER` reads them.

The classifier's input is the output of `MATCHING_LAYER`, then that of `PAIR_LAYER`. A network may lack either.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from keras_nli.layers.base import Tensor
from keras_nli.model import graph_edits
from keras_nli.model.data_adapter import Examples
from keras_nli.model.feature_table import FeatureTable
from keras_nli.text.batching import Batches, Sentences, TokenizedPairs
from keras_nli.text.bucketing import batch_by_length
from keras_nli.text.ids import SIDES
from keras_nli.text.tokenizer import TOKENIZER_CHUNK_SIZE, Tokenizer
from keras_nli.utils import console
from keras_nli.utils.errors import LimitError

SENTENCE_LAYERS, PAIR_LAYER, MATCHING_LAYER = ("premise_vector", "hypothesis_vector"), "pair_features", "matching"


class TracedFunction:
    """A Keras graph as a function that returns a float32 array. One trace covers all input shapes."""

    def __init__(self, graph: keras.Function) -> None:
        self.width: int = graph.outputs[0].shape[-1]
        self._specs = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in graph.inputs]
        self._graph = graph

    @cached_property
    def _function(self) -> Callable[..., tf.Tensor]:
        # A concrete function, because TensorFlow would count each model's first call as a retrace and warn.
        function = tf.function(lambda *inputs: tf.cast(self._graph(list(inputs)), tf.float32), autograph=False)
        return function.get_concrete_function(*self._specs)

    def __call__(self, *inputs: Tensor) -> np.ndarray:
        tensors = (tf.cast(tensor, spec.dtype) for tensor, spec in zip(inputs, self._specs, strict=True))
        return self._function(*tensors).numpy()


def compute_sentence_vectors(encode: TracedFunction, tokenizer: Tokenizer, texts: Sequence[str]) -> np.ndarray:
    vectors = np.empty((len(texts), encode.width), np.float32)
    for offset in range(0, len(texts), TOKENIZER_CHUNK_SIZE):
        ids, lengths = tokenizer.encode(tf.constant(texts[offset : offset + TOKENIZER_CHUNK_SIZE], tf.string))
        sentences, lengths = Sentences(ids, tf.cumsum(lengths, exclusive=True), lengths), lengths.numpy()
        for row in np.flatnonzero(lengths - 1 > tokenizer.vocabulary.max_tokens)[:1]:
            raise LimitError(
                f"The sentence at index {offset + row} has {lengths[row] - 1} tokens, over the limit of "
                f"{tokenizer.vocabulary.max_tokens} (`max_tokens`). Split it into shorter sentences."
            )
        for indices in batch_by_length(lengths):
            vectors[offset + indices] = encode(sentences.gather_padded(indices))
    return vectors


class NetworkStages:
    """A network split at the named layers into the stages before and after the cached features."""

    def __init__(self, network: keras.Model) -> None:
        names = (*SENTENCE_LAYERS, PAIR_LAYER, MATCHING_LAYER)
        outputs = {layer.name: layer.output for layer in network.layers if layer.name in names}
        vectors = [outputs[name] for name in SENTENCE_LAYERS if name in outputs]
        self.has_matching = MATCHING_LAYER in outputs
        # Not `keras.Model`: one built on intermediate tensors modifies the network, which then cannot be saved.
        sentence_graph = keras.Function(network.inputs[:1], vectors[0]) if vectors else None
        pair_inputs = [*network.inputs, *([] if self.has_matching else vectors)]
        pair_graph = keras.Function(pair_inputs, outputs[PAIR_LAYER]) if PAIR_LAYER in outputs else None
        graphs = [graph for graph in (sentence_graph, pair_graph) if graph]
        self._cached_operations = [operation for graph in graphs for operation in graph.operations]
        self.encode_sentences = TracedFunction(sentence_graph) if sentence_graph else None
        self.encode_pairs = TracedFunction(pair_graph) if pair_graph else None
        cached_tensors = [*(vectors if self.has_matching else []), *([outputs[PAIR_LAYER]] if pair_graph else [])]
        self.feature_widths = [outputs[name].shape[-1] for name in (MATCHING_LAYER, PAIR_LAYER) if name in outputs]
        self.compute_logits = keras.Function(cached_tensors, network.output)
        self.compute_head_inputs = TracedFunction(keras.Function(cached_tensors, graph_edits.get_head(network).input))

    @property
    def is_frozen(self) -> bool:
        return not any(getattr(operation, "trainable_weights", ()) for operation in self._cached_operations)


class _CachedTensor(NamedTuple):
    table: FeatureTable
    table_rows: np.ndarray  # for each pair

    def read_rows(self, rows: np.ndarray) -> np.ndarray:
        return self.table.read_rows(self.table_rows[rows])


class PairFeatures:
    """The cached features of `pairs`, which are computed on first use."""

    def __init__(self, stages: NetworkStages, pairs: TokenizedPairs) -> None:
        self.stages, self._pairs, self._sides = stages, pairs, (pairs.premise, pairs.hypothesis)

    def read_rows(self, rows: np.ndarray) -> list[np.ndarray]:
        """Return the inputs of `stages.compute_logits` for the pairs at `rows`."""
        return [tensor.read_rows(rows) for tensor in self.cached_tensors]

    @cached_property
    def cached_tensors(self) -> list[_CachedTensor]:
        stages = self.stages
        vectors = self._encode_sentences(stages.encode_sentences) if stages.encode_sentences else []
        matching_inputs, pair_inputs = (vectors, []) if stages.has_matching else ([], vectors)
        return matching_inputs + ([self._encode_pairs(stages.encode_pairs, pair_inputs)] if stages.encode_pairs else [])

    def _encode_sentences(self, encode: TracedFunction) -> list[_CachedTensor]:
        pair_count = len(self._pairs)
        table_rows = pd.concat([self._pairs.pairs[side] for side in SIDES]).factorize()[0]
        first_indices = np.unique(table_rows, return_index=True)[1]
        table, completed_count = FeatureTable(len(first_indices), encode.width), 0
        with console.open_progress_bar("Encoding sentences") as update_progress:
            for side_index, side in enumerate(self._sides):
                rows = first_indices[first_indices // pair_count == side_index] % pair_count
                for indices in batch_by_length(side.lengths.numpy()[rows]):
                    vectors = encode(side.gather_padded(rows[indices]))
                    table.write_rows(table_rows[side_index * pair_count + rows[indices]], vectors)
                    completed_count += len(indices)
                    update_progress(completed_count, len(first_indices), "")
        return [_CachedTensor(table, side_rows) for side_rows in np.split(table_rows, 2)]

    def _encode_pairs(self, encode: TracedFunction, vectors: Sequence[_CachedTensor]) -> _CachedTensor:
        table, completed_count = FeatureTable(len(self._pairs), encode.width), 0
        with console.open_progress_bar("Encoding pairs") as update_progress:
            for rows in batch_by_length(np.maximum(*(side.lengths.numpy() for side in self._sides))):
                ids = [side.gather_padded(rows) for side in self._sides]
                table.write_rows(rows, encode(*ids, *(tensor.read_rows(rows) for tensor in vectors)))
                completed_count += len(rows)
                update_progress(completed_count, len(self._pairs), "")
        return _CachedTensor(table, np.arange(len(self._pairs)))


@dataclass(frozen=True)
class FeatureExamples(Examples):
    """Examples whose batches contain (rows, cached features) instead of token ids."""

    features: PairFeatures

    def to_batches(self, batch_size: int, sparse: bool, group_by_length: bool = True) -> Batches:
        columns = [np.arange(len(self.pairs), dtype=np.int32), *self.get_columns(sparse)]
        return _FeatureBatches(self.features, self.pairs, self.rows, columns, batch_size, False)


class _FeatureBatches(Batches):
    def __init__(self, features: PairFeatures, *args: Any) -> None:
        super().__init__(*args)
        self._features = features
        # This computes the features on the calling thread. On a `tf.data` thread, an exception would lose its type.
        self._widths = [tensor.table.width for tensor in features.cached_tensors]

    def to_dataset(self, *args: Any, **kwargs: Any) -> tf.data.Dataset:
        @tf.autograph.experimental.do_not_convert
        def read_features(ids: Tensor, rows: tf.Tensor, *columns: tf.Tensor) -> tuple[Tensor, ...]:
            dtypes = [tf.float32] * len(self._widths)
            tensors = tf.nest.flatten(tf.numpy_function(self._features.read_rows, [rows], dtypes, stateful=False))
            shapes = [(None, width) for width in self._widths]
            return (rows, tuple(map(tf.ensure_shape, tensors, shapes))), *columns

        return super().to_dataset(*args, **kwargs).map(read_features)
