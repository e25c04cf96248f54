"""Time the transformer entries against sentence-transformers' `CrossEncoder`, from raw text.

Usage: python benchmarks/transformers_speed.py [--torch-python PATH] [--onnx-python PATH] [--data FILE] [--write]

The script requires the `all` extra. `--torch-python` is an interpreter with sentence-transformers, and `--onnx-python`
one with sentence-transformers[onnx]. `deberta_xsmall` is compared with a checkpoint of the same architecture.
"""

import gc
import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
import reporting

import keras_nli
from keras_nli import data, zoo

BATCH_SIZE, LONG_PREMISE_TOKEN_COUNT = 32, 300
CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}
# The baseline uses the fastest of these batch sizes.
BASELINE_BATCH_SIZES = {"float32": {"short": (16, 32), "long": (1, 4)}, "int8": {"short": (8, 32), "long": (1, 4)}}


class Case(NamedTuple):
    checkpoint: str
    short_batch_count: int
    long_pair_count: int
    training_batch_count: int


CASES = {
    "deberta_xsmall": Case("cross-encoder/nli-deberta-v3-xsmall", 4, 8, 2),
    "cross_encoder": Case("MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli", 2, 4, 1),
}


class BaselineProcess:
    """Calls the methods of `transformers_baseline.Baseline` in the interpreter `python`."""

    def __init__(self, python, thread_count):
        command = [python, Path(__file__).with_name("transformers_baseline.py"), str(thread_count)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def send_request(self, method, *arguments):
        print(json.dumps([method, arguments]), file=self.process.stdin, flush=True)

    def read_response(self):
        """Return the method's result, and its duration by each clock."""
        if not (line := self.process.stdout.readline()):
            sys.exit(f"The baseline process exited with status {self.process.wait()}.")
        return json.loads(line)

    def call_method(self, method, *arguments):
        self.send_request(method, *arguments)
        return self.read_response()

    def close(self):
        self.process.communicate()


def sample_batches(rows, vocabulary, batch_count):
    """Return evenly spaced batches of the length-sorted `rows`, which have as little padding as in a full pass."""
    rows = sorted(rows, key=lambda row: len(vocabulary.encode(row[0])) + len(vocabulary.encode(row[1])))
    starts = [(len(rows) - BATCH_SIZE) * (2 * index + 1) // (2 * batch_count) for index in range(batch_count)]
    return [rows[start : start + BATCH_SIZE] for start in starts]


def create_long_pairs(rows, vocabulary, pair_count):
    """Return pairs whose premises are consecutive words of the premises in `rows`."""
    words, pairs = (word for row in rows for word in row[0].split()), []
    for _, hypothesis, _ in rows[:pair_count]:
        premise = next(words)
        while len(vocabulary.tokenize(premise)) < LONG_PREMISE_TOKEN_COUNT:
            premise += f" {next(words)}"
        pairs.append((premise, hypothesis))
    return pairs


def compare_speed(function, baseline, requests, pair_count, options):
    """Alternate `function` with the baseline, and return a result row. `requests` has a request per batch size."""
    seconds, baseline_seconds = [], {batch_size: [] for batch_size in requests}
    for _ in range(options.rounds):
        seconds.append(reporting.measure_seconds(function, CLOCKS[options.clock]))
        for batch_size, samples in baseline_seconds.items():
            samples.append(baseline.call_method(*requests[batch_size])[1][options.clock])
        best_size = min(baseline_seconds, key=baseline_seconds.get)
        baseline_seconds = {best_size: baseline_seconds[best_size]}
    throughput, baseline_throughput = (
        pair_count / statistics.median(x) for x in (seconds, baseline_seconds[best_size])
    )
    return {
        "throughput": throughput,
        "baseline": baseline_throughput,
        "speedup": throughput / baseline_throughput,
        "baseline_batch_size": best_size,
        "pair_count": pair_count,
    }


def compare_prediction(model, baseline, dtype, samples, options):
    """Yield the title and the result row for each of `samples`."""
    model.predict(samples["short"][:2])
    baseline.call_method("predict", samples["short"][:2], 2)
    for kind, pairs in samples.items():
        requests = {batch_size: ("predict", pairs, batch_size) for batch_size in BASELINE_BATCH_SIZES[dtype][kind]}
        row = compare_speed(partial(model.predict, pairs), baseline, requests, len(pairs), options)
        description = "short pairs" if kind == "short" else f"{LONG_PREMISE_TOKEN_COUNT}-token premises"
        yield f"{'`predict`' if dtype == 'float32' else 'int8 ONNX'}, {description}", row


def compare_training(model, baseline, batches, options):
    rows = [row for batch in batches for row in batch]
    baseline.send_request("prepare_training", model.recipe.learning_rate, rows[:2])
    model.fit(rows[:2], verbose=0)  # excludes tracing and the allocation of the optimizer's state from the timing
    baseline.read_response()
    fit_model = partial(model.fit, rows, batch_size=BATCH_SIZE, shuffle=False, verbose=0)
    return compare_speed(fit_model, baseline, {BATCH_SIZE: ("fit", batches)}, len(rows), options)


def compute_max_difference(model, baseline, pairs):
    probabilities = baseline.call_method("predict", pairs, BATCH_SIZE)[0]
    return np.abs(model.predict(pairs) - np.column_stack([probabilities[label] for label in model.labels])).max()


def measure_entry(name, checkpoint, rows, torch_baseline, onnx_baseline, directory, options):
    """Yield the title and the result row of each workload."""
    case, has_checkpoint_weights = CASES[name], name == "cross_encoder"
    # Both sides export concurrently, and finish before any timing starts.
    onnx_baseline.send_request("load_int8", checkpoint, str(directory / "baseline"), options.preset)
    torch_baseline.call_method("load_float32", checkpoint)
    model = zoo.get(name, **({"checkpoint": checkpoint} if has_checkpoint_weights else {}))
    model.export(directory / "int8.onnx", quantize=True)
    batches = sample_batches(rows, model.vocabulary, case.short_batch_count)
    samples = {
        "short": [row[:2] for batch in batches for row in batch],
        "long": create_long_pairs(rows, model.vocabulary, case.long_pair_count),
    }
    onnx_baseline.read_response()

    for title, row in compare_prediction(model, torch_baseline, "float32", samples, options):
        if has_checkpoint_weights:
            pairs = samples["short"][::8] if "short" in title else samples["long"][:1]
            row["max_difference"] = compute_max_difference(model, torch_baseline, pairs)
        yield title, row
    int8_model = keras_nli.onnx.load(directory / "int8.onnx")
    yield from compare_prediction(int8_model, onnx_baseline, "int8", samples, options)
    batches = sample_batches(rows, model.vocabulary, case.training_batch_count)
    yield "`fit`, short pairs", compare_training(model, torch_baseline, batches, options)


def parse_options():
    parser = reporting.create_parser(__doc__)
    parser.add_argument("--torch-python", default=sys.executable)
    parser.add_argument("--onnx-python", default=sys.executable)
    parser.add_argument("--data", help="a local copy of MultiNLI matched dev; by default it is downloaded")
    parser.add_argument("--entries", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--checkpoints", nargs="+", help="a local copy of the checkpoint for each of --entries")
    parser.add_argument("--preset", default="avx2", help="the processor type that the baseline is quantized for")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--clock", choices=CLOCKS, default="wall", help="cpu is for one core of a busy machine")
    return parser.parse_args()


def main():
    options, results = parse_options(), {}
    checkpoints = options.checkpoints or [CASES[name].checkpoint for name in options.entries]
    pairs = (data.read(options.data) if options.data else data.load("multinli").validation).dropna(subset="label")
    rows = list(pairs[["premise", "hypothesis", "label"]].sample(frac=1, random_state=0).itertuples(False, None))
    with (
        closing(BaselineProcess(options.torch_python, joblib.cpu_count())) as torch_baseline,
        closing(BaselineProcess(options.onnx_python, joblib.cpu_count())) as onnx_baseline,
    ):
        for name, checkpoint in zip(options.entries, checkpoints, strict=True):
            with tempfile.TemporaryDirectory() as directory:
                baselines = torch_baseline, onnx_baseline
                for title, row in measure_entry(name, checkpoint, rows, *baselines, Path(directory), options):
                    print(f"{name}, {title}: {row['speedup']:.2f}x", file=sys.stderr)
                    results[f"`{name}`, {title}"] = row
            gc.collect()
        torch_versions = torch_baseline.call_method("get_versions", ["sentence-transformers", "torch"])[0]
        onnx_versions = onnx_baseline.call_method("get_versions", ["sentence-transformers", "onnxruntime"])[0]
    reporting.report_results(
        "transformers_speed",
        results,
        command="python benchmarks/transformers_speed.py",
        conditions=(
            f"Median {options.clock} time of {options.rounds} alternating rounds. Baseline: {torch_versions}; "
            f"for int8, {onnx_versions} and the `{options.preset}` preset."
        ),
        packages=["onnxruntime"],
        write=options.write,
    )


if __name__ == "__main__":
    main()
