import json

import pandas as pd
import pytest

import keras_nli
from keras_nli import data
from keras_nli.training.preparation import select_group_columns


@pytest.fixture
def tickets(working_directory, sample):
    """Pairs with the column `Channel`, and a `gold_label` column that is not the label."""
    table = sample.test.rename(columns={"label": "Verdict"}).assign(Channel=["chat", "chat", "email"] * 30)
    table.assign(gold_label="neutral").to_csv("tickets.csv", index=False)
    return table


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "xlsx", "parquet"])
def test_read_appends_other_columns_without_changing_pairs(tickets, suffix):
    data.write_chunks([tickets.assign(gold_label=1)], f"table.{suffix}")
    pairs = data.read(f"table.{suffix}", label="Verdict", all_columns=True)
    assert pairs[["Channel", "gold_label (5)"]].to_numpy().tolist() == [[name, "1"] for name in tickets["Channel"]]
    pd.testing.assert_frame_equal(data.as_pairs(pairs), data.read(f"table.{suffix}", label="Verdict"))


def test_evaluate_groups_match_scores_of_subsets(run_cli, tickets):
    command = "evaluate model.keras --data tickets.csv --label-column Verdict --group-by Channel --json"
    rows = json.loads(run_cli(*command.split()).stdout)["groups"]["Channel"]
    model = keras_nli.load("model.keras")
    expected = {name: model.score(group, group["Verdict"]).accuracy for name, group in tickets.groupby("Channel")}
    assert {row["group"]: row["accuracy"] for row in rows} == expected


def test_evaluate_prints_groups_of_corpus(run_cli, working_directory):
    status, stdout, stderr = run_cli("evaluate", "model.keras", "--data", "sample", "--group-by", "premise")
    assert status == 0 and "other values)" in stdout and "Warning" not in stderr


def test_unknown_column_is_rejected_with_suggestion(run_cli, tickets):
    status, _, stderr = run_cli("evaluate", "model.keras", "--data", "tickets.csv", "--group-by", "channel")
    assert status == 2 and "Did you mean 'Channel'" in " ".join(stderr.split())


@pytest.mark.parametrize(
    "command",
    [
        "train model.keras",
        pytest.param("distill model.keras --teacher model.keras --more-pairs 0", marks=pytest.mark.slow),
        pytest.param("tune sum_of_words --trials 1", marks=pytest.mark.slow),
    ],
)
def test_training_command_groups_held_out_pairs(run_cli, tickets, working_directory, command):
    arguments = "--data tickets.csv --label-column Verdict --group-by Channel --epochs 1 --out run"
    result = run_cli(*command.split(), *arguments.split())
    assert result.status == 0, result.stderr
    metrics = json.loads((working_directory / "run/metrics.json").read_text())
    held_out_rows = data.split(data.read("tickets.csv", label="Verdict"), 0.1)[1]
    expected = tickets["Channel"].iloc[held_out_rows].value_counts().to_dict()
    assert {row["group"]: row["count"] for row in metrics["groups"]["validation"]["Channel"]} == expected
    assert metrics["accuracy_before"] is not None


def test_group_columns_are_read_from_path(tickets):
    splits = {"test": data.read("tickets.csv")}
    columns = select_group_columns("Channel", splits, None, None, "tickets.csv")
    assert columns["Channel"].tolist() == tickets["Channel"].tolist()
