"""The zoo as a `keras_tuner.HyperModel`."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import keras
import keras_tuner
import tensorflow as tf
from keras_tuner.errors import FailedTrialError, FatalError
from keras_tuner.src.engine.tuner_utils import SaveBestEpoch

from keras_nli import data
from keras_nli.model import NLIModel, data_adapter
from keras_nli.model.data_adapter import Examples, PairsLike, Targets
from keras_nli.text.ids import SIDES
from keras_nli.text.vocabulary import DEFAULT_MIN_COUNT
from keras_nli.training import migration, run_directory
from keras_nli.training.loop import DivergedError, fit_best
from keras_nli.training.preparation import VALIDATION_FRACTION
from keras_nli.tuning.preprocessing import PreprocessingCache
from keras_nli.tuning.space import VECTORS_KEY, SearchSpace
from keras_nli.utils.errors import InputError
from keras_nli.utils.hashing import hash_arrays, hash_tables
from keras_nli.utils.types import Config
from keras_nli.zoo.spaces import Space

# The numeric settings whose fine-tuning defaults can differ between releases.
RELEASE_DEPENDENT_SETTINGS = ("dropout", "learning_rate", "patience")


class SearchError(InputError, FatalError):
    """An error that would occur in every trial. It stops keras-tuner, which catches a plain `InputError`."""


class ZooHyperModel(keras_tuner.HyperModel):
    """One or more zoo entries, for any of keras-tuner's tuners.

    A hyperparameter that is passed to the tuner in `hyperparameters` replaces the one with the same name.

    Args:
        names: A name from `zoo.names()`, or a list of names to search the architecture too.
        labels: As in `zoo.get`.
        vocabulary_from: Pairs whose words are added to every trial's vocabulary, as by `model.adapt`.
        pretrained: Whether to start from the packaged weights, and search only settings that preserve their shapes.
        vectors: As in `zoo.get`. A list of paths, or a dict of paths or `KeyedVectors` by name, is searched.
        space: Overrides of the entries' spaces: a `Range`, a list of values, or None to exclude a hyperparameter.
        seed: The random seed of every trial. Omit it with `executions_per_trial`.
        min_count: As in `model.adapt`.
        **fixed_settings: Hyperparameters that have the same value in every trial.

    Raises:
        ConfigurationError: If a name or a value is invalid, or a hyperparameter is both fixed and searched.

    Example:
        >>> import keras_tuner
        >>> from keras_nli import tuning
        >>> hypermodel = tuning.ZooHyperModel("sum_of_words", labels=["no", "yes"], space={"batch_size": [8, 16]})
        >>> hp = keras_tuner.HyperParameters()
        >>> model = hypermodel.build(hp)
        >>> model.labels, hp["batch_size"]
        (('no', 'yes'), 8)
    """

    excludes_blank_pairs = True  # as in `NLIModel`

    def __init__(
        self,
        names: str | Sequence[str],
        labels: Sequence[str] | None = None,
        vocabulary_from: PairsLike | None = None,
        *,
        pretrained: bool = True,
        vectors: object = None,
        space: Space | None = None,
        seed: int | None = None,
        min_count: int = DEFAULT_MIN_COUNT,
        **fixed_settings: Any,
    ) -> None:
        super().__init__()
        self.labels = None if labels is None else data.check_labels(labels)
        self.pretrained, self.seed = pretrained, seed
        self._cache = PreprocessingCache(vectors, vocabulary_from, min_count)
        names, vector_names = [names] if isinstance(names, str) else list(names), list(self._cache.vector_sources)
        self._create_space = partial(SearchSpace, names, pretrained, fixed_settings, space or {}, vector_names)
        self.space = self._create_space(stored_defaults={})

    def declare_hyperparameters(self, hp: keras_tuner.HyperParameters) -> None:
        self.space.declare_hyperparameters(hp)

    def build(self, hp: keras_tuner.HyperParameters) -> NLIModel:
        name, settings = self.space.get_trial_settings(hp)
        vectors_name, keep_case = self.get_vectors_name(settings), settings.get("keep_case", False)
        settings.pop(VECTORS_KEY, None)
        vectors = None if vectors_name is None else self._cache.load_vectors(vectors_name, keep_case)
        # Seeded at the same two points as `keras-nli train`, which can therefore reproduce a trial.
        self._set_random_seed()
        model = self.space.entries[name].create(self.pretrained, self.labels, vectors, settings)
        model.excludes_blank_pairs = self.excludes_blank_pairs
        self._set_random_seed()
        self._cache.adapt_model(model)
        # A later `adapt` must read the complete source, not the cached subset.
        model.vectors_source = vectors_name and self._cache.vector_sources[vectors_name]
        model.build_optimizer()  # so that a trial that Hyperband promotes restores its optimizer state
        return model

    def fit(
        self,
        hp: keras_tuner.HyperParameters,
        model: NLIModel,
        x: PairsLike,
        y: Targets = None,
        *,
        validation_data: object = None,
        validation_split: float = 0.0,
        sample_weight: object = None,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        **kwargs: Any,
    ) -> keras.callbacks.History | dict[str, float]:
        """With `epochs`, call `model.fit`. Otherwise call `training.fit_best`, and return the best epoch's logs.

        Without validation data, the same 10% of the pairs is held out in every trial.
        """
        try:
            examples = self.make_examples(model, x, y, sample_weight)
            if validation_data is None:
                examples, validation = examples.split(validation_split or VALIDATION_FRACTION)
            else:
                validation = self.make_examples(model, *data_adapter.unpack_validation_data(validation_data))
            # keras-tuner resumes any search in its project directory, which only its callback exposes.
            for directory in (Path(callback.tuner.project_dir) for callback in callbacks if hasattr(callback, "tuner")):
                self.load_stored_defaults(directory)
                check_identity(directory, self.get_identity(examples, validation))
        except InputError as error:
            raise SearchError(str(error)) from error

        kwargs |= {} if self.seed is None else {"seed": self.seed}
        with convert_trial_errors():
            if "epochs" in kwargs:
                return model.fit(examples, validation_data=validation, callbacks=[*callbacks, _NaNCheck()], **kwargs)
            kwargs.pop("verbose", None)
            # `SaveBestEpoch` would select among the trained epochs, whereas `fit_best` can select the initial weights.
            savers = [callback for callback in callbacks if isinstance(callback, SaveBestEpoch)]
            other_callbacks = [callback for callback in callbacks if callback not in savers]
            progress = fit_best(model, examples, validation, callbacks=other_callbacks, **kwargs)
        # Epoch 0 has no training metrics, and the tuner's objective can be one.
        logs = {name: values[0] for name, values in progress.history.items()} | progress.best_logs
        for saver in savers:
            saver.set_model(model)
            saver.on_epoch_end(progress.best_epoch, logs)
        return logs

    def get_vectors_name(self, settings: Config) -> str | None:
        """Return the name of a trial's word vectors, or None for the packaged embedding table."""
        return settings.get(VECTORS_KEY, next(iter(self._cache.vector_sources), None))

    def make_examples(self, model: NLIModel, x: PairsLike, y: Targets = None, sample_weight: object = None) -> Examples:
        """Call `model.make_examples`, reusing the token ids of earlier trials with the same vocabulary."""
        return model.make_examples(self._cache.tokenize_pairs(model, x), y, sample_weight)

    def load_stored_defaults(self, directory: Path) -> None:
        """Use the defaults of the search in `directory`, if any: its checkpoints depend on them."""
        version, identity = run_directory.RunDirectory(directory).read_record()
        stored_defaults = {
            name: {key: json.loads(settings[key]) for key in RELEASE_DEPENDENT_SETTINGS if key in settings}
            for name, settings in identity.get("settings", {}).items()
            if self.pretrained and name in self.space.names
        }
        for name in self.space.names:
            stored_defaults[name] = stored_defaults.get(name, {}) | migration.get_replaced_defaults(name, directory)
        self.space = self._create_space(stored_defaults=stored_defaults, is_version_1=version == 1)

    def get_identity(self, examples: Examples, validation: Examples) -> Config:
        """Return the values that must be unchanged for a search to resume."""
        return self._cache.get_identity() | {
            "models": self.space.names,
            "from scratch": not self.pretrained,
            "labels": self.labels,
            "seed": self.seed,
            "settings": _format_values(self.space.defaults),
            "search space": _format_values(self.space.domains),
            "training data": _hash_examples(examples),
            "validation data": _hash_examples(validation),
        }

    def _set_random_seed(self) -> None:
        if self.seed is not None:
            keras.utils.set_random_seed(self.seed)


def check_identity(directory: Path, identity: Config) -> None:
    """Record `identity` in `directory`, or raise an `InputError` if a different one is recorded there."""
    run_directory.RunDirectory(directory).check_identity(identity, migration.get_version_1_search_identity(identity))


@contextmanager
def convert_trial_errors() -> Iterator[None]:
    """Convert divergence and out-of-memory errors to `FailedTrialError`, which keras-tuner does not retry."""
    try:
        yield
    except DivergedError as error:
        raise FailedTrialError("The loss is NaN or infinite.") from error
    except (MemoryError, tf.errors.ResourceExhaustedError) as error:
        raise FailedTrialError("Out of memory.") from error


class _NaNCheck(keras.callbacks.Callback):
    """A model that outputs NaN still has an accuracy, so keras-tuner would record its trial as completed."""

    def on_train_batch_end(self, batch: int, logs: Mapping[str, float]) -> None:
        if not math.isfinite(logs["loss"]):
            raise DivergedError

    on_test_batch_end = on_train_batch_end


def _hash_examples(examples: Examples) -> list[str]:
    weights = () if examples.weights is None else (examples.weights,)
    return [hash_tables(examples.pairs.pairs[list(SIDES)]), hash_arrays(examples.rows, examples.targets, *weights)]


def _format_values(values_by_entry: Mapping[str, Config]) -> dict[str, dict[str, str]]:
    """Convert the values to strings. A layer, such as a custom scorer, becomes its class name."""

    def format_value(value: object) -> str:
        return type(value).__name__ if isinstance(value, keras.layers.Layer) else str(value)

    return {name: {key: format_value(values[key]) for key in values} for name, values in values_by_entry.items()}
