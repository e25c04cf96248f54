"""Runs a network on JAX without TensorFlow. This requires a subprocess, since a process has one Keras backend."""

import inspect
import os
import pickle
import subprocess
import sys
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
import keras
import numpy as np

_SUBPROCESS_SCRIPT = """
import os, pickle, sys
sys.modules["tensorflow"] = None  # makes the import raise an error
import jax, keras, numpy
custom_objects, ids = pickle.load(sys.stdin.buffer)
network = keras.saving.load_model(os.path.join(sys.argv[1], "network.keras"), custom_objects)
numpy.save(os.path.join(sys.argv[1], "logits.npy"), jax.jit(lambda ids: network(ids, training=False))(ids))
"""
_ENVIRONMENT = {"KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_backend_optimization_level=0"}


class CheckSkippedError(Exception):
    """A check cannot run in this environment. This is not a failure of the architecture."""


class _UserCodePickler(cloudpickle.Pickler):
    """Pickles user-defined classes and functions by value, since importing their module would execute it again."""

    def reducer_override(self, value: Any) -> Any:
        if not (inspect.isclass(value) or inspect.isfunction(value)):
            return (keras.ops.array, (np.asarray(value),)) if keras.ops.is_tensor(value) else NotImplemented
        module = sys.modules.get(value.__module__)
        with ExitStack() as stack:
            if module is not None and not _is_library_module(module):
                if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                    cloudpickle.register_pickle_by_value(module)
                    stack.callback(cloudpickle.unregister_pickle_by_value, module)
                # An annotation such as `tf.Tensor` would make the subprocess import TensorFlow.
                stack.callback(setattr, value, "__annotations__", value.__annotations__)
                value.__annotations__ = {}
            return super().reducer_override(value)


def compute_logits(network: keras.Model, ids: list[np.ndarray], directory: Path) -> np.ndarray:
    """Return the logits of `network` for `ids` on JAX. Temporary files are written to `directory`."""
    if not find_spec("jax"):
        raise CheckSkippedError("JAX is not installed. Install it with: pip install jax")
    network.save(directory / "network.keras")
    names = [leaf for leaf in keras.tree.flatten(network.get_config()) if isinstance(leaf, str)]
    custom_objects = {name: value for name in names if (value := keras.saving.get_registered_object(name))}
    with (directory / "inputs.pickle").open("w+b") as file:
        try:
            _UserCodePickler(file).dump((custom_objects, ids))
        except (pickle.PicklingError, TypeError) as error:
            raise CheckSkippedError(f"A custom layer refers to an object that cannot be pickled: {error}") from error
        file.seek(0)
        process = subprocess.run(
            [sys.executable, "-P", "-c", _SUBPROCESS_SCRIPT, directory],
            stdin=file,
            env=os.environ | _ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)},
            capture_output=True,
            text=True,
        )
    if process.returncode:
        error_lines = [line for line in process.stderr.rpartition("Traceback")[2].splitlines()[1:] if line[:1].strip()]
        raise AssertionError(
            "The network fails on JAX without TensorFlow. Use only `keras.ops` in layers. "
            f"Subprocess error: {' '.join(error_lines)[:600]}"
        )
    return np.load(directory / "logits.npy")


def _is_library_module(module: ModuleType) -> bool:
    """Return whether `module` belongs to this package, the standard library or an installed package."""
    package_name = module.__name__.partition(".")[0]
    path = Path(getattr(sys.modules.get(package_name), "__file__", None) or getattr(module, "__file__", None) or "")
    is_installed = package_name != "__main__" and not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return is_installed or package_name == "keras_nli" or package_name in sys.stdlib_module_names
