import html
import json
import sys
from types import SimpleNamespace

import pytest

import keras_nli
from keras_nli.utils import console
from keras_nli.zoo import registry

CUSTOM_ARCHITECTURE = """
from keras_nli import layers, zoo

@zoo.register
def pooled(premise, hypothesis, units=2):
    sides = [layers.Pooling()(side.vectors, side.mask) for side in (premise, hypothesis)]
    return layers.HeuristicMatching(units=units)(*sides)
"""


@pytest.fixture(scope="module")
def fine_tuning_run(run_cli, input_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("fine_tuning_run")
    command = ["train", input_directory / "model.keras", "--data", "sample", "--out", directory, "--no-report-text"]
    result = run_cli(*command, "--epochs", 1)
    assert result.status == 0, result.stderr
    return SimpleNamespace(command=command, directory=directory, result=result)


def test_train_writes_output_files(fine_tuning_run):
    file_names = {path.name for path in fine_tuning_run.directory.iterdir()}
    assert {"model.keras", "saved_model", "metrics.json", "report.html"} <= file_names


def test_train_logs_progress_to_stderr(fine_tuning_run):
    assert "Epoch 1" in fine_tuning_run.result.stderr and "Epoch" not in fine_tuning_run.result.stdout


def test_train_reports_accuracies_that_evaluate_reproduces(fine_tuning_run, input_directory, run_cli):
    metrics = json.loads((fine_tuning_run.directory / "metrics.json").read_text())
    for suffix, model_path, expected in [
        ("before:", input_directory / "model.keras", metrics["accuracy_before"]),
        ("after: ", fine_tuning_run.directory, metrics["test"]["accuracy"]),
    ]:
        stdout = run_cli("evaluate", model_path, "--data", input_directory / "pairs.csv", "--json")[1]
        assert json.loads(stdout)["accuracy"] == expected
        assert f"Test accuracy {suffix} {expected:.1%}" in fine_tuning_run.result.stdout


def test_train_adapts_vocabulary(fine_tuning_run):
    assert "nadia" in keras_nli.load(fine_tuning_run.directory).tokenizer.vocabulary.words


def test_train_no_report_text_omits_sentences(fine_tuning_run, sample):
    report = html.unescape((fine_tuning_run.directory / "report.html").read_text(encoding="utf-8"))
    assert "<th>Confidence</th>" in report
    assert not [text for text in [*sample.test.premise, *sample.test.hypothesis] if text in report]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", "--resume"),
        ("--resume --seed 1", "changed: seed"),
        ("--resume --set batch_size=8", "changed: batch_size"),
        ("--resume --data pairs.csv", "training data"),
    ],
)
def test_train_does_not_overwrite_different_run(fine_tuning_run, run_cli, working_directory, arguments, expected):
    model_bytes = (fine_tuning_run.directory / "model.keras").read_bytes()
    status, _, stderr = run_cli(*fine_tuning_run.command, *arguments.split())
    assert status == 2 and expected in stderr
    assert (fine_tuning_run.directory / "model.keras").read_bytes() == model_bytes


@pytest.fixture(scope="module")
def custom_training_run(run_cli, input_directory, tmp_path_factory):
    """An imported architecture, trained from scratch on custom labels, with a terminal as stderr."""
    module_path, directory = tmp_path_factory.mktemp("module") / "pooled_model.py", tmp_path_factory.mktemp("run")
    module_path.write_text(CUSTOM_ARCHITECTURE)
    arguments = ["--from-scratch", "--vectors", input_directory / "vectors.txt", "--import", module_path, "--epochs", 1]
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(registry, "_entries", dict(registry._entries))
        monkeypatch.setattr(sys, "path", list(sys.path))
        monkeypatch.setenv("TTY_COMPATIBLE", "1")
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.setattr(console.stderr_console, "is_interactive", True)
        result = run_cli("train", "pooled", "--data", input_directory / "custom.csv", "--out", directory, *arguments)
    assert result.status == 0, result.stderr
    return SimpleNamespace(directory=directory, result=result)


@pytest.mark.slow
def test_train_exports_imported_architecture(custom_training_run):
    assert (custom_training_run.directory / "saved_model/saved_model.pb").is_file()


@pytest.mark.slow
def test_train_infers_labels_from_data(custom_training_run):
    assert keras_nli.load(custom_training_run.directory).labels == ("no", "yes")


@pytest.mark.slow
def test_train_from_scratch_prints_no_baseline(custom_training_run):
    assert (
        "Validation accuracy: " in custom_training_run.result.stdout
        and "before" not in custom_training_run.result.stdout
    )


@pytest.mark.slow
def test_train_shows_progress_bar_on_terminal(custom_training_run):
    assert "━" in custom_training_run.result.stderr and "3/3" in custom_training_run.result.stderr
