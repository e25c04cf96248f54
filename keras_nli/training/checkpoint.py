"""The state that training changes, in one file, so that an interrupted run resumes with the same results.

Frozen weights are omitted. The file has their hash instead, which is checked on restoring.
"""

import json
import logging
import time
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import keras
import numpy as np

from keras_nli.layers import WordEmbedding
from keras_nli.layers.base import flatten_layers
from keras_nli.recipe import Recipe
from keras_nli.training.migration import convert_version_2_arrays
from keras_nli.utils.atomic import atomic_write
from keras_nli.utils.errors import StorageError
from keras_nli.utils.hashing import hash_arrays
from keras_nli.utils.types import Config

logger = logging.getLogger(__name__)

Logs: TypeAlias = Mapping[str, float]
# Maps an epoch's logs to a value that is higher for a better epoch.
Criterion: TypeAlias = Callable[[Logs], float | tuple[float, ...]]

CHECKPOINT_SECONDS = 30.0
# A larger checkpoint, as with a trainable embedding table, can take longer to write than an epoch takes to train. It is
# not written after every epoch, and its interval grows with its size.
LARGE_CHECKPOINT_BYTES = 100_000_000


class FrozenWeightsError(StorageError):
    """A checkpoint was saved with other frozen weights than those of the model."""


@dataclass
class Progress:
    """The state of a training loop. The field names are stored in checkpoints.

    Attributes:
        epoch: the number of completed epochs.
        step: the number of completed batches of the next epoch.
        best_epoch: the selected epoch; 0 denotes the starting weights.
        history: each metric's value for every completed epoch.
        initial_logs: the validation metrics of the starting weights; empty if they were not trained.
        mutable_indices: the indices in `model.network.variables` of the variables that training can have changed.
        frozen_hash: the hash of all other variables; empty until a checkpoint requires it.
        best: the value of each mutable variable at `best_epoch`, by index.
        metrics: the values of the metric variables in an incomplete epoch.
    """

    epoch: int = 0
    step: int = 0
    best_epoch: int = 0
    history: dict[str, list[float]] = field(default_factory=dict)
    initial_logs: dict[str, float] = field(default_factory=dict)
    mutable_indices: list[int] = field(default_factory=list)
    frozen_hash: str = ""
    best: dict[int, np.ndarray] = field(default_factory=dict)
    metrics: list[np.ndarray] = field(default_factory=list)

    @property
    def best_logs(self) -> dict[str, float]:
        if not self.best_epoch:
            return dict(self.initial_logs)
        return {name: series[self.best_epoch - 1] for name, series in self.history.items()}

    @property
    def metadata(self) -> Config:
        """The entries for `metrics.json`."""
        return {"best_epoch": self.best_epoch, "history": self.history}

    def should_continue(self, recipe: Recipe) -> bool:
        return self.epoch < recipe.epochs and self.epoch - self.best_epoch < recipe.patience

    def track_variables(self, model: keras.Model) -> None:
        """Extend `mutable_indices` and `best` to the mutable variables of `model`. A callback can unfreeze a layer."""
        if new_indices := set(find_mutable_indices(model.network)).difference(self.mutable_indices):
            self.mutable_indices, self.frozen_hash = sorted([*self.mutable_indices, *new_indices]), ""
            if self.best:
                self.best |= _copy_variables(model, new_indices)

    def record_starting_weights(self, model: keras.Model, logs: Logs) -> None:
        """Make the current weights of `model` epoch 0, with the validation metrics `logs`."""
        self.track_variables(model)
        self.initial_logs, self.best = dict(logs), _copy_variables(model, self.mutable_indices)

    def end_epoch(self, model: keras.Model, logs: Logs, criterion: Criterion) -> bool:
        """Append `logs` to the history, and copy the weights if the epoch is the best. Return whether it is."""
        is_best = not self.best_logs or bool(criterion(logs) > criterion(self.best_logs))  # type: ignore[operator]
        for name, value in logs.items():
            self.history.setdefault(name, []).append(value)
        self.epoch, self.step, self.metrics = self.epoch + 1, 0, []
        self.track_variables(model)
        if is_best:
            self.best_epoch, self.best = self.epoch, _copy_variables(model, self.mutable_indices)
        return is_best

    def restore_best_weights(self, model: keras.Model) -> None:
        _assign_variables(model, self.best)


def find_mutable_indices(network: keras.Model) -> list[int]:
    """Return the indices in `network.variables` of the variables that training changes.

    These are the trainable weights, all seed states, and the non-trainable weights of trainable layers, such as batch
    normalization statistics. A non-trainable embedding table and a kernel with LoRA adapters are constant.
    """
    constant_ids: set[int] = set()
    for layer in flatten_layers(network):
        if not layer.trainable or isinstance(layer, WordEmbedding) or getattr(layer, "lora_enabled", False):
            sublayer_weight_ids = {id(weight) for sublayer in flatten_layers(layer)[1:] for weight in sublayer.weights}
            constant_ids |= {id(weight) for weight in layer.weights if not weight.trainable} - sublayer_weight_ids
    return [index for index, variable in enumerate(network.variables) if id(variable) not in constant_ids]


def _copy_variables(model: keras.Model, indices: Iterable[int]) -> dict[int, np.ndarray]:
    variables = model.network.variables
    return {index: variables[index].numpy() for index in indices}


def _assign_variables(model: keras.Model, arrays: Mapping[int, np.ndarray]) -> None:
    variables = model.network.variables
    for index, array in arrays.items():
        variables[index].assign(array)


def _hash_frozen_variables(model: keras.Model, mutable_indices: Iterable[int]) -> str:
    variables = model.network.variables
    frozen_indices = sorted(set(range(len(variables))).difference(mutable_indices))
    return hash_arrays(*(hash_arrays(variables[index].numpy()) for index in frozen_indices))


def get_values(variables: Sequence[keras.Variable]) -> list[np.ndarray]:
    return [variable.numpy() for variable in variables]


def assign_values(variables: Sequence[keras.Variable], arrays: Sequence[np.ndarray]) -> None:
    for variable, array in zip(variables, arrays, strict=True):
        variable.assign(array)


def save_checkpoint(path: Path, model: keras.Model, progress: Progress) -> None:
    progress.track_variables(model)
    progress.frozen_hash = progress.frozen_hash or _hash_frozen_variables(model, progress.mutable_indices)
    variables = model.network.variables
    groups: Config = {
        "network": {index: variables[index] for index in progress.mutable_indices},
        "optimizer": dict(enumerate(model.optimizer.variables)),
        "best": progress.best,
        "metrics": dict(enumerate(progress.metrics)),
    }
    entries = {"progress": json.dumps({name: value for name, value in vars(progress).items() if name not in groups})}
    entries |= {f"{name}/{index}": value for name, group in groups.items() for index, value in group.items()}
    # This is the format of `np.savez`, which would require a copy of all variables in memory at once.
    with atomic_write(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        for key, value in entries.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as file:
                np.save(file, value.numpy() if isinstance(value, keras.Variable) else value)


def restore_checkpoint(path: Path, model: keras.Model) -> Progress:
    """Assign the checkpoint at `path` to `model` and its optimizer, and return its progress.

    Raises:
        FrozenWeightsError: if `model` does not have the frozen weights that the checkpoint omits.
        StorageError: if the file is damaged, or its arrays do not match the variables.
    """
    try:
        counters, groups = _read_archive(path)
        if "frozen_hash" not in counters:
            groups |= convert_version_2_arrays(model, find_mutable_indices(model.network), groups)
            counters["mutable_indices"] = list(groups["network"])
        elif counters["frozen_hash"] != _hash_frozen_variables(model, counters["mutable_indices"]):
            raise FrozenWeightsError(
                f"{path} omits the frozen weights, and this model's differ from those that it was saved with. "
                "Resume with the original starting weights, or delete it to train again from the start."
            )
        assign_values(model.optimizer.variables, list(groups["optimizer"].values()))
        _assign_variables(model, {index: groups["network"][index] for index in counters["mutable_indices"]})
        return Progress(**counters, best=groups["best"], metrics=list(groups["metrics"].values()))
    except FrozenWeightsError:
        raise
    except (zipfile.BadZipFile, EOFError, LookupError, TypeError, ValueError) as error:
        raise StorageError(
            f"{path} is damaged, or was saved with other trainable layers. Delete it to train again from the start."
        ) from error


def _read_archive(path: Path) -> tuple[Config, dict[str, dict[int, np.ndarray]]]:
    """Return the JSON fields of `Progress`, and the arrays by group and index."""
    groups: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
    with path.open("rb") as file, np.load(file) as archive:
        for key in archive.files[1:]:
            name, _, index = key.partition("/")
            groups[name][int(index)] = archive[key]
        return json.loads(archive["progress"].item()), groups


def resume_progress(path: Path | None, model: keras.Model) -> Progress:
    """Restore the checkpoint at `path` if it exists, and otherwise return the state before the first batch."""
    if path is None or not path.exists():
        return Progress()
    progress = restore_checkpoint(path, model)
    logger.info("Resuming at epoch %d, batch %d.", progress.epoch + 1, progress.step)
    return progress


class CheckpointWriter:
    """Saves the state of `model` and `progress` to `path`, if there is one, and tracks the interval between saves."""

    def __init__(self, path: Path | None, model: keras.Model, progress: Progress) -> None:
        self._path, self._model, self._progress = path, model, progress
        self._last_save_time, self._interval_factor = time.monotonic(), 1.0

    @property
    def is_large(self) -> bool:
        return self._interval_factor > 1

    def is_due(self) -> bool:
        return time.monotonic() - self._last_save_time > CHECKPOINT_SECONDS * self._interval_factor

    def save(self) -> None:
        if self._path:
            save_checkpoint(self._path, self._model, self._progress)
            self._interval_factor = max(1, self._path.stat().st_size / LARGE_CHECKPOINT_BYTES)
        self._last_save_time = time.monotonic()
