import io
import logging
import shutil
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import pytest

from keras_nli.cli import main


class CommandResult(NamedTuple):
    status: int
    stdout: str
    stderr: str


@pytest.fixture(scope="session")
def run_cli():
    """Run `keras-nli` in this process. Overrides the function-scoped `run_cli` for use in module fixtures."""

    def run_command(*arguments, stdout=None):
        logger, stdout, stderr = logging.getLogger("keras_nli"), stdout or io.StringIO(), io.StringIO()
        handlers, propagate, level = logger.handlers, logger.propagate, logger.level
        try:
            with redirect_stdout(stdout), redirect_stderr(stderr), pytest.raises(SystemExit) as raised:
                main(list(map(str, arguments)))
        finally:
            logger.handlers, logger.propagate = handlers, propagate
            logger.setLevel(level)
        stdout.seek(0)
        return CommandResult(raised.value.code, stdout.read(), stderr.getvalue())

    return run_command


@pytest.fixture(scope="session")
def input_directory(tmp_path_factory, create_tiny_model, sample, vector_file):
    """A small model, word vectors, and the sample's test pairs with several kinds of labels."""
    directory = tmp_path_factory.mktemp("inputs")
    sample.test.to_csv(directory / "pairs.csv", index=False)
    sample.test.assign(label=["yes", "no"] * 45).to_csv(directory / "custom.csv", index=False)
    sample.test.assign(label=[0, 1, 2] * 30).to_csv(directory / "numbers.csv", index=False)
    sample.test.assign(label=["neutral"] * 89 + ["nuetral"]).to_csv(directory / "typo.csv", index=False)
    create_tiny_model("sum_of_words").save(directory / "model.keras")
    shutil.copy(vector_file, directory / "vectors.txt")
    return directory


@pytest.fixture
def working_directory(input_directory, tmp_path, monkeypatch):
    """A copy of `input_directory`, as the current directory and the home directory."""
    shutil.copytree(input_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path
