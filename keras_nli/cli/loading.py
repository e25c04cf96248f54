"""Loading of the models and pairs that command-line arguments specify."""

import gc
import importlib
import logging
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import keras_nli
from keras_nli.cli import devices, options
from keras_nli.utils.errors import ConfigurationError, DataError
from keras_nli.utils.tensorflow_logs import initialize_devices
from keras_nli.utils.types import Config, PathLike

if TYPE_CHECKING:
    import pandas as pd

    from keras_nli.data import Corpus
    from keras_nli.model import NLIModel
    from keras_nli.predictor import Predictor

# Optional imports of `tf.lite`, `keras.visualization` and `keras.wrappers`, which no command uses.
_UNUSED_INTEGRATIONS = ("jax", "matplotlib", "sklearn")


def import_modules(imports: Sequence[str] | None = None) -> None:
    """Import and initialize TensorFlow, and then import the `--import` modules."""
    if "tensorflow" not in sys.modules:
        _import_tensorflow()
    logging.getLogger("tensorflow").setLevel(logging.ERROR)  # consecutive models trigger a false retracing warning
    for module in imports or ():
        if module.endswith(".py") and not Path(module).is_file():
            raise ConfigurationError(f"--import {module}: no such file.")
        directory, name = (Path(module).parent, Path(module).stem) if module.endswith(".py") else (Path(), module)
        sys.path.insert(0, str(directory.resolve()))
        try:
            importlib.import_module(name)
        except ModuleNotFoundError as error:
            raise ConfigurationError(f"--import {module}: {error}.") from error


def _import_tensorflow() -> None:
    blocked_names = [name for name in _UNUSED_INTEGRATIONS if name not in sys.modules]
    sys.modules.update(dict.fromkeys(blocked_names))  # type: ignore[arg-type]  # None makes an import raise ImportError
    try:
        importlib.import_module("keras_nli.utils.keras_import")
    finally:
        for name in blocked_names:
            del sys.modules[name]
    gc.freeze()  # excludes the libraries' objects from all later collections, including those at exit
    initialize_devices()


def is_model_path(model: str) -> bool:
    """A zoo name takes precedence over a directory with that name, which can be written as ./NAME."""
    return model not in keras_nli.zoo.names() and (Path(model).exists() or not model.isidentifier())


def has_conventions(model: str) -> bool:
    """Whether `model` names a zoo entry that accepts `convention`."""
    return model in keras_nli.zoo.names() and bool(keras_nli.zoo.entry(model).conventions)


def load_model(model: str, convention: str | None = None) -> "NLIModel":
    """Load a zoo entry with its packaged weights, a `.keras` file or a run directory."""
    if not is_model_path(model):
        return keras_nli.zoo.get(model, **options.parse_settings(None, convention=convention))
    _reject_convention(model, convention)
    return keras_nli.load(model)


def _reject_convention(path: str, convention: str | None) -> None:
    if convention:
        raise ConfigurationError(f"--convention requires a zoo name, because a file has one head. Received: {path}.")


def load_predictor(model: str, imports: Sequence[str] | None = None, convention: str | None = None) -> "Predictor":
    """Load a trained model. An ONNX file is loaded without importing TensorFlow."""
    if Path(model).suffix == ".onnx":
        _reject_convention(model, convention)
        return keras_nli.onnx.load(model)
    import_modules(imports)
    return load_model(model, convention)


def create_training_model(
    model: str,
    pairs: "pd.DataFrame",
    from_scratch: bool,
    labels: str | Sequence[str] | None,
    vectors: Path | None,
    settings: Config,
    seed: int,
    report_device: bool = True,
) -> "NLIModel":
    """Return the model to train on `pairs`. Its labels are `labels`, or are inferred from `pairs`."""
    import keras

    from keras_nli import data, zoo

    keras.utils.set_random_seed(seed)
    if not is_model_path(model):
        options.reject_reserved_settings(settings, zoo.get)
        labels = resolve_labels(pairs, labels, None if from_scratch else data.NLI_LABELS)
        initial_model = zoo.get(model, pretrained=not from_scratch, labels=labels, vectors=vectors, **settings)
    elif from_scratch or vectors:
        raise ConfigurationError(f"--from-scratch and --vectors require a zoo name. Received: {model}.")
    else:
        initial_model = keras_nli.load(model)
        initial_model.relabel(resolve_labels(pairs, labels, initial_model.labels)).configure(**settings)
    if report_device:
        devices.report_device()
    return initial_model


def resolve_labels(
    pairs: "pd.DataFrame", labels: str | Sequence[str] | None, model_labels: Sequence[str] | None
) -> Sequence[str]:
    """Parse `labels`, or infer them from `pairs`. `model_labels` is None for a model that is trained from scratch."""
    if not labels:
        return keras_nli.data.choose_labels(model_labels, pairs)
    return labels.split(",") if isinstance(labels, str) else labels


def load_training_corpus(
    source: str, validation: PathLike | None, test: PathLike | None, read_options: Config
) -> "Corpus":
    from keras_nli import data

    corpus = data.resolve(source, **read_options)
    if corpus.train is None:
        raise DataError(f"{source} has no training pairs.")
    if validation:
        corpus = replace(corpus, validation=data.read(validation, **read_options))
    return replace(corpus, test=data.read(test, **read_options)) if test else corpus


def load_evaluation_pairs(source: str, split: str | None, read_options: Config) -> tuple[str, "pd.DataFrame"]:
    """Return a title and the pairs of a file or of a corpus's `split`, by default the last split with gold labels."""
    from keras_nli import data

    corpus = data.resolve(source, **read_options)
    is_single_file = Path(source).expanduser().is_file()
    if is_single_file:
        split = "train"
    for name in [split] if split else ["test", "validation", "train"]:
        pairs = getattr(corpus, name)
        if pairs is not None and (split or data.labels_of(pairs)):
            return corpus.name if is_single_file else f"{corpus.name} ({name})", pairs
    raise DataError(f"{source} has no {split or 'labeled'} pairs.")
