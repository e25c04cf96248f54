"""The training loop: early stopping, learning-rate decay and periodic checkpoints around `model.fit`."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import keras

from keras_nli.training import checkpoint
from keras_nli.training.checkpoint import CheckpointWriter, Logs, Progress
from keras_nli.training.class_weights import compute_class_weights
from keras_nli.utils import console
from keras_nli.utils.errors import InputError

if TYPE_CHECKING:
    from keras_nli.model import NLIModel
    from keras_nli.training.distillation.student import Student

logger = logging.getLogger(__name__)

_VALIDATION_ONLY_METRICS = ("brier_score", "balanced_accuracy")


class DivergedError(InputError):
    """The loss became NaN or infinite."""


def fit_best(
    model: "NLIModel | Student",
    pairs: Any,
    validation: Any,
    *,
    seed: int = 0,
    checkpoint_path: Path | None = None,
    on_best: Callable[[], None] = lambda: None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    early_stopping: bool = True,
    **fit_arguments: Any,
) -> Progress:
    """Train `model` with `model.recipe`, and restore the epoch with the lowest Brier score on `validation`.

    Trained starting weights are epoch 0. Every two consecutive epochs without improvement halve the
    learning rate, and `recipe.patience` of them stop the training. Strongly imbalanced classes are weighted by their
    inverse frequency, unless `pairs` or `fit_arguments` have weights or `recipe.balance_classes` is False.

    Args:
        model: the model to train in place.
        pairs: the training pairs, in any form that `model.fit` accepts.
        validation: the validation pairs.
        seed: determines the order of the batches.
        checkpoint_path: a file to save the state to periodically, and to resume from if it exists.
        on_best: called whenever `model` has the weights of a new best epoch.
        callbacks: Keras callbacks, which observe all epochs as one `fit` call.
        early_stopping: if False, run all epochs without changing the learning rate, and keep the last epoch unless
            epoch 0 is better.
        fit_arguments: further arguments of `model.fit`.

    Returns:
        The final state, with `best_epoch` and `history`.

    Raises:
        DivergedError: if the loss becomes NaN or infinite.

    Example:
        >>> from keras_nli import data, training, zoo
        >>> corpus, model = data.load("sample"), zoo.get("sum_of_words", epochs=2)
        >>> len(training.fit_best(model, corpus.train, corpus.validation).history["val_accuracy"])
        2
    """
    pairs, validation = model.make_examples(pairs), model.make_examples(validation)
    is_weighted = model.recipe.balance_classes and "class_weight" not in fit_arguments
    class_weights, validation_weights = (compute_class_weights(split.get_targets()) for split in (pairs, validation))
    is_balanced = model.recipe.balance_classes and (class_weights is not None or validation_weights is not None)
    with model.use_selection_metrics(is_balanced):
        model.build_optimizer()
        progress = checkpoint.resume_progress(checkpoint_path, model)
        # A run of format version 1 keeps its unweighted loss and selects by accuracy, since it has no Brier scores.
        is_version_1 = bool(progress.history) and "val_brier_score" not in progress.history
        if is_weighted and class_weights is not None and pairs.accepts_class_weights and not is_version_1:
            logger.info("The classes are imbalanced, and are weighted by their inverse frequency.")
            fit_arguments["class_weight"] = class_weights.tolist()
        if progress.epoch or progress.step:  # Keras creates the metric variables when it evaluates a first batch
            model.evaluate(replace(validation, rows=validation.rows[:1]), verbose=0)
        elif model.has_trained_head:
            initial_logs = model.evaluate(validation, verbose=0, return_dict=True)
            progress.record_starting_weights(model, {f"val_{name}": value for name, value in initial_logs.items()})
            logger.info("Before training: validation %s.", _format_validation_logs(progress.initial_logs))
            on_best()
        monitor = _BatchMonitor(progress, CheckpointWriter(checkpoint_path, model, progress))
        user_callbacks = _SingleFitCallbacks(list(callbacks), model=model)
        while progress.should_continue(model.recipe) if early_stopping else progress.epoch < model.recipe.epochs:
            start_time = time.monotonic()
            logs = _fit_epoch(model, pairs, progress, monitor, user_callbacks, validation, seed=seed, **fit_arguments)
            if is_version_1:
                logs = {name: logs[name] for name in progress.history}
            is_best = progress.end_epoch(model, logs, _get_criterion(model, progress, logs, early_stopping))
            logger.info(
                "Epoch %d: loss %.3f, accuracy %.1f%%; validation %s%s (%.0f s)",
                *(progress.epoch, logs["loss"], 100 * logs["accuracy"], _format_validation_logs(logs)),
                *(", the best so far" * (is_best and early_stopping), time.monotonic() - start_time),
            )
            if is_best:
                on_best()
            elif early_stopping and (progress.epoch - progress.best_epoch) % 2 == 0:
                _halve_learning_rate(model.optimizer)
            monitor.end_epoch()
            if model.stop_training:
                break
        monitor.flush_checkpoint()
        user_callbacks.end_training()
    progress.restore_best_weights(model)
    return progress


def check_finite(loss: float, progress: Progress) -> None:
    """Raise `DivergedError` if `loss` is NaN or infinite."""
    if not math.isfinite(loss):
        note = f" The model of epoch {progress.best_epoch} is kept." if progress.best_epoch else ""
        raise DivergedError(f"The loss became {loss} in epoch {progress.epoch + 1}. Try a lower learning_rate.{note}")


def _rank_epoch(logs: Logs) -> tuple[float, ...]:
    return (-logs["val_brier_score"],) if "val_brier_score" in logs else (logs["val_accuracy"], -logs["val_loss"])


def _get_criterion(model: keras.Model, progress: Progress, logs: Logs, early_stopping: bool) -> checkpoint.Criterion:
    """Return the key function that compares the epoch with `logs` to the current best epoch."""
    if early_stopping or (progress.initial_logs and progress.epoch + 1 == model.recipe.epochs):
        return _rank_epoch
    # Without early stopping, epoch 0 is kept until the last epoch. Without epoch 0, each epoch is the new best.
    return lambda other_logs: (other_logs is logs) != bool(progress.initial_logs)


def _format_validation_logs(logs: Logs) -> str:
    brier_score = f", Brier score {logs['val_brier_score']:.4f}" if "val_brier_score" in logs else ""
    return f"loss {logs['val_loss']:.3f}, accuracy {logs['val_accuracy']:.1%}{brier_score}"


def _fit_epoch(
    model: keras.Model,
    pairs: object,
    progress: Progress,
    monitor: "_BatchMonitor",
    callbacks: keras.callbacks.CallbackList,
    validation: object,
    **fit_arguments: object,
) -> dict[str, float]:
    """Run the remaining batches of the current epoch, and return its logs."""
    with console.open_progress_bar(f"Epoch {progress.epoch + 1}") as monitor.update_progress_bar:
        history = model.fit(
            pairs,
            validation_data=validation,
            initial_epoch=progress.epoch,
            epochs=progress.epoch + 1,
            initial_step=progress.step,
            verbose=0,
            callbacks=[monitor, callbacks],
            **fit_arguments,
        ).history
    check_finite(history["val_loss"][0], progress)
    return {name: float(series[0]) for name, series in history.items() if name not in _VALIDATION_ONLY_METRICS}


def _halve_learning_rate(optimizer: keras.optimizers.Optimizer) -> None:
    if isinstance(optimizer.get_config().get("learning_rate", 0.0), float):  # a user's schedule is not modified
        optimizer.learning_rate = optimizer.learning_rate / 2


def _is_multi_worker(model: keras.Model) -> bool:
    if keras.backend.backend() != "tensorflow":
        return False
    from keras_nli.training import distribution

    return distribution.is_multi_worker(model.distribute_strategy)


class _SingleFitCallbacks(keras.callbacks.CallbackList):
    """Presents one `fit` call per epoch as a single call, since `on_train_begin` resets `EarlyStopping`."""

    _has_started = False

    def on_train_begin(self, logs: Logs | None = None) -> None:
        if not self._has_started:
            self._has_started = True
            super().on_train_begin(logs)

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._last_logs = logs

    def end_training(self) -> None:
        if self._has_started:
            super().on_train_end(self._last_logs)


class _BatchMonitor(keras.callbacks.Callback):
    """Counts batches, updates the progress bar, checks that the loss is finite, and writes checkpoints."""

    update_progress_bar: console.ProgressCallback

    def __init__(self, progress: Progress, writer: CheckpointWriter) -> None:
        super().__init__()
        self._progress, self._writer, self._has_unsaved_epoch = progress, writer, False

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._step_count = self._progress.step + self.params["steps"]
        # A checkpoint of format version 1 lacks the last variable, that of the selection metrics.
        checkpoint.assign_values(self.model.metrics_variables[: len(self._progress.metrics)], self._progress.metrics)

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        check_finite(logs["loss"], self._progress)
        self._progress.step += 1
        self.update_progress_bar(self._progress.step, self._step_count, f"loss {logs['loss']:.3f}")
        if self._progress.step < self._step_count and self._writer.is_due():
            # Reading a metric is a collective operation, and the workers' checkpoints are not due at the same step.
            if not _is_multi_worker(self.model):
                self._progress.metrics = checkpoint.get_values(self.model.metrics_variables)
            self._writer.save()

    def end_epoch(self) -> None:
        self._has_unsaved_epoch = True
        if self._writer.is_due() or not self._writer.is_large:
            self.flush_checkpoint()

    def flush_checkpoint(self) -> None:
        if self._has_unsaved_epoch:
            self._writer.save()
            self._has_unsaved_epoch = False
