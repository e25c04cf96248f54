"""A guard against TensorFlow's deadlock in a forked process, which inherits thread pools without their threads."""

import os

from keras_nli.utils.errors import ConfigurationError

_runtime_pid: int | None = None


def reject_forked_process() -> None:
    """Record the process that first runs TensorFlow, and raise `ConfigurationError` in any process forked from it."""
    global _runtime_pid
    if _runtime_pid is None:
        _runtime_pid = os.getpid()
    elif _runtime_pid != os.getpid():
        raise ConfigurationError(
            f"TensorFlow would deadlock in this process, because it was forked after process {_runtime_pid} had "
            'created a model. Use multiprocessing.get_context("spawn"), or create the first model after the fork.'
        )
