"""Trains on one device, two logical CPUs or the cluster in TF_CONFIG, and saves the weights and the history.

test_distribution.py runs this in a subprocess, because devices must be configured before TensorFlow starts.
"""

import os
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from keras_nli import data, training, zoo

# SGD, because Adam's update is invariant to the gradient scale. `clipnorm` is low enough to apply at every step.
RECIPE = {"optimizer": "sgd", "learning_rate": 0.5, "clipnorm": 0.1, "l2": 1e-3, "batch_size": 15, "epochs": 2}
CASES = {
    "clipped": {},
    "adam": {"optimizer": "adam", "learning_rate": 0.01, "train_vectors": True},
    "float16": {"clipnorm": 0.0, "learning_rate": 0.1},
}

vectors_path, output_directory = sys.argv[1], Path(sys.argv[2])
if "TF_CONFIG" in os.environ:
    strategy = training.default_strategy(multi_worker=True)
else:
    logical_devices = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], logical_devices)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
assert strategy.num_replicas_in_sync == 2
sample = data.load("sample")

for run_name in sys.argv[3:]:
    case, mode = run_name.split("-")
    keras.utils.set_random_seed(0)
    entry_name = "lstm" if case == "clipped" else "sum_of_words"
    model = zoo.get(entry_name, pretrained=False, vectors=vectors_path, units=8, dropout=0.0, **RECIPE | CASES[case])
    metrics = training.train(
        model,
        sample.train[:61],  # batches of 15 split unevenly, and one replica's last batch is empty
        output_directory / run_name,
        validation=sample.validation[:33],
        strategy=strategy if mode == "distributed" else tf.distribute.get_strategy(),
        mixed_precision=case == "float16",
    )
    weights = np.concatenate([np.ravel(weight) for weight in model.network.trainable_weights])
    np.savez(output_directory / f"{run_name}.npz", weights=weights, **metrics["history"])
