"""Run `esim_bilinear` on a GPU: its agreement with the CPU, and its throughput against PyTorch's cuDNN ESIM.

Usage: python benchmarks/gpu.py PAIRS_FILE [--batch-sizes N...] [--write]

Both models get the same length-grouped batches of token ids, in float32 with TF32 matrix multiplication. The script
uses Keras's TensorFlow backend, or JAX if TensorFlow is not installed.
"""

import importlib.util
import os
import statistics

os.environ.setdefault("KERAS_BACKEND", "tensorflow" if importlib.util.find_spec("tensorflow") else "jax")
os.environ |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}

import keras
import numpy as np
import reporting
import torch
import torch_esim

from keras_nli import data, zoo
from keras_nli.text import embedding_table
from keras_nli.text.vocabulary import Vocabulary
from keras_nli.utils.package_data import get_weights_path
from keras_nli.zoo import pretrained_weights

IS_JAX = keras.backend.backend() == "jax"
BUCKET_LENGTHS = (16, 32)  # XLA compiles for each shape, so JAX batches are padded to these; longer pairs are dropped
STEP_COUNT, ROUND_COUNT, AGREEMENT_PAIR_COUNT = 96, 3, 512


def to_keras_inputs(sides):
    """Convert the id tensors in `sides` to NumPy, and on JAX pad them to a bucket length."""
    length = next(length for length in BUCKET_LENGTHS if all(side.shape[1] <= length for side in sides))
    return tuple(
        np.pad(side.numpy().astype(np.int32), [(0, 0), (0, IS_JAX * (length - side.shape[1]))]) for side in sides
    )


def measure_throughput(function, pair_count):
    def run_and_synchronize_gpu():
        function()
        torch.cuda.synchronize()

    run_and_synchronize_gpu()  # excludes compilation from the timing
    return pair_count / statistics.median(
        reporting.measure_seconds(run_and_synchronize_gpu) for _ in range(ROUND_COUNT)
    )


def measure_batch_size(network, baseline, optimizer, batches, gold, batch_size):
    """Return the result rows of `fit` and `predict`, on the full batches among `batches`."""
    batches = [batch for batch in batches if len(batch[0]) == batch_size]
    batches = [batches[step % len(batches)] for step in range(STEP_COUNT)]
    keras_batches = [(to_keras_inputs(sides), gold[indices]) for indices, *sides in batches]
    torch_batches = [(*sides, torch.as_tensor(gold[indices]).long()) for indices, *sides in batches]

    def fit_keras():
        network.fit((batch for batch in keras_batches), steps_per_epoch=STEP_COUNT, shuffle=False, verbose=0)

    def fit_torch():
        baseline.train()
        for batch in torch_batches:
            torch_esim.train_step(baseline, optimizer, *(tensor.cuda() for tensor in batch))

    def predict_keras():
        return [network.predict_on_batch(ids) for ids, _ in keras_batches]

    @torch.inference_mode()
    def predict_torch():
        baseline.eval()
        return [baseline(premise.cuda(), hypothesis.cuda()).cpu() for premise, hypothesis, _ in torch_batches]

    rows = {}
    for name, functions in {"fit": (fit_keras, fit_torch), "predict": (predict_keras, predict_torch)}.items():
        throughput, torch_throughput = (measure_throughput(function, STEP_COUNT * batch_size) for function in functions)
        row = {"throughput": throughput, "torch": torch_throughput, "speedup": throughput / torch_throughput}
        rows[f"`{name}`, batch {batch_size}"] = row
    return rows


def describe_agreement(network, baseline, vocabulary, texts):
    _, *sides = next(torch_esim.iterate_batches(vocabulary, texts, len(texts), grouped=False, shuffled=False))
    actual = torch.tensor(network.predict_on_batch(to_keras_inputs(sides))).softmax(1).numpy()
    expected = torch_esim.predict(baseline, vocabulary, texts)
    return (
        f"{(actual.argmax(1) == expected.argmax(1)).sum()} of {len(texts)} predictions equal those of PyTorch on the "
        f"CPU, and the probabilities differ by at most {np.abs(actual - expected).max():.1e}."
    )


def main():
    parser = reporting.create_parser(__doc__)
    parser.add_argument("pairs_file")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[32, 128, 512])
    options = parser.parse_args()

    vocabulary, embeddings = embedding_table.load_embedding_table(Vocabulary(()))
    pairs = data.read(options.pairs_file).dropna()
    lengths = pairs[["premise", "hypothesis"]].map(lambda text: len(vocabulary.encode(text)))
    pairs = pairs[lengths.max(axis=1) <= BUCKET_LENGTHS[-1]]
    texts, gold = pairs.to_numpy()[:, :2].tolist(), data.encode_labels(pairs, data.NLI_LABELS)
    settings = zoo.entry("esim_bilinear").resolve_settings(True, {})
    network = zoo.entry("esim_bilinear").network(embeddings, exact_match=settings["exact_match"])
    pretrained_weights.load_weights(network, get_weights_path("esim_bilinear"), settings["convention"])
    baseline = torch_esim.ESIM.from_keras(network)
    agreement = describe_agreement(network, baseline, vocabulary, texts[:AGREEMENT_PAIR_COUNT])

    torch.set_float32_matmul_precision("high")
    optimizer = torch_esim.create_optimizer(baseline.cuda())
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    network.compile(keras.optimizers.Adam(4e-4, global_clipnorm=5), loss, jit_compile=IS_JAX)
    rows = {}
    for batch_size in options.batch_sizes:
        batches = torch_esim.iterate_batches(vocabulary, texts, batch_size, grouped=True, shuffled=True)
        rows |= measure_batch_size(network, baseline, optimizer, batches, gold, batch_size)
    reporting.report_results(
        "gpu",
        rows,
        command="python benchmarks/gpu.py PAIRS_FILE",
        conditions=f"{torch.cuda.get_device_name()}. {agreement}",
        packages=["torch"],
        write=options.write,
    )


if __name__ == "__main__":
    main()
