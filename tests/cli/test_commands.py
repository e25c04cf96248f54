"""`--help`, `--version`, and the commands `list`, `predict`, `evaluate` and `distill`."""

import html
import json
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import keras_nli
from keras_nli import data, zoo
from keras_nli.training.distillation import run as distillation_run

ROWS = {"id": ["007", "2", "3"], "premise": ["=1+1", "n/a", "a, b"], "hypothesis": ["x", "y", "@y"]}


def test_help_does_not_import_heavy_dependencies(run_python):
    result = run_python("-X", "importtime", "-m", "keras_nli", "--help")
    imported_modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported_modules and not imported_modules & {"tensorflow", "keras", "pandas", "numpy"}


def test_every_command_module_is_registered(run_cli):
    names = [path.stem for path in Path(keras_nli.cli.commands.__file__).parent.glob("[!_]*.py")]
    assert "train" in names
    assert {command.name.replace("-", "_") for command in keras_nli.cli.app.registered_commands} == set(names)


def test_version_option_prints_version(run_cli):
    assert run_cli("--version") == (0, f"keras-nli {keras_nli.__version__}\n", "")


def test_list_filters_names_by_pattern(run_cli):
    status, stdout, _ = run_cli("list", "esim*")
    assert status == 0 and "esim_concat" in stdout and "ebim" not in stdout and "units" not in stdout


def test_list_prints_hyperparameters_for_exact_name(run_cli):
    assert str(zoo.entry("ebim").hyperparameters["learning_rate"]) in run_cli("list", "ebim")[1]


@pytest.fixture(scope="module")
def predicted_rows(run_cli, input_directory, tmp_path_factory):
    input_path, output_path = (tmp_path_factory.mktemp("predict") / name for name in ("input.csv", "output.csv"))
    pd.DataFrame(ROWS | {"prediction": "existing"}).to_csv(input_path, index=False)
    assert run_cli("predict", input_directory / "model.keras", "--data", input_path, "--out", output_path)[:2] == (
        0,
        "",
    )
    return pd.read_csv(output_path, dtype=str, keep_default_na=False)


def test_predict_preserves_input_columns(predicted_rows):
    assert predicted_rows.id.tolist() == ROWS["id"]
    assert predicted_rows.prediction.tolist() == ["existing"] * 3


def test_predict_escapes_spreadsheet_formulas(predicted_rows):
    assert predicted_rows.premise.tolist() == ["'=1+1", "n/a", "a, b"]


def test_predict_appends_model_predictions(predicted_rows, input_directory):
    model = keras_nli.load(input_directory / "model.keras")
    expected = model.predict(data.as_pairs(pd.DataFrame(ROWS)))
    np.testing.assert_allclose(predicted_rows.filter(like="new_p_").astype(float), expected, atol=1e-6)
    assert predicted_rows.new_prediction.tolist() == [model.labels[index] for index in expected.argmax(axis=1)]


def test_predict_validates_header_before_loading_model(run_cli, working_directory):
    Path("other.csv").write_text("left,right\na,b\n")
    error = run_cli("predict", "absent.keras", "--data", "other.csv")[2]
    assert "premise" in error and "absent.keras" not in error


def test_evaluate_no_report_text_omits_sentences(run_cli, working_directory, sample):
    assert (
        run_cli("evaluate", "model.keras", "--data", "pairs.csv", "--report", "report.html", "--no-report-text")[0] == 0
    )
    report = html.unescape(Path("report.html").read_text(encoding="utf-8"))
    assert "<th>Confidence</th>" in report
    assert not [text for text in [*sample.test.premise, *sample.test.hypothesis] if text in report]


def test_distill_forwards_no_report_text(run_cli, working_directory, monkeypatch):
    distill = Mock(side_effect=KeyboardInterrupt)
    monkeypatch.setattr(distillation_run, "distill", distill)
    run_cli(
        "distill", "model.keras", "--teacher", "model.keras", "--data", "pairs.csv", "--out", "run", "--no-report-text"
    )
    assert distill.call_args.kwargs["report_text"] is False


@pytest.mark.slow
def test_distill_no_report_text_omits_sentences(run_cli, working_directory, sample):
    arguments = ["--teacher", "model.keras", "--data", "pairs.csv", "--more-pairs", 0, "--epochs", 1, "--out", "run"]
    status, _, stderr = run_cli("distill", "model.keras", *arguments, "--no-report-text")
    assert status == 0, stderr
    assert json.loads(Path("run/metrics.json").read_text())["validation"]["accuracy"] < 1  # so errors are listed
    report = html.unescape(Path("run/report.html").read_text(encoding="utf-8"))
    assert not [text for text in [*sample.test.premise, *sample.test.hypothesis] if text in report]
