"""A run's output directory: locked by one process at a time, and never shared with another run."""

import json
import shutil
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import filelock
import keras

from keras_nli.utils import format_versions
from keras_nli.utils.atomic import TEMPORARY_PREFIX, write_json
from keras_nli.utils.errors import InputError, StorageError
from keras_nli.utils.hashing import hash_arrays
from keras_nli.utils.types import Config, PathLike

RECORD_FILE, CHECKPOINT_FILE, LOCK_FILE = "run.json", "checkpoint.npz", ".lock"
FROZEN_KEY = "frozen layers"  # in a run's identity since format version 3
HASHED_LAYER_SETTINGS = ("trainable", "rate", "dropout", "activation")


class AnyValue:
    """A container that contains every value."""

    def __contains__(self, value: object) -> bool:
        return True


@contextmanager
def lock_run_directory(output_directory: PathLike, resume: bool) -> Iterator["RunDirectory"]:
    """Lock `output_directory`, which must be new or empty or, with `resume`, contain a run."""
    path = Path(output_directory).expanduser()
    _check_available(path, resume)
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(path / LOCK_FILE).acquire(blocking=False)
    except filelock.Timeout:
        raise StorageError(f"Another run is writing to {path}. Wait for it, or choose another directory.") from None
    with lock:
        _check_available(path, resume)
        for temporary_directory in path.glob(f"{TEMPORARY_PREFIX}*"):
            shutil.rmtree(temporary_directory)
        yield RunDirectory(path)


def _check_available(path: Path, resume: bool) -> None:
    if (path / RECORD_FILE).is_file():
        if not resume:
            raise StorageError(
                f"{path} already contains a run. Continue it with --resume (resume=True), or choose another directory."
            )
    elif path.is_file() or any(not child.name.startswith(".") for child in path.glob("*")):
        raise StorageError(f"{path} exists and is not an empty directory. Choose another output directory.")


class RunDirectory:
    """Reads and writes `run.json`, which records a run's identity: the inputs that determine its result."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def read_record(self) -> tuple[int, Config]:
        """Return the format version and the identity; for a new run, the current version and no identity."""
        record_path = self.path / RECORD_FILE
        if not record_path.exists():
            return format_versions.RUN, {}
        try:
            record = json.loads(record_path.read_bytes())
            format_versions.check_version(f"The run in {self.path}", record["format_version"], format_versions.RUN)
            return record["format_version"], {**record["identity"]}
        except InputError:
            raise
        except (ValueError, KeyError, TypeError) as error:
            raise StorageError(f"{record_path} is damaged or is not a run record. Choose another directory.") from error

    def check_identity(
        self, identity: Mapping[str, object], version_1_values: Mapping[str, Container[object]] | None = None
    ) -> Config:
        """Record `identity` for a new run, or check it against the record of a resumed run. Return the record.

        A record of format version 1 may instead have any of the values that `version_1_values` contains for a key.
        """
        identity = json.loads(json.dumps(identity))
        if not (self.path / RECORD_FILE).exists():
            write_json(self.path / RECORD_FILE, {"format_version": format_versions.RUN, "identity": identity})
        version, recorded_identity = self.read_record()
        alternatives = dict(version_1_values or {}) if version == 1 else {}
        if version <= 2:
            alternatives[FROZEN_KEY] = [None]
        changed_keys = [
            key
            for key in {**identity, **recorded_identity}
            if identity.get(key) != recorded_identity.get(key)
            and recorded_identity.get(key) not in alternatives.get(key, ())
        ]
        if changed_keys:
            raise StorageError(
                f"The run in {self.path} cannot be resumed, because this has changed: {', '.join(changed_keys)}. "
                "Repeat the original command exactly, or choose another directory."
            )
        return recorded_identity


def hash_layers(layers: Iterable[keras.Layer], **overrides: float) -> str:
    """Return a hash of the layers' classes, and of the settings that affect a run but not the starting weights.

    `overrides` replace the values of those settings in the layers that have them.
    """
    # Keras releases add keys to layer configs, and an upgrade must not prevent a run from resuming.
    configs = [(type(layer).__name__, layer.get_config()) for layer in layers]
    settings = [
        (class_name, [overrides.get(key, config[key]) if key in config else None for key in HASHED_LAYER_SETTINGS])
        for class_name, config in configs
    ]
    return hash_arrays(json.dumps(settings, default=str))
