"""Measure the accuracy of trained models before and after export as int8 ONNX.

Usage: python benchmarks/quantization.py PAIRS_FILE [MODEL...] [--pairs N] [--write]

A model is a zoo name or a .keras file.
"""

import tempfile
from pathlib import Path

import numpy as np
import reporting

import keras_nli
from keras_nli import data, zoo


def measure_quantization(model, pairs, path):
    model.export(path, quantize=True)
    gold, row = data.encode_labels(pairs, model.labels), {"pair_count": len(pairs)}
    predictions = [predictor.predict(pairs).argmax(axis=1) for predictor in (model, keras_nli.onnx.load(path))]
    return row | {
        "float32_accuracy": np.mean(predictions[0] == gold),
        "int8_accuracy": np.mean(predictions[1] == gold),
        "changed_count": int(np.not_equal(*predictions).sum()),
        "int8_megabytes": path.stat().st_size / 1e6,
    }


def main():
    parser = reporting.create_parser(__doc__)
    parser.add_argument("data", type=Path, metavar="PAIRS_FILE")
    parser.add_argument("models", nargs="*", default=["esim_bilinear"])
    parser.add_argument("--pairs", type=int, default=3000, help="the number of labeled pairs to score")
    options = parser.parse_args()
    pairs, rows = data.read(options.data).dropna(subset="label")[: options.pairs], {}
    for name in options.models:
        model = zoo.get(name) if name in zoo.names() else keras_nli.load(name)
        with tempfile.TemporaryDirectory() as directory:
            rows[f"`{model.network.name}`"] = measure_quantization(model, pairs, Path(directory) / "int8.onnx")
    reporting.report_results(
        "quantization",
        rows,
        command="python benchmarks/quantization.py PAIRS_FILE MODEL",
        conditions=f"The first {len(pairs):,} labeled pairs of `{options.data.name}`.",
        packages=["onnxruntime"],
        write=options.write,
    )


if __name__ == "__main__":
    main()
