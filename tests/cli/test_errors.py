"""The messages and exit statuses for invalid input and exhausted resources."""

import errno
import os
from unittest.mock import Mock

import pytest
import tensorflow as tf

TRAIN_COMMAND = "train model.keras --out run --data"
TUNE_COMMAND = "tune sum_of_words --from-scratch --vectors vectors.txt --data pairs.csv --out run"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("list esmi", "Did you mean"),
        ("list --import absent", "--import absent"),
        ("list --import absent/json.py", "no such file"),
        ("predict esim_bilnear a b", "Did you mean 'esim_bilinear'"),
        ("predict ebim a b", "--from-scratch"),
        ("predict absent.keras a b", "absent.keras"),
        ("predict pairs.csv a b", ".keras"),
        ("predict model.keras a", "a premise and a hypothesis"),
        ("predict model.keras --data pairs.csv --out pairs.csv", "overwrite the input"),
        ("predict model.keras --data=~/pairs.csv --out pairs.csv", "overwrite the input"),
        ("evaluate model.keras --data absent.csv", "absent.csv"),
        ("evaluate model.keras --data \x1b[2J.csv", r"\x1b[2J.csv"),
        ("evaluate model.keras --data custom.csv", "labels="),
        ("evaluate model.keras --data typo.csv", "'nuetral'"),
        ("evaluate model.keras --data pairs.csv --report pairs.csv", "extension .html"),
        ("export model.keras --out model.keras --format onnx", ".onnx"),
        ("export model.keras --out .", "SavedModel"),
        ("export model.keras --out pairs.csv/serving", "pairs.csv"),
        (f"{TRAIN_COMMAND} typo.csv", "typo.csv, row 91"),
        (f"{TRAIN_COMMAND} numbers.csv", "--label-names 0=entailment"),
        (f"{TRAIN_COMMAND} pairs.csv --validation custom.csv", "also in `validation`"),
        (f"{TRAIN_COMMAND} pairs.csv --test custom.csv", "custom.csv, row 2"),
        (f"{TRAIN_COMMAND} pairs.csv --set units", "KEY=VALUE"),
        (f"{TRAIN_COMMAND} pairs.csv --set learning_rat=1", "Did you mean 'learning_rate'"),
        (f"{TRAIN_COMMAND} pairs.csv --set max_tokens=3", "tokens"),
        (f"{TRAIN_COMMAND} pairs.csv --from-scratch", "require a zoo name"),
        ("train lstm --data pairs.csv --out run --set labels=a", "labels is not a hyperparameter"),
        ("train lstm --data pairs.csv --out run --from-scratch --vectors pairs.csv", "vectors"),
        (f"{TUNE_COMMAND} --set space=a", "space is not a hyperparameter"),
        (f"{TUNE_COMMAND} --set seed=1", "seed is not a hyperparameter"),
        (f"{TUNE_COMMAND} --search dropout=0.5..0.1", "0.5"),
        (f"{TUNE_COMMAND} --listen 127.0.0.1:port", "HOST:PORT"),
        (f"{TUNE_COMMAND} --join 127.0.0.1:1", "contains no search"),
    ],
)
def test_invalid_input_prints_one_message_and_exits_with_status_2(run_cli, working_directory, arguments, expected):
    status, stdout, stderr = run_cli(*arguments.split())
    assert (status, stdout) == (2, "")
    assert expected in stderr.splitlines()[-1] and stderr.count("Error: ") == 1 and "\x1b" not in stderr
    assert not list(working_directory.glob("run/[!.]*")), "the corrected command must be able to reuse the directory"


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), "Free disk space"),
        (tf.errors.ResourceExhaustedError(None, None, f"variables; {os.strerror(errno.ENOSPC)}"), "Free disk space"),
        (tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor"), "batch_size"),
        (MemoryError(), "batch_size"),
    ],
)
def test_exhausted_resource_exits_with_status_2(run_cli, monkeypatch, error, expected):
    monkeypatch.setattr("keras_nli.cli.app", Mock(side_effect=error))
    status, _, stderr = run_cli("list")
    assert status == 2 and expected in stderr


def test_unexpected_exception_propagates(run_cli, monkeypatch):
    monkeypatch.setattr("keras_nli.cli.app", Mock(side_effect=ZeroDivisionError))
    with pytest.raises(ZeroDivisionError):
        run_cli("list")
