"""`fit` and `evaluate` for text pairs with named labels."""

import math
import random
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from numpy.typing import ArrayLike

from keras_nli.model import data_adapter, graph_edits, head_initialization, replicas
from keras_nli.model.compilation import CompiledModel
from keras_nli.model.data_adapter import ClassWeight, Examples, PairsLike, Targets
from keras_nli.model.forking import reject_forked_process
from keras_nli.predictor import Predictor
from keras_nli.text.language import find_foreign_scripts
from keras_nli.text.tokenizer import Tokenizer
from keras_nli.text.vocabulary import START_ID
from keras_nli.utils.errors import ConfigurationError, NotFittedError
from keras_nli.utils.validation import check_number

EVALUATION_BATCH_SIZE = 128

Callbacks: TypeAlias = Sequence[keras.callbacks.Callback] | keras.callbacks.CallbackList | None
MetricValues: TypeAlias = Any  # a float, a list of floats or, with `return_dict=True`, a dict


class PairTrainer(CompiledModel, Predictor):
    """Converts text to batches of token ids, and delegates the training loop, callbacks and metrics to Keras."""

    tokenizer: Tokenizer
    _explicit_settings: frozenset[str] = frozenset()
    # A weak reference, because TensorFlow would track a dataset attribute and export it with the model.
    _validation_dataset: "weakref.ref[tf.data.Dataset] | None" = None

    def record_explicit_settings(self, names: Iterable[str]) -> None:
        """Record the setting `names` that the user passed. `fit` applies `epochs` and `patience` only if recorded."""
        self._explicit_settings |= {"epochs", "patience"}.intersection(names)

    def record_trained_scripts(self, pairs: pd.DataFrame) -> None:
        """Add the scripts of any non-English text in the training `pairs` to `trained_scripts`."""
        if self.trained_scripts is not None and "premise" in pairs and "hypothesis" in pairs:
            for has_word in (self.vocabulary.has_word, None):
                self.trained_scripts |= find_foreign_scripts(pairs["premise"], pairs["hypothesis"], has_word)

    @property
    def has_trained_head(self) -> bool:
        """Whether the head has been trained. A new head and a randomly initialized one both have a zero bias."""
        return bool(keras.ops.convert_to_numpy(graph_edits.get_head(self.network).bias).any())

    @property
    def fitted(self) -> bool:
        """Whether the head is trained. An all-zero kernel marks an untrained head."""
        # The marker is in the weights because `set_weights`, restored checkpoints, strategy clones and custom training
        # loops assign variables without notifying the model, so a flag would go stale. A flag variable would change
        # the number of weights in stored files, and a custom training loop would still not update it.
        reject_forked_process()
        return bool(graph_edits.get_head(self.network).kernel.numpy().any())

    def _check_fitted(self) -> None:
        if not self.fitted:
            raise NotFittedError(
                f"The head for labels={list(self.labels)} is untrained. Fit the model on labeled pairs first."
            )

    def make_examples(self, x: PairsLike | Examples, y: Targets = None, sample_weight: Any = None) -> Examples:
        """Tokenize pairs and encode their labels, for reuse in several calls to `fit` or `evaluate`."""
        reject_forked_process()
        return x if isinstance(x, Examples) else Examples.from_inputs(x, y, sample_weight, self.tokenizer, self.labels)

    def fit(
        self,
        x: PairsLike | Examples = None,
        y: Targets = None,
        batch_size: int | None = None,
        epochs: int | None = None,
        verbose: int | str = "auto",
        callbacks: Callbacks = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: ClassWeight | None = None,
        sample_weight: ArrayLike | None = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | list[int] = 1,
        *,
        seed: int | None = None,
        initial_step: int = 0,
        group_by_length: bool = True,
    ) -> keras.callbacks.History:
        """Train on labeled pairs. Arguments that are not listed here are those of `keras.Model.fit`.

        Args:
            x: a DataFrame, a list of pairs, a file path or a `tf.data.Dataset` of strings.
            y: one label name per pair, if `x` has none; or a DataFrame of probabilities with one column per label.
            batch_size: defaults to the recipe's.
            epochs: defaults to the value passed to `zoo.get` or `configure`, or else 1. A `patience` passed there adds
                early stopping on the validation loss, unless `callbacks` contains an `EarlyStopping`.
            validation_split: the fraction to hold out, stratified by label and grouped by premise.
            class_weight: a dict keyed by label name or by index in `labels`, or a list in the order of `labels`.
            seed: determines the batch order. Defaults to a value that `keras.utils.set_random_seed` determines.
            initial_step: the number of batches to skip, to resume from a checkpoint. Requires a single epoch.
            group_by_length: batch pairs of similar length together, which is faster. Ignored if `shuffle=False`.

        Returns:
            The `History` of the loss and the metrics.

        Raises:
            InputError: if the pairs, the labels or an argument are invalid.

        Example:
            >>> from keras_nli import data, zoo
            >>> history = zoo.get("sum_of_words").fit(data.load("sample").train, verbose=0)
            >>> sorted(history.history)
            ['accuracy', 'loss']
        """
        batch_size = self.recipe.batch_size if batch_size is None else batch_size
        check_number("batch_size", batch_size, integer=True)
        if epochs is None:
            epochs = self.recipe.epochs if "epochs" in self._explicit_settings else 1
        if steps_per_epoch is not None:
            check_number("steps_per_epoch", steps_per_epoch, integer=True)
        if initial_step and epochs != initial_epoch + 1:
            raise ConfigurationError(
                "`initial_step` requires `epochs=initial_epoch + 1`. "
                f"Received: epochs={epochs}, initial_epoch={initial_epoch}."
            )
        examples, validation = self.make_examples(x, y, sample_weight), None
        if validation_data is not None:
            validation = self.make_examples(*data_adapter.unpack_validation_data(validation_data))
        elif validation_split:
            examples, validation = examples.split(validation_split)
        if validation and epochs > initial_epoch + 1:
            callbacks = self._add_early_stopping(callbacks)
        self._check_embedding_table()
        examples = self._prepare_training(examples, class_weight)
        self._initialize_head(examples, seed, is_resumed=bool(initial_epoch or initial_step))

        batches = examples.to_batches(batch_size, self._has_sparse_targets, bool(shuffle) and group_by_length)
        step_count = steps_per_epoch or len(batches)
        # The dataset is indexed by passes over the examples, which differ from epochs if `steps_per_epoch` is set.
        first_pass, skipped_count = divmod(initial_epoch * step_count + initial_step, len(batches))
        pass_count = max(1, math.ceil(epochs * step_count / len(batches)) - first_pass)
        seed = random.getrandbits(31) if seed is None else seed
        if self._is_replicated:
            seed = int(replicas.broadcast_from_chief(self.distribute_strategy, np.int64(seed)))
        validation_dataset = validation and self._create_evaluation_dataset(validation, validation_batch_size)
        self._validation_dataset = weakref.ref(validation_dataset) if validation else None
        return super().fit(
            replicas.shard_batches(
                batches.to_dataset(seed if shuffle else None, first_pass, pass_count, skipped_count)
            ),
            epochs=epochs,
            initial_epoch=initial_epoch,
            steps_per_epoch=step_count - initial_step,
            validation_data=validation_dataset,
            shuffle=False,
            verbose=verbose,
            callbacks=callbacks,
            validation_steps=validation_steps,
            validation_freq=validation_freq,
        )

    def train_on_batch(
        self,
        x: PairsLike,
        y: Targets = None,
        sample_weight: ArrayLike | None = None,
        class_weight: ClassWeight | None = None,
        return_dict: bool = False,
    ) -> MetricValues:
        """Apply one gradient update, and return the loss and the metrics. The arguments are those of `fit`."""
        examples = self._prepare_training(self.make_examples(x, y, sample_weight), class_weight)
        self._initialize_head(examples, None, is_resumed=False)
        return super().train_on_batch(*examples.to_batch(self._has_sparse_targets), return_dict=return_dict)

    def _prepare_training(self, examples: Examples, class_weight: ClassWeight | None) -> Examples:
        """Update the model's state for training on `examples`, and return them with `class_weight` applied."""
        if class_weight is not None:
            examples = examples.apply_class_weight(class_weight, self.labels)
        self.record_trained_scripts(examples.pairs.pairs)
        self._recompile_if_stale()
        return examples

    def _initialize_head(self, examples: Examples, seed: int | None, is_resumed: bool) -> None:
        """Set the weights of an unfitted head before the first training batch."""
        if not self.fitted and graph_edits.get_head(self.network).trainable:
            head_initialization.initialize_head(self.network, examples)

    def _add_early_stopping(self, callbacks: Callbacks) -> Callbacks:
        if "patience" not in self._explicit_settings or isinstance(callbacks, keras.callbacks.CallbackList):
            return callbacks
        callback_list = keras.tree.flatten(callbacks or [])
        if any(isinstance(callback, keras.callbacks.EarlyStopping) for callback in callback_list):
            return callback_list
        return [*callback_list, keras.callbacks.EarlyStopping(patience=self.recipe.patience, restore_best_weights=True)]

    def _check_embedding_table(self) -> None:
        embedding = graph_edits.get_embedding(self.network)
        if embedding is None or embedding.train_vectors or tf.math.count_nonzero(embedding.vectors[START_ID]):
            return
        if not tf.math.count_nonzero(embedding.vectors):
            raise ConfigurationError(
                "The frozen embedding table is all zeros, as it is after clone_model or from_config. Call set_weights "
                "or load_weights first, or create the model with zoo.get(name, pretrained=False)."
            )

    def evaluate(
        self,
        x: PairsLike | Examples = None,
        y: Targets = None,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        sample_weight: ArrayLike | None = None,
        steps: int | None = None,
        callbacks: Callbacks = None,
        return_dict: bool = False,
        **kwargs: Any,
    ) -> MetricValues:
        """Compute the loss and the compiled metrics over the pairs that have a gold label.

        On two-way data, a three-way model is evaluated as two-way. Arguments that are not listed here are those of
        `keras.Model.evaluate`.

        Args:
            x: the pairs, as in `fit`.
            y: the labels, as in `fit`.

        Returns:
            The loss followed by the metrics or, with `return_dict=True`, a dict of them.

        Raises:
            NotFittedError: if the head is untrained.
            DataError: if the pairs or the labels are invalid.

        Example:
            >>> from keras_nli import data, zoo
            >>> sorted(zoo.get("sum_of_words").evaluate(data.load("sample").test, verbose=0, return_dict=True))
            ['accuracy', 'loss']
        """
        kwargs |= {"verbose": verbose, "steps": steps, "callbacks": callbacks, "return_dict": return_dict}
        if x is not None and self._validation_dataset and x is self._validation_dataset():
            return super().evaluate(x, **kwargs)  # `keras.Model.fit` calls this method after each epoch
        self._check_fitted()
        if not isinstance(x, Examples):
            if np.ndim(y) != 2:  # type: ignore[arg-type]
                x, y = data_adapter.tokenize_pairs(x, y, self.tokenizer), None
                if (labels := self.resolve_labels(x.pairs)) != tuple(self.labels):
                    view = self._create_relabeled_view(labels)
                    return view.evaluate(x, batch_size=batch_size, sample_weight=sample_weight, **kwargs)
            x = self.make_examples(x, y, sample_weight)
            self._check_language(x.pairs.pairs["premise"], x.pairs.pairs["hypothesis"])
        if not self.compiled:
            self.recompile()
        return super().evaluate(self._create_evaluation_dataset(self.make_examples(x), batch_size), **kwargs)

    def test_on_batch(
        self, x: PairsLike, y: Targets = None, sample_weight: ArrayLike | None = None, return_dict: bool = False
    ) -> MetricValues:
        """Return the loss and the compiled metrics of one batch, as `evaluate` does."""
        return self.evaluate(x, y, verbose=0, sample_weight=sample_weight, return_dict=return_dict)

    def _create_relabeled_view(self, labels: Sequence[str]) -> "PairTrainer":
        """Return a compiled model for `labels` that shares every layer with this one except the head."""
        raise NotImplementedError

    def _create_evaluation_dataset(self, examples: Examples, batch_size: int | None) -> tf.data.Dataset:
        batch_size = EVALUATION_BATCH_SIZE if batch_size is None else batch_size
        check_number("batch_size", batch_size, integer=True)
        return replicas.shard_batches(examples.to_batches(batch_size, self._has_sparse_targets).to_dataset())
