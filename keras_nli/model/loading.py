"""Validation and loading of `.keras` files."""

import json
import zipfile
from pathlib import Path

import keras

from keras_nli.data.archives import check_uncompressed_size
from keras_nli.model.forking import reject_forked_process
from keras_nli.model.graph_edits import find_unregistered_name
from keras_nli.model.nli_model import NLIModel
from keras_nli.utils import format_versions
from keras_nli.utils.errors import InputError, StorageError
from keras_nli.utils.tensorflow_logs import initialize_devices
from keras_nli.utils.types import PathLike

_EXPECTED_FORMAT = "Expected a .keras file written by model.save or keras-nli train."


def load(path: PathLike) -> NLIModel:
    """Load a saved model. No code from the file is executed.

    Args:
        path: a file written by `model.save`, or the output directory of a training run.

    Returns:
        The compiled model.

    Raises:
        StorageError: if the file is missing, damaged, in a newer format, or uses an unregistered class.
        LimitError: if the archive's uncompressed size exceeds the limit.

    Example:
        >>> import keras_nli
        >>> keras_nli.zoo.get("sum_of_words").save("model.keras")
        >>> keras_nli.load("model.keras").name
        'sum_of_words'
    """
    reject_forked_process()
    initialize_devices()
    path = Path(path).expanduser()
    if (path / "model.keras").is_file():
        path /= "model.keras"
    if (path / "saved_model.pb").is_file():
        raise StorageError(f"{path} is a SavedModel, which only TensorFlow can serve. {_EXPECTED_FORMAT}")
    if not path.is_file():
        raise StorageError(f"There is no model file at {path}.")
    with path.open("rb") as file:
        try:
            _check_archive(zipfile.ZipFile(file), path)
            if path.suffix != ".keras":
                raise StorageError(f"{path} contains a model, but Keras requires the suffix .keras. Rename the file.")
            return keras.saving.load_model(path, safe_mode=True)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # zipfile, h5py and the layers raise unrelated types for a damaged file
            if unregistered_name := find_unregistered_name(error):
                raise StorageError(
                    f"{path} uses {unregistered_name}, which is not registered with Keras. "
                    "Import the module that defines it first (--import MODULE on the command line)."
                ) from error
            cause = str(error).rpartition("Exception encountered: ")[2].partition("\n")[0][:200].rstrip(".")
            raise StorageError(f"{path} is damaged, or is not a model: {cause}. {_EXPECTED_FORMAT}") from error


def _check_archive(archive: zipfile.ZipFile, path: Path) -> None:
    """Validate the size, checksums, class and format version before Keras deserializes anything."""
    check_uncompressed_size(archive.infolist(), str(path))
    config = json.loads(archive.read("config.json"))
    if member_name := archive.testzip():
        raise zipfile.BadZipFile(f"checksum mismatch in {member_name}")
    if not issubclass(keras.saving.get_registered_object(config.get("registered_name")) or object, NLIModel):
        raise StorageError(f"{path} contains a Keras {config['class_name']!r}, not an NLIModel. {_EXPECTED_FORMAT}")
    format_versions.check_version(str(path), config["config"]["format_version"], format_versions.MODEL)
