import functools
import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import keras_nli
from keras_nli import InputError, training
from keras_nli.layers import RecurrentEncoder
from keras_nli.training import distribution

TRAINING_SCRIPT = Path(__file__).with_name("train_replicated.py")


def assert_results_close(expected_directory, actual_directory, case, tolerance):
    expected, actual = (
        np.load(expected_directory / f"{case}-single.npz"),
        np.load(actual_directory / f"{case}-distributed.npz"),
    )
    assert expected["loss"][1] != expected["loss"][0]
    for name in ("weights", "loss", "val_loss", "val_accuracy"):
        np.testing.assert_allclose(actual[name], expected[name], atol=tolerance, rtol=0)


@pytest.fixture
def run_cluster(tmp_path_factory):
    """A function that runs two Python commands as a cluster, and returns each one's (exit status, output).

    TensorFlow listens on every interface regardless of TF_CONFIG, so they run in a loopback-only network namespace.
    """
    unshare_command = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "sh", "-c"]
    if not shutil.which("unshare") or subprocess.run([*unshare_command, "ip link set lo up"], check=False).returncode:
        pytest.skip("requires a network namespace")

    def run_commands(*commands):
        directory, script = tmp_path_factory.mktemp("cluster"), "ip link set lo up\n"
        for index, command in enumerate(commands):
            config = {
                "cluster": {"worker": ["127.0.0.1:2222", "127.0.0.1:2223"]},
                "task": {"type": "worker", "index": index},
            }
            command_line = shlex.join(["env", f"TF_CONFIG={json.dumps(config)}", sys.executable, *map(str, command)])
            script += f"({command_line} >output{index} 2>&1; echo $? >status{index}) &\n"
        subprocess.run([*unshare_command, script + "wait"], cwd=directory, timeout=900, check=True)
        return [
            (int((directory / f"status{index}").read_text()), (directory / f"output{index}").read_text())
            for index in (0, 1)
        ]

    return run_commands


@pytest.fixture(scope="module")
def single_worker_directory(run_python, vector_file, tmp_path_factory):
    directory = tmp_path_factory.mktemp("single_worker")
    run_names = [f"{case}-{mode}" for case in ("clipped", "adam", "float16") for mode in ("single", "distributed")]
    run_python(TRAINING_SCRIPT, vector_file, directory, *run_names)
    return directory


@pytest.mark.slow
@pytest.mark.parametrize(("case", "tolerance"), [("clipped", 1e-5), ("adam", 1e-5), ("float16", 1e-3)])
def test_two_replicas_match_single_device(single_worker_directory, case, tolerance):
    assert_results_close(single_worker_directory, single_worker_directory, case, tolerance)


@pytest.mark.slow
def test_two_workers_match_single_device(single_worker_directory, run_cluster, vector_file, tmp_path):
    directories = [tmp_path / "chief", tmp_path / "other"]
    for directory in directories:
        directory.mkdir()
    commands = [
        (TRAINING_SCRIPT, vector_file, directory, "clipped-distributed", "adam-distributed")
        for directory in directories
    ]
    for directory, (status, output) in zip(directories, run_cluster(*commands), strict=True):
        assert status == 0, output[-3000:]
        assert_results_close(single_worker_directory, directory, "clipped", 1e-5)
        assert_results_close(single_worker_directory, directory, "adam", 1e-5)
    assert (tmp_path / "chief/adam-distributed/model.keras").exists()
    assert not (tmp_path / "other/adam-distributed").exists()


@pytest.mark.slow
def test_workers_with_different_settings_report_the_mismatch(run_cluster, vector_file, tmp_path):
    command = ["-m", "keras_nli", "train", "sum_of_words", "--from-scratch", "--data", "sample", "--out", tmp_path]
    command += ["--vectors", vector_file, "--multi-worker", "--set"]
    for status, output in run_cluster([*command, "batch_size=16"], [*command, "batch_size=32"]):
        assert status == 2 and "The workers differ in: batch_size." in output, output[-3000:]


@pytest.fixture
def cluster_strategies(monkeypatch):
    """Replace the strategy whose constructor opens the port. Return the list of instances created."""
    instances = []

    class FakeClusterStrategy:
        def __init__(self):
            instances.append(self)

    monkeypatch.setattr(tf.distribute, "MultiWorkerMirroredStrategy", FakeClusterStrategy)
    config = {"cluster": {"worker": ["127.0.0.1:2222"]}, "task": {"type": "worker", "index": 0}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(config))
    for name in ("_join_cluster", "_create_local_strategy"):
        monkeypatch.setattr(distribution, name, functools.cache(getattr(distribution, name).__wrapped__))
    return instances


def test_train_command_ignores_inherited_tf_config(cluster_strategies, run_cli, vector_file, tmp_path):
    arguments = ["--from-scratch", "--vectors", vector_file, "--data", "sample", "--epochs", 1, "--out", tmp_path]
    status, _, stderr = run_cli("train", "sum_of_words", *arguments)
    assert status == 0 and cluster_strategies == []
    assert stderr.count("Ignoring TF_CONFIG") == 1 and "--multi-worker" in stderr


def test_cluster_is_the_default_strategy_only_after_explicit_join(cluster_strategies):
    assert training.default_strategy() is tf.distribute.get_strategy()
    assert cluster_strategies == []
    strategy = training.default_strategy(multi_worker=True)
    assert training.default_strategy() is strategy
    assert cluster_strategies == [strategy]


def test_multi_worker_requires_tf_config(cluster_strategies, monkeypatch):
    monkeypatch.delenv("TF_CONFIG")
    with pytest.raises(InputError, match="requires TF_CONFIG"):
        training.default_strategy(multi_worker=True)


@pytest.mark.slow
def test_mixed_precision_computes_in_float16_and_leaves_a_float32_model(create_tiny_model, sample, tmp_path):
    model = create_tiny_model("sum_of_words", epochs=2, learning_rate=0.02)
    model.get_layer("projection").bias.trainable = False
    clone = distribution.clone_for_strategy(model, tf.distribute.get_strategy(), mixed_precision=True)
    assert [weight.trainable for weight in clone.network.weights] == [
        weight.trainable for weight in model.network.weights
    ]
    assert clone.get_layer("embedding").compute_dtype == "float16"
    assert isinstance(clone.optimizer, keras.optimizers.LossScaleOptimizer)

    metrics = training.train(model, sample.train, tmp_path, validation=sample.validation, mixed_precision=True)
    loaded_model, history = keras_nli.load(tmp_path / "model.keras"), metrics["history"]
    assert {layer.compute_dtype for layer in loaded_model.network.layers[2:]} == {"float32"}
    assert history["loss"][1] < history["loss"][0]
    loss = loaded_model.evaluate(sample.validation, verbose=0)[0]
    assert loss == pytest.approx(history["val_loss"][metrics["best_epoch"] - 1], abs=0.01)


@pytest.fixture
def fake_gpu(monkeypatch):
    """Report a GPU to Keras and to the kernel selection. Graphs can then be traced, but not run."""
    list_devices = tf.config.list_logical_devices
    fake_devices = [tf.config.LogicalDevice("/device:GPU:0", "GPU")]
    monkeypatch.setattr(
        tf.config, "list_logical_devices", lambda kind=None: fake_devices if kind == "GPU" else list_devices(kind)
    )


def list_operations(graph):
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    return [node.op for node in nodes]


def count_cudnn_calls(function, *specs):
    graph = tf.function(function, autograph=False).get_concrete_function(*specs).graph
    return list_operations(graph.as_graph_def()).count("CudnnRNNV3")


@pytest.mark.parametrize("cell", ["lstm", "gru"])
@pytest.mark.parametrize("dtype", ["float32", "mixed_float16"])
def test_each_direction_is_one_cudnn_call_on_gpu(fake_gpu, cell, dtype):
    encoder = RecurrentEncoder(4, cell, dtype=dtype)
    encoder.build((None, None, 3))
    specs = tf.TensorSpec((None, None, 3)), tf.TensorSpec((None, None), tf.bool)
    assert count_cudnn_calls(lambda words, mask: encoder(words, mask, training=True), *specs) == 2


@pytest.mark.slow
def test_export_on_gpu_has_no_cudnn_operations(create_tiny_model, request, tmp_path):
    model, pairs = create_tiny_model("lstm"), [("A man plays guitar.", "Someone makes music."), ("No", "A dog.")]
    expected = model.predict(pairs)
    request.getfixturevalue("fake_gpu")
    assert count_cudnn_calls(model.network, [tf.TensorSpec((None, None), tf.int32)] * 2) == 2
    model.export(tmp_path)
    graph = SavedModel.FromString((tmp_path / "saved_model.pb").read_bytes()).meta_graphs[0].graph_def
    assert not [name for name in list_operations(graph) if "Cudnn" in name]
    saved_model = tf.saved_model.load(tmp_path)
    np.testing.assert_allclose(
        saved_model.serve(*map(list, zip(*pairs, strict=True)))["probabilities"], expected, atol=1e-5
    )
