import io
import json
from pathlib import Path

import pandas as pd
import pytest

from keras_nli import data
from keras_nli.cli import loading

TICKETS = pd.DataFrame({"id": ["007", "8", "9"], "text": ["A red, red car.", "Text", 'The "sky" is blue.']})
ZERO_SHOT = ("zero-shot", "--labels", "red,blue", "--template", "{}")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, create_rule_model):
    """Input files in the current directory. Every command in this process loads a rule-based model."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(loading, "load_predictor", lambda *arguments: create_rule_model())
    Path("a.md").write_bytes(b"# Gate\r\n\r\nThe gate is red.\r\n")
    Path("b.txt").write_text("Owls hunt.\n\nThe gate is not red.\n")
    Path("answer.txt").write_text("Owls hunt. Owls sing.")
    Path("empty.txt").touch()
    Path("scan.pdf").write_bytes(b"%PDF-1.7")
    TICKETS.to_csv("tickets.csv", index=False)


@pytest.fixture
def read_output(run_cli):
    def run_and_parse(*arguments):
        status, stdout, stderr = run_cli(*arguments)
        assert status == 0, stderr
        return pd.read_csv(io.StringIO(stdout))

    return run_and_parse


def test_check_accepts_several_documents_before_claims(read_output):
    table = read_output("check", "--document", "a.md", "answer.txt", "Owls sing.", "The gate is not red.")
    assert table[["label", "document"]].to_numpy().tolist() == [["entailment", "answer.txt"], ["contradiction", "a.md"]]
    assert table["evidence_start"][1] == Path("a.md").read_bytes().index(b"The gate")


def test_check_reads_table_columns(read_output):
    Path("claims.jsonl").write_text('{"answer": "Is blue. The blue."}\n')
    table = read_output("check", "--document", "tickets.csv", "--claims", "claims.jsonl", "--claim-column", "answer")
    assert table[["label", "document"]].to_numpy().tolist() == [["entailment", "tickets.csv, row 4"]]


@pytest.mark.parametrize(("fail_under", "expected"), [(0.5, 0), (0.51, 1)])
def test_fail_under_sets_status_after_writing_outputs(run_cli, fail_under, expected):
    outputs = ("--out", "out.csv", "--report", "out.html")
    status, *_ = run_cli("check", "--document", "b.txt", "--claims", "answer.txt", "--fail-under", fail_under, *outputs)
    assert status == expected
    assert len(pd.read_csv("out.csv")) == Path("out.html").read_text(encoding="utf-8").count("<mark>") == 2


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "json", "xlsx", "parquet", "csv.gz"])
@pytest.mark.parametrize("columns", [["id", "text"], ["text"]])
def test_zero_shot_appends_scores_to_rows_of_each_format(run_cli, suffix, columns):
    data.write_chunks([TICKETS[columns]], f"input.{suffix}")
    assert run_cli(*ZERO_SHOT, "--data", f"input.{suffix}", "--out", "out.json")[0] == 0
    table = pd.DataFrame(json.loads(Path("out.json").read_text()))
    assert table[columns].equals(TICKETS[columns])
    assert table["prediction"][[0, 2]].tolist() == ["red", "blue"]


def test_zero_shot_keeps_blank_and_overlong_rows_without_prediction(run_cli):
    Path("lines.txt").write_text("blue\n" * 300 + "\n" + "red " * 3000 + "\nred\n")
    _, stdout, stderr = run_cli(*ZERO_SHOT, "--data", "lines.txt")
    assert pd.read_csv(io.StringIO(stdout))["prediction"].fillna("").tolist() == ["blue"] * 300 + ["", "", "red"]
    assert "2 of 303 texts" in stderr
    assert "row 301" in stderr


def test_zero_shot_does_not_overwrite_input_columns(read_output):
    table = read_output("zero-shot", "--labels", "id,other", "--data", "tickets.csv")
    assert list(table) == ["id", "text", "new_prediction", "new_id", "new_other"]


@pytest.mark.parametrize("source", [("--data", "tickets.csv"), (TICKETS["text"][0],)])
def test_zero_shot_pairs_are_valid_training_data(run_cli, source):
    run_cli(*ZERO_SHOT, *source, "--describe", "red=red car", "--as-pairs", "--out", "pairs.csv")
    pairs = data.read("pairs.csv")
    assert pairs[["hypothesis", "label"]][:2].to_numpy().tolist() == [
        ["red car", "entailment"],
        ["blue", "not_entailment"],
    ]
    assert data.choose_labels(data.NLI_LABELS, pairs) == data.BINARY_LABELS


def test_contradictions_locates_sentences_in_documents(read_output):
    table = read_output("contradictions", "--document", "a.md", "b.txt", "--top-k", 1)
    locations = table[["first_location", "second_location"]].to_numpy().tolist()
    assert locations == [["a.md, characters 10 to 26", "b.txt, characters 12 to 32"]]


def test_contradictions_locates_rows_and_skips_blank_lines(read_output):
    assert read_output("contradictions", "--data", "b.txt")["second_location"].tolist() == ["b.txt, row 3"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("check --document a.md", "--claims"),
        ("check --document a.md missing.md Owls", "missing.md"),
        ("check --document scan.pdf Owls", "not plain text"),
        ("check --document empty.txt Owls", "no word"),
        ("check --document a.md --claims empty.txt", "no claim"),
        ("check --document a.md Owls --report a.md", "overwrite"),
        ("check --document a.md Owls --fail-under 80", "--fail-under"),
        ("zero-shot --labels a,b", "--data"),
        ("zero-shot --labels a,a Owls", "--labels"),
        ("zero-shot --labels a,b --describe c=d Owls", "--describe"),
        ("zero-shot --labels a,b --data tickets.csv --text-column body", "'id', 'text'"),
        ("zero-shot --labels a,b --data tickets.csv --out tickets.csv", "overwrite"),
        ("contradictions", "--document"),
        ("contradictions --document a.md", "two statements"),
    ],
)
def test_invalid_input_exits_with_one_message(run_cli, arguments, message):
    status, stdout, stderr = run_cli(*arguments.split())
    assert (status, stdout, stderr.count("\n")) == (2, "", 1)
    assert message in stderr


@pytest.mark.slow
def test_commands_run_onnx_file_without_tensorflow(run_python, onnx_path):
    script = f"""
import sys
from keras_nli.cli import app
for command in ["check --document a.md Owls", "zero-shot --labels a,b Owls", "contradictions --data b.txt"]:
    app([*command.split(), "--model", {str(onnx_path)!r}], standalone_mode=False)
assert not {{"tensorflow", "keras"}} & sys.modules.keys()
"""
    first_cells = {line.split(",")[0] for line in run_python("-c", script).stdout.splitlines()}
    assert first_cells >= {"claim", "text", "first_index"}
