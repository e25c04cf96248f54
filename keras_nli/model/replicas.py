"""Training and evaluation steps on several replicas, with the same result as on one device.

Keras's own steps weight all replicas equally whatever their batch sizes, and clip each gradient before the reduction.
"""

from typing import Any, TypeAlias

import keras
import tensorflow as tf
from numpy.typing import ArrayLike

Batch: TypeAlias = tuple[Any, ...]  # (inputs, targets) or (inputs, targets, sample weights)
Logs: TypeAlias = dict[str, tf.Tensor]


def shard_batches(batches: tf.data.Dataset) -> tf.data.Dataset:
    """Set the sharding policy: every worker generates all batches, and keeps its replicas' slice of each."""
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    return batches.with_options(options)


def broadcast_from_chief(strategy: tf.distribute.Strategy, value: ArrayLike) -> tf.Tensor:
    """Return the first replica's `value`. This is a collective operation, which every worker must call."""
    tensor = tf.convert_to_tensor(value)
    per_replica = strategy.experimental_distribute_values_from_function(
        lambda context: tf.zeros_like(tensor) if context.replica_id_in_sync_group else tensor
    )
    return strategy.reduce("SUM", per_replica, axis=None)


def run_train_step(model: keras.Model, batch: Batch) -> Logs:
    context, weights = tf.distribute.get_replica_context(), model.trainable_weights
    pair_count = tf.cast(tf.shape(batch[1])[0], tf.float32)
    batch_fraction = pair_count / context.all_reduce("SUM", pair_count)
    with tf.GradientTape() as tape:
        loss, logs = _run_forward_pass(model, batch, training=True)
        loss = model.optimizer.scale_loss(loss * batch_fraction)
    gradients = tape.gradient(loss, weights)
    weights = [weight for weight, gradient in zip(weights, gradients, strict=True) if gradient is not None]
    gradients = [gradient for gradient in gradients if gradient is not None]
    model.optimizer.apply(context.all_reduce("SUM", gradients), weights)
    return logs


def run_test_step(model: keras.Model, batch: Batch) -> Logs:
    return _run_forward_pass(model, batch, training=False)[1]


def _run_forward_pass(model: keras.Model, batch: Batch, training: bool) -> tuple[tf.Tensor, Logs]:
    """Return the mean loss over this replica's pairs, and the running metrics."""
    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(batch)
    pair_count = tf.shape(y)[0]

    def pad_if_empty(tensor: tf.Tensor) -> tf.Tensor:
        # A small batch can leave a replica without pairs. cuDNN rejects empty input, so a dummy pair is added.
        paddings = [[0, tf.maximum(1 - pair_count, 0)]] + [[0, 0]] * (tensor.shape.rank - 1)
        return tf.pad(tensor, paddings, constant_values=1)

    predictions = model(tf.nest.map_structure(pad_if_empty, x), training=training)[:pair_count]
    loss = model.compute_loss(x, y, predictions, sample_weight, training)
    loss *= tf.distribute.get_strategy().num_replicas_in_sync  # reverts the division in `compute_loss`
    next(metric for metric in model.metrics if metric.name == "loss").update_state(loss, sample_weight=pair_count)
    return loss, model.compute_metrics(x, y, predictions, sample_weight)
