"""Resuming runs and searches of format versions 1 and 2.

Their checkpoints include the frozen weights, and `cross_encoder` had another default checkpoint, which they keep.

Those of version 1 also keep their validation split and their vocabulary. The packaged weights that they started from no
longer exist, but their checkpoint contains every weight, so a run needs only the architecture of its starting model.
The packaged models now have an `ExactMatch` layer. With zero weights that layer is the identity, so a checkpoint
without it is padded with zeros and predicts as it did. Such a run keeps its recorded learning rate and patience, and
continues with the current default dropout.
"""

import logging
from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import keras
import numpy as np
import pandas as pd

from keras_nli.layers import ExactMatch, SkipThoughtEncoder, WordEmbedding
from keras_nli.text.vocabulary import DEFAULT_MIN_COUNT
from keras_nli.training.run_directory import AnyValue, RunDirectory, hash_layers
from keras_nli.utils.types import Config, PathLike

logger = logging.getLogger(__name__)

Model = TypeVar("Model")

VERSION_2_CHECKPOINT = "cross-encoder/nli-MiniLM2-L6-H768"
_ADDED_SETTINGS = ("exact_match", "convention", "balance_classes", "lora_rank", "frozen_blocks")
_VERSION_1_DROPOUT = 0.2


def get_version_1_defaults(entry_name: str) -> Config:
    """Return the fine-tuning defaults that the packaged word-level entry `entry_name` had in format version 1."""
    if entry_name.startswith(("decomposable", "re2")):
        return {"learning_rate": 2.5e-4, "patience": 6}
    return {"learning_rate": 2e-4 if entry_name.startswith("esim") else 5e-4, "patience": 4}


def get_replaced_defaults(entry_name: str, output_directory: PathLike) -> Config:
    """Return the defaults of `entry_name` that the run in `output_directory` had, and that select other weights."""
    if entry_name == "cross_encoder" and RunDirectory(Path(output_directory).expanduser()).read_record()[0] <= 2:
        return {"checkpoint": VERSION_2_CHECKPOINT}
    return {}


def get_original_model(model: Model, output_directory: PathLike) -> Model:
    """Return `model`, or a new model if the run in `output_directory` had another default for its checkpoint."""
    recreate_model = getattr(model, "recreate_with_defaults", None)
    if recreate_model and (defaults := get_replaced_defaults(getattr(model, "name", ""), output_directory)):
        logger.info("Using %s, which was the default when this run started.", defaults["checkpoint"])
        return recreate_model(defaults)
    return model


def restore_original_model(run: RunDirectory, model: keras.Model) -> None:
    """Change `model` in place to have the network and the recipe that the defaults gave when `run` started."""
    if (original_model := get_original_model(model, run.path)) is not model:
        model.replace_components(original_model)
    if are_weights_replaced(run, model):
        recorded_identity, defaults = run.read_record()[1], get_version_1_defaults(model.name)
        model.recipe = replace(
            model.recipe, **{key: value for key, value in defaults.items() if recorded_identity.get(key) == value}
        )


def is_version_1(output_directory: PathLike) -> bool:
    return RunDirectory(Path(output_directory).expanduser()).read_record()[0] == 1


def get_adapt_min_count(output_directory: PathLike) -> int:
    """Return the `min_count` of `adapt` for the run in `output_directory`. Version 1 added every unknown token."""
    return 1 if is_version_1(output_directory) else DEFAULT_MIN_COUNT


def get_split_groups(output_directory: PathLike, pairs: pd.DataFrame) -> pd.Series | None:
    """Return the `groups` of `data.split` for the run in `output_directory`. Version 1 did not ignore punctuation."""
    return pairs["premise"].str.strip().str.lower() if is_version_1(output_directory) else None


def has_exact_match(model: object) -> bool:
    """Return whether `model` has a layer that no model of format version 1 could have."""
    network = getattr(model, "network", None)
    return network is not None and any(isinstance(layer, ExactMatch) for layer in network.layers)


def are_weights_replaced(run: RunDirectory, model: keras.Model) -> bool:
    """Return whether `run` started from the packaged predecessor of `model`."""
    return is_version_1(run.path) and has_exact_match(model)


def get_version_1_identity(model: keras.Model) -> dict[str, Container[object]]:
    """Return the values that a run's identity can have if it started from the version 1 predecessor of `model`."""
    if not has_exact_match(model):
        # Since version 1, the initialization order of transformers and the skip-thought defaults have changed.
        layer_types = set(map(type, model.network.layers))
        has_new_initialization = SkipThoughtEncoder in layer_types or WordEmbedding not in layer_types
        return {"starting weights": AnyValue()} if has_new_initialization else {}
    hypothesis = model.network.get_layer("hypothesis")
    layers = [layer for layer in model.network.layers if layer is not hypothesis and not isinstance(layer, ExactMatch)]
    # Keras orders layers by depth, and `ExactMatch` can change the depth of the hypothesis input.
    orders = [[*layers[:index], hypothesis, *layers[index:]] for index in range(len(layers))]
    variants: list[Config] = [{}]
    if not any(layer.get_config().get(key) for layer in layers for key in ("rate", "dropout")):
        variants += [dict.fromkeys(keys, _VERSION_1_DROPOUT) for keys in (["rate"], ["rate", "dropout"])]
    hashes = [hash_layers(order, **overrides) for order in orders for overrides in variants]
    return {"architecture": hashes, "starting weights": AnyValue()}


def get_version_1_search_identity(identity: Mapping[str, Config]) -> dict[str, Container[object]]:
    """Return the entries of a search's `identity` without the hyperparameters that version 1 lacked."""
    settings = {
        entry_name: {name: value for name, value in values.items() if name not in _ADDED_SETTINGS}
        for entry_name, values in identity["settings"].items()
    }
    return {"settings": [settings]}


def convert_version_2_arrays(
    model: keras.Model, mutable_indices: Collection[int], groups: Mapping[str, Mapping[int, np.ndarray]]
) -> dict[str, dict[int, np.ndarray]]:
    """Return the current array groups for the `groups` of a checkpoint of version 1 or 2.

    Its "best" group lists all network variables except a frozen embedding table, and its "now" group appends those of
    the optimizer. A frozen weight is kept only if `model` has another value, which later checkpoints then include.
    """
    table_ids = {id(layer.vectors) for layer in model.network.layers if isinstance(layer, WordEmbedding)}
    variables = {
        index: variable
        for index, variable in enumerate(model.network.variables)
        if variable.trainable or id(variable) not in table_ids
    }
    arrays = _align_arrays([*variables.values(), *model.optimizer.variables], list(groups["now"].values()))
    network_arrays = dict(zip(variables, arrays[: len(variables)], strict=True))
    best_arrays = _align_arrays(list(variables.values()), list(groups["best"].values()))
    best = dict(zip(variables, best_arrays, strict=True)) if best_arrays else {}
    indices = [
        index
        for index, variable in variables.items()
        if index in mutable_indices or not np.array_equal(variable.numpy(), network_arrays[index])
    ]
    return {
        "network": {index: network_arrays[index] for index in indices},
        "optimizer": dict(enumerate(arrays[len(variables) :])),
        "best": {index: best[index] for index in indices if best},
    }


def _align_arrays(variables: Sequence[keras.Variable], arrays: list[np.ndarray]) -> list[np.ndarray]:
    """Return a checkpoint's `arrays` in the order of `variables`.

    A missing `ExactMatch` layer and its optimizer state get zeros. Dropout seeds are omitted if `variables` has none.
    """
    if not any(map(_is_seed_state, variables)):
        arrays = [array for array in arrays if not _is_seed_state(array)]
    is_added = ["exact_match" in variable.path for variable in variables]
    if len(arrays) != is_added.count(False):
        return arrays
    stored_arrays = iter(arrays)
    return [
        np.zeros(variable.shape, variable.dtype) if is_missing else next(stored_arrays)
        for variable, is_missing in zip(variables, is_added, strict=True)
    ]


def _is_seed_state(value: keras.Variable | np.ndarray) -> bool:
    return tuple(value.shape) == (2,) and "int" in str(value.dtype)
