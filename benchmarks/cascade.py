"""Compare the cascade of `deberta_xsmall` and `cross_encoder` with each of them, on MultiNLI matched dev.

The threshold is fitted on a seeded sample of the pairs, without their labels. Accuracy is measured on all other pairs,
and throughput on a sample of those. The script requires the `all` extra.
"""

import tempfile
from pathlib import Path

import reporting

from keras_nli import data, onnx, tasks, zoo

CALIBRATION_PAIR_COUNT = 1000


def main():
    parser = reporting.create_parser(__doc__)
    parser.add_argument("data", type=Path, metavar="MULTINLI_DIRECTORY")
    parser.add_argument("--agreement", type=float, default=0.985)
    parser.add_argument("--timed", type=int, default=200, help="the number of pairs in each of three timed rounds")
    arguments = parser.parse_args()
    pairs = data.load("mnli", arguments.data).validation.dropna(subset="label").sample(frac=1, random_state=0)
    calibration_pairs, pairs = pairs[:CALIBRATION_PAIR_COUNT], pairs[CALIBRATION_PAIR_COUNT:]
    fast_model, accurate_model = zoo.get("deberta_xsmall"), zoo.get("cross_encoder")
    with tempfile.TemporaryDirectory() as directory:
        fast_model.export(path := Path(directory) / "int8.onnx", quantize=True)
        int8_model = onnx.load(path)
    cascades = {
        title: tasks.Cascade(model, accurate_model).calibrate(calibration_pairs, arguments.agreement)
        for title, model in (("Cascade", fast_model), ("Cascade, with `deberta_xsmall` as int8 ONNX", int8_model))
    }
    models = {"`deberta_xsmall`": fast_model, "`cross_encoder`": accurate_model} | cascades

    def create_jobs(round_index):
        timed_pairs = pairs[round_index * arguments.timed :][: arguments.timed]
        return {title: (model.predict, timed_pairs) for title, model in models.items()}

    throughputs = reporting.measure_throughputs(create_jobs, 3)
    rows = {
        title: {
            "accuracy": model.score(pairs).accuracy,
            "throughput": throughputs[title],
            "speedup": throughputs[title] / throughputs["`cross_encoder`"],
        }
        for title, model in models.items()
    }
    for title, cascade in cascades.items():
        rows[title]["deferred_fraction"] = cascade.deferred_fraction
    reporting.report_results(
        "cascade",
        rows,
        command="python benchmarks/cascade.py MULTINLI_DIRECTORY",
        write=arguments.write,
        conditions=(
            f"`agreement={arguments.agreement}`, which was selected on this set. The threshold is fitted on "
            f"{len(calibration_pairs):,} pairs, and accuracy is on the other {len(pairs):,}."
        ),
    )


if __name__ == "__main__":
    main()
