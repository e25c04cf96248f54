"""The training of a network on soft targets. It runs on Keras's TensorFlow and JAX backends."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_nli.layers import Classifier
from keras_nli.layers.base import Tensor
from keras_nli.metrics import SelectionMetrics
from keras_nli.recipe import Recipe
from keras_nli.training.checkpoint import Logs, Progress
from keras_nli.training.distillation.batches import BucketedBatches, SoftExamples
from keras_nli.training.loop import fit_best
from keras_nli.utils.errors import ConfigurationError, make_unknown_name_error
from keras_nli.utils.validation import check_number

SCHEDULES = ("plateau", "linear")
WARMUP_FRACTION, DECAY_FRACTION = 0.02, 0.7
# On JAX, assigning the learning rate synchronizes with the device, so the number of assignments is limited.
MAX_RATE_UPDATES = 1000


@dataclass(frozen=True)
class DistillationSettings:
    """The settings of `distill` that are not in `Recipe`; its docstring describes them."""

    temperature: float = 1.0
    schedule: str = "plateau"
    weight_decay: float | None = None
    epoch_size: int | None = None

    def __post_init__(self) -> None:
        check_number("temperature", self.temperature, integer=False)
        if self.temperature == 0:
            raise ConfigurationError("`temperature` must be greater than 0. Received: temperature=0.")
        if self.schedule not in SCHEDULES:
            raise make_unknown_name_error("schedule", self.schedule, SCHEDULES)
        if self.weight_decay is not None:
            check_number("weight_decay", self.weight_decay, integer=False)
        if self.epoch_size is not None:
            check_number("epoch_size", self.epoch_size, integer=True)

    def soften_probabilities(self, probabilities: np.ndarray) -> np.ndarray:
        """Return softmax(log(`probabilities`) / temperature) over the last axis. Rows of zeros stay zero."""
        powers = probabilities.astype(np.float32) ** (1 / self.temperature)
        return powers / np.maximum(powers.sum(axis=-1, keepdims=True), np.finfo(np.float32).tiny)


class _HeadAccuracy(keras.metrics.Mean):
    """One head's agreement with its targets, over the rows that have one."""

    def __init__(self, head_index: int, name: str) -> None:
        super().__init__(name=name)
        self._head_index = head_index

    def update_state(self, targets: Tensor, logits: Tensor, sample_weight: Tensor | None = None) -> None:
        targets, logits = targets[:, self._head_index], logits[:, self._head_index]
        super().update_state(ops.equal(ops.argmax(targets, 1), ops.argmax(logits, 1)), ops.sum(targets, axis=1))


class _FirstHeadSelectionMetrics(SelectionMetrics):
    def update_state(self, targets: Tensor, logits: Tensor, sample_weight: Tensor | None = None) -> None:
        super().update_state(targets[:, 0], ops.softmax(logits[:, 0]))


class Student(keras.Model):
    """Trains `network` in place, with one more head on the same features for each of `extra_head_names`.

    The loss is T² × cross-entropy(targets, logits / T) at temperature T (Hinton et al. 2015), summed over the heads.
    Extra heads start as copies of the network's head. With `has_trained_head`, the starting weights are epoch 0.
    """

    def __init__(
        self,
        network: keras.Model,
        recipe: Recipe,
        settings: DistillationSettings,
        extra_head_names: Sequence[str] = (),
        optimizer: keras.optimizers.Optimizer | None = None,
        has_trained_head: bool = False,
    ) -> None:
        super().__init__(name="student")
        self.recipe, self.settings, self.extra_head_names = recipe, settings, tuple(extra_head_names)
        self.has_trained_head = has_trained_head
        head, outputs = network.layers[-1], [network.output]
        for name in extra_head_names:
            extra_head = Classifier(head.classes, head.groups, name=f"head_{name}")
            outputs.append(extra_head(head.input))
            extra_head.set_weights(head.get_weights())
        self.network = keras.Model(network.inputs, ops.stack(outputs, axis=1), name=network.name)
        self.built = True
        optimizer = optimizer or keras.optimizers.get(recipe.get_optimizer_config())
        if settings.weight_decay is not None:
            optimizer.weight_decay = settings.weight_decay
        self._compile_with_metrics(optimizer, balanced=False)

    def _compile_with_metrics(self, optimizer: keras.optimizers.Optimizer, balanced: bool) -> None:
        metric_names = ["accuracy", *(f"accuracy_{name}" for name in self.extra_head_names)]
        self.compile(
            optimizer,
            self._compute_cross_entropy,
            metrics=[
                *map(_HeadAccuracy, range(len(metric_names)), metric_names),
                _FirstHeadSelectionMetrics(self.network.output.shape[-1], balanced),
            ],
            jit_compile=keras.backend.backend() == "jax",
        )

    def call(self, ids: Sequence[Tensor], training: bool = False) -> Tensor:
        """Return logits of shape (batch, heads, classes)."""
        return self.network(list(ids), training=training)

    def _compute_cross_entropy(self, targets: Tensor, logits: Tensor) -> Tensor:
        temperature = self.settings.temperature
        return -(temperature**2) * ops.sum(targets * ops.log_softmax(logits / temperature), axis=(1, 2))

    def get_extra_heads(self) -> dict[str, Classifier]:
        return {name: self.network.get_layer(f"head_{name}") for name in self.extra_head_names}

    def make_examples(self, examples: SoftExamples) -> SoftExamples:
        """Return `examples`, which are already tokenized. `fit_best` calls this method."""
        return examples

    def use_selection_metrics(self, balanced: bool) -> AbstractContextManager[None]:
        """Compile with the metrics that `fit_best` reads."""
        self._compile_with_metrics(self.optimizer, balanced)
        return nullcontext()

    def build_optimizer(self) -> None:
        if not self.optimizer.built:
            self.optimizer.build(self.trainable_variables)

    def fit(
        self, x: SoftExamples, validation_data: SoftExamples, initial_epoch: int, initial_step: int, **kwargs: Any
    ) -> keras.callbacks.History:
        """Run one epoch of `distill_examples`, without its first `initial_step` batches."""
        del kwargs["seed"]
        steps = range(initial_epoch * self._steps_per_epoch + initial_step, (initial_epoch + 1) * self._steps_per_epoch)
        return super().fit(
            self._batches.create_dataset(steps),
            validation_data=self._create_evaluation_dataset(validation_data),
            initial_epoch=initial_epoch,
            shuffle=False,
            **kwargs,
        )

    def evaluate(self, x: Any, **kwargs: Any) -> Any:
        return super().evaluate(self._create_evaluation_dataset(x) if isinstance(x, SoftExamples) else x, **kwargs)

    def _create_evaluation_dataset(self, examples: SoftExamples) -> object:
        # Use few buckets, because compiling a shape takes longer than evaluating its padding.
        batch_size = max(128, self.recipe.batch_size)
        batches = BucketedBatches(examples, batch_size, 0, self.jit_compile, min_length=40, growth_factor=3)
        return batches.create_dataset(range(batches.batches_per_pass))

    def distill_examples(
        self,
        examples: SoftExamples,
        validation: SoftExamples,
        seed: int = 0,
        checkpoint_path: Path | None = None,
        on_best: Callable[[], None] = lambda: None,
    ) -> Progress:
        """Train with `recipe` and `settings`. The targets of `examples` must be softened already."""
        self._batches = BucketedBatches(examples, self.recipe.batch_size, seed, self.jit_compile)
        passes_per_epoch = (self.settings.epoch_size or len(examples.rows)) / len(examples.rows)
        self._steps_per_epoch = max(1, round(self._batches.batches_per_pass * passes_per_epoch))
        is_linear = self.settings.schedule == "linear"
        schedule = LinearSchedule(self.recipe.learning_rate, self.recipe.epochs * self._steps_per_epoch)
        return fit_best(
            self,
            examples,
            validation,
            seed=seed,
            checkpoint_path=checkpoint_path,
            on_best=on_best,
            callbacks=[schedule] if is_linear else [],
            early_stopping=not is_linear,
        )


class LinearSchedule(keras.callbacks.Callback):
    """A linear warm-up to `peak_rate` over the first 2% of the steps, and a linear decay to 0 over the last 70%."""

    def __init__(self, peak_rate: float, total_steps: int) -> None:
        super().__init__()
        self._peak_rate, self._total_steps = peak_rate, total_steps
        self._update_interval = -(-total_steps // MAX_RATE_UPDATES)

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        if batch % self._update_interval == 0:
            optimizer = self.model.optimizer
            completed_fraction = (int(optimizer.iterations.numpy()) + self._update_interval / 2) / self._total_steps
            factor = min(completed_fraction / WARMUP_FRACTION, 1, max(0, 1 - completed_fraction) / DECAY_FRACTION)
            optimizer.learning_rate = self._peak_rate * factor
