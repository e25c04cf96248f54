"""The format versions of stored files. Every earlier version must remain readable; see `tests/fixtures`."""

from keras_nli.utils.errors import StorageError

MODEL = 2  # version 1 stores every embedding table in float32
RUN = 3  # see `training/migration.py` for the differences of versions 1 and 2
SEARCH = 1
ONNX = 1
SKIP_THOUGHTS = 1


def check_version(description: str, version: int, max_version: int) -> None:
    """Raise `StorageError`, whose message starts with `description`, if `version` exceeds `max_version`."""
    if version > max_version:
        raise StorageError(
            f"{description} is in format version {version}, and this release reads up to version {max_version}. "
            "Upgrade keras_nli."
        )
