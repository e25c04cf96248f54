"""Tokenized pairs, and the `tf.data` pipeline that batches them for training and evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import tensorflow as tf

from keras_nli import data
from keras_nli.text.bucketing import plan_training_batches
from keras_nli.text.ids import SIDES, check_lengths
from keras_nli.text.tokenizer import TOKENIZER_CHUNK_SIZE, Tokenizer

_disable_autograph = tf.autograph.experimental.do_not_convert


class Sentences(NamedTuple):
    """Ragged token ids: sentence n is `ids[starts[n] : starts[n] + lengths[n]]`."""

    ids: tf.Tensor
    starts: tf.Tensor
    lengths: tf.Tensor

    def gather_padded(self, rows: tf.Tensor) -> tf.Tensor:
        """Return the ids of `rows` as a matrix, right-padded with 0."""
        lengths = tf.gather(self.lengths, rows)[:, None]
        offsets = tf.range(tf.reduce_max(lengths))
        mask = tf.cast(offsets < lengths, tf.int32)
        return tf.gather(self.ids, (tf.gather(self.starts, rows)[:, None] + offsets) * mask) * mask


@dataclass(frozen=True)
class TokenizedPairs:
    """Pairs with their token ids, valid for any model with the same tokenizer."""

    pairs: pd.DataFrame
    tokenizer: Tokenizer
    premise: Sentences
    hypothesis: Sentences

    @classmethod
    def from_dataframe(cls, pairs: pd.DataFrame, tokenizer: Tokenizer) -> Self:
        """Tokenize `pairs`. Raise `LimitError` for the first pair that exceeds the token limit."""
        sides = []
        for side in SIDES:
            texts = pairs[side].array
            chunks = [
                tokenizer.encode(tf.constant(texts[start : start + TOKENIZER_CHUNK_SIZE].tolist(), tf.string))
                for start in range(0, len(texts) or 1, TOKENIZER_CHUNK_SIZE)
            ]
            ids, lengths = (tf.concat(tensors, axis=0) for tensors in zip(*chunks, strict=True))
            sides.append(Sentences(ids, tf.cumsum(lengths, exclusive=True), lengths))
        check_lengths(tokenizer.vocabulary, [side.lengths.numpy() for side in sides], partial(data.locate, pairs))
        return cls(pairs, tokenizer, *sides)

    def __len__(self) -> int:
        return len(self.pairs)


class Batches:
    """The batches of one epoch over `rows` of `pairs`. Each of `columns` has one value per pair, such as its target.

    Pairs are bucketed by their longer sentence, which is usually the premise. The hypothesis length correlates with the
    label, so bucketing by it would skew the label distribution of each batch.
    """

    def __init__(
        self,
        pairs: TokenizedPairs,
        rows: np.ndarray,
        columns: Sequence[np.ndarray],
        batch_size: int,
        group_by_length: bool,
    ) -> None:
        self._sides = (pairs.premise, pairs.hypothesis)
        self._rows = tf.constant(rows, tf.int32)
        self._columns = [tf.constant(column) for column in columns]
        lengths = np.maximum(*(side.lengths.numpy()[rows] for side in self._sides))
        self._buckets, self._boundaries = map(tf.constant, plan_training_batches(lengths, batch_size, group_by_length))

    def __len__(self) -> int:
        return len(self._boundaries) - 1

    def to_dataset(
        self, seed: int | None = None, first_epoch: int = 0, epochs: int = 1, initial_step: int = 0
    ) -> tf.data.Dataset:
        """Return `epochs` epochs from batch `initial_step` on. The order depends only on `seed` and the epoch."""

        def shuffle_indices(size: int, epoch: tf.Tensor, stream: int) -> tf.Tensor:
            if seed is None:
                return tf.range(size)
            stateless_seed = tf.stack([tf.constant(seed, tf.int64), 2 * epoch + stream])
            return tf.random.experimental.stateless_shuffle(tf.range(size), stateless_seed)

        def create_epoch(epoch: tf.Tensor) -> tf.data.Dataset:
            order = shuffle_indices(len(self._rows), epoch, 0)
            order = tf.gather(order, tf.argsort(tf.gather(self._buckets, order), direction="DESCENDING", stable=True))
            rows, boundaries = tf.gather(self._rows, order), self._boundaries
            batch_indices = tf.data.Dataset.from_tensor_slices(shuffle_indices(len(self), epoch, 1))
            return batch_indices.map(_disable_autograph(lambda index: rows[boundaries[index] : boundaries[index + 1]]))

        def gather_batch(rows: tf.Tensor) -> tuple[Any, ...]:
            ids = tuple(side.gather_padded(rows) for side in self._sides)
            return ids, *(tf.gather(column, rows) for column in self._columns)

        dataset = tf.data.Dataset.range(first_epoch, first_epoch + epochs).flat_map(_disable_autograph(create_epoch))
        dataset = dataset.skip(initial_step).map(_disable_autograph(gather_batch))
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(epochs * len(self) - initial_step))
        # The pipeline has no tunable parameter, and on one core `fit` would block on the autotuner's thread at exit.
        options = tf.data.Options()
        options.autotune.enabled = False
        return dataset.prefetch(2).with_options(options)
