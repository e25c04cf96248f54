"""The optimizers that a recipe selects.

Keras's Adam runs a dozen operations per weight, a quarter of a training step on a CPU, and Keras's optimizers update
every row of an embedding table. These subclasses compute the same updates with less work.
"""

from collections.abc import Callable

import keras
import tensorflow as tf

from keras_nli.layers.base import register_serializable
from keras_nli.model import keras_compat
from keras_nli.model.keras_compat import Gradient
from keras_nli.recipe import Recipe


def create_optimizer(recipe: Recipe) -> keras.optimizers.Optimizer:
    identifier = recipe.get_optimizer_config()
    subclass = {"adam": FusedAdam, "adadelta": RowwiseAdadelta, "rmsprop": RowwiseRMSprop}.get(recipe.optimizer)
    return subclass(**identifier["config"]) if subclass else keras.optimizers.get(identifier)


def _sum_duplicate_rows(gradient: Gradient) -> Gradient:
    """Return a sparse gradient with unique row indices, or a dense gradient unchanged."""
    if not isinstance(gradient, tf.IndexedSlices):
        return gradient
    rows, segment_ids = tf.unique(gradient.indices)
    values = tf.math.unsorted_segment_sum(gradient.values, segment_ids, tf.size(rows))
    return tf.IndexedSlices(values, rows, gradient.dense_shape)


class _RowwiseOptimizer(keras_compat.ExtensibleOptimizer):
    """An optimizer that updates only the embedding rows of the tokens in the batch."""

    def clip_gradients(self, gradients: list[Gradient]) -> list[Gradient]:
        gradients = list(map(_sum_duplicate_rows, gradients))
        if self.global_clipnorm:
            return tf.clip_by_global_norm(gradients, self.global_clipnorm)[0]
        return super().clip_gradients(gradients)

    def _update_rows(
        self, gradient: tf.IndexedSlices, variable: tf.Variable, compute_update: Callable[..., tuple[tf.Tensor, ...]]
    ) -> None:
        """`compute_update` maps the rows' gradient and slot values to the step to subtract and the new slot values."""
        gradient = _sum_duplicate_rows(gradient)  # the reduction over replicas concatenates their slices
        rows, slots = gradient.indices, self.get_slots(variable)
        step, *slot_values = compute_update(gradient.values, *(tf.gather(slot, rows) for slot in slots))
        for slot, values in zip(slots, slot_values, strict=True):
            slot.scatter_update(tf.IndexedSlices(values, rows))
        variable.scatter_sub(tf.IndexedSlices(step, rows))


@register_serializable
class FusedAdam(_RowwiseOptimizer, keras.optimizers.Adam):
    """Adam as one fused operation per dense weight."""

    def update_step(self, gradient: Gradient, variable: tf.Variable, learning_rate: tf.Tensor) -> None:
        step = tf.cast(self.iterations + 1, variable.dtype)
        beta_1_power, beta_2_power = self.beta_1**step, self.beta_2**step
        rate = tf.cast(learning_rate, variable.dtype)

        def compute_update(g: tf.Tensor, momentum: tf.Tensor, velocity: tf.Tensor) -> tuple[tf.Tensor, ...]:
            momentum = self.beta_1 * momentum + (1 - self.beta_1) * g
            velocity = self.beta_2 * velocity + (1 - self.beta_2) * tf.square(g)
            corrected_rate = rate * tf.sqrt(1 - beta_2_power) / (1 - beta_1_power)
            return corrected_rate * momentum / (tf.sqrt(velocity) + self.epsilon), momentum, velocity

        if self.amsgrad:
            super().update_step(gradient, variable, learning_rate)
        elif isinstance(gradient, tf.IndexedSlices):
            self._update_rows(gradient, variable, compute_update)
        else:
            momentum, velocity = self.get_slots(variable)
            tf.raw_ops.ResourceApplyAdam(
                var=variable.handle,
                m=momentum.handle,
                v=velocity.handle,
                beta1_power=beta_1_power,
                beta2_power=beta_2_power,
                lr=rate,
                beta1=self.beta_1,
                beta2=self.beta_2,
                epsilon=self.epsilon,
                grad=gradient,
            )


@register_serializable
class RowwiseAdadelta(_RowwiseOptimizer, keras.optimizers.Adadelta):
    def update_step(self, gradient: Gradient, variable: tf.Variable, learning_rate: tf.Tensor) -> None:
        def compute_update(g: tf.Tensor, mean_square: tf.Tensor, delta_square: tf.Tensor) -> tuple[tf.Tensor, ...]:
            mean_square = self.rho * mean_square + (1 - self.rho) * tf.square(g)
            delta = g * tf.sqrt((delta_square + self.epsilon) / (mean_square + self.epsilon))
            return learning_rate * delta, mean_square, self.rho * delta_square + (1 - self.rho) * tf.square(delta)

        if isinstance(gradient, tf.IndexedSlices):
            self._update_rows(gradient, variable, compute_update)
        else:
            super().update_step(gradient, variable, learning_rate)


@register_serializable
class RowwiseRMSprop(_RowwiseOptimizer, keras.optimizers.RMSprop):
    def update_step(self, gradient: Gradient, variable: tf.Variable, learning_rate: tf.Tensor) -> None:
        def compute_update(g: tf.Tensor, mean_square: tf.Tensor) -> tuple[tf.Tensor, ...]:
            mean_square = self.rho * mean_square + (1 - self.rho) * tf.square(g)
            return learning_rate * g / tf.sqrt(mean_square + self.epsilon), mean_square

        if isinstance(gradient, tf.IndexedSlices) and not (self.momentum or self.centered):
            self._update_rows(gradient, variable, compute_update)
        else:
            super().update_step(gradient, variable, learning_rate)
