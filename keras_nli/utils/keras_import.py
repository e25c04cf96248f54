"""Importing this module imports Keras and its backend, faster than `import keras` and without startup messages."""

import gc
import importlib
import sys

from keras_nli.utils.tensorflow_logs import filter_startup_messages


def _import_keras() -> None:
    # The import creates long-lived objects only. Traversing them repeatedly would take a sixth of its time.
    was_gc_enabled = gc.isenabled()
    gc.disable()
    try:
        with filter_startup_messages():
            importlib.import_module("keras")
    finally:
        if was_gc_enabled:
            gc.freeze()  # with `unfreeze`, moves all objects to the oldest generation without traversing them
            gc.unfreeze()
            gc.enable()


if "keras" not in sys.modules:
    _import_keras()
