"""A chief and its workers, as processes on loopback."""

import json
import os
import re
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest

import keras_nli
from keras_nli import ConfigurationError
from keras_nli.tuning import cluster

ADDRESS_PATTERN = re.compile(r"listens on (127\.0\.0\.1:\d+)")


@pytest.fixture
def start_tune(sample, vector_file, tmp_path):
    """Start `keras-nli tune` with its output in a log file. The process is killed at teardown."""
    sample.train[:64].to_csv(tmp_path / "pairs.csv", index=False)
    sample.validation.to_csv(tmp_path / "validation.csv", index=False)
    command = [sys.executable, "-m", "keras_nli", "tune", "sum_of_words", "--from-scratch", "--vectors", vector_file]
    command += ["--data", tmp_path / "pairs.csv", "--validation", tmp_path / "validation.csv"]
    command += ["--set", "units=8", "--epochs", 2, "--out", tmp_path / "out"]
    processes = []

    def start_process(log_name, *arguments):
        with (tmp_path / log_name).open("w") as log_file:
            processes.append(subprocess.Popen(list(map(str, [*command, *arguments])), stdout=log_file, stderr=log_file))
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()
        process.wait()


def wait_until(get_result, chief):
    while not (result := get_result()):
        assert chief.poll() is None
        time.sleep(0.05)
    return result


def list_running_sampled_trials(output_directory):
    """Return the worker name and the trial id of each running trial after the default one."""
    state_path = output_directory / "search/oracle.json"
    trial_ids = json.loads(state_path.read_text())["ongoing_trials"] if state_path.exists() else {}
    return [(worker_name, int(trial_id)) for worker_name, trial_id in trial_ids.items() if int(trial_id) > 0]


@pytest.mark.slow
def test_killed_worker_fails_only_its_trial_and_late_worker_exits_cleanly(start_tune, sample, tmp_path):
    output_directory, log_path = tmp_path / "out", tmp_path / "chief.log"
    chief = start_tune(log_path.name, "--workers", 2, "--trials", 5)
    worker_name, trial_id = wait_until(lambda: list_running_sampled_trials(output_directory), chief)[0]
    os.kill(int(re.search(rf"Started {worker_name} as process (\d+)", log_path.read_text())[1]), signal.SIGKILL)
    assert chief.wait(900) == 0, log_path.read_text()

    trials = pd.read_csv(output_directory / "trials.csv")
    assert trials.trial[trials.status == "failed"].tolist() == [trial_id]
    assert (trials.status == "completed").sum() == 4
    scores = keras_nli.load(output_directory / "model.keras").evaluate(sample.validation, verbose=0)
    assert scores == pytest.approx([trials.val_loss[0], trials.val_accuracy[0]], abs=1e-6)

    assert start_tune("late.log", "--join", ADDRESS_PATTERN.search(log_path.read_text())[1]).wait(900) == 0
    assert "The search has finished." in (tmp_path / "late.log").read_text()


@pytest.mark.slow
def test_search_with_remote_worker_resumes_after_chief_is_killed(start_tune, tmp_path):
    output_directory, log_path = tmp_path / "out", tmp_path / "chief.log"
    chief = start_tune(log_path.name, "--listen", 0, "--minutes", 60, "--algorithm", "random")
    address = wait_until(lambda: ADDRESS_PATTERN.search(log_path.read_text()), chief)[1]
    remote_worker = start_tune("worker.log", "--join", address, "--algorithm", "random")

    def has_remote_outcome():
        outcomes = [json.loads(path.read_text()) for path in output_directory.glob("search/*/outcome.json")]
        return any(outcome["worker"] not in log_path.read_text() for outcome in outcomes)

    wait_until(has_remote_outcome, chief)
    chief.kill()
    assert remote_worker.wait(900) == 2 and "is unreachable" in (tmp_path / "worker.log").read_text()

    trial_count = len(list(output_directory.glob("search/*/trial.json")))
    resumed_chief = start_tune("resumed.log", "--trials", trial_count, "--algorithm", "random", "--resume")
    assert resumed_chief.wait(900) == 0, (tmp_path / "resumed.log").read_text()
    assert pd.read_csv(output_directory / "trials.csv").status.tolist() == ["completed"] * trial_count


@pytest.mark.parametrize("address", ["8470", ":8470"])
def test_address_host_defaults_to_loopback(address):
    assert cluster.parse_address(address) == ("127.0.0.1", 8470)


def test_address_with_invalid_port_is_rejected():
    with pytest.raises(ConfigurationError, match="HOST:PORT"):
        cluster.parse_address("127.0.0.1:70000")
