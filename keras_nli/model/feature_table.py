"""A matrix of cached features, in memory or on disk."""

import logging
import shutil
import tempfile
import threading
import weakref

import numpy as np
import tensorflow as tf

from keras_nli.data.download import get_cache_directory
from keras_nli.utils.errors import StorageError

logger = logging.getLogger(__name__)

MAX_MEMORY_BYTES = 1 << 30  # per table


class FeatureTable:
    """A float32 matrix. Above `MAX_MEMORY_BYTES` it is stored as float16 in an anonymous temporary file."""

    def __init__(self, row_count: int, width: int) -> None:
        self.width, self._lock, self._array = width, threading.Lock(), None
        if row_count * width * 4 <= MAX_MEMORY_BYTES:
            self._array = np.empty((row_count, width), np.float32)
            return
        # The system's temporary directory is often a RAM disk.
        directory, byte_count = get_cache_directory(), row_count * width * 2
        directory.mkdir(parents=True, exist_ok=True)
        if shutil.disk_usage(directory).free < byte_count:
            raise StorageError(
                f"The features require {byte_count / 1e9:.1f} GB in {directory}. Free disk space, or set "
                "KERAS_NLI_CACHE to another directory."
            )
        logger.info("Caching %.1f GB of features in %s until training ends.", byte_count / 1e9, directory)
        self._file = tempfile.TemporaryFile(dir=directory, buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def write_rows(self, rows: np.ndarray, values: np.ndarray) -> None:
        if self._array is not None:
            self._array[rows] = values
            return
        for row, row_values in zip(rows.tolist(), tf.cast(values, tf.float16).numpy(), strict=True):
            self._file.seek(row * row_values.nbytes)
            if self._file.write(row_values.data) < row_values.nbytes:
                raise StorageError(f"The file system of {get_cache_directory()} is full. Free disk space.")

    def read_rows(self, rows: np.ndarray) -> np.ndarray:
        if self._array is not None:
            return self._array[rows]
        # The pages of a memory map would count toward the resident memory of the process.
        values = np.empty((len(rows), self.width), np.float16)
        with self._lock:
            for row, row_values in zip(rows.tolist(), values, strict=True):
                self._file.seek(row * row_values.nbytes)
                self._file.readinto(row_values.data)
        return tf.cast(values, tf.float32).numpy()
