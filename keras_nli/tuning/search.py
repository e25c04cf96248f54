"""The Python API of `keras-nli tune`."""

import io
import json
import logging
import shlex
import shutil
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import tensorflow as tf
from keras_tuner.engine.trial import Trial, TrialStatus
from sklearn.exceptions import ConvergenceWarning

from keras_nli import data, reports, zoo
from keras_nli.model.data_adapter import PairsLike, to_dataframe
from keras_nli.reports.groups import ColumnNames
from keras_nli.training import loop, migration, run_directory
from keras_nli.training.preparation import (
    drop_held_out_pairs,
    get_blank_pair_identity,
    prepare_splits,
    select_group_columns,
    should_exclude_blank_pairs,
    split_validation,
)
from keras_nli.training.results import write_results
from keras_nli.training.run import score_starting_weights
from keras_nli.tuning import cluster, oracles, summary
from keras_nli.tuning.hypermodel import ZooHyperModel, check_identity
from keras_nli.tuning.space import VECTORS_KEY
from keras_nli.tuning.tuner import PROJECT_NAME, SearchTuner
from keras_nli.tuning.worker_pool import WorkerSpec, generate_worker_name
from keras_nli.utils.atomic import TEMPORARY_PREFIX, atomic_write
from keras_nli.utils.errors import InputError, StorageError
from keras_nli.utils.types import Config, PathLike

DEFAULT_TRIAL_COUNT = 20


class Search:
    """A resumable hyperparameter search that trains each entry's defaults first.

    Trials are ranked by validation accuracy, or by balanced accuracy if the validation classes are imbalanced.

    Args:
        names: A name from `zoo.names()`, or a list of names to search the architecture too.
        pairs: The training pairs. The vocabulary is adapted to them.
        out: The output directory.
        validation: The pairs that score the trials. By default 10% of `pairs`, stratified and grouped by premise.
        test: Pairs on which the defaults and the best trial are evaluated after the search.
        algorithm: "bayesian", "random" or "hyperband".
        seed: The random seed of the oracle and of every trial.
        mixed_precision: Whether to train in float16. The saved model is float32.
        group_by: The columns to report accuracy by, as in `training.train`.
        **settings: Keyword arguments of `ZooHyperModel`, including fixed hyperparameters.

    Raises:
        InputError: If the data or a setting is invalid for one of the entries.

    Example:
        >>> from keras_nli import data, tuning
        >>> search = tuning.Search("sum_of_words", data.load("sample").train, "search", epochs=1)
        >>> search.run(trials=1)["trials"]
        {'completed': 1}
    """

    trials: pd.DataFrame  # the content of trials.csv, after `run`

    def __init__(
        self,
        names: str | Sequence[str],
        pairs: PairsLike,
        out: PathLike,
        *,
        validation: PairsLike | None = None,
        test: PairsLike | None = None,
        algorithm: str = "bayesian",
        seed: int = 0,
        mixed_precision: bool = False,
        group_by: ColumnNames = (),
        **settings: Any,
    ) -> None:
        self.output_directory, self.algorithm, self.seed = Path(out).expanduser(), algorithm, seed
        self.mixed_precision = mixed_precision
        group_sources = pairs, validation, test
        splits = {"validation": validation, "test": test}
        held_out_splits = {name: to_dataframe(split) for name, split in splits.items() if split is not None}
        train, validation = split_validation(
            drop_held_out_pairs(to_dataframe(pairs), held_out_splits, out), validation, out
        )
        settings.setdefault("min_count", migration.get_adapt_min_count(out))
        self.hypermodel = ZooHyperModel(names, vocabulary_from=train, seed=seed, **settings)
        self.hypermodel.excludes_blank_pairs = should_exclude_blank_pairs(out)
        self.hypermodel.load_stored_defaults(self.output_directory)
        # Validate the data against each entry now, so that invalid input raises once instead of failing every trial.
        for hp in self.hypermodel.space.create_default_trials():
            model = self.hypermodel.build(hp)
            examples = [self.hypermodel.make_examples(model, split) for split in (train, validation)]
            self._evaluation_splits = prepare_splits(model, train, validation, test, out)[1]
        self._group_columns = select_group_columns(group_by, self._evaluation_splits, *group_sources)
        self._labeled_splits = [split.pairs.pairs.iloc[split.rows] for split in examples]
        self._identity = {"command": "tune", "algorithm": algorithm, "mixed_precision": mixed_precision}
        self._identity |= self.hypermodel.get_identity(*examples) | get_blank_pair_identity(model)
        # With imbalanced classes, accuracy rewards a model that always predicts the majority class.
        targets = examples[1].get_targets()
        is_imbalanced = reports.score(targets.argmax(axis=1), targets, model.labels).imbalanced
        self._metric = oracles.BALANCED_ACCURACY if is_imbalanced else oracles.ACCURACY

    @cluster.ignore_keras_tuner_variables()
    def run(
        self,
        trials: int | None = None,
        minutes: float | None = None,
        *,
        resume: bool = False,
        report_text: bool = True,
        train_options: Sequence[str] = ("--data", "DATA"),
        workers: WorkerSpec | None = None,
        listen: str | None = None,
    ) -> Config:
        """Run the search, and write the best model and the results to the output directory.

        Args:
            trials: The maximum number of trials, including the defaults. If `minutes` is also None, it is 20, or one
                Hyperband iteration.
            minutes: The time budget. After it, no trial starts, and non-default trials stop after the current epoch.
            resume: Whether to continue the search in the output directory.
            report_text: Whether `report.html` includes sentences, and whether any output includes `group_by` values.
            train_options: The data options to write in `retrain.sh`.
            workers: The worker processes to start. By default, trials run in this process.
            listen: The chief's address, with `workers`. By default a free port on loopback.

        Returns:
            The content of `metrics.json`.

        Raises:
            InputError: If the output directory cannot be used or resumed, or no trial completes.
        """
        if trials is None and minutes is None and self.algorithm != "hyperband":
            trials = DEFAULT_TRIAL_COUNT
        oracle = oracles.create_oracle(self.algorithm, self.hypermodel.space, self._metric, self.seed, trials, minutes)
        with run_directory.lock_run_directory(self.output_directory, resume), _suppress_trial_output():
            self._check_stored_search()
            tuner = SearchTuner(oracle, self.hypermodel, self.output_directory, self.mixed_precision)
            for temporary_directory in Path(tuner.project_dir).glob(f"*/{TEMPORARY_PREFIX}*"):  # from a killed process
                shutil.rmtree(temporary_directory, ignore_errors=True)
            oracle.restore_state()
            tuner.write_status(oracle.remaining_seconds, finished=False)
            with summary.open_leaderboard(tuner) as show_trial:

                def on_trial_change(trial: Trial) -> None:
                    show_trial(trial)
                    if self.algorithm != "hyperband":  # Hyperband can still promote any trial
                        _prune_checkpoints(tuner)

                oracle.on_trial_change = on_trial_change
                if workers:
                    cluster.run_chief(tuner, listen, workers)
                else:
                    tuner.search(*self._labeled_splits)
            tuner.write_status(0, finished=True)
            _prune_checkpoints(tuner)
            return self._write_results(tuner, train_options, report_text)

    @cluster.ignore_keras_tuner_variables()
    def join(self, address: str, name: str | None = None) -> None:
        """Run trials as the worker `name` for the chief at `address`, which must use the same output directory."""
        self.check_joinable()
        # Only the chief's oracle ranks trials. This one requires accuracy, which every trial reports.
        oracle = oracles.create_oracle(self.algorithm, self.hypermodel.space, oracles.ACCURACY, self.seed)
        tuner = SearchTuner(oracle, self.hypermodel, self.output_directory, self.mixed_precision)
        tuner.tuner_id = name or generate_worker_name()
        with cluster.ChiefClient(tuner, address) as client, _suppress_trial_output():
            tuner.oracle, tuner.on_batch_end = client, client.check_connection
            tuner.search(*self._labeled_splits)

    def check_joinable(self) -> None:
        """Raise an `InputError` unless the output directory contains a search with the same data and settings."""
        if not (self.output_directory / run_directory.RECORD_FILE).is_file():
            raise StorageError(
                f"{self.output_directory} contains no search. Start the chief first, with a shared output directory."
            )
        self._check_stored_search()

    def _check_stored_search(self) -> None:
        oracles.check_format_version(self.output_directory / PROJECT_NAME)
        check_identity(self.output_directory, self._identity)

    def _write_results(self, tuner: SearchTuner, train_options: Sequence[str], report_text: bool) -> Config:
        self.trials, ranked_trials = summary.tabulate_trials(tuner), tuner.oracle.rank_trials()
        trials_path, metric = self.output_directory / "trials.csv", tuner.oracle.objective.name
        data.write_chunks([self.trials], trials_path)
        if not ranked_trials:
            raise InputError(f"No trial completed; see {trials_path}. First error: {self.trials['error'][0]}")
        default_trial = next(filter(oracles.uses_defaults, ranked_trials), None)
        default_metrics = self._evaluate_trial(tuner, default_trial) if default_trial else None
        starting_scores = score_starting_weights(
            self.hypermodel.build(ranked_trials[0].hyperparameters),
            list(self._evaluation_splits.values())[-1],
            run_directory.RunDirectory(self.output_directory),
        )
        model, progress = tuner.restore_model(ranked_trials[0])
        name, settings = self.hypermodel.space.get_trial_settings(ranked_trials[0].hyperparameters)
        if progress.should_continue(model.recipe):  # stopped by Hyperband or by the time budget
            settings["epochs"] = progress.epoch
            model.recipe = replace(model.recipe, epochs=progress.epoch)
        retrain_command = self._format_retrain_command(name, settings, train_options)
        with atomic_write(self.output_directory / "retrain.sh") as temporary_path:
            temporary_path.write_text(f"{retrain_command}\n", encoding="utf-8")
        metadata = {
            "seed": self.seed,
            "objective": metric,
            "trials": {status: int(count) for status, count in self.trials["status"].value_counts().items()},
            "best_trial": int(ranked_trials[0].trial_id),
            "defaults": default_metrics,
            "retrain": retrain_command,
            **starting_scores,
            **progress.metadata,
        }
        sections = summary.create_report_sections(self.trials, metric, retrain_command)
        return write_results(
            model, self.output_directory, self._evaluation_splits, metadata, sections, report_text, self._group_columns
        )

    def _evaluate_trial(self, tuner: SearchTuner, trial: Trial) -> Config:
        model, _ = tuner.restore_model(trial)
        scores = {split: model.score(pairs) for split, pairs in self._evaluation_splits.items()}
        return {
            "model": model.name,
            **{split: scores[split].accuracy for split in scores},
            "balanced_accuracy": {split: scores[split].balanced_accuracy for split in scores},
        }

    def _format_retrain_command(self, name: str, settings: Config, train_options: Sequence[str]) -> str:
        pretrained = self.hypermodel.pretrained
        arguments = ["keras-nli", "train", name, *train_options, "--seed", str(self.seed)]
        arguments += ["--from-scratch"] * (not pretrained) + ["--mixed-precision"] * self.mixed_precision
        if vectors_name := self.hypermodel.get_vectors_name(settings):
            arguments += ["--vectors", vectors_name]
        defaults = zoo.entry(name).resolve_settings(pretrained, {})
        for setting, value in settings.items():
            if setting != VECTORS_KEY and value != defaults[setting]:
                arguments += ["--set", f"{setting}={json.dumps(value) if isinstance(value, bool) else value}"]
        return shlex.join([*arguments, "--out", f"{self.output_directory.resolve()}-retrained"])


def _prune_checkpoints(tuner: SearchTuner) -> None:
    """Keep only the checkpoints of running, best and default trials. A trainable embedding table adds about 250 MB."""
    best_trials = tuner.oracle.rank_trials()[:1]
    for trial in list(tuner.oracle.trials.values()):
        if trial.status != TrialStatus.RUNNING and trial not in best_trials and not oracles.uses_defaults(trial):
            tuner.delete_checkpoint(trial)


@contextmanager
def _suppress_trial_output() -> Iterator[None]:
    """Suppress per-epoch logs, keras-tuner's output, and retracing and Gaussian process convergence warnings."""
    previous_levels = {logger: logger.level for logger in (loop.logger, tf.get_logger())}
    try:
        for logger in previous_levels:
            logger.setLevel(logging.ERROR)
        with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            yield
    finally:
        for logger, level in previous_levels.items():
            logger.setLevel(level)
