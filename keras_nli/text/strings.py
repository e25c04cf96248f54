"""TensorFlow string operations that the tokenizers have in common.

A batch of texts is represented by a flat vector of tokens and `text_indices`, the index of each token's text.
"""

import weakref

import tensorflow as tf
from numpy.typing import ArrayLike

from keras_nli.text.vocabulary import START_ID

SEPARATOR = b"\xff"  # invalid in UTF-8, so no text contains it and no pattern matches it


def create_lookup_table(keys: ArrayLike, values: ArrayLike, default: str | bytes | int) -> tf.lookup.StaticHashTable:
    """Return a hash table whose memory is released when it is garbage-collected."""
    with tf.init_scope():
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)
    # TensorFlow retains a table until the process exits, unless it is anonymous, which would change the SavedModel.
    weakref.finalize(table, _destroy_resource, table.resource_handle).atexit = False
    return table


def _destroy_resource(handle: tf.Tensor) -> None:
    # Garbage collection can run during graph construction, and `init_scope` does not exit an explicit `tf.Graph`.
    with tf.__internal__.eager_context.eager_mode():
        tf.raw_ops.DestroyResourceOp(resource=handle)


def split_texts(texts: tf.Tensor, separator: str | bytes) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the non-empty substrings of `texts` between separators, and their text indices."""
    substrings = tf.raw_ops.StringSplit(input=texts, delimiter=separator, skip_empty=True)
    return substrings.values, tf.cast(substrings.indices[:, 0], tf.int32)


def truncate_tokens(max_tokens: int, tokens: tf.Tensor, text_indices: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the first `max_tokens` tokens of each text, and their text indices."""
    offsets = tf.range(tf.size(text_indices)) - tf.searchsorted(text_indices, text_indices)
    retained_indices = tf.where(offsets < max_tokens)[:, 0]
    return tf.gather(tokens, retained_indices), tf.gather(text_indices, retained_indices)


def assemble_sentences(ids: tf.Tensor, text_indices: tf.Tensor, text_count: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the concatenated ids of all texts, each prefixed with `START_ID`, and the length of each."""
    lengths = tf.math.unsorted_segment_sum(tf.ones_like(text_indices), text_indices, text_count)
    output_indices = tf.range(tf.size(ids)) + text_indices + 1
    start_ids = tf.fill([tf.size(ids) + text_count], START_ID)
    return tf.tensor_scatter_nd_update(start_ids, output_indices[:, None], ids), lengths + 1
