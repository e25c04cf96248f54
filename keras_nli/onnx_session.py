"""ONNX Runtime sessions with telemetry disabled, checksum verification, and a thread count from CPU affinity."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Self

import numpy as np

from keras_nli.utils.errors import ConfigurationError, StorageError
from keras_nli.utils.optional_imports import import_optional

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

EXPECTED_FILE_HINT = 'Expected a file written by model.export(path, format="onnx").'
# A file with this metadata must end in a checksum. Files from release 0.1.0 have neither.
CHECKSUM_METADATA = {"keras_nli_checksum": "sha256"}
# The protobuf encoding of one more `metadata_props` entry, up to its value of 64 hexadecimal digits.
_CHECKSUM_PREFIX = b"\x72\x54\x0a\x10keras_nli_sha256\x12\x40"
_CHECKSUM_SIZE = len(_CHECKSUM_PREFIX) + 64


def import_runtime() -> ModuleType:
    """Import `onnxruntime` with its telemetry disabled. Its official builds send usage events by default."""
    # The variable prevents the uploader from starting. The call covers an earlier import, and Windows event tracing.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    onnxruntime = import_optional("onnxruntime", "onnx")
    onnxruntime.disable_telemetry_events()
    return onnxruntime


def encode_checksum(content: bytes | memoryview) -> bytes:
    """Return the bytes to append to a serialized model: a metadata entry with the SHA-256 digest of `content`."""
    return _CHECKSUM_PREFIX + hashlib.sha256(content).hexdigest().encode()


def count_available_cpus() -> int:
    """Return the size of the CPU affinity mask, which ONNX Runtime's default thread count ignores."""
    # Not `joblib.cpu_count`: importing joblib slows a cold start, and inference must not require it.
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class OnnxSession:
    """An ONNX Runtime session on the `content` of the file at `path`. It can be pickled.

    Attributes:
        runtime: the `onnxruntime.InferenceSession`.
        is_quantized: whether the graph has int8 operators, which derive their activation scale from the entire batch.
    """

    def __init__(self, path: Path, content: bytes, threads: int | None) -> None:
        if threads is not None and (isinstance(threads, bool) or not isinstance(threads, Integral) or threads < 0):
            raise ConfigurationError(f"`threads` must be a positive integer or None. Received: threads={threads!r}.")
        self._arguments = (path, content, threads)
        self._thread_count = int(threads or count_available_cpus())
        onnxruntime = import_runtime()
        checksum_error = StorageError(
            f"{path} is damaged, or was modified after export: its SHA-256 checksum does not match. "
            "Copy or export it again."
        )
        has_checksum = content[-_CHECKSUM_SIZE:].startswith(_CHECKSUM_PREFIX)
        if has_checksum and not content.endswith(encode_checksum(memoryview(content)[:-_CHECKSUM_SIZE])):
            raise checksum_error
        self.is_quantized = b"DynamicQuantize" in content
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = self._thread_count, 4
        if self.is_quantized:  # spinning threads would compete for CPUs with the concurrent runs in `run_batches`
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self.runtime: InferenceSession = onnxruntime.InferenceSession(
                content, options, ["CPUExecutionProvider"], enable_fallback=0
            )
            self.metadata: dict[str, str] = self.runtime.get_modelmeta().custom_metadata_map
        except Exception as error:  # ONNX Runtime's errors have no narrower base class
            cause = str(error).partition("\n")[0]
            raise StorageError(f"{path} is damaged, or is not ONNX: {cause} {EXPECTED_FILE_HINT}") from error
        if not has_checksum and CHECKSUM_METADATA.keys() & self.metadata.keys():
            raise checksum_error

    def __reduce__(self) -> tuple[type[Self], tuple[Path, bytes, int | None]]:
        return type(self), self._arguments

    def run_batches(self, output_name: str, feeds: Sequence[Mapping[str, np.ndarray]]) -> list[np.ndarray]:
        """Return the output for each feed. A quantized graph has one pair per feed, so its feeds run concurrently."""

        def run_batch(feed: Mapping[str, np.ndarray]) -> np.ndarray:
            return self.runtime.run([output_name], feed)[0]

        if not self.is_quantized or min(self._thread_count, len(feeds)) < 2:
            return list(map(run_batch, feeds))
        with ThreadPoolExecutor(self._thread_count) as pool:
            return list(pool.map(run_batch, feeds))
