"""Trial scheduling, with synthetic scores instead of training."""

import errno
import json
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from keras_nli import StorageError
from keras_nli.tuning import ZooHyperModel, oracles
from keras_nli.tuning.oracles import ACCURACY, BALANCED_ACCURACY, uses_defaults


@pytest.fixture
def open_oracle(tmp_path):
    """Create an oracle, which resumes the search of any earlier one in the same test."""

    def create_oracle(algorithm="random", trials=None, minutes=None, names="lstm", metric=ACCURACY, **kwargs):
        space = ZooHyperModel(names, pretrained=False, **kwargs).space
        oracle = oracles.create_oracle(algorithm, space, metric, 0, trials, minutes)
        oracle._set_project_dir(tmp_path, "search")
        oracle.restore_state()
        return oracle

    return create_oracle


def end_trial(oracle, trial, accuracy, balanced_accuracy=0.5):
    if accuracy is not None:
        oracle.update_trial(trial.trial_id, {ACCURACY: accuracy, BALANCED_ACCURACY: balanced_accuracy})
    trial.status = "FAILED" if accuracy is None else "COMPLETED"
    oracle.end_trial(trial)


def run_search(oracle, get_accuracy=lambda trial: 0.5):
    trials = []
    while (trial := oracle.create_trial("worker")).status != "STOPPED":
        end_trial(oracle, trial, get_accuracy(trial))
        trials.append(trial)
    assert oracle.is_finished()
    return trials


@pytest.mark.parametrize("algorithm", oracles.ALGORITHMS)
def test_defaults_of_each_entry_run_first_for_all_epochs(open_oracle, algorithm):
    trials = run_search(open_oracle(algorithm, trials=4, names=["lstm", "esim"]))
    assert list(map(uses_defaults, trials)) == [True, True, False, False]
    assert [trial.hyperparameters["architecture"] for trial in trials[:2]] == ["lstm", "esim"]
    assert not any("tuner/epochs" in trial.hyperparameters.values for trial in trials[:2])


def test_tied_trials_rank_in_creation_order(open_oracle):
    oracle = open_oracle(trials=3)
    trials = run_search(oracle)
    assert oracle.rank_trials() == trials


@pytest.mark.parametrize(("metric", "expected_id"), [(ACCURACY, 0), (BALANCED_ACCURACY, 1)])
def test_trials_are_ranked_by_objective(open_oracle, metric, expected_id):
    oracle = open_oracle(metric=metric)
    end_trial(oracle, oracle.create_trial("worker"), accuracy=0.9, balanced_accuracy=0.5)
    end_trial(oracle, oracle.create_trial("worker"), accuracy=0.8, balanced_accuracy=0.8)
    assert int(oracle.rank_trials()[0].trial_id) == expected_id


def test_resumed_search_keeps_stored_objective(open_oracle):
    open_oracle(metric=BALANCED_ACCURACY).save()
    assert open_oracle(metric=ACCURACY).objective.name == BALANCED_ACCURACY


def test_stored_search_without_objective_ranks_by_accuracy(open_oracle, tmp_path):
    state = open_oracle().get_state()
    del state["objective"]
    (tmp_path / "search/oracle.json").write_text(json.dumps(state))
    assert open_oracle(metric=BALANCED_ACCURACY).objective.name == ACCURACY


def test_zero_time_budget_runs_only_defaults(open_oracle):
    assert list(map(uses_defaults, run_search(open_oracle(minutes=0)))) == [True]


def test_time_budget_includes_time_before_resume(open_oracle, monkeypatch):
    clock = Mock(return_value=0.0)
    monkeypatch.setattr(oracles.time, "monotonic", clock)
    oracle = open_oracle(minutes=10)
    trial = oracle.create_trial("worker")
    clock.return_value += 240
    end_trial(oracle, trial, 0.5)
    clock.return_value += 3600
    assert open_oracle(minutes=10).remaining_seconds == 360


def test_search_stops_after_max_consecutive_failures(open_oracle):
    trials = run_search(open_oracle(minutes=60), lambda trial: 0.5 if int(trial.trial_id) == 5 else None)
    assert len(trials) == 6 + oracles.MAX_CONSECUTIVE_FAILURES


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")  # a Gaussian process on constant scores
def test_bayesian_search_does_not_repeat_trials(open_oracle, monkeypatch):
    monkeypatch.setattr(oracles, "INITIAL_RANDOM_TRIALS", 2)
    space = dict.fromkeys(["optimizer", "dropout", "l2", "clipnorm", "train_vectors", "learning_rate", "units"])
    oracle = open_oracle("bayesian", trials=9, space=space | {"batch_size": [32, 64, 4096]})
    trials = run_search(oracle, lambda trial: None if trial.hyperparameters["batch_size"] == 4096 else 0.5)
    assert sorted(trial.hyperparameters["batch_size"] for trial in trials[1:]) == [32, 64, 4096]


def test_trial_fails_after_process_is_terminated_twice(open_oracle):
    oracle = open_oracle()
    end_trial(oracle, oracle.create_trial("worker"), 0.5)
    unfinished_trial = oracle.create_trial("worker")
    assert open_oracle().create_trial("worker").hyperparameters.values == unfinished_trial.hyperparameters.values
    oracle = open_oracle()
    assert int(oracle.create_trial("worker").trial_id) == 2
    assert oracle.trials[unfinished_trial.trial_id].status == "FAILED"


def test_abort_fails_only_trial_of_that_worker(open_oracle):
    oracle = open_oracle()
    trials = [oracle.create_trial(f"worker{index}") for index in range(3)]
    assert [oracle.abort_worker_trial(name, "Killed.") for name in ("worker1", "idle_worker")] == [True, False]
    assert [trial.status for trial in trials] == ["RUNNING", "FAILED", "RUNNING"]


def test_abort_requeues_default_trial(open_oracle):
    oracle = open_oracle()
    default_trial = oracle.create_trial("worker0")
    oracle.abort_worker_trial("worker0", "Killed.")
    assert oracle.create_trial("worker1") is default_trial


def test_error_in_server_thread_is_raised_in_chief_without_deadlock(open_oracle, monkeypatch):
    oracle = open_oracle()
    monkeypatch.setattr(oracles, "write_json", Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
    with ThreadPoolExecutor(1) as executor:
        assert isinstance(executor.submit(oracle.create_trial, "worker").exception(), OSError)
    with pytest.raises(OSError, match="No space"):
        oracle.is_finished()


@pytest.mark.parametrize(("state", "expected"), [('{"format_version": 99}', "Upgrade"), ('{"form', "damaged")])
def test_newer_or_corrupt_search_is_rejected(tmp_path, state, expected):
    (tmp_path / "oracle.json").write_text(state)
    with pytest.raises(StorageError, match=expected):
        oracles.check_format_version(tmp_path)
