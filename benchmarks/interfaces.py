"""Time every entry and interface on one thread, in CPU time, which is less sensitive to machine load.

Usage: python benchmarks/interfaces.py [NAME...] [--snli DIRECTORY] [--rte DIRECTORY] [--write]

A name is a zoo entry, "input_sizes", "commands", "vectors", "pretraining" or "tuning". By default all are measured.
"""

import logging
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from functools import cached_property, partial
from pathlib import Path

import keras
import keras_tuner
import pandas as pd
import reporting
import tensorflow as tf
from vectors import write_glove_file

import keras_nli
from keras_nli import data, zoo
from keras_nli.text.vectors import read_vectors
from keras_nli.text.vocabulary import Vocabulary

SINGLE_THREAD_VARIABLES = dict.fromkeys(["TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS"], "1")
SMALLEST_ENTRY = "sum_of_words"  # its computation is small enough to expose the overhead of an interface
TASK_NAMES = ("input_sizes", "commands", "vectors", "pretraining", "tuning")

measure_cpu_seconds = partial(reporting.measure_seconds, clock=time.process_time)


def measure_throughput(function, pairs, min_seconds=0.4):
    """Return pairs per second on a subset of `pairs` that takes at least `min_seconds`, excluding per-call overhead."""
    function(pairs[:1])
    fixed_seconds, pair_count, seconds = measure_cpu_seconds(partial(function, pairs[:1])), 22, 0
    while seconds < max(min_seconds, 2 * fixed_seconds) and pair_count < len(pairs):
        pair_count = min(3 * pair_count, len(pairs))
        seconds = measure_cpu_seconds(partial(function, pairs[-pair_count:])) - fixed_seconds
    return (pair_count - 1) / seconds


def classify_pairs_individually(model, pairs):
    return [model.classify(*pair) for pair in zip(pairs.premise, pairs.hypothesis, strict=True)]


def measure_subprocess(arguments, working_directory):
    """Return the CPU seconds of a Python process with `arguments`."""

    def get_child_cpu_time():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    command, environment = [sys.executable, *arguments], os.environ | SINGLE_THREAD_VARIABLES
    run_command = partial(
        subprocess.run, command, check=True, capture_output=True, cwd=working_directory, env=environment
    )
    return reporting.measure_seconds(run_command, get_child_cpu_time)


class InterfaceBenchmark:
    def __init__(self, options, output_directory):
        self.options, self.output_directory = options, output_directory
        self.report_results = partial(
            reporting.report_results,
            command="python benchmarks/interfaces.py",
            conditions="Single runs on one thread, with random weights and without `exact_match`.",
            packages=["onnxruntime"],
            write=options.write,
        )

    @cached_property
    def snli(self):
        return data.load("snli", root=self.options.snli)

    @cached_property
    def short_pairs(self):
        return self.snli.test.dropna().sample(frac=1, random_state=0)

    @cached_property
    def long_pairs(self):
        """RTE-3's texts, with arbitrary three-way labels in place of its two-way labels."""
        pairs = data.load("rte3", root=self.options.rte).test.sample(frac=1, random_state=0)
        return pairs.assign(label=self.short_pairs.label[: len(pairs)].array)

    def export_model(self, model):
        """Return a function that predicts through a SavedModel, and the int8 ONNX model."""
        model.export(self.output_directory / "saved_model")
        model.export(self.output_directory / "int8.onnx", quantize=True)
        saved_model = tf.saved_model.load(self.output_directory / "saved_model")

        def call_saved_model(pairs):
            sides = {side: tf.constant(pairs[side].tolist()) for side in ("premise", "hypothesis")}
            return saved_model.signatures["serving_default"](**sides)

        return call_saved_model, keras_nli.onnx.load(self.output_directory / "int8.onnx", threads=1)

    def write_corpus(self, sentence_count):
        """Write a plain-text corpus for pre-training, and return its path."""
        path = self.output_directory / "text.txt"
        path.write_text(" ".join(self.short_pairs.premise.unique()[:sentence_count]), encoding="utf-8")
        return path

    def measure_entry(self, name):
        model = zoo.get(name, pretrained=False)
        fit, predict = partial(model.fit, verbose=0), partial(model.predict, verbose=0)
        training_sets = {"fit": self.short_pairs, "fit_long": self.long_pairs}
        if name.endswith("_logistic"):  # cross-validation requires more than a few pairs
            fit(self.short_pairs[:60])
            row = {key: 800 / measure_cpu_seconds(partial(fit, pairs[:800])) for key, pairs in training_sets.items()}
        else:
            row = {key: measure_throughput(fit, pairs) for key, pairs in training_sets.items()}
        call_saved_model, onnx_model = self.export_model(model)
        if not zoo.entry(name).conventions:  # zoo/measure.py times `predict` for the entries with packaged weights
            row["predict"] = measure_throughput(predict, self.short_pairs)
        row |= {
            "predict_long": measure_throughput(predict, self.long_pairs),
            "classify": measure_throughput(partial(classify_pairs_individually, model), self.short_pairs, 0.1),
            "saved_model": measure_throughput(call_saved_model, self.short_pairs),
            "onnx_predict": measure_throughput(onnx_model.predict, self.short_pairs),
            "onnx_predict_long": measure_throughput(onnx_model.predict, self.long_pairs),
            "onnx_classify": measure_throughput(
                partial(classify_pairs_individually, onnx_model), self.short_pairs, 0.1
            ),
        }
        self.report_results("entries", {f"`{name}`": row})
        keras.backend.clear_session()

    def measure_input_sizes(self):
        pairs = self.snli.train.dropna()  # a local copy may be a subset, so it is extended with modified copies
        copies = pairs.assign(premise=pairs.premise + " Then.", hypothesis=pairs.hypothesis + " So.")
        pairs = pd.concat([pairs, copies], ignore_index=True)[:100_000]
        model = zoo.get(SMALLEST_ENTRY, pretrained=False)
        call_saved_model, onnx_model = self.export_model(model)
        for subset in (pairs[:1], pairs):
            subset.to_csv(self.output_directory / f"{len(subset)}.csv", index=False)
        interfaces = {
            "`data.read`, CSV": lambda subset: data.read(self.output_directory / f"{len(subset)}.csv"),
            "`fit`, one epoch": partial(model.fit, verbose=0),
            "`evaluate`": partial(model.evaluate, verbose=0),
            "`predict`": partial(model.predict, verbose=0),
            "SavedModel": call_saved_model,
            "ONNX int8": onnx_model.predict,
        }
        rows = {}
        for title, function in interfaces.items():
            latency = statistics.median(measure_cpu_seconds(partial(function, pairs[:1])) for _ in range(7))
            rows[title] = {"one_pair_seconds": latency, "bulk_seconds": measure_cpu_seconds(partial(function, pairs))}
        self.report_results("input_sizes", rows)

    def measure_commands(self):
        zoo.get("esim_bilinear", pretrained=False).save(self.output_directory / "m.keras")
        self.write_corpus(200)
        training_arguments = f"{SMALLEST_ENTRY} --from-scratch --data sample --epochs 1"
        commands = [
            "predict m.keras A B",
            "evaluate m.keras --data sample",
            "export m.keras --out serving",
            "export m.keras --out m.onnx --quantize",
            "predict m.onnx A B",
            "evaluate m.onnx --data sample",
            "compare m.keras m.onnx --data sample",
            f"train {training_arguments} --out trained",
            f"tune {training_arguments} --trials 1 --out tuned",
            f"distill {training_arguments} --teacher m.onnx --out distilled",
            "pretrain --corpus text.txt --epochs 1 --out pretrained",
        ]
        jobs = {f"`keras-nli {command}`": ["-m", "keras_nli", *command.split()] for command in commands}
        onnx_script = "import keras_nli; keras_nli.onnx.load('m.onnx', 1).predict([('A man sleeps.', 'He rests.')])"
        jobs["Python: `keras_nli.onnx.load` and one `predict`"] = ["-c", onnx_script]
        rows = {title: {"seconds": measure_subprocess(job, self.output_directory)} for title, job in jobs.items()}
        self.report_results("commands", rows)

    def measure_vectors(self):
        path = self.output_directory / "vectors.txt"
        write_glove_file(path, 100_000)
        read_file = partial(
            read_vectors, path, required_words=(), frequent_word_count=100_000, normalize=Vocabulary(()).normalize_token
        )
        title = "Reading 100,000 word vectors of 300 dimensions from GloVe text"
        self.report_results("tasks", {title: {"seconds": measure_cpu_seconds(read_file)}})

    def measure_pretraining(self):
        """Measure the interval between the log records of two epochs, which excludes reading and tracing."""
        end_times, logger = [], logging.getLogger("keras_nli.skipthoughts.pretraining")
        logger.setLevel(logging.INFO)
        logger.addFilter(lambda record: record.msg.startswith("Epoch") and end_times.append(time.process_time()))
        keras_nli.skipthoughts.pretrain(self.write_corpus(1000), self.output_directory / "run", epochs=2)
        title = "Pre-training with the default settings: one epoch on 1,000 SNLI premises, and its checkpoint"
        self.report_results("tasks", {title: {"seconds": end_times[1] - end_times[0]}})

    def measure_tuning(self):
        fixed_settings, trial_count = {"units": 300, "optimizer": "adam", "train_vectors": False}, 3
        hypermodel = keras_nli.tuning.ZooHyperModel("esim_bilinear", pretrained=False, **fixed_settings)
        tuner = keras_tuner.RandomSearch(
            hypermodel, "val_accuracy", trial_count, seed=0, directory=self.output_directory
        )
        run_search = partial(
            tuner.search, self.short_pairs[:2], validation_data=self.short_pairs[2:4], epochs=1, verbose=0
        )
        title = "A tuner trial of `esim_bilinear` on two pairs: building, tracing and saving"
        self.report_results("tasks", {title: {"seconds": measure_cpu_seconds(run_search) / trial_count}})


def main():
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    # transformers_speed.py measures the transformers.
    entry_names = [name for name in zoo.names() if name not in ("cross_encoder", "deberta_xsmall")]
    parser = reporting.create_parser(__doc__)
    parser.add_argument("names", nargs="*", default=[*entry_names, *TASK_NAMES])
    parser.add_argument("--snli", help="a local copy of SNLI; by default it is downloaded")
    parser.add_argument("--rte", help="a local copy of RTE-3; by default it is downloaded")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        benchmark = InterfaceBenchmark(options, Path(directory))
        for name in options.names:
            if name in TASK_NAMES:
                getattr(benchmark, f"measure_{name}")()
            else:
                benchmark.measure_entry(name)


if __name__ == "__main__":
    main()
