"""The settings, baselines, groups and thresholds in a run's `metrics.json` and `report.html`."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from keras_nli import ConfigurationError, DataError, DataWarning, data, training
from keras_nli.training import run
from keras_nli.training.preparation import prepare_splits, select_group_columns


def read_page_text(path):
    return " ".join(re.sub("<[^>]*>", " ", Path(path).read_text(encoding="utf-8").partition("<body")[2]).split())


@pytest.fixture(scope="module")
def tickets(sample):
    """Two-way pairs in shuffled index order, with the column `channel`, which depends on the premise."""
    pairs = sample.train.replace({"neutral": "not_entailment", "contradiction": "not_entailment"})
    channels = np.where(pairs["premise"].str.len() % 2, "private chat", "private email")
    return pairs.assign(channel=channels).sample(frac=1, random_state=0)


@pytest.fixture(scope="module")
def fine_tuning_run(create_tiny_model, tickets, tmp_path_factory):
    directory, test_pairs = tmp_path_factory.mktemp("run"), tickets[tickets.index < 60]
    model = create_tiny_model("sum_of_words", labels=data.BINARY_LABELS, dropout=0.125, epochs=2)
    model.layers[-1].bias.assign([0.1, -0.1])  # marks the head as trained
    scores_before = model.score(test_pairs)
    metrics = training.train(
        model, tickets[tickets.index >= 60], directory, test=test_pairs, seed=7, group_by="channel"
    )
    text = read_page_text(directory / "report.html")
    return SimpleNamespace(
        directory=directory, model=model, test_pairs=test_pairs, scores_before=scores_before, metrics=metrics, text=text
    )


def test_report_shows_scores_before_fine_tuning(fine_tuning_run):
    assert f"Before fine-tuning {fine_tuning_run.scores_before.accuracy:.1%}" in fine_tuning_run.text
    assert f"{fine_tuning_run.scores_before.balanced_accuracy:.1%} before fine-tuning" in fine_tuning_run.text


def test_report_shows_selected_epoch(fine_tuning_run):
    assert f"Selected epoch {fine_tuning_run.metrics['best_epoch']} of 2 trained" in fine_tuning_run.text


@pytest.mark.parametrize("setting", ["dropout 0.125", "units 8", "seed 7", "optimizer adam", "max_tokens 2048"])
def test_report_lists_settings(fine_tuning_run, setting):
    assert setting in fine_tuning_run.text


def test_group_accuracy_equals_score_of_group(fine_tuning_run):
    rows = json.loads((fine_tuning_run.directory / "metrics.json").read_text())["groups"]["test"]["channel"]
    assert len(rows) == 2
    for row in rows:
        scores = fine_tuning_run.model.score(fine_tuning_run.test_pairs.groupby("channel").get_group(row["group"]))
        assert (row["count"], row["accuracy"]) == (scores.count, scores.accuracy)
        assert f"{row['group']} {scores.count} {scores.accuracy:.1%}" in fine_tuning_run.text


@pytest.mark.parametrize("split", ["validation", "test"])
def test_threshold_of_one_half_reproduces_accuracy(fine_tuning_run, split):
    accuracies = {row["threshold"]: row["accuracy"] for row in fine_tuning_run.metrics["thresholds"][split]}
    assert accuracies[0.5] == fine_tuning_run.metrics[split]["accuracy"]


def test_evaluate_report_describes_run_directory(fine_tuning_run, run_cli, tmp_path):
    fine_tuning_run.test_pairs.to_csv(tmp_path / "pairs.csv", index=False)
    arguments = ["--data", tmp_path / "pairs.csv", "--report", tmp_path / "report.html", "--thresholds", "--json"]
    status, stdout, _ = run_cli("evaluate", fine_tuning_run.directory, *arguments)
    assert status == 0 and json.loads(stdout)["thresholds"] == fine_tuning_run.metrics["thresholds"]["test"]
    text = read_page_text(tmp_path / "report.html")
    assert "Selected epoch" in text and "dropout 0.125" in text and "Before fine-tuning" not in text


def test_evaluate_rejects_thresholds_for_three_labels(run_cli, create_tiny_model, tmp_path):
    create_tiny_model("sum_of_words").save(tmp_path / "model.keras")
    status, _, stderr = run_cli("evaluate", tmp_path / "model.keras", "--data", "sample", "--thresholds")
    assert status == 2 and "two labels" in stderr


@pytest.fixture(scope="module")
def private_run(create_tiny_model, tickets, tmp_path_factory):
    """A run from random weights, without text in its outputs."""
    directory = tmp_path_factory.mktemp("private_run")
    model = create_tiny_model("sum_of_words", labels=data.BINARY_LABELS, epochs=1)
    training.train(model, tickets, directory, group_by=["channel"], report_text=False)
    return directory


@pytest.mark.parametrize("file_name", ["report.html", "metrics.json"])
def test_report_text_false_omits_group_values(private_run, file_name):
    content = (private_run / file_name).read_text(encoding="utf-8")
    assert "Group 2" in content and "private" not in content


def test_report_omits_accuracy_of_random_weights(private_run):
    assert "fine-tuning" not in read_page_text(private_run / "report.html")


def test_group_columns_follow_held_out_pairs(create_tiny_model, tickets):
    pairs = tickets.assign(copy=tickets["hypothesis"])
    splits = prepare_splits(create_tiny_model("sum_of_words"), pairs, None, None)[1]
    columns = select_group_columns("copy", splits, pairs, None, None)
    assert columns["copy"].tolist() == splits["validation"]["hypothesis"].tolist()


@pytest.mark.parametrize(
    ("convert_pairs", "group_by", "error", "message"),
    [
        (pd.DataFrame.copy, "chanel", ConfigurationError, "Did you mean 'channel'"),
        (lambda pairs: pairs.set_axis([0] * len(pairs)), "channel", DataError, "reset_index"),
        (lambda pairs: pairs.to_dict("records"), "channel", ConfigurationError, "`pairs` to be a DataFrame"),
    ],
)
def test_invalid_group_by_fails_before_training(
    create_tiny_model, tickets, tmp_path, convert_pairs, group_by, error, message
):
    with pytest.raises(error, match=message):
        training.train(create_tiny_model("sum_of_words"), convert_pairs(tickets), tmp_path, group_by=group_by)
    assert not (tmp_path / "run.json").exists()


@pytest.mark.parametrize("is_earlier_run", [False, True])
def test_run_with_blank_pairs_resumes_with_same_pairs(create_tiny_model, sample, tmp_path, monkeypatch, is_earlier_run):
    pairs = sample.train.copy()
    pairs.loc[::4, "hypothesis"] = ""
    pair_counts = []

    def count_pairs_and_interrupt(model, examples, *args, **kwargs):
        pair_counts.append(len(examples.rows))
        raise KeyboardInterrupt

    def start_run():
        with pytest.raises(KeyboardInterrupt):
            training.train(
                create_tiny_model("sum_of_words"), pairs, tmp_path, validation=sample.validation, resume=True
            )

    monkeypatch.setattr(run, "fit_best", count_pairs_and_interrupt)
    if is_earlier_run:
        with monkeypatch.context() as patch:
            patch.setattr("keras_nli.training.preparation.should_exclude_blank_pairs", lambda directory: False)
            start_run()
        start_run()
    else:
        for _ in range(2):
            with pytest.warns(DataWarning, match="60 of 240 pairs have a blank sentence"):
                start_run()
    assert pair_counts == [240 if is_earlier_run else 180] * 2
