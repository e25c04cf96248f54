"""What a new process imports and logs. `benchmarks/startup.py` measures its duration."""

import json

import pytest

from keras_nli import zoo
from keras_nli.cli import app, catalog

HEAVY_MODULES = {"tensorflow", "keras", "pandas", "sklearn", "scipy", "matplotlib", "numpy"}
# Runs each argument as a command, and prints the imported modules to stderr.
COMMAND_SCRIPT = """
import sys
from keras_nli.cli import main
for command in sys.argv[1:]:
    try:
        main(command.split())
    except SystemExit as system_exit:
        assert not system_exit.code, command
print(*sys.modules, file=sys.stderr)
"""
PREDICTION_SCRIPT = """
import gc
frozen_count = gc.get_freeze_count()
from keras_nli import zoo
model = zoo.get("lstm")
model.classify("A dog runs.", "It moves.")
model.predict([("A dog runs.", "It moves.")])
assert gc.isenabled() and gc.get_freeze_count() <= frozen_count
"""


def test_list_and_help_import_no_heavy_module(run_python):
    help_commands = [f"{command.name} --help" for command in app.registered_commands]
    result = run_python("-c", COMMAND_SCRIPT, "list", "list esim", "--version", "--help", *help_commands)
    assert "esim_bilinear" in result.stdout and "learning_rate" in result.stdout
    assert not HEAVY_MODULES & set(result.stderr.split())


@pytest.mark.slow
def test_predict_imports_no_optional_dependency_of_keras(run_python):
    imported_modules = set(run_python("-c", COMMAND_SCRIPT, "predict sum_of_words man person").stderr.split())
    assert "keras" in imported_modules and not {"jax", "matplotlib", "sklearn"} & imported_modules


def test_stored_catalog_equals_registry():
    stored_catalog = json.loads(catalog.CATALOG_PATH.read_bytes())
    expected_catalog = {
        name: description
        for name, description in catalog.build_catalog().items()
        if zoo.entry(name).builder.__module__.startswith("keras_nli.")  # other tests register entries
    }
    assert stored_catalog == expected_catalog, "regenerate it: python -m keras_nli.cli.catalog"


@pytest.mark.slow
def test_list_includes_entries_of_imported_module(run_python, tmp_path):
    (tmp_path / "custom.py").write_text("from keras_nli import zoo\nzoo.register(lambda a, b: a, name='my_entry')")
    output = run_python("-m", "keras_nli", "list", "--import", tmp_path / "custom.py").stdout
    assert "my_entry" in output and "esim_bilinear" in output


@pytest.mark.slow
def test_prediction_script_logs_nothing(run_python):
    assert run_python("-c", PREDICTION_SCRIPT).stderr == ""


@pytest.mark.slow
def test_prediction_script_logs_nothing_after_its_own_tensorflow_import(run_python):
    script = f"import sys, tensorflow; print('imported', file=sys.stderr)\n{PREDICTION_SCRIPT}"
    assert run_python("-c", script).stderr.endswith("imported\n")
