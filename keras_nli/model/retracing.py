"""A log filter for false retracing warnings. TensorFlow counts traces per code object, and so across all models."""

import logging
import re

import tensorflow as tf

_PACKAGE_WARNING = re.compile(r"calls to .*(keras_nli\.|CompiledModel\.).* triggered tf\.function retracing")


def _should_log(record: logging.LogRecord) -> bool:
    """Return False for a retracing warning about this package's functions, which are traced once per model."""
    return not _PACKAGE_WARNING.search(record.getMessage())


tf.get_logger().addFilter(_should_log)
