"""Time `esim_bilinear` against PyTorch and built-in Keras layers, from raw text to probabilities.

Usage: python benchmarks/speed.py [--data SNLI_DIRECTORY] [--write]

The script requires the `onnx` extra and PyTorch, and takes several minutes. docs/benchmarks.md describes the method.
"""

import tempfile
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import reporting
import tensorflow as tf
import torch
import torch_esim
from keras_baseline import KerasBaseline

import keras_nli
from keras_nli import data, zoo

ENTRY_NAME = "esim_bilinear"
BASELINES = ("ungrouped", "grouped", "keras")
# Maps the title of a result row to its job: (workload, implementation).
ROW_JOBS = {
    "`fit`, batch 32": ("fit", "package"),
    "`predict`": ("predict", "package"),
    "`predict`, no sentence repeated": ("distinct", "package"),
    "`predict`, one premise and 1,000 hypotheses": ("one_premise", "package"),
    "SavedModel, unsorted batches of 256": ("serve", "package"),
    "`classify`, one pair per call": ("one_pair", "package"),
    "ONNX float32, one pair per call": ("one_pair", "float32"),
    "ONNX int8, one pair per call": ("one_pair", "int8"),
    "ONNX int8": ("predict", "int8"),
    "ONNX int8, no sentence repeated": ("distinct", "int8"),
}


def sample_spaced_items(items, count):
    return [items[index] for index in np.linspace(0, len(items) - 1, count).astype(int)]


def sample_grouped_batches(pairs, batch_size, batch_count, count_tokens):
    """Return `batch_count` batches from the length grouping of all `pairs`; grouping a subset would pad more."""
    sorted_pairs = sorted(pairs, key=lambda pair: tuple(map(count_tokens, pair)))
    starts = ((np.arange(batch_count) + 0.5) * len(pairs) / batch_count - batch_size / 2).astype(int)
    return [pair for start in starts for pair in sorted_pairs[start : start + batch_size]]


def drop_repeated_sentences(pairs):
    seen_sentences, distinct_pairs = set(), []
    for pair in pairs:
        if seen_sentences.isdisjoint(pair) and pair[0] != pair[1]:
            seen_sentences.update(pair)
            distinct_pairs.append(pair)
    return distinct_pairs


def count_flops(pairs, count_tokens, training, units=300, embedding_width=300):
    """Return the mean floating-point operations per pair in the executed matrix multiplications, without padding.

    In prediction the input projection runs once per distinct word, and is not counted.
    """
    m, n = np.array([[*map(count_tokens, pair)] for pair in pairs]).T  # the premise and hypothesis lengths
    input_projection = (m + n) * 8 * units * embedding_width
    other_layers = ((m + n) * (8 + 6 + 16) + n * 4 + 8) * units**2 + m * n * 6 * units
    return 2 * np.mean(2 * input_projection + 3 * other_layers if training else other_layers)


def measure_peak_flops(size=2048):
    """Return the best FLOP/s of a large float32 matrix multiplication, in TensorFlow and in PyTorch."""
    matrix = np.random.default_rng(0).random((size, size), np.float32)
    functions = [partial(tf.matmul, *[tf.constant(matrix)] * 2), partial(torch.matmul, *[torch.tensor(matrix)] * 2)]
    return [2 * size**3 / min(reporting.measure_seconds(function) for _ in range(5)) for function in functions]


def build_result_row(throughputs, workload, implementation):
    row = {"throughput": throughputs[workload, implementation]}
    for baseline in BASELINES:
        if baseline_throughput := throughputs.get((workload, baseline)):
            row |= {baseline: baseline_throughput, f"{baseline}_speedup": row["throughput"] / baseline_throughput}
    return row


def classify_pairs_individually(classify, pairs):
    return [classify(*pair) for pair in pairs]


def call_saved_model(saved_model, pairs):
    for start in range(0, len(pairs), 256):
        premises, hypotheses = map(tf.constant, zip(*pairs[start : start + 256], strict=True))
        saved_model.signatures["serving_default"](premise=premises, hypothesis=hypotheses)["probabilities"].numpy()


def run_benchmark(options, output_directory):
    corpus = data.load("snli", root=options.data)
    split = getattr(corpus, options.part).dropna()
    pairs = list(zip(split.premise, split.hypothesis, strict=True))
    shuffled_pairs = [pairs[index] for index in np.random.default_rng(0).permutation(len(pairs))]
    distinct_pairs = drop_repeated_sentences(pairs)

    is_pretrained = not options.untrained  # the packaged weights have `exact_match`
    model = zoo.get(ENTRY_NAME, pretrained=is_pretrained)
    vocabulary = model.tokenizer.vocabulary
    model.export(output_directory / "saved_model")
    predict_saved_model = partial(call_saved_model, tf.saved_model.load(output_directory / "saved_model"))
    onnx_models = {}
    for dtype in ("float32", "int8"):
        model.export(output_directory / f"{dtype}.onnx", quantize=dtype == "int8")
        onnx_models[dtype] = keras_nli.onnx.load(output_directory / f"{dtype}.onnx")
    predict, predict_keras = partial(model.predict, verbose=0), KerasBaseline(model.network, vocabulary).predict
    predict_ungrouped = partial(torch_esim.predict, torch_esim.ESIM.from_keras(model.network), vocabulary)
    predict_grouped = partial(predict_ungrouped, batch_size=128, grouped=True)

    # Training uses separate models, so that the weights of the prediction models stay equal.
    training_frame = corpus.train.dropna().sample(frac=1, random_state=0)[:20_000]
    training_pairs = list(zip(training_frame.premise, training_frame.hypothesis, strict=True))
    gold = data.encode_labels(training_frame, model.labels)
    create_model = partial(zoo.get, ENTRY_NAME, pretrained=False, exact_match=is_pretrained)
    fit = partial(create_model().fit, batch_size=32, verbose=0)
    fit_keras = partial(KerasBaseline(create_model().network, vocabulary).fit, gold=gold)
    torch_model = torch_esim.ESIM.from_keras(create_model().network)
    fit_torch = partial(torch_esim.fit, torch_model, torch_esim.create_optimizer(torch_model), vocabulary, gold=gold)

    def count_tokens(text):
        return len(vocabulary.encode(text))

    sample_batches = partial(sample_grouped_batches, count_tokens=count_tokens)
    median_premise = sorted(split.premise, key=count_tokens)[len(split) // 2]
    one_premise_pairs = [(median_premise, hypothesis) for hypothesis in split.hypothesis.unique()[:1000]]
    classifiers = {dtype: onnx_model.classify for dtype, onnx_model in onnx_models.items()}
    classifiers |= {"package": model.classify, "ungrouped": lambda *pair: predict_ungrouped([pair])}

    def create_jobs(round_index):
        def get_round_slice(items, count):
            """Return a disjoint slice in each round, since both libraries cache compiled code for each input shape."""
            return items[round_index * count :][:count]

        return {
            ("fit", "package"): (fit, get_round_slice(training_frame, 1600)),
            ("fit", "ungrouped"): (fit_torch, get_round_slice(training_pairs, 256)),
            ("fit", "grouped"): (partial(fit_torch, grouped=True), sample_batches(training_pairs, 32, 10)),
            ("predict", "package"): (predict, pairs),
            ("predict", "ungrouped"): (predict_ungrouped, get_round_slice(shuffled_pairs, 640)),
            ("predict", "grouped"): (predict_grouped, sample_batches(pairs, 128, 8)),
            ("distinct", "package"): (predict, distinct_pairs),
            ("distinct", "ungrouped"): (predict_ungrouped, sample_spaced_items(distinct_pairs, 480)),
            ("distinct", "grouped"): (predict_grouped, sample_batches(distinct_pairs, 128, 6)),
            ("one_premise", "package"): (predict, one_premise_pairs),
            ("one_premise", "ungrouped"): (predict_ungrouped, one_premise_pairs),
            ("serve", "package"): (predict_saved_model, get_round_slice(shuffled_pairs, 512)),
            ("serve", "ungrouped"): (predict_ungrouped, get_round_slice(shuffled_pairs, 512)),
            ("fit", "keras"): (fit_keras, get_round_slice(training_pairs, 128)),
            ("predict", "keras"): (predict_keras, get_round_slice(shuffled_pairs, 320)),
            ("predict", "int8"): (onnx_models["int8"].predict, pairs),
            ("distinct", "int8"): (onnx_models["int8"].predict, distinct_pairs),
            ("one_pair", "keras"): (
                partial(classify_pairs_individually, lambda *pair: predict_keras([pair])),
                get_round_slice(shuffled_pairs, 30),
            ),
            **{
                ("one_pair", name): (
                    partial(classify_pairs_individually, classify),
                    get_round_slice(shuffled_pairs, 150),
                )
                for name, classify in classifiers.items()
            },
        }

    for function, items in create_jobs(options.rounds).values():
        function(items[:40])  # excludes tracing from the timing
    throughputs, peak_flops = reporting.measure_throughputs(create_jobs, options.rounds), measure_peak_flops()
    predict_flops = throughputs["distinct", "package"] * count_flops(distinct_pairs, count_tokens, training=False)
    fit_flops = throughputs["fit", "package"] * count_flops(training_pairs[:1600], count_tokens, training=True)
    expected = predict_ungrouped(shuffled_pairs[:256])
    predictors = predict, predict_keras, onnx_models["float32"].predict
    reporting.report_results(
        "speed",
        {title: build_result_row(throughputs, *job) for title, job in ROW_JOBS.items()},
        command="python benchmarks/speed.py" + " --untrained" * options.untrained,
        conditions=f"{'Packaged' if is_pretrained else 'Random'} weights, with `exact_match={is_pretrained}`. Medians "
        f"of {options.rounds} rounds on SNLI {options.part} ({len(pairs):,} labeled pairs, or {len(distinct_pairs):,} "
        "with no sentence repeated).",
        details={
            "exact_match": is_pretrained,
            "core_count": joblib.cpu_count(),
            "tensorflow_gflops": peak_flops[0] / 1e9,
            "torch_gflops": peak_flops[1] / 1e9,
            "predict_utilization": predict_flops / max(peak_flops),
            "fit_utilization": fit_flops / max(peak_flops),
            "max_difference": max(np.abs(function(shuffled_pairs[:256]) - expected).max() for function in predictors),
        },
        packages=["torch", "onnxruntime"],
        write=options.write,
    )


if __name__ == "__main__":
    parser = reporting.create_parser(__doc__)
    parser.add_argument("--data", help="a local copy of SNLI; by default it is downloaded")
    parser.add_argument("--part", choices=["validation", "test"], default="test")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--untrained", action="store_true", help="use random weights, without exact_match")
    with tempfile.TemporaryDirectory() as directory:
        run_benchmark(parser.parse_args(), Path(directory))
