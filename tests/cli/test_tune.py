"""`keras-nli tune` in one process."""

import html
import io
import json
import runpy
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pandas as pd
import pytest
import tensorflow as tf
from rich.console import Console

import keras_nli
from keras_nli.tuning import Search, tuner
from keras_nli.utils import console

STORED_SEARCH = Path(__file__).parents[1] / "fixtures" / "search-1"


def write_inputs(directory, sample, vector_file):
    """Write the data files, and return a `tune` command that uses them."""
    sample.train[:64].to_csv(directory / "pairs.csv", index=False)
    sample.validation.to_csv(directory / "validation.csv", index=False)
    command = ["tune", "sum_of_words", "--from-scratch", "--vectors", vector_file, "--set", "units=8"]
    command += ["--data", directory / "pairs.csv", "--validation", directory / "validation.csv"]
    return [*command, "--out", directory / "out"]


def read_results(directory):
    return pd.read_csv(directory / "trials.csv").set_index("trial"), json.loads(
        (directory / "metrics.json").read_text()
    )


@pytest.fixture(scope="module")
def search(run_cli, sample, vector_file, tmp_path_factory):
    """Three trials: the second runs out of memory, and the third is interrupted and then resumed on a terminal."""
    directory, fit_best, started_trials = tmp_path_factory.mktemp("search"), tuner.fit_best, []
    command = [*write_inputs(directory, sample, vector_file), "--trials", 3, "--epochs", 2, "--no-report-text"]

    def fit_with_faults(*args, checkpoint_path, **kwargs):
        started_trials.append(checkpoint_path.parent.name)
        if len(started_trials) == 2:
            raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")
        if len(started_trials) == 3:
            raise KeyboardInterrupt
        return fit_best(*args, checkpoint_path=checkpoint_path, **kwargs)

    terminal = Console(force_terminal=True, record=True, stderr=True, width=200)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(tuner, "fit_best", fit_with_faults)
        interrupted = run_cli(*command)
        monkeypatch.setattr(console, "stderr_console", terminal)
        resumed = run_cli(*command, "--resume")
    assert resumed.status == 0, resumed.stderr
    trials, metrics = read_results(directory / "out")
    return SimpleNamespace(
        command=command,
        directory=directory / "out",
        interrupted=interrupted,
        resumed=resumed,
        terminal_text=terminal.export_text(),
        started_trials=started_trials,
        trials=trials,
        metrics=metrics,
        report=html.unescape((directory / "out/report.html").read_text(encoding="utf-8")),
    )


def test_out_of_memory_fails_only_its_trial(search):
    assert "Trial 1 failed. Out of memory." in search.interrupted.stderr
    assert search.trials.status.sort_index().tolist() == ["completed", "failed", "completed"]


def test_interrupt_suggests_resume(search):
    assert search.interrupted.status == 130 and "--resume" in search.interrupted.stderr


def test_resume_repeats_only_interrupted_trial(search):
    assert search.started_trials == ["trial_0", "trial_1", "trial_2", "trial_2"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", "--resume"),
        ("--resume --data pairs.csv", "training data"),
        ("--resume --search dropout=0.1,0.2", "changed: search space."),
    ],
)
def test_tune_does_not_overwrite_different_search(search, run_cli, working_directory, arguments, expected):
    status, _, stderr = run_cli(*search.command, *arguments.split())
    assert status == 2 and expected in stderr


def test_terminal_shows_live_leaderboard(search):
    assert "2 of 3 trials finished" in search.terminal_text


def test_summary_reports_accuracy_of_defaults(search):
    assert search.metrics["defaults"]["validation"] == pytest.approx(search.trials.val_accuracy[0])
    assert f"Validation accuracy of the defaults:   {search.trials.val_accuracy[0]:.1%}" in search.resumed.stdout


def test_best_trial_has_highest_accuracy_for_balanced_classes(search):
    assert search.metrics["objective"] == "val_accuracy"
    assert search.metrics["best_trial"] == search.trials.val_accuracy.sort_index().idxmax()


def test_saved_model_reproduces_scores_of_best_trial(search, sample):
    expected = search.trials.loc[search.metrics["best_trial"], ["val_loss", "val_accuracy"]].tolist()
    assert keras_nli.load(search.directory).evaluate(sample.validation, verbose=0) == pytest.approx(expected, abs=1e-6)


def test_tune_exports_saved_model(search):
    assert (search.directory / "saved_model/saved_model.pb").exists()


def test_report_includes_search_plots(search):
    assert "accuracy over time" in search.report and "accuracy by hyperparameter" in search.report


def test_no_report_text_omits_sentences(search, sample):
    assert "<th>Confidence</th>" in search.report
    assert not [text for text in [*sample.validation.premise, *sample.validation.hypothesis] if text in search.report]


def test_worker_config_reproduces_identity_of_chief(run_cli, sample, vector_file, tmp_path, monkeypatch):
    """The test pairs overlap the training pairs, so the worker must drop the same ones."""
    identities, run_mock = [], Mock(side_effect=KeyboardInterrupt)
    monkeypatch.setattr(
        Search, "run", lambda search, *args, **kwargs: identities.append(search._identity) or run_mock(**kwargs)
    )
    monkeypatch.setattr(Search, "join", lambda search, *args: identities.append(search._identity))
    sample.train[60:70].to_csv(tmp_path / "test.csv", index=False)
    arguments = ["--test", tmp_path / "test.csv", "--search", "l2=1e-6..1e-3", "--seed", 3, "--algorithm", "random"]
    run_cli(*write_inputs(tmp_path, sample, vector_file), *arguments, "--epochs", 2, "--workers", 2)
    spec = run_mock.call_args.kwargs["workers"]
    message = {"address": "127.0.0.1:0", "worker_name": "worker", "config": spec.config}
    monkeypatch.setattr("sys.stdin", io.StringIO(json.dumps(message)))
    runpy.run_module(spec.module, run_name="__main__")
    chief_identity, worker_identity = identities
    assert worker_identity == chief_identity


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "trial_count"), [("random", 3), ("hyperband", 8)])
def test_retrain_command_reproduces_best_trial(run_cli, sample, vector_file, tmp_path, algorithm, trial_count):
    # The default learning rate is too low to be the best in three epochs.
    arguments = ["--search", "learning_rate=0.003..0.03", "--set", "optimizer=adam", "--epochs", 3]
    command = write_inputs(tmp_path, sample, vector_file)
    assert run_cli(*command, "--algorithm", algorithm, "--trials", trial_count, *arguments)[0] == 0
    _, expected = read_results(tmp_path / "out")
    assert expected["best_trial"] != 0
    assert run_cli(*shlex.split((tmp_path / "out/retrain.sh").read_text())[1:])[0] == 0
    actual = json.loads((tmp_path / "out-retrained/metrics.json").read_text())
    assert actual["history"]["val_loss"] == pytest.approx(expected["history"]["val_loss"], abs=1e-6)
    assert actual["validation"]["accuracy"] == expected["validation"]["accuracy"]


def test_search_of_format_version_1_resumes(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED_SEARCH, tmp_path / "stored"))
    status, _, stderr = run_cli(*shlex.split(Path("command.txt").read_text())[1:], "--resume")
    assert status == 0, stderr
    trials, metrics = read_results(Path("out"))
    expected = [json.loads(path.read_text())["score"] for path in sorted(STORED_SEARCH.glob("out/search/*/trial.json"))]
    assert trials.val_accuracy.sort_index().tolist() == pytest.approx(expected)
    assert metrics["validation"]["accuracy"] == pytest.approx(max(expected))
