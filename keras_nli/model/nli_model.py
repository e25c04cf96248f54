"""The model class that `zoo.get` and `keras_nli.load` return."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any, NoReturn, Self

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from keras_nli import data, reports
from keras_nli.export.serving_graph import compute_probabilities
from keras_nli.layers.base import Tensor, register_serializable
from keras_nli.model import data_adapter, graph_edits, keras_compat
from keras_nli.model.adaptation import AdaptableModel
from keras_nli.model.data_adapter import Examples, PairsLike, Targets
from keras_nli.model.forking import reject_forked_process
from keras_nli.model.inference import Inference
from keras_nli.model.trainer import Callbacks
from keras_nli.recipe import Recipe
from keras_nli.text.batching import TokenizedPairs
from keras_nli.text.blank import exclude_blank_rows
from keras_nli.text.ids import SIDES
from keras_nli.text.tokenizer import Tokenizer
from keras_nli.text.vectors import VectorSource
from keras_nli.utils import format_versions
from keras_nli.utils.errors import ConfigurationError, DataError, make_unknown_name_error
from keras_nli.utils.types import Config
from keras_nli.utils.validation import check_number

PREDICTION_CHUNK_SIZE = 16_384
_LIMIT_NAMES = ("truncate", "max_tokens")


@register_serializable
class NLIModel(AdaptableModel):
    """A compiled `keras.Model` from pairs of raw texts to probabilities. `zoo.get` and `keras_nli.load` return one.

    Args:
        tokenizer: converts text to token ids.
        network: a functional model from [premise ids, hypothesis ids] to logits. Its last layer is a `Classifier`.
        labels: the label names, in the order of the logits.
        recipe: the training settings.
        vectors_source: the word vectors in which `adapt` looks up new words. They are not saved with the model.
        reproducible_table: whether recreating the model reproduces its embedding table, so `save_weights` can omit it.
        explicit_settings: the settings that the user passed, or their names; see `epochs` in `fit`.
        trained_scripts: the Unicode scripts of any non-English training text. None disables the language warning.
        compile: whether to compile now. Otherwise `fit` or `evaluate` compiles the model, unless the caller has.
        **kwargs: passed to `keras.Model`.

    Example:
        >>> from keras_nli import zoo
        >>> zoo.get("sum_of_words").labels
        ('entailment', 'neutral', 'contradiction')
    """

    excludes_blank_pairs = True  # False while a run that was started with such pairs resumes
    # Repeats the `zoo.get` call that created this model, with other defaults. Set if it used the default checkpoint.
    recreate_with_defaults: "Callable[[Config], NLIModel] | None" = None

    def __init__(
        self,
        tokenizer: Tokenizer,
        network: keras.Model,
        labels: Sequence[str],
        recipe: Recipe,
        *,
        vectors_source: VectorSource | None = None,
        reproducible_table: bool = False,
        explicit_settings: Iterable[str] = (),
        trained_scripts: Collection[str] | None = (),
        compile: bool = True,
        **kwargs: Any,
    ) -> None:
        reject_forked_process()
        super().__init__(**kwargs)
        self.labels, self.recipe, self.vectors_source = data.check_labels(labels), recipe, vectors_source
        self.trained_scripts = None if trained_scripts is None else frozenset(trained_scripts)
        self.record_explicit_settings(explicit_settings)
        overrides = explicit_settings.items() if isinstance(explicit_settings, Mapping) else ()
        self._overrides = tuple((name, _convert_setting(value)) for name, value in overrides)
        self._set_components(tokenizer, network)
        if reproducible_table:
            self.record_table_source()
        self.built = True
        if compile:
            self.compile()

    def _set_components(self, tokenizer: Tokenizer, network: keras.Model) -> None:
        self._set_network(network)
        self.tokenizer = tokenizer
        # TensorFlow must track the lookup tables to export a model that contains this one as a layer.
        self._lookup_tables = tokenizer.resources
        self._inference = Inference(network, tokenizer)
        graph_edits.set_l2_penalty(network, self.recipe.l2)

    def replace_components(self, source: "NLIModel") -> None:
        """Use the tokenizer and the network of `source`, with this model's labels and length limits."""
        tokenizer = source.tokenizer.replace_limits(**{name: getattr(self.vocabulary, name) for name in _LIMIT_NAMES})
        self._set_components(tokenizer, source.relabel(self.labels).network)
        self.recreate_with_defaults = None
        self.recompile()

    @property
    def vocabulary(self) -> Any:
        return self.tokenizer.vocabulary

    def get_settings(self) -> Config:
        """Return the recipe, the token limit, and the other arguments of `zoo.get`, which a saved model lacks."""
        limits = {name: getattr(self.vocabulary, name) for name in _LIMIT_NAMES}
        return dict(self._overrides) | asdict(self.recipe) | limits

    def make_examples(self, x: PairsLike | Examples, y: Targets = None, sample_weight: Any = None) -> Examples:
        """Tokenize and encode pairs for `fit` or `evaluate`. Exclude those with a blank sentence, with a warning."""
        examples = super().make_examples(x, y, sample_weight)
        if isinstance(x, Examples) or not self.excludes_blank_pairs:
            return examples
        return replace(examples, rows=exclude_blank_rows(examples.pairs.pairs, examples.rows))

    def _check_pairs(self, pairs: pd.DataFrame) -> None:
        self._check_texts(pairs["premise"], pairs["hypothesis"], partial(data.locate, pairs))

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Tensor:
        reject_forked_process()
        leaves = keras.tree.flatten(inputs)
        if not all(map(keras.ops.is_tensor, leaves)) and not any(map(keras.backend.is_keras_tensor, leaves)):
            pairs = data_adapter.to_dataframe(inputs)
            self._check_pairs(pairs)
            inputs = {side: tf.constant(pairs[side].tolist(), tf.string) for side in SIDES}
        elif hasattr(inputs, "shape") and (len(inputs.shape) != 2 or inputs.shape[1] not in (2, None)):
            raise DataError(f"A single input tensor must have the shape (pairs, 2). Received: {tuple(inputs.shape)}.")
        return super().__call__(inputs, *args, **kwargs)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        """Return probabilities for a (pairs, 2) string tensor, or a tuple or dict of string vectors or id matrices."""
        if isinstance(inputs, Mapping):
            inputs = [inputs[side] for side in SIDES]
        elif tf.is_tensor(inputs):
            inputs = tf.unstack(inputs, num=2, axis=1)
        if inputs[0].dtype == tf.string:
            return compute_probabilities(self.network, self.tokenizer, *inputs, training=training)
        return keras.activations.softmax(self.network(list(inputs), training=training))

    def compute_output_spec(self, inputs: Tensor, **kwargs: Any) -> keras.KerasTensor:
        return keras.KerasTensor((keras.tree.flatten(inputs)[0].shape[0], len(self.labels)))

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, int]:
        first_shape = next(iter(input_shape.values())) if isinstance(input_shape, Mapping) else input_shape
        return (first_shape[0][0] if isinstance(first_shape[0], Sequence) else first_shape[0], len(self.labels))

    def predict(
        self,
        x: PairsLike,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        steps: int | None = None,
        callbacks: Callbacks = None,
    ) -> np.ndarray:
        """Compute the label probabilities of each pair.

        Args:
            x: a DataFrame, a list of pairs, a file path or a `tf.data.Dataset` of strings.
            batch_size: the maximum number of pairs per step.
            verbose: as in Keras. "auto" shows a progress bar only if there are several steps.
            steps: the maximum number of steps.
            callbacks: as in Keras.

        Returns:
            An array of shape (pairs, labels), in input order.

        Raises:
            NotFittedError: if the head is untrained.
            DataError: if the pairs are malformed or a sentence is blank.
            LimitError: if a sentence exceeds `max_tokens` and `truncate` is False.

        Example:
            >>> from keras_nli import zoo
            >>> zoo.get("sum_of_words").predict([("A man plays guitar.", "Someone makes music.")]).shape
            (1, 3)
        """
        self._check_fitted()
        pairs = data_adapter.to_dataframe(x)
        batch_size = PREDICTION_CHUNK_SIZE if batch_size is None else batch_size
        check_number("batch_size", batch_size, integer=True)
        self._check_pairs(pairs)
        offsets = range(0, len(pairs), batch_size)[:steps]
        show_progress = len(offsets) > 1 if verbose == "auto" else bool(verbose)
        callback_list = keras.callbacks.CallbackList(
            callbacks, add_progbar=show_progress, verbose=verbose, epochs=1, steps=len(offsets), model=self
        )
        probabilities = [np.zeros((0, len(self.labels)), np.float32)]
        self.stop_predicting = False
        callback_list.on_predict_begin()
        for step, offset in enumerate(offsets):
            callback_list.on_predict_batch_begin(step)
            probabilities.append(self._inference.predict(pairs.iloc[offset : offset + batch_size]))
            callback_list.on_predict_batch_end(step, {"outputs": probabilities[-1]})
            if self.stop_predicting:
                break
        callback_list.on_predict_end()
        return np.concatenate(probabilities)

    def predict_logits(self, x: PairsLike) -> np.ndarray:
        self._check_fitted()
        pairs = data_adapter.to_dataframe(x)
        self._check_pairs(pairs)
        offsets = range(0, len(pairs) or 1, PREDICTION_CHUNK_SIZE)
        chunks = (pairs.iloc[offset : offset + PREDICTION_CHUNK_SIZE] for offset in offsets)
        return np.concatenate([self._inference.predict(chunk, return_logits=True) for chunk in chunks])

    def predict_on_batch(self, x: PairsLike) -> np.ndarray:
        return self.predict(x, verbose=0)

    def _predict_with_alignment(self, premise: str, hypothesis: str) -> tuple[np.ndarray, reports.Alignment | None]:
        self._check_fitted()
        return self._inference.classify(premise, hypothesis)

    def score(self, x: PairsLike, y: Targets = None) -> reports.Scores:
        """Compare the predictions with the gold labels.

        Args:
            x: the pairs, as in `predict`.
            y: one label name per pair, if `x` has none.

        Returns:
            Accuracy with its 95% confidence interval, per-class precision, recall and F1, and the confusion matrix.

        Example:
            >>> from keras_nli import data, zoo
            >>> zoo.get("sum_of_words").score(data.load("sample").test).count
            90
        """
        return super().score(data_adapter.to_dataframe(x, y))

    def token_counts(self, pairs: pd.DataFrame) -> np.ndarray:
        """Return the number of tokens in each of `pairs`, excluding the two start tokens."""
        tokenized_pairs = self.tokenize(pairs)
        return (tokenized_pairs.premise.lengths + tokenized_pairs.hypothesis.lengths).numpy() - 2

    def tokenize(self, x: PairsLike, y: Targets = None) -> TokenizedPairs:
        """Return the pairs with their token ids, which any model with the same vocabulary reuses."""
        return data_adapter.tokenize_pairs(x, y, self.tokenizer)

    def relabel(self, labels: Sequence[str]) -> Self:
        """Change the labels in place, and reset the optimizer.

        Args:
            labels: the new label names. The head keeps its weights if they are a permutation of the current names, or
                the two-way form of the NLI labels. Otherwise it is replaced, and the model must be fitted.

        Returns:
            This model.

        Example:
            >>> from keras_nli import zoo
            >>> zoo.get("sum_of_words").relabel(["entailment", "not_entailment"]).fitted
            True
        """
        labels = data.check_labels(labels)
        if labels != tuple(self.labels):
            self._set_components(self.tokenizer, graph_edits.replace_head(self.network, self.labels, labels))
            self.labels = labels
            self.recompile()
        return self

    def _create_relabeled_view(self, labels: Sequence[str]) -> "NLIModel":
        network = graph_edits.replace_head(self.network, self.labels, labels)
        view = NLIModel(
            self.tokenizer, network, labels, self.recipe, trained_scripts=self.trained_scripts, compile=False
        )
        view.recompile(source_model=self)
        return view

    def configure(self, **settings: Any) -> Self:
        """Change settings in place, and compile with the recipe's optimizer.

        Args:
            **settings: fields of `Recipe`, `truncate` or `max_tokens`.

        Returns:
            This model.

        Raises:
            ConfigurationError: if a name is unknown or a value is invalid.

        Example:
            >>> from keras_nli import zoo
            >>> zoo.get("sum_of_words").configure(batch_size=8, truncate=True).recipe.batch_size
            8
        """
        valid_names = [*asdict(self.recipe), *_LIMIT_NAMES]
        for name in settings.keys() - valid_names:
            raise make_unknown_name_error("setting for a model that is already built:", name, valid_names)
        limits = {name: settings.pop(name) for name in _LIMIT_NAMES if name in settings}
        self.recipe = replace(self.recipe, **settings)
        self.record_explicit_settings(settings)
        self._set_components(self.tokenizer.replace_limits(**limits) if limits else self.tokenizer, self.network)
        self.compile()
        return self

    def summary(self, *args: Any, **kwargs: Any) -> None:
        self.network.summary(*args, **kwargs)

    def quantize(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raise `ConfigurationError`, because the recurrent kernels require float weights. Use `export` instead."""
        raise ConfigurationError(
            'In-place quantization is not supported. Call model.export("model.onnx", quantize=True).'
        )

    def get_config(self) -> Config:
        return {
            "format_version": format_versions.MODEL,
            "name": self.name,
            "dtype": self.dtype_policy.name,
            "labels": list(self.labels),
            "recipe": asdict(self.recipe),
            "trained_scripts": None if self.trained_scripts is None else sorted(self.trained_scripts),
            "explicit_settings": sorted(self._explicit_settings),
            "tokenizer": keras.saving.serialize_keras_object(self.tokenizer),
            "network": self.network.get_config(),
            "trainable_parts": graph_edits.get_trainable_flags(self.network),
        }

    @classmethod
    def from_config(cls, config: Config, custom_objects: Config | None = None) -> Self:
        format_versions.check_version("This model", config["format_version"], format_versions.MODEL)
        tokenizer = keras.saving.deserialize_keras_object(config["tokenizer"])
        network = keras.Model.from_config(keras_compat.unshare_dtype_policies(config["network"]), custom_objects)
        graph_edits.set_trainable_flags(network, config.get("trainable_parts", {}))
        return cls(
            tokenizer,
            network,
            config["labels"],
            Recipe(**config["recipe"]),
            explicit_settings=config.get("explicit_settings", ()),
            trained_scripts=config.get("trained_scripts"),
            compile=False,  # Keras calls `compile_from_config` next when it loads a file
            name=config["name"],
            dtype=config["dtype"],
        )

    def get_build_config(self) -> None:
        return None


def _convert_setting(value: object) -> object:
    """Return `value` as a JSON scalar. An object, such as a custom scorer, becomes its class name."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value if isinstance(value, str | int | float | None) else type(value).__name__
