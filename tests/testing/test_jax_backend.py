import importlib
import subprocess
import sys
import threading

import keras
import numpy as np
import pytest

from keras_nli.testing import jax_backend

IDS = [np.array([[1, 2, 0]], "int32")]
# Importing this module in the subprocess would fail, and would append to `executions.txt`.
LAYER_SOURCE = """
import pathlib
import keras, tensorflow
from keras import ops
from keras_nli.layers.base import zero_padding

with pathlib.Path(__file__).with_name("executions.txt").open("a") as file:
    file.write("x")
SCALE = ops.array(0.5)

def apply_tanh(inputs):
    return ops.tanh(inputs * SCALE)

@keras.saving.register_keras_serializable(package="tests")
class ScaledTanh(keras.layers.Layer):
    def call(self, words: tensorflow.Tensor, words_mask=None):
        return zero_padding(apply_tanh(words), words_mask)
"""
CHECK_SOURCE = """
from keras_nli import layers, testing, zoo

@zoo.register
def custom(premise, hypothesis):
    sides = (premise, hypothesis)
    return ops.concatenate([layers.Pooling()(ScaledTanh()(side.vectors, side.mask), side.mask) for side in sides], 1)

assert testing.check_architecture("custom", checks=["jax"]) == ["fit", "jax"]
"""
LOCK = threading.Lock()


@keras.saving.register_keras_serializable(package="tests")
class LockedIdentity(keras.layers.Layer):
    def call(self, inputs):
        with LOCK:
            return inputs


def build_network(layer):
    ids = keras.Input((None,), dtype="int32")
    return keras.Model([ids], layer(keras.layers.Embedding(3, 2)(ids)))


@pytest.mark.slow
def test_layer_from_imported_module_runs_on_jax_without_reimport(tmp_path, monkeypatch):
    (tmp_path / "custom_layers.py").write_text(LAYER_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    network = build_network(importlib.import_module("custom_layers").ScaledTanh())
    np.testing.assert_allclose(jax_backend.compute_logits(network, IDS, tmp_path), network(IDS), atol=1e-6)
    assert (tmp_path / "executions.txt").read_text() == "x"


def test_unpicklable_global_skips_check(tmp_path):
    with pytest.raises(jax_backend.CheckSkippedError, match="lock"):
        jax_backend.compute_logits(build_network(LockedIdentity()), IDS, tmp_path)


@pytest.mark.slow
def test_layer_from_main_script_runs_on_jax_without_rerunning_script(tmp_path):
    (tmp_path / "script.py").write_text(LAYER_SOURCE + CHECK_SOURCE)
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, check=True)
    assert (tmp_path / "executions.txt").read_text() == "x"
