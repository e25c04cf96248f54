import logging
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def corpora_directory():
    """The directory of real corpora. Tests that use this fixture are skipped without one."""
    if "KERAS_NLI_TEST_DATA" not in os.environ:
        pytest.skip("set KERAS_NLI_TEST_DATA to a directory of corpora")
    return Path(os.environ["KERAS_NLI_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def transformer_extra():
    from keras_nli.transformer import extra

    if not extra.is_installed():
        pytest.skip("requires the transformer extra")


@pytest.fixture(scope="session")
def sample():
    """The packaged corpus: 240 training, 60 validation and 90 test pairs."""
    from keras_nli import data

    return data.load("sample")


@pytest.fixture(scope="session")
def vector_file(tmp_path_factory, sample):
    """GloVe text: the sample's 300 most frequent words, each with a random 8-dimensional vector."""
    counts = Counter(re.findall("[a-z]+", " ".join([*sample.train.premise, *sample.train.hypothesis]).lower()))
    rows = np.random.RandomState(0).standard_normal((300, 8))
    lines = [
        " ".join([word, *(f"{number:.4f}" for number in row)])
        for (word, _), row in zip(counts.most_common(300), rows, strict=True)
    ]
    path = tmp_path_factory.mktemp("vectors") / "vectors.txt"
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.fixture(scope="session")
def create_tiny_model(vector_file):
    """A function that creates a model with seeded random weights and 8 units. "sum_of_words" traces fastest."""
    import keras

    from keras_nli import zoo

    def create_model(name="esim_bilinear", seed=0, **settings):
        keras.utils.set_random_seed(seed)
        return zoo.get(name, **{"pretrained": False, "vectors": vector_file, "units": 8} | settings)

    return create_model


@pytest.fixture(scope="session")
def fitted_model(create_tiny_model, sample):
    """A tiny esim_bilinear fitted on the sample. Tests that modify the model must load `fitted_model_path`."""
    model = create_tiny_model(learning_rate=0.02, dropout=0.1).adapt(sample.train)
    model.fit(sample.train, epochs=12, verbose=0, seed=0)
    return model


@pytest.fixture(scope="session")
def fitted_model_path(tmp_path_factory, fitted_model):
    path = tmp_path_factory.mktemp("fitted") / "model.keras"
    fitted_model.save(path)
    return path


@pytest.fixture
def run_cli(capsys):
    """A function that runs `keras-nli` in this process, and returns (exit status, standard output, standard error)."""
    from keras_nli.cli import main

    logger = logging.getLogger("keras_nli")
    logger_state = logger.handlers, logger.propagate, logger.level

    def run_command(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exception_info:
            main(list(map(str, arguments)))
        return exception_info.value.code, *capsys.readouterr()

    yield run_command
    logger.handlers, logger.propagate = logger_state[:2]
    logger.setLevel(logger_state[2])


@pytest.fixture(scope="session")
def run_python():
    """A function that runs Python in a subprocess, which must succeed. Keywords are environment variables."""

    def run_subprocess(*arguments, **variables):
        environment = {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}
        command = [sys.executable, *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, env=environment | variables, check=False)
        assert result.returncode == 0, result.stderr[-3000:]
        return result

    return run_subprocess
