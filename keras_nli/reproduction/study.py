"""The training runs of a results table. Each is checkpointed and its result cached, so a study can be resumed."""

import gc
import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_nli import reports, zoo
from keras_nli.data import Corpus
from keras_nli.model.transfer import LogisticModel
from keras_nli.predictor import Assessment
from keras_nli.training import run_directory
from keras_nli.training.loop import fit_best
from keras_nli.training.preparation import split_validation
from keras_nli.utils.atomic import atomic_write, write_json
from keras_nli.utils.errors import DataError, StorageError
from keras_nli.utils.hashing import hash_tables
from keras_nli.utils.types import Config

logger = logging.getLogger(__name__)

RunResult = dict[str, Any]  # a value of `results.json`
TRAINING_ACCURACY_SAMPLE_SIZE = 10_000
PREDICTIONS_KEY = "answers"  # in a `RunResult`: the predicted label indices of the test pairs, space-separated


class Study:
    """Trains models on `corpora` for at most `epochs`, and caches their results in the directory of `run`."""

    def __init__(
        self, run: run_directory.RunDirectory, corpora: Sequence[Corpus], epochs: int | None, identity: Config
    ) -> None:
        self.output_directory, self.corpora, self.epochs = run.path, corpora, epochs
        self._run, self._identity, self._results_path = run, dict(identity), run.path / "results.json"
        for corpus in corpora:
            if corpus.train is None or corpus.test is None:
                raise DataError(f"{corpus.name} lacks a training or a test split. Pass a corpus name or directory.")
            if (key := f"data of {corpus.name}") in self._identity:
                raise DataError(f"`data` has two corpora named {corpus.name!r}. Remove one, or rename its directory.")
            splits = [split for split in (corpus.train, corpus.validation, corpus.test) if split is not None]
            self._identity[key] = hash_tables(*splits)
        self._results: dict[str, RunResult] = {}
        if self._results_path.exists():
            try:
                self._results = json.loads(self._results_path.read_bytes())
            except ValueError as error:
                raise StorageError(f"{self._results_path} is damaged. Delete it to restart the runs.") from error
        if (run.path / run_directory.RECORD_FILE).exists():
            run.check_identity(self._identity)

    def evaluate_entry(self, title: str, entry_name: str, corpus: Corpus, seed: int = 0, **settings: Any) -> RunResult:
        """Return the test scores and history of `zoo.get(entry_name, **settings)`, training it unless it is cached."""
        key = f"{corpus.name}: {title}, seed {seed}"
        if key not in self._results:
            logger.info("Training %s.", key)
            self._results[key] = self._train_entry(entry_name, corpus, seed, settings)
            self._run.check_identity(self._identity)
            write_json(self._results_path, self._results)
            for checkpoint_path in self.output_directory.glob("checkpoint-*.npz"):
                checkpoint_path.unlink()
            gc.collect()  # reference cycles retain the model and its copy of the embedding table
        return self._results[key]

    def _train_entry(self, entry_name: str, corpus: Corpus, seed: int, settings: Config) -> RunResult:
        keras.utils.set_random_seed(seed)
        model = zoo.get(entry_name, **settings, labels=corpus.labels)
        if isinstance(model, LogisticModel):  # cross-validation replaces the validation split
            model.adapt(corpus.train, min_count=1).fit(corpus.train, verbose=0)
            pairs, metadata = corpus.train, dict[str, Any](C=model.chosen_c)
        else:
            pairs, validation = split_validation(corpus.train, corpus.validation)
            model.configure(epochs=self.epochs or model.recipe.epochs).adapt(pairs, min_count=1)
            examples = model.make_examples(pairs), model.make_examples(validation)
            # The run is recorded only here, so that invalid input leaves the output directory reusable.
            self._run.check_identity(self._identity)
            checkpoint_path = self.output_directory / f"checkpoint-{len(self._results)}.npz"
            metadata = fit_best(model, *examples, seed=seed, checkpoint_path=checkpoint_path).metadata
        assert pairs is not None and corpus.test is not None
        assessment = Assessment.of(model, corpus.test)
        training_sample = pairs.sample(min(len(pairs), TRAINING_ACCURACY_SAMPLE_SIZE), random_state=0)
        return metadata | {
            "accuracy": assessment.scores.accuracy,
            "interval": assessment.scores.interval,
            "majority": assessment.scores.majority,
            "train_accuracy": model.score(training_sample).accuracy,
            PREDICTIONS_KEY: " ".join(map(str, assessment.probabilities.argmax(axis=1))),
        }


def save_learning_curves(results_by_title: Mapping[str, Sequence[RunResult]], path: Path) -> None:
    """Plot the mean accuracy and loss of each title's runs, which must have equal epoch counts, in one column each."""
    from matplotlib.figure import Figure

    figure = Figure((3 * len(results_by_title), 5.5), layout="constrained")
    axes_grid = figure.subplots(2, len(results_by_title), sharey="row")
    for column, (title, results) in zip(axes_grid.T, results_by_title.items(), strict=True):
        histories = [result["history"] for result in results]
        mean_history = {name: np.mean([history[name] for history in histories], axis=0) for name in histories[0]}
        for axes, metric in zip(column, ("accuracy", "loss"), strict=True):
            reports.plot_learning_curves(mean_history, metric, ax=axes)
        column[0].set_title(title, pad=28)
    with atomic_write(path) as temporary_path:
        figure.savefig(temporary_path, format="png", dpi=80)


def format_markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])
