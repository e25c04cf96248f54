"""The command line's handling of warnings, inherited environment variables and console encodings."""

import io
import json
import os
import warnings

import pytest

import keras_nli
from keras_nli import DataWarning, InputError, data

PAIR = "It rains.", "It is wet."


@pytest.fixture
def run_with_warnings(run_cli, monkeypatch):
    """Run a command whose data reader issues `issued_warnings` and then fails. Return the lines of stderr."""

    def run_command(*issued_warnings):
        def resolve_data(*args, **kwargs):
            for warning in issued_warnings:
                warnings.warn(warning, stacklevel=1)
            raise InputError("No data.")

        monkeypatch.setattr(data, "resolve", resolve_data)
        _, stdout, stderr = run_cli("train", "sum_of_words", "--data", "pairs.csv", "--out", "run")
        assert stdout == ""
        return stderr.splitlines()

    return run_command


@pytest.mark.parametrize("inherited_action", ["default", "ignore", "error"])
def test_repeated_data_warning_is_printed_every_time(run_with_warnings, inherited_action):
    with warnings.catch_warnings(action=inherited_action):
        lines = run_with_warnings(*[DataWarning("Dropped 2 rows.")] * 2)
    assert lines == ["Warning: Dropped 2 rows.", "Warning: Dropped 2 rows.", "Error: No data."]


def test_data_warning_is_one_line_without_control_characters(run_with_warnings):
    lines = run_with_warnings(DataWarning("Dropped [red]\x1b[2J\n" + "x" * 200))
    assert lines == ["Warning: Dropped [red]\\x1b[2J " + "x" * 200, "Error: No data."]


def test_other_warning_categories_reach_the_default_handler(run_with_warnings):
    with pytest.warns(FutureWarning, match="Deprecated"):
        assert run_with_warnings(FutureWarning("Deprecated.")) == ["Error: No data."]


def test_command_overrides_keras_backend_variable(run_cli, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    run_cli("--version")
    assert os.environ["KERAS_BACKEND"] == "tensorflow"


@pytest.fixture(scope="module")
def subprocess_prediction(run_python, input_directory, tmp_path_factory):
    """`predict --json` in a new process, for which other Keras backends are configured."""
    keras_home = tmp_path_factory.mktemp("keras_home")
    (keras_home / "keras.json").write_text(json.dumps({"backend": "jax"}))
    arguments = ["predict", input_directory / "model.keras", *PAIR, "--json"]
    return run_python("-m", "keras_nli", *arguments, KERAS_BACKEND="torch", KERAS_HOME=str(keras_home))


@pytest.mark.slow
def test_command_selects_tensorflow_regardless_of_configured_backend(subprocess_prediction, input_directory):
    expected = keras_nli.load(input_directory / "model.keras").classify(*PAIR)
    actual = json.loads(subprocess_prediction.stdout)
    assert actual == {"label": expected.label, "probabilities": pytest.approx(expected.probabilities)}


@pytest.mark.slow
def test_tensorflow_startup_messages_are_suppressed(subprocess_prediction):
    assert subprocess_prediction.stderr == ""


@pytest.fixture(params=["cp1252", "ascii"])
def run_with_legacy_encoding(request, run_cli):
    """Run a command, which must succeed, with a stdout that is not UTF-8. Return the decoded output."""

    def run_command(*arguments):
        stdout = io.TextIOWrapper(io.BytesIO(), encoding=request.param, write_through=True)
        result = run_cli(*arguments, stdout=stdout)
        assert result.status == 0, result.stderr
        return result.stdout

    return run_command


@pytest.fixture(scope="module")
def attention_model(create_tiny_model):
    return create_tiny_model("decomposable")


@pytest.fixture
def loaded_model_file(attention_model, monkeypatch):
    """A path for which `load` returns `attention_model`, so that it is traced only once."""
    monkeypatch.setattr("keras_nli.model.load", lambda path: attention_model)
    return "model.keras"


def test_evaluate_prints_confusion_matrix_in_legacy_encoding(run_with_legacy_encoding, loaded_model_file):
    output = run_with_legacy_encoding("evaluate", loaded_model_file, "--data", "sample")
    assert "Gold" in output and "Predicted" in output and "\\u" not in output


def test_predict_escapes_text_in_legacy_encoding(run_with_legacy_encoding, loaded_model_file):
    output = run_with_legacy_encoding("predict", loaded_model_file, "A cat sleeps.", "The 猫 is awake.", "--explain")
    assert "#" in output and "\\u732b" in output
