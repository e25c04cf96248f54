"""The trained weights in the package: one .npz file for each entry, keyed by each weight's name.

Large matrices are stored as 8-bit integers with a scale for each output unit or embedding row. Every published score
is measured on the weights as stored.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any

import keras
import numpy as np

from keras_nli.layers import WordEmbedding
from keras_nli.utils.atomic import atomic_write
from keras_nli.utils.package_data import get_weights_path
from keras_nli.utils.quantization import quantize_to_int8
from keras_nli.utils.types import PathLike

# Each label convention, and the name of its head in a weights file.
CONVENTION_HEADS = {"general": "head", "snli": "head_snli"}
MAX_UNQUANTIZED_SIZE = 10_000  # larger weights are quantized


@cache
def list_weight_names(name: str) -> tuple[str, ...]:
    """Return the array names in an entry's weights file, or an empty tuple if it has no file."""
    if not get_weights_path(name).is_file():
        return ()
    with np.load(get_weights_path(name)) as archive:
        return tuple(archive.files)


def list_conventions(name: str) -> list[str]:
    """Return the label conventions that an entry has a trained head for. The first is its default."""
    return [convention for convention, head in CONVENTION_HEADS.items() if f"{head}/kernel" in list_weight_names(name)]


def get_named_weights(network: keras.Model) -> dict[str, keras.Variable]:
    """Return the weights by path, such as "hidden/kernel", without the shared embedding table."""
    scope = network.get_layer("head").kernel.path.removesuffix("head/kernel")  # not empty inside another layer's build
    layers = [layer for layer in network.layers if not isinstance(layer, WordEmbedding)]
    return {weight.path.removeprefix(scope): weight for layer in layers for weight in layer.weights}


def read_arrays(path: PathLike) -> dict[str, np.ndarray]:
    """Return a weights file's arrays by name, in float32."""
    with np.load(path) as archive:
        names = [name for name in archive.files if not name.endswith(".scales")]
        return {name: archive[name] * archive.get(f"{name}.scales", np.float32(1)) for name in names}


def load_weights(network: keras.Model, path: PathLike, convention: str) -> None:
    arrays = read_arrays(path)
    for name, weight in get_named_weights(network).items():
        layer_name, _, weight_name = name.partition("/")
        weight.assign(arrays[f"{CONVENTION_HEADS[convention]}/{weight_name}" if layer_name == "head" else name])


def save_weights(named_weights: Mapping[str, keras.Variable], path: PathLike) -> None:
    arrays: dict[str, Any] = {}
    for name, weight in named_weights.items():
        arrays[name] = values = np.asarray(weight.numpy(), np.float32)
        if values.size > MAX_UNQUANTIZED_SIZE:
            arrays[name], arrays[f"{name}.scales"] = quantize_to_int8(
                values, axis=-1 if name.endswith("/embeddings") else -2
            )
    with atomic_write(path) as temporary_path:
        np.savez_compressed(temporary_path, **arrays)
