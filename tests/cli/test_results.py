"""The summary that training commands print."""

from pathlib import Path

import numpy as np
import pytest

from keras_nli import reports
from keras_nli.cli import results

IMBALANCED_GOLD, BALANCED_GOLD = [0] * 18 + [1] * 2, [0] * 10 + [1] * 10


def make_metrics(gold, predicted, **overrides):
    scores = reports.score(gold, np.eye(2)[predicted], ["common", "rare"])
    baselines = {"accuracy_before": 0.6, "balanced_accuracy_before": 0.7}
    training = {"history": {"val_accuracy": [0.5]}, "best_epoch": 1, "recipe": {"epochs": 1}}
    return baselines | training | {"test": scores.to_dict()} | overrides


def test_summary_shows_balanced_accuracy_for_imbalanced_classes(capsys):
    results.print_training_summary(make_metrics(IMBALANCED_GOLD, [0] * 20), Path("run"), from_scratch=False)
    stdout = capsys.readouterr().out
    assert "Test accuracy before: 60.0%\nTest accuracy after:  90.0%" in stdout
    assert "Balanced accuracy before: 70.0%\nBalanced accuracy after:  50.0%" in stdout
    assert "Recall: common 100.0%, rare 0.0%" in stdout


@pytest.mark.parametrize(
    ("gold", "expected"),
    [(IMBALANCED_GOLD, "constant prediction, 50.0%"), (BALANCED_GOLD, "majority class baseline, 50.0%")],
)
def test_summary_warns_about_constant_prediction(capsys, gold, expected):
    results.print_training_summary(make_metrics(gold, [0] * 20), Path("run"), from_scratch=True)
    assert expected in capsys.readouterr().err


def test_summary_accepts_accuracy_below_majority_when_balanced_accuracy_is_high(capsys):
    results.print_training_summary(make_metrics(IMBALANCED_GOLD, [0] * 15 + [1] * 5), Path("run"), from_scratch=True)
    stdout, stderr = capsys.readouterr()
    assert "Balanced accuracy: 91.7%" in stdout
    assert not stderr


@pytest.mark.parametrize(
    ("accuracies", "max_epochs", "best_epoch", "expected"),
    [
        ([0.5, 0.6, 0.7], 3, 3, True),
        ([0.5, 0.6, 0.7], 3, 0, False),
        ([0.5, 0.6, 0.7], 3, 2, False),
        ([0.5, 0.7, 0.7], 3, 3, False),
        ([0.5, 0.7], 3, 2, False),
        ([0.5], 1, 1, False),
    ],
)
def test_summary_suggests_more_epochs_only_if_last_allowed_epoch_improved(
    capsys, accuracies, max_epochs, best_epoch, expected
):
    training = {"history": {"val_accuracy": accuracies}, "recipe": {"epochs": max_epochs}, "best_epoch": best_epoch}
    results.print_training_summary(make_metrics(BALANCED_GOLD, BALANCED_GOLD, **training), Path("run"), False)
    assert ("--resume" in capsys.readouterr().err) == expected


def test_summary_reports_initial_weights_for_epoch_0(capsys):
    results.print_training_summary(make_metrics(BALANCED_GOLD, BALANCED_GOLD, best_epoch=0), Path("run"), False)
    assert "initial weights" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("defaults", "expected"),
    [
        (
            {"test": 0.9, "balanced_accuracy": {"test": 0.5}},
            "defaults:   50.0%\nBalanced accuracy of the best trial: 1",
        ),
        (None, "Balanced accuracy: 100.0%"),
    ],
    ids=["completed", "failed"],
)
def test_search_summary_compares_with_default_trial_if_completed(capsys, defaults, expected):
    metrics = make_metrics(IMBALANCED_GOLD, IMBALANCED_GOLD, defaults=defaults, best_trial=1, retrain="keras-nli train")
    results.print_search_summary(metrics, Path("run"))
    assert expected in capsys.readouterr().out
