"""keras-tuner's oracles, extended to run the defaults first, enforce a time budget and resume a killed search."""

import json
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras_tuner
from keras_tuner import oracles
from keras_tuner.engine.trial import Trial, TrialStatus

from keras_nli.tuning.space import DEFAULTS_KEY, SearchSpace
from keras_nli.utils import format_versions
from keras_nli.utils.atomic import write_json
from keras_nli.utils.errors import ConfigurationError, StorageError, make_unknown_name_error
from keras_nli.utils.types import Config, PathLike

ALGORITHMS = ("bayesian", "random", "hyperband")
ACCURACY, BALANCED_ACCURACY = "val_accuracy", "val_balanced_accuracy"
INITIAL_RANDOM_TRIALS = 8  # per entry, in a Bayesian search; keras-tuner's default is 3 per dimension
MAX_CONSECUTIVE_FAILURES = 10
MAX_ATTEMPTS = 2


class SearchOracle(keras_tuner.Oracle):
    """A mixin for a keras-tuner oracle, which proposes the trials after those with `initial_values`."""

    def __init__(self, initial_values: Sequence[Config], metric: str, budget_seconds: float, **kwargs: Any) -> None:
        # keras-tuner's failure limit raises without releasing the oracle's lock, which deadlocks a chief.
        super().__init__(objective=keras_tuner.Objective(metric, "max"), max_consecutive_failed_trials=-1, **kwargs)
        self.verbose = 0
        self.on_trial_change: Callable[[Trial], None] = lambda trial: None
        self.end_times: dict[str, float] = {}
        self._initial_values, self._budget_seconds = initial_values, budget_seconds
        self._attempt_counts = Counter[str]()
        self._start_time = time.monotonic()
        self._is_stopped = False
        self._lock = threading.RLock()
        self._fatal_error: Exception | None = None

    @contextmanager
    def _acquire_lock(self) -> Iterator[None]:
        """Serialize calls. After an exception keras-tuner's lock stays held, so later calls raise it again."""
        with self._lock:
            if self._fatal_error:
                raise self._fatal_error
            try:
                yield
            except Exception as error:
                self._fatal_error = error
                raise

    @property
    def elapsed_seconds(self) -> float:
        """The duration of the search, including the time before it was resumed."""
        return time.monotonic() - self._start_time

    @property
    def remaining_seconds(self) -> float:
        return self._budget_seconds - self.elapsed_seconds

    def is_finished(self) -> bool:
        with self._acquire_lock():
            return self._is_stopped and not self.ongoing_trials and not self._retry_queue

    def rank_trials(self) -> list[Trial]:
        """Return the completed trials, best first. Ties are in creation order, which favors the defaults."""
        completed_trials = [trial for trial in list(self.trials.values()) if trial.status == TrialStatus.COMPLETED]
        return sorted(completed_trials, key=lambda trial: (-trial.score, int(trial.trial_id)))

    def populate_space(self, trial_id: str) -> Config:
        if len(self.trials) < len(self._initial_values):
            return {"status": TrialStatus.RUNNING, "values": dict(self._initial_values[len(self.trials)])}
        recent_statuses = [self.trials[recent_id].status for recent_id in self.end_order[-MAX_CONSECUTIVE_FAILURES:]]
        if self.remaining_seconds <= 0 or recent_statuses.count(TrialStatus.FAILED) == MAX_CONSECUTIVE_FAILURES:
            return {"status": TrialStatus.STOPPED}
        return super().populate_space(trial_id)

    def create_trial(self, tuner_id: str) -> Trial:
        with self._acquire_lock():
            trial = super().create_trial(tuner_id)
            self._is_stopped |= trial.status == TrialStatus.STOPPED
            if trial.status == TrialStatus.RUNNING:
                self._attempt_counts[trial.trial_id] += 1
                self.save()
                self.on_trial_change(trial)
            return trial

    def update_trial(self, trial_id: str, metrics: Mapping[str, float], step: int = 0) -> Trial:
        with self._acquire_lock():
            return super().update_trial(trial_id, metrics, step)

    def end_trial(self, trial: Trial) -> None:
        with self._acquire_lock():
            self.end_times[trial.trial_id] = self.elapsed_seconds
            if trial.trial_id in self._retry_queue:  # its worker timed out, but has now reported a result
                self._retry_queue.remove(trial.trial_id)
            super().end_trial(trial)
            self.on_trial_change(self.trials[trial.trial_id])

    def abort_worker_trial(self, tuner_id: str, message: str) -> bool:
        """Fail a worker's trial, or requeue it once if it uses the defaults. Return whether the worker had a trial."""
        with self._acquire_lock():
            trial = self.ongoing_trials.get(tuner_id)
            if trial and uses_defaults(trial) and self._attempt_counts[trial.trial_id] < MAX_ATTEMPTS:
                self._retry_queue.append(self.ongoing_trials.pop(tuner_id).trial_id)
            elif trial:
                self._fail_trial(trial, message)
            return trial is not None

    def _fail_trial(self, trial: Trial, message: str) -> None:
        trial.status, trial.message = TrialStatus.FAILED, message
        self.end_trial(trial)

    def restore_state(self) -> None:
        """Load the state in the project directory, if there is one, and queue the unfinished trials."""
        if not Path(self._get_oracle_fname()).exists():
            return
        try:
            self.reload()
        except (ValueError, RuntimeError, KeyError) as error:
            raise _make_damaged_search_error(self._project_dir) from error
        # The process can be killed between writing trial.json and oracle.json, so trial.json is authoritative.
        unfinished_trials = [trial for trial in self.trials.values() if trial.status == TrialStatus.RUNNING]
        self._retry_queue = sorted((trial.trial_id for trial in unfinished_trials), key=int, reverse=True)
        for trial in unfinished_trials:
            if not uses_defaults(trial) and self._attempt_counts[trial.trial_id] >= MAX_ATTEMPTS:
                self._fail_trial(
                    trial, f"The process was terminated in {MAX_ATTEMPTS} attempts, possibly out of memory."
                )

    def get_state(self) -> Config:
        return {
            "format_version": format_versions.SEARCH,
            **super().get_state(),
            "objective": self.objective.name,
            "elapsed": self.elapsed_seconds,
            "ended_at": self.end_times,
            "attempts": self._attempt_counts,
        }

    def set_state(self, state: Config) -> None:
        super().set_state(state)
        # A search keeps the objective that scored its trials. Version 0.1.0 stored none, and always used accuracy.
        self.objective = keras_tuner.Objective(state.get("objective", ACCURACY), "max")
        self._start_time = time.monotonic() - state["elapsed"]
        self.end_times, self._attempt_counts = state["ended_at"], Counter(state["attempts"])

    # keras-tuner does not write these two files atomically.
    def save(self) -> None:
        write_json(Path(self._get_oracle_fname()), self.get_state())

    def _save_trial(self, trial: Trial) -> None:
        write_json(Path(self._get_trial_dir(trial.trial_id), "trial.json"), trial.get_state())


class _BayesianOracle(SearchOracle, oracles.BayesianOptimizationOracle):
    def populate_space(self, trial_id: str) -> Config:
        """Sample randomly after a failed or duplicate trial, which the Gaussian process would propose indefinitely."""
        proposal = super().populate_space(trial_id)
        if proposal["status"] != TrialStatus.RUNNING or proposal["values"].get(DEFAULTS_KEY):
            return proposal
        has_last_failed = bool(self.end_order) and self.trials[self.end_order[-1]].status == TrialStatus.FAILED
        return self._random_populate_space() if has_last_failed or self._duplicate(proposal["values"]) else proposal


class _RandomOracle(SearchOracle, oracles.RandomSearchOracle):
    pass


class _HyperbandOracle(SearchOracle, oracles.HyperbandOracle):
    pass


def check_format_version(project_directory: Path) -> None:
    """Raise `StorageError` if the stored search is damaged or has a newer format version."""
    if (state_path := project_directory / "oracle.json").exists():
        try:
            version = int(json.loads(state_path.read_bytes())["format_version"])
        except (ValueError, KeyError, TypeError) as error:
            raise _make_damaged_search_error(project_directory) from error
        format_versions.check_version(f"The search in {project_directory}", version, format_versions.SEARCH)


def _make_damaged_search_error(project_directory: PathLike) -> StorageError:
    return StorageError(f"The search in {project_directory} is damaged. Use another output directory.")


def uses_defaults(trial: Trial) -> bool:
    return bool(trial.hyperparameters.values.get(DEFAULTS_KEY))


def create_oracle(
    algorithm: str, space: SearchSpace, metric: str, seed: int, trials: int | None = None, minutes: float | None = None
) -> SearchOracle:
    """Return an oracle that maximizes `metric`, within the limits `trials` and `minutes`."""
    if algorithm not in ALGORITHMS:
        raise make_unknown_name_error("algorithm", algorithm, ALGORITHMS)
    hp, initial_values = keras_tuner.HyperParameters(), [trial.values for trial in space.create_default_trials()]
    space.declare_hyperparameters(hp)
    if not hp.space:
        raise ConfigurationError("The search space is empty: every hyperparameter is fixed. Use `keras-nli train`.")
    args = initial_values, metric, math.inf if minutes is None else 60 * minutes
    kwargs = {"hyperparameters": hp, "seed": seed + 1}  # keras-tuner treats a seed of 0 as None
    oracle: SearchOracle
    if algorithm == "hyperband":
        oracle = _HyperbandOracle(
            *args, max_epochs=max(values["epochs"] for values in space.defaults.values()), **kwargs
        )
    elif algorithm == "bayesian":
        oracle = _BayesianOracle(*args, num_initial_points=INITIAL_RANDOM_TRIALS * len(initial_values), **kwargs)
    else:
        oracle = _RandomOracle(*args, **kwargs)
    oracle.max_trials = trials and max(trials, len(initial_values))
    return oracle
