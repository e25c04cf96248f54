"""Measure dev accuracy before and after fine-tuning with the default settings.

Usage: python benchmarks/fine_tuning.py CORPORA_DIRECTORY PAIRS_DIRECTORY OUTPUT_FILE NAME...

CORPORA_DIRECTORY contains snli/, sick/ and eval/scitail_dev.tsv.gz. PAIRS_DIRECTORY contains the training pairs
snli.tsv and scitail.tsv. Results are appended to OUTPUT_FILE as JSON Lines, and completed runs are skipped. A run is
`training.train` without its output files.
"""

import gc
import json
import sys
from pathlib import Path

import pandas as pd

from keras_nli import data, training, zoo
from keras_nli.training.preparation import prepare_examples, split_validation

TRAINING_SIZES = (200, 2000)
MAX_DEV_PAIRS = 1000


def read_corpora(corpora_directory: Path, pairs_directory: Path) -> dict[str, tuple[pd.DataFrame, pd.DataFrame]]:
    """Return each corpus's training pairs and a seeded sample of its dev pairs."""
    paths = {
        "SNLI": (pairs_directory / "snli.tsv", corpora_directory / "snli/snli_1.0_dev.jsonl.gz"),
        "SICK": (corpora_directory / "sick/SICK_train.txt", corpora_directory / "sick/SICK_trial.txt"),
        "SciTail": (pairs_directory / "scitail.tsv", corpora_directory / "eval/scitail_dev.tsv.gz"),
    }
    corpora = {}
    for name, (training_path, dev_path) in paths.items():
        dev = data.read(dev_path).dropna(subset="label")
        corpora[name] = data.read(training_path), dev.sample(min(len(dev), MAX_DEV_PAIRS), random_state=0)
    return corpora


def measure_fine_tuning(
    name: str, pairs: pd.DataFrame, dev: pd.DataFrame, initial_accuracy: float | None
) -> dict[str, float]:
    """Fine-tune the entry `name` on `pairs`. `initial_accuracy` is its accuracy on `dev`, or None to compute it."""
    model = zoo.get(name, labels=data.labels_of(pairs), truncate=True)
    initial_accuracy = model.score(dev).accuracy if initial_accuracy is None else initial_accuracy
    progress = training.fit_best(model, *prepare_examples(model, *split_validation(pairs, None), seed=0))
    final_accuracy = model.score(dev).accuracy
    return {
        "before": initial_accuracy,
        "after": final_accuracy,
        "best_epoch": progress.best_epoch,
        "epochs": progress.epoch,
    }


def main(corpora_directory: str, pairs_directory: str, output_file: str, *names: str) -> None:
    corpora, output_path = read_corpora(Path(corpora_directory), Path(pairs_directory)), Path(output_file)
    output_path.touch()
    for name in names:
        for pair_count in TRAINING_SIZES:
            for corpus_name, (pairs, dev) in corpora.items():
                records = map(json.loads, output_path.read_text().splitlines())
                previous_records = [
                    record for record in records if (record["entry"], record["corpus"]) == (name, corpus_name)
                ]
                if any(record["pairs"] == pair_count for record in previous_records):
                    continue
                initial_accuracy = previous_records[0]["before"] if previous_records else None
                result = measure_fine_tuning(name, pairs.sample(pair_count, random_state=1), dev, initial_accuracy)
                with output_path.open("a") as file:
                    print(json.dumps({"entry": name, "corpus": corpus_name, "pairs": pair_count} | result), file=file)
                gc.collect()


if __name__ == "__main__":
    main(*sys.argv[1:])
