"""A filter for the startup messages of TensorFlow's C++ runtime, which bypass `logging` and `sys.stderr`.

`TF_CPP_MIN_LOG_LEVEL` is no substitute: it has no effect after TensorFlow is imported, and a level that hides the error
about an absent CUDA driver also hides the reasons why a GPU is unusable.
"""

import functools
import os
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

_STDERR_DESCRIPTOR = 2
_STARTUP_MESSAGE = re.compile(
    rb"^(?:WARNING: All log messages before absl::InitializeLog.*\n"
    rb"|I\d{4} [\d:.]+ +\d+ .*\n(?:To enable the following instructions.*\n)?"
    # The machine has no CUDA driver (error 303) or no visible GPU.
    rb"|E\d{4} .*failed call to cuInit.*(?:\(303\)|CUDA_ERROR_NO_DEVICE).*\n"
    rb"(?:=== Source Location Trace.*\n(?:\S+:\d+\n)*\n?)?)",
    re.MULTILINE,
)
_redirection_lock = threading.RLock()


@contextmanager
def filter_startup_messages() -> Iterator[None]:
    """Buffer the block's output to file descriptor 2, and then write all of it except TensorFlow's startup messages.

    `TF_CPP_MIN_LOG_LEVEL=0` disables the filter.
    """
    with _redirection_lock, ExitStack() as stack:
        if os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "0":
            with suppress(OSError):  # standard error is closed, or there is no writable temporary directory
                stack.enter_context(_redirect_stderr())
        yield


@contextmanager
def _redirect_stderr() -> Iterator[None]:
    with os.fdopen(os.dup(_STDERR_DESCRIPTOR), "wb") as original_stderr, tempfile.TemporaryFile() as buffer:
        os.dup2(buffer.fileno(), _STDERR_DESCRIPTOR)
        try:
            yield
        finally:
            os.dup2(original_stderr.fileno(), _STDERR_DESCRIPTOR)
            buffer.seek(0)
            original_stderr.write(_STARTUP_MESSAGE.sub(b"", buffer.read()))


@functools.cache
def initialize_devices() -> None:
    """Initialize TensorFlow's devices, as its first operation would, without the startup messages."""
    import tensorflow as tf

    with filter_startup_messages():
        tf.config.list_logical_devices()


@functools.cache
def initialize_xla() -> None:
    """Compile a trivial function for the CPU, because XLA logs its startup messages in the first compilation."""
    import tensorflow as tf

    with filter_startup_messages(), tf.init_scope(), tf.device("CPU"), suppress(tf.errors.OpError):
        # tanh is lowered through MLIR, which has a startup message of its own.
        tf.function(lambda x: tf.tanh(x), jit_compile=True, autograph=False)(tf.constant(0.0))
