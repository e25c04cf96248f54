import gc
import json

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import confusion_matrix

from keras_nli import data
from keras_nli.reproduction.study import PREDICTIONS_KEY, Study
from keras_nli.reproduction.tables import snli
from keras_nli.training import checkpoint

ERROR_ROWS = {"sum_of_words": range(45), "lstm": range(30), "ebim": range(18), "ebim_bilinear": range(15, 24)}


@pytest.fixture(scope="module")
def gold(sample):
    return data.encode_labels(sample.test, sample.labels)


@pytest.fixture(scope="module")
def predictions(gold):
    return {name: (gold + np.isin(np.arange(len(gold)), rows)) % 3 for name, rows in ERROR_ROWS.items()}


@pytest.fixture
def stdout(run_cli, predictions, tmp_path, monkeypatch):
    """The output of `keras-nli reproduce snli`, with stubs for training and plotting."""

    def get_stub_result(study, entry_name, corpus, seed, settings):
        assert settings["pretrained"] is False
        result = {"train_accuracy": 0.95, "best_epoch": 2, "history": {"loss": [0.5, 0.25]}}
        return result | {PREDICTIONS_KEY: " ".join(map(str, predictions[entry_name]))}

    monkeypatch.setattr(Study, "_train_entry", get_stub_result)
    monkeypatch.setattr(gc, "collect", lambda: 0)  # the stubbed runs create no model to collect
    monkeypatch.setattr(snli, "save_learning_curves", lambda *_: None)
    status, stdout, stderr = run_cli("reproduce", "snli", "--data", "sample", "--out", tmp_path)
    assert status == 0, stderr
    return stdout


def test_command_prints_saved_table(stdout, tmp_path):
    assert stdout == (tmp_path / "table.md").read_text(encoding="utf-8")


def test_accuracy_row_includes_published_results(stdout):
    assert "| `ebim` | 95.0 / 80.0 | 2 of 2 | 92.9 / 87.7 (Chen et al. 2016) | 85.27 / 85.1 |" in stdout


def test_confusion_matrix_matches_scikit_learn(stdout, gold, predictions):
    expected_row = " | ".join(map(str, confusion_matrix(gold, predictions["lstm"])[0]))
    assert f"| `lstm` | entailment | {expected_row} |" in stdout


def test_p_value_matches_exact_mcnemar_test(stdout):
    assert "+10.0 points, which is not significant" in stdout
    assert f"p = {2 * stats.binom.cdf(6, 21, 0.5):.2g}" in stdout


@pytest.mark.slow
def test_study_interrupted_during_run_resumes_to_identical_results(run_cli, vector_file, tmp_path, monkeypatch):
    command = ["reproduce", "snli", "--data=sample", "--epochs=2", "--set=units=4", f"--set=vectors={vector_file}"]
    assert run_cli(*command, "--out", tmp_path / "uninterrupted")[0] == 0
    save_checkpoint, saved_epochs = checkpoint.save_checkpoint, []

    def save_and_interrupt(path, model, progress):
        save_checkpoint(path, model, progress)
        if progress.epoch and not progress.step:
            saved_epochs.append(progress.epoch)
            if len(saved_epochs) == 3:
                raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint, "save_checkpoint", save_and_interrupt)
    assert run_cli(*command, "--out", tmp_path / "resumed")[0] == 130
    assert "Resuming at epoch 2" in run_cli(*command, "--out", tmp_path / "resumed", "--resume")[2]
    expected, actual = (
        json.loads((tmp_path / name / "results.json").read_text()) for name in ("uninterrupted", "resumed")
    )
    assert actual == expected
    assert saved_epochs == [1, 2] * 4
    assert not list(tmp_path.glob("*/checkpoint*"))
