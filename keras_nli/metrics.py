"""The Keras metric by which training selects an epoch."""

import keras
from keras import ops

from keras_nli.layers.base import Tensor, register_serializable
from keras_nli.utils.types import Config


@register_serializable
class SelectionMetrics(keras.metrics.Metric):
    """Accumulates `brier_score`, the mean squared distance of probabilities from targets, and `balanced_accuracy`.

    On a small validation set the Brier score varies less than accuracy. Unlike cross-entropy it is bounded, so a few
    confident errors cannot dominate it.

    Args:
        class_count: the number of classes.
        balanced: average the Brier score over the classes instead of over the pairs.
    """

    def __init__(self, class_count: int, balanced: bool, name: str = "selection", dtype: str | None = None) -> None:
        super().__init__(name=name, dtype=dtype)
        self.class_count, self.balanced = class_count, balanced
        # The rows are each class's support, its correct predictions, and its sum of squared errors.
        self.totals = self.add_variable((3, class_count), "zeros", name="totals")

    def update_state(self, targets: Tensor, probabilities: Tensor, sample_weight: Tensor | None = None) -> None:
        """`targets` are class indices or probabilities. A row of zeros is ignored."""
        probabilities = ops.cast(probabilities, self.dtype)
        if targets.shape[-1] != self.class_count or len(targets.shape) == 1:
            targets = ops.one_hot(ops.cast(ops.reshape(targets, (-1,)), "int32"), self.class_count)
        targets = ops.cast(targets, self.dtype)
        is_correct = ops.cast(ops.equal(ops.argmax(targets, 1), ops.argmax(probabilities, 1)), self.dtype)
        squared_errors = ops.sum(ops.square(probabilities - targets), axis=1)
        self.totals.assign_add(ops.matmul(ops.stack([ops.ones_like(is_correct), is_correct, squared_errors]), targets))

    def result(self) -> dict[str, Tensor]:
        support, correct_counts, squared_errors = ops.unstack(ops.convert_to_tensor(self.totals))

        def average_over_classes(sums: Tensor) -> Tensor:
            present_class_count = ops.sum(ops.cast(support > 0, self.dtype))
            return ops.divide_no_nan(ops.sum(ops.divide_no_nan(sums, support)), present_class_count)

        mean_error = ops.divide_no_nan(ops.sum(squared_errors), ops.sum(support))
        return {
            "brier_score": average_over_classes(squared_errors) if self.balanced else mean_error,
            "balanced_accuracy": average_over_classes(correct_counts),
        }

    def get_config(self) -> Config:
        return super().get_config() | {"class_count": self.class_count, "balanced": self.balanced}
