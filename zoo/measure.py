"""Measure the packaged weights, and write each entry's results.json.

Usage: python zoo/measure.py {accuracy,throughput} CORPORA_DIRECTORY [NAME...]

CORPORA_DIRECTORY contains snli/, multinli/ and sick/. Throughput uses one thread, and requires an idle machine.
`cross_encoder` is measured only if it is named, and not on SICK or SNLI.
Afterwards, run zoo/cards.py and benchmarks/render.py.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import tensorflow as tf
from probes import generate_probes

from keras_nli import data, reports, zoo
from keras_nli.model import graph_edits
from keras_nli.utils.package_data import get_weights_path

ZOO_DIRECTORY = Path(__file__).parent
TIMED_SECONDS = 3


def load_evaluation_sets(corpora_directory):
    """Return {convention: {title: pairs}}. A set is scored with the head of its convention, if the entry has one."""
    sample = data.load("sample")
    general_sets = {
        "MultiNLI matched dev": data.load("mnli", corpora_directory / "multinli").validation,
        "`sample`": pd.concat([sample.train, sample.validation, sample.test], ignore_index=True),
        "SICK test": data.load("sick", corpora_directory / "sick").test,
    }
    general_sets |= {f"Probes: {kind}": pairs for kind, pairs in generate_probes().groupby("kind")}
    short_probes = pd.read_csv(ZOO_DIRECTORY / "probes.tsv", sep="\t")
    general_sets |= {f"Short probes: {kind}": pairs for kind, pairs in short_probes.groupby("kind")}
    return {"general": general_sets, "snli": {"SNLI test": data.load("snli", corpora_directory / "snli").test}}


def score_pairs(model, pairs):
    pairs = pairs.dropna(subset="label")
    probabilities, labels = model.predict(pairs, verbose=0), np.array(model.labels)
    predictions, gold = labels[probabilities.argmax(axis=1)], pairs["label"].to_numpy()
    # For the gold label not_entailment, both neutral and contradiction are correct.
    gold = np.where(gold == "not_entailment", np.where(predictions == "entailment", "neutral", predictions), gold)
    scores = reports.score((gold[:, None] == labels).argmax(axis=1), probabilities, model.labels).to_dict()
    summary = {key: scores[key] for key in ("count", "accuracy", "interval")}
    if set(pairs["label"]) == set(labels):
        summary |= {"confidence": float(probabilities.max(axis=1).mean()), "confusion": scores["confusion"]}
    return summary


def measure_accuracy(name, evaluation_sets):
    scores, conventions = {}, zoo.entry(name).conventions
    for convention, pairs_by_title in evaluation_sets.items():
        if not conventions:
            pairs_by_title = {title: pairs for title, pairs in pairs_by_title.items() if not title.endswith(" test")}
        model = zoo.get(name, **{"convention": convention} if convention in conventions else {})
        scores |= {title: score_pairs(model, pairs) for title, pairs in pairs_by_title.items()}
    print(name, {title: round(100 * score["accuracy"], 1) for title, score in scores.items()}, flush=True)
    parameter_count = graph_edits.count_parameters(model.network)
    byte_count = get_weights_path(name).stat().st_size if conventions else 4 * parameter_count
    return {"scores": scores, "parameters": parameter_count, "megabytes": round(byte_count / 1e6, 1)}


def measure_throughput(name, evaluation_sets):
    """Time `predict` on enough SNLI test pairs to take about `TIMED_SECONDS`, after a warm-up on other pairs."""
    model, pairs = zoo.get(name), evaluation_sets["snli"]["SNLI test"]

    def measure_subset(subset):
        start_time = time.process_time()
        model.predict(subset, verbose=0)
        return len(subset) / (time.process_time() - start_time)

    measure_subset(pairs[-30:])
    throughput = measure_subset(pairs[: max(300, round(TIMED_SECONDS * measure_subset(pairs[-300:])))])
    print(name, round(throughput), flush=True)
    return {"pairs_per_second": round(throughput)}


def main(quantity, corpora_directory, *names):
    measure_entry = {"accuracy": measure_accuracy, "throughput": measure_throughput}[quantity]
    if measure_entry is measure_throughput:
        tf.config.threading.set_intra_op_parallelism_threads(1)
        tf.config.threading.set_inter_op_parallelism_threads(1)
    evaluation_sets = load_evaluation_sets(Path(corpora_directory))
    for name in names or [name for name in zoo.names() if zoo.entry(name).conventions]:
        path, results = ZOO_DIRECTORY / name / "results.json", measure_entry(name, evaluation_sets)
        stored_results = json.loads(path.read_text()) if path.exists() else {}
        path.write_text(json.dumps(stored_results | results, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
