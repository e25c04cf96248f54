import contextlib
import dataclasses
import hashlib
import http.server
import io
import threading
import zipfile
from types import SimpleNamespace

import pytest

from keras_nli import ConfigurationError, DataError, DataWarning, __version__, data
from keras_nli.data import corpora as corpora_module
from keras_nli.data import download, limits


def count_labeled_pairs(corpus):
    return [None if part is None else part.label.count() for part in (corpus.train, corpus.validation, corpus.test)]


def write_tables(directory, row_counts):
    directory.mkdir(exist_ok=True)
    for name, row_count in row_counts.items():
        (directory / name).write_text("sentence1\tsentence2\tlabel\n" + "a\tb\tneutral\n" * row_count)
    return directory


def test_each_sample_part_has_all_labels(sample):
    parts = [sample.train, sample.validation, sample.test]
    assert all(data.labels_of(part) == sample.labels == data.NLI_LABELS for part in parts)


def test_sample_parts_have_disjoint_premises(sample):
    parts = [sample.train, sample.validation, sample.test]
    assert len({premise for part in parts for premise in part.premise}) == sum(part.premise.nunique() for part in parts)


def test_parts_are_read_lazily(tmp_path):
    (write_tables(tmp_path, {"test.tsv": 2}) / "train.tsv").write_text("not a table")
    corpus = data.resolve(tmp_path)
    assert len(corpus.test) == 2 and corpus.test is corpus.test and corpus.validation is None
    with pytest.raises(DataError, match=r"train\.tsv"):
        _ = corpus.train


def test_corpus_is_immutable():
    corpus = data.load("sample")
    with pytest.raises(dataclasses.FrozenInstanceError):
        corpus.test = None


def test_resolve_warns_about_ignored_training_files(tmp_path):
    row_counts = {"train_extra.tsv": 9, "train_5k.tsv": 5, "train_1k.tsv": 1, "valid.tsv": 2, "contest.tsv": 3}
    with pytest.warns(DataWarning, match=r"Reading train_5k\.tsv .* ignoring train_1k\.tsv, train_extra\.tsv"):
        assert count_labeled_pairs(data.resolve(write_tables(tmp_path, row_counts))) == [5, 2, None]


def test_load_searches_archive_subdirectory_of_root(tmp_path):
    stems = {"train": 3, "dev_matched": 2, "dev_mismatched": 1}
    write_tables(
        tmp_path / "multinli_1.0", {f"multinli_1.0_{stem}.txt": row_count for stem, row_count in stems.items()}
    )
    assert count_labeled_pairs(data.load("mnli", tmp_path)) == [3, 2, 1]


def test_load_rejects_root_with_different_corpus(tmp_path):
    with pytest.raises(DataError, match="does not contain snli"):
        data.load("snli", write_tables(tmp_path, {"multinli_1.0_train.txt": 1}))


def test_resolve_uses_single_file_as_training_part(tmp_path):
    assert count_labeled_pairs(data.resolve(write_tables(tmp_path, {"dev.tsv": 2}) / "dev.tsv", label=None)) == [
        2,
        None,
        None,
    ]


def test_resolve_suggests_name_for_typo():
    with pytest.raises(ConfigurationError, match="Did you mean 'snli'"):
        data.resolve("snly")


def build_zip(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


SICK_TSV = "pair_ID\tsentence_A\tsentence_B\tentailment_label\tSemEval_set\n" + "".join(
    f"1\ta\tb\tNEUTRAL\t{part}\n" for part in ["TEST", "TRAIN", "TRIAL", "TRAIN", "TRAIN", "TEST"]
)


@pytest.fixture
def corpus_server(tmp_path, monkeypatch):
    """A loopback HTTP server that replaces the download URL of SICK."""
    state = SimpleNamespace(body=build_zip({"inner/SICK.txt": SICK_TSV}), max_bytes=None, status=200, request_count=0)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            state.request_count += 1
            state.user_agent = self.headers["User-Agent"]
            self.send_response(403 if state.user_agent.startswith("python-requests") else state.status)
            self.send_header("Content-Length", str(len(state.body)))
            self.end_headers()
            self.wfile.write(state.body[: state.max_bytes])

    def set_checksum(sha256):
        sick = corpora_module._CORPUS_SPECS["sick"]
        archive = dataclasses.replace(sick.archive, url=f"http://127.0.0.1:{server.server_port}/s.zip", sha256=sha256)
        monkeypatch.setitem(corpora_module._CORPUS_SPECS, "sick", dataclasses.replace(sick, archive=archive))

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("KERAS_NLI_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        state.set_checksum = set_checksum
        set_checksum(hashlib.sha256(state.body).hexdigest())
        yield state
        server.shutdown()


def test_download_is_cached(corpus_server):
    assert count_labeled_pairs(data.load("sick")) == count_labeled_pairs(data.load("sick")) == [3, 1, 2]
    assert corpus_server.request_count == 1


def test_download_sends_package_user_agent(corpus_server):
    data.load("sick")
    assert corpus_server.user_agent == f"keras-nli/{__version__}"


def test_download_reports_progress(corpus_server, monkeypatch):
    updates = []
    monkeypatch.setattr(
        download, "open_progress_bar", lambda _: contextlib.nullcontext(lambda *args: updates.append(args))
    )
    corpus_server.body = build_zip({"SICK.txt": " " * 2048})
    corpus_server.set_checksum(hashlib.sha256(corpus_server.body).hexdigest())
    data.load("sick")
    assert updates[-1] == (2, 2, "KiB")


def test_sick_part_keeps_file_row_numbers(tmp_path):
    (tmp_path / "SICK.txt").write_text(SICK_TSV)
    assert data.locate(data.load("sick", tmp_path).test, 1) == "SICK.txt, row 7"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"max_bytes": 100}, "Cannot download"),
        ({"status": 404}, "404"),
        ({"body": b"<html>Sign in</html>"}, "not a zip"),
        ({"body": build_zip({"readme.txt": ""})}, "does not contain SICK.txt"),
        ({"body": build_zip({"SICK.txt": SICK_TSV, "../../escaped.txt": ""})}, "points outside"),
        ({"body": build_zip({"SICK.txt": SICK_TSV}).replace(b"TRIAL", b"TRAIL")}, "CRC"),
    ],
    ids=["truncated", "not found", "html page", "missing member", "path traversal", "corrupt member"],
)
def test_failed_download_is_not_cached(corpus_server, tmp_path, overrides, message):
    initial_state = vars(corpus_server).copy()
    vars(corpus_server).update(overrides)
    corpus_server.set_checksum(hashlib.sha256(corpus_server.body).hexdigest())
    with pytest.raises(DataError, match=message):
        data.load("sick")
    assert {path.name for path in tmp_path.rglob("*")} <= {"cache", "sick.lock"}
    vars(corpus_server).update(initial_state)
    corpus_server.set_checksum(hashlib.sha256(corpus_server.body).hexdigest())
    assert count_labeled_pairs(data.load("sick")) == [3, 1, 2]


def test_download_rejects_oversized_archive(corpus_server, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNCOMPRESSED_BYTES", 10)
    with pytest.raises(DataError, match="unpacks to over"):
        data.load("sick")


def test_download_rejects_incorrect_checksum(corpus_server):
    corpus_server.set_checksum("0" * 64)
    with pytest.raises(DataError, match="SHA256"):
        data.load("sick")


@pytest.mark.parametrize(
    ("name", "part", "expected_count"),
    [
        ("snli", "validation", 9842),
        ("snli", "test", 9824),
        ("mnli", "validation", 9815),
        ("sick", "train", 4500),
        ("sick", "test", 4927),
        ("rte1", "train", 567),
        ("rte2", "test", 800),
        ("rte3", "train", 800),
    ],
)
@pytest.mark.filterwarnings("ignore:Reading .* as the train part and ignoring")  # a local copy may have subsets
def test_corpus_size_matches_published_count(corpora_directory, name, part, expected_count):
    corpus = data.load(name, corpora_directory)
    assert (data.encode_labels(getattr(corpus, part), corpus.labels) >= 0).sum() == expected_count


def test_glue_rte_matches_tab_split_lines(corpora_directory):
    lines = (corpora_directory / "glue_rte/train.tsv").read_text(encoding="utf-8").splitlines()[1:]
    expected = [[cell.strip() for cell in line.split("\t")[1:]] for line in lines]
    assert len(expected) == 2490
    assert data.resolve(corpora_directory / "glue_rte").train.to_numpy().tolist() == expected


def test_snli_tsv_equals_json_lines(corpora_directory):
    tsv_pairs, jsonl_pairs = (
        data.read(corpora_directory / f"snli/excerpt/snli_1.0_dev.{suffix}") for suffix in ("txt", "jsonl")
    )
    assert tsv_pairs.equals(jsonl_pairs)
