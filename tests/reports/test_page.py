import json
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from keras_nli import data
from keras_nli.reports import Alignment, Section, write_report
from keras_nli.reports.run_metrics import read_report_options
from keras_nli.utils.errors import DataWarning, StorageError

MARKUP = '</title><script>alert("$x_$")</script><img src=x>'


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.texts.append(data.strip())


def create_diagonal_alignment(premise, hypothesis):
    premise, hypothesis = tuple(premise.split()), tuple(hypothesis.split())
    return Alignment(premise, hypothesis, np.eye(len(hypothesis), len(premise)))


def write_and_parse_report(path, **overrides):
    arguments = {
        "title": "Tickets",
        "pairs": pd.DataFrame(
            {"premise": ["unlabeled", "correct", "uncertain", "confident"], "hypothesis": "包裹 到了"},
            index=[9, 8, 7, 6],
        ),
        "gold": [-1, 0, 0, 1],
        "probabilities": [[0, 1], [0.8, 0.2], [0.4, 0.6], [0.9, 0.1]],
        "labels": ["yes", "no"],
        "lengths": [3, 3, 3, 3],
    }
    write_report(path, **arguments | overrides)
    return ParsedPage(path)


def test_errors_are_sorted_by_descending_confidence(tmp_path):
    texts = [text for text in write_and_parse_report(tmp_path / "report.html").texts if text]
    assert "33.3%" in texts
    assert texts[-12:-6] == ["row 7", "confident", "包裹 到了", "no", "yes", "90.0%"]
    assert texts[-6:] == ["row 8", "uncertain", "包裹 到了", "yes", "no", "60.0%"]


@pytest.fixture(scope="module")
def full_page(tmp_path_factory):
    figure = Figure()
    figure.subplots().set_title("学习率 <script>")
    return write_and_parse_report(
        tmp_path_factory.mktemp("report") / "report.html",
        title=MARKUP,
        pairs=pd.DataFrame({"premise": [MARKUP] * 4, "hypothesis": "包裹 到了 \x1b"}),
        group_by=pd.DataFrame({MARKUP: [MARKUP] * 4}),
        settings={MARKUP: MARKUP},
        labels=[MARKUP, "否"],
        history={"loss": [1, np.nan], "val_loss": [1, 2], "accuracy": [0.5, 0.6]},
        align=create_diagonal_alignment,
        sections=[
            Section(MARKUP, pd.DataFrame({MARKUP: [MARKUP], "rate": [1 / 3]}), MARKUP),
            Section("Search", figure),
        ],
    )


def test_report_has_no_scripts_or_external_resources(full_page):
    assert not {"script", "img", "link"} & set(full_page.tags)
    assert all(link.startswith("#") for link in full_page.links)


def test_report_escapes_markup_and_control_characters(full_page):
    assert {MARKUP, "包裹", "否", "\\x1b", "学习率 <script>", "0.333333", "Learning curves"} <= set(full_page.texts)


def test_report_contains_all_plots_and_heat_maps(full_page):
    assert (full_page.tags.count("svg"), full_page.tags.count("figure")) == (5, 3)


def test_empty_sections_are_omitted(tmp_path):
    page = write_and_parse_report(tmp_path / "report.html", gold=[1, 0, 1, 0], history={}, align=lambda *pair: None)
    assert not {"Learning curves", "Word alignment"} & set(page.texts)
    assert any("predicted correctly" in text for text in page.texts)


def test_align_is_called_for_six_short_pairs(tmp_path):
    rng, aligned_lengths = np.random.default_rng(0), []
    lengths = rng.integers(5, 500, 2000)
    write_and_parse_report(
        tmp_path / "report.html",
        pairs=pd.DataFrame({"premise": lengths.astype(str), "hypothesis": "h"}),
        gold=rng.integers(0, 2, 2000),
        probabilities=rng.dirichlet([1, 1], 2000),
        lengths=lengths,
        align=lambda *pair: aligned_lengths.append(int(pair[0])) or create_diagonal_alignment(*pair),
    )
    assert len(aligned_lengths) == 6
    assert max(aligned_lengths) <= 36


def test_report_is_independent_of_rc_params(tmp_path):
    write_and_parse_report(tmp_path / "default.html")
    with matplotlib.rc_context({"figure.facecolor": "black", "text.usetex": True}):
        write_and_parse_report(tmp_path / "themed.html")
        assert matplotlib.rcParams["text.usetex"]
    assert (tmp_path / "default.html").read_bytes() == (tmp_path / "themed.html").read_bytes()


def test_directory_path_is_rejected_and_preserved(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "model.keras").touch()
    with pytest.raises(StorageError, match="Cannot write the report"):
        write_and_parse_report(tmp_path / "run")
    assert (tmp_path / "run" / "model.keras").exists()


def test_include_text_false_omits_tokens_and_keeps_error_list(tmp_path):
    write_and_parse_report(tmp_path / "report.html", align=create_diagonal_alignment, include_text=False)
    content = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert not [token for token in ("uncertain", "包裹", "到了") if token in content]
    assert {"row 7", "90.0%", "row 8", "60.0%", "Balanced accuracy"} <= set(ParsedPage(tmp_path / "report.html").texts)


def test_threshold_table_requires_two_labels(tmp_path):
    assert "Decision threshold" in write_and_parse_report(tmp_path / "report.html").texts
    page = write_and_parse_report(tmp_path / "report.html", labels=["a", "b", "c"], probabilities=[[1, 0, 0]] * 4)
    assert "Decision threshold" not in page.texts


def test_page_size_is_bounded_for_column_with_distinct_values(tmp_path):
    arguments = {"gold": [0] * 5000, "probabilities": [[1, 0]] * 5000, "lengths": [3] * 5000}
    pairs = pd.DataFrame({"premise": "p", "hypothesis": "h", "note": [f"{index} {'x' * 999}" for index in range(5000)]})
    for name, group_by in (("plain.html", None), ("grouped.html", "note")):
        page = write_and_parse_report(tmp_path / name, pairs=pairs, group_by=group_by, **arguments)
    assert "(4,980 other values)" in page.texts
    assert (tmp_path / "grouped.html").stat().st_size - (tmp_path / "plain.html").stat().st_size < 12_000


def test_report_accepts_metrics_of_first_release(tmp_path):
    metrics = {"model": "esim", "recipe": {"batch_size": 17}, "seed": 3, "best_epoch": 1, "history": {"loss": [2, 1]}}
    (tmp_path / "metrics.json").write_text(json.dumps(metrics))
    page = write_and_parse_report(tmp_path / "report.html", **read_report_options(tmp_path))
    assert {"batch_size", "17", "Selected epoch", "of 2 trained"} <= set(page.texts)


@pytest.mark.parametrize("content", ["{", "[]", "{}"])
def test_damaged_metrics_are_skipped_with_warning(tmp_path, content):
    (tmp_path / "metrics.json").write_text(content)
    with pytest.warns(DataWarning, match="metrics.json is unreadable or damaged"):
        assert read_report_options(tmp_path) == {}


def test_errors_of_held_out_pairs_have_their_row_in_file(tmp_path):
    (tmp_path / "pairs.csv").write_text("premise,hypothesis\n" + "".join(f"line {row},h\n" for row in range(2, 10)))
    texts = write_and_parse_report(tmp_path / "report.html", pairs=data.read(tmp_path / "pairs.csv")[1::2]).texts
    assert [text for text in texts if text][-12:-10] == ["pairs.csv, row 9", "line 9"]
