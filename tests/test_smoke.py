"""End-to-end smoke tests of the dependencies. CI runs these with every requirement at its lower bound."""

import ast
import importlib
import io
import json
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer

import keras_nli
from keras_nli import InputError, data
from keras_nli.cli import app

pytestmark = pytest.mark.slow


def test_every_name_imported_from_an_installed_library_exists():
    """Includes the imports inside functions, which importing the package does not execute."""
    imported_names = set()
    for path in Path(keras_nli.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                imported_names |= {(alias.name, None) for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported_names |= {(node.module, alias.name) for alias in node.names}
    assert ("numpy", None) in imported_names
    importlib.import_module("tensorflow")
    for module_name, name in sorted(imported_names, key=str):
        library = module_name.partition(".")[0]
        if library != "keras_nli" and find_spec(library):
            module = importlib.import_module(module_name)
            assert name is None or hasattr(module, name) or find_spec(f"{module_name}.{name}"), (module_name, name)


@pytest.mark.parametrize("command", typer.main.get_command(app).commands)
def test_command_prints_help(run_cli, command):
    status, stdout, _ = run_cli(command, "--help")
    assert status == 0 and command in stdout


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "xlsx", "parquet"])
def test_pairs_round_trip(sample, tmp_path, suffix):
    data.write_chunks([sample.test], tmp_path / f"pairs.{suffix}")
    assert data.read(tmp_path / f"pairs.{suffix}").values.tolist() == sample.test.values.tolist()


def test_malformed_xml_raises_input_error(tmp_path):
    (tmp_path / "pairs.xml").write_text('<?xml version="1.0"?><corpus><pair><t>A.</t><h>B.</h></pair>')
    with pytest.raises(InputError, match=r"pairs\.xml"):
        data.read(tmp_path / "pairs.xml")


def test_onnx_export_of_tuned_model_matches_keras_predictions(run_cli, vector_file, tmp_path):
    def run_command(*arguments):
        status, stdout, stderr = run_cli(*arguments)
        assert status == 0, stderr
        return stdout

    run_directory, onnx_path = tmp_path / "run", tmp_path / "model.onnx"
    arguments = ["--from-scratch", "--vectors", vector_file, "--set", "units=8", "--epochs", 1, "--trials", 1]
    run_command("tune", "sum_of_words", "--data", "sample", "--out", run_directory, *arguments)
    assert json.loads((run_directory / "metrics.json").read_text())["trials"] == {"completed": 1}
    assert "<svg" in (run_directory / "report.html").read_text(encoding="utf-8")

    run_command("export", run_directory, "--out", onnx_path)
    expected, actual = (
        pd.read_csv(io.StringIO(run_command("predict", model, "--data", "sample"))).filter(regex="^p_")
        for model in (run_directory, onnx_path)
    )
    assert expected.shape == (90, 3)
    np.testing.assert_allclose(actual, expected, atol=1e-4)
