"""The environment, logging, warnings and error reporting of a command-line process."""

import errno
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from keras_nli.utils.console import install_encoding_fallback, stderr_console
from keras_nli.utils.errors import DataWarning, InputError

_INTERRUPT_STATUS = 130  # Typer's exit status for Ctrl-C
_RESULTS_NOTE = "Existing results are intact."


@contextmanager
def configure_process() -> Iterator[None]:
    """Select the backend and route messages to stderr. An expected error prints one message and exits with status 2."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ["KERAS_BACKEND"] = "tensorflow"  # also overrides ~/.keras/keras.json
    install_encoding_fallback()
    logger = logging.getLogger("keras_nli")
    logger.handlers, logger.propagate = [_ConsoleHandler()], False
    logger.setLevel(logging.INFO)
    try:
        with _print_data_warnings():
            yield
    except SystemExit as system_exit:
        if system_exit.code == _INTERRUPT_STATUS:
            stderr_console.print(f"Interrupted. {_RESULTS_NOTE}")
        raise
    except Exception as error:
        if (message := _format_expected_error(error)) is None:
            raise
        _print_message(f"Error: {message}")
        sys.exit(2)


class _ConsoleHandler(logging.Handler):
    """Prints through the console that renders progress bars, so that their output is not interleaved."""

    def emit(self, record: logging.LogRecord) -> None:
        _print_message(record.getMessage())


def _print_message(message: str) -> None:
    """Print to stderr, escaping control characters, because `message` can quote the content of a file."""
    from keras_nli.reports.display import escape_control_characters

    stderr_console.print("\n".join(map(escape_control_characters, message.split("\n"))))


@contextmanager
def _print_data_warnings() -> Iterator[None]:
    """Print every `DataWarning` as one line on stderr, overriding inherited filters. Other categories are unchanged."""
    with warnings.catch_warnings(action="always", category=DataWarning):
        show_other_warning = warnings.showwarning

        def show_warning(message: Warning | str, category: type[Warning], *args: Any, **kwargs: Any) -> None:
            if issubclass(category, DataWarning):
                _print_message(f"Warning: {' '.join(str(message).splitlines())}")
            else:
                show_other_warning(message, category, *args, **kwargs)

        warnings.showwarning = show_warning
        yield


def _format_expected_error(error: Exception) -> str | None:
    """Return the message for invalid input or an exhausted resource, or None for an error that needs a traceback."""
    if isinstance(error, InputError):
        return str(error)
    tf_errors = getattr(sys.modules.get("tensorflow"), "errors", None)
    if isinstance(error, OSError) or (tf_errors and isinstance(error, tf_errors.OpError)):
        # TensorFlow's errors contain the `strerror` text, but not the `errno`.
        for cause in map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)):
            if cause in str(error):
                return f"{cause}. {_RESULTS_NOTE} Free disk space and retry."
    if isinstance(error, OSError):
        return f"{error}."
    if isinstance(error, MemoryError) or (tf_errors and isinstance(error, tf_errors.ResourceExhaustedError)):
        return f"Out of memory. {_RESULTS_NOTE} Free memory and retry, or train with a smaller --set batch_size=N."
    return None
