"""`compile` with the recipe's defaults, recompilation after the weights change, and the traced step functions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from keras_nli.metrics import SelectionMetrics
from keras_nli.model import keras_compat, replicas
from keras_nli.model.optimizers import create_optimizer
from keras_nli.model.replicas import Batch, Logs
from keras_nli.recipe import Recipe
from keras_nli.utils.types import Config

_StepFunction: TypeAlias = Callable[[Any], Logs]


class CompiledModel(keras_compat.NetworkWrapper):
    """A model that compiles itself from its `recipe`, and again whenever its set of trainable weights changes."""

    labels: tuple[str, ...]
    recipe: Recipe
    train_function: Any
    test_function: Any
    # A namespace, because Keras would track the metrics in a dict and save them twice.
    _compile_arguments = SimpleNamespace()
    _compiled_weight_ids: list[int] | None = None

    def compile(
        self,
        optimizer: keras.optimizers.Optimizer | str | None = None,
        loss: Callable[..., Any] | str | None = None,
        metrics: Any = ("accuracy",),
        **kwargs: Any,
    ) -> None:
        """Configure the model for training, as `keras.Model.compile` does.

        Targets are one-hot, or class indices if the loss or a metric has "sparse" in its name.

        Args:
            optimizer: defaults to the recipe's optimizer.
            loss: defaults to cross-entropy.
            metrics: defaults to accuracy.
            **kwargs: the other arguments of `keras.Model.compile`.
        """
        objectives = keras.tree.flatten([loss, metrics, kwargs.get("weighted_metrics")])
        self._has_sparse_targets = any("sparse" in _get_objective_name(objective).lower() for objective in objectives)
        self._compiled_weight_ids = list(map(id, self.trainable_weights))
        arguments = {
            "optimizer": optimizer or create_optimizer(self.recipe),
            "loss": loss or ("sparse_" * self._has_sparse_targets + "categorical_crossentropy"),
            "metrics": list(metrics) if isinstance(metrics, tuple) else metrics,
            "jit_compile": False,  # XLA would recompile for each batch shape
        } | {name: value for name, value in kwargs.items() if value != "auto"}
        super().compile(**arguments)
        self._compile_arguments = SimpleNamespace(**arguments)

    def get_compile_config(self) -> Config:
        return super().get_compile_config() | {"optimizer_built": self.optimizer.built} if self.compiled else {}

    def compile_from_config(self, config: Config) -> None:
        arguments = keras.saving.deserialize_keras_object(config)
        is_optimizer_built = arguments.pop("optimizer_built")
        self.compile(**arguments)
        if is_optimizer_built:
            self.build_optimizer()

    def recompile(self, source_model: "CompiledModel | None" = None) -> None:
        """Compile with this model's previous arguments, or those of `source_model`, and a new optimizer."""
        arguments = vars((source_model or self)._compile_arguments)
        with self.distribute_strategy.scope():
            self.compile(**keras.tree.map_structure(_clone_if_stateful, arguments))

    def _recompile_if_stale(self) -> None:
        """Recompile if `trainable_weights` has changed since `compile`, for example because a layer was frozen."""
        if self._compiled_weight_ids != list(map(id, self.trainable_weights)):
            self.recompile()

    def build_optimizer(self) -> None:
        """Create the optimizer's variables, so that a checkpoint can be loaded into them."""
        self._recompile_if_stale()
        if not self.optimizer.built:
            with self.distribute_strategy.scope():
                self.optimizer.build(self.trainable_variables)

    @contextmanager
    def use_selection_metrics(self, balanced: bool) -> Iterator[None]:
        """Within the block, also compute the metrics that `training.fit_best` reads. The optimizer is kept."""
        self._recompile_if_stale()
        arguments = vars(self._compile_arguments)
        metrics = keras.tree.flatten(arguments["metrics"] or [])
        if not any(getattr(metric, "name", metric) == "accuracy" for metric in metrics):
            metrics.append("accuracy")
        with self.distribute_strategy.scope():
            metrics.append(SelectionMetrics(len(self.labels), balanced))
            self.compile(**arguments | {"metrics": metrics})
        try:
            yield
        finally:
            with self.distribute_strategy.scope():
                self.compile(**arguments | {"optimizer": self.optimizer})

    @property
    def _is_replicated(self) -> bool:
        return self.distribute_strategy.num_replicas_in_sync > 1

    def train_step(self, data: Batch) -> Logs:
        return replicas.run_train_step(self, data) if self._is_replicated else super().train_step(data)

    def test_step(self, data: Batch) -> Logs:
        return replicas.run_test_step(self, data) if self._is_replicated else super().test_step(data)

    def make_train_function(self, force: bool = False) -> None:
        if self.train_function is None or force:
            if self._is_replicated:
                self.build_optimizer()
                keras_compat.disable_gradient_reduction(self.optimizer)
            super().make_train_function(force)
            self.train_function = self._trace_step(self.train_step, self.train_function)

    def make_test_function(self, force: bool = False) -> None:
        if self.test_function is None or force:
            super().make_test_function(force)
            self.test_function = self._trace_step(self.test_step, self.test_function)

    def _trace_step(self, step: _StepFunction, keras_function: _StepFunction) -> _StepFunction:
        """Trace `step` once, for the dataset's element spec. `keras_function` retraces as batch shapes vary."""
        if self.run_eagerly or self.jit_compile or self.steps_per_execution > 1:
            return keras_function
        strategy = self.distribute_strategy

        @tf.function(autograph=False)
        def run_step(iterator: tf.data.Iterator) -> Logs:
            # Metrics are summed over replicas when they are read, so all replicas have the same logs.
            return strategy.experimental_local_results(strategy.run(step, args=(next(iterator),)))[0]

        iterator_types = (tf.data.Iterator, tf.distribute.DistributedIterator)
        return lambda batches: run_step(batches) if isinstance(batches, iterator_types) else keras_function(batches)


def _get_objective_name(objective: object) -> str:
    """Return the names of a loss or a metric, which may be a string, a function or an instance."""
    if isinstance(objective, str | None):
        return objective or ""
    return " ".join([type(objective).__name__, *(str(getattr(objective, key, "")) for key in ("name", "__name__"))])


def _clone_if_stateful(value: Any) -> Any:
    """Return a new optimizer or metric, without serialization, which would require custom classes to be registered."""
    if isinstance(value, keras.optimizers.Optimizer | keras.metrics.Metric):
        return type(value).from_config(value.get_config())
    return value
