import csv
import io
import json
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest

from keras_nli import DataWarning, LimitError, StorageError, data

FORMULAS = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1+1"]


def read_csv_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "json", "csv.gz", "xlsx", "parquet"])
def test_chunks_round_trip_in_order(tmp_path, suffix):
    frame = pd.DataFrame({"premise": ['é "a",\tb\nc', "n/a", "打印机"], "hypothesis": ["007", "_x0041_\x1b", "#N/A"]})
    data.write_chunks([frame[:2], frame[2:]], tmp_path / f"out.{suffix}")
    assert data.read(tmp_path / f"out.{suffix}").to_numpy().tolist() == frame.to_numpy().tolist()


def test_csv_starts_with_byte_order_mark(tmp_path):
    data.write_chunks([pd.DataFrame({"text": ["é"]})], tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes().startswith(b"\xef\xbb\xbf")


def test_csv_escapes_formulas_with_warning(tmp_path):
    with pytest.warns(DataWarning, match=r"leading apostrophe.*: 6"):
        data.write_chunks([pd.DataFrame({"=name": [*FORMULAS, "-1", "-", "a=b"]})], tmp_path / "out.csv")
    expected = ["'=name", *(f"'{text}" for text in FORMULAS), "-1", "-", "a=b"]
    assert [row[0] for row in read_csv_rows(tmp_path / "out.csv")] == expected


def test_xlsx_preserves_cell_types(tmp_path):
    data.write_chunks([pd.DataFrame({"text": FORMULAS, "p": np.float32(0.1), "id": 10**17 + 1})], tmp_path / "out.xlsx")
    rows = list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.iter_rows(min_row=2))
    assert [[cell.value for cell in row] for row in rows] == [[text, 0.1, "100000000000000001"] for text in FORMULAS]
    assert {row[0].data_type for row in rows} == {"s"}


def test_json_lines_preserve_extra_columns(tmp_path):
    records = [
        {"premise": "=a", "hypothesis": "b", "id": 7, "tags": ["x"]},
        {"premise": "c", "hypothesis": "d", "id": None, "tags": {}},
    ]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, records)))
    data.write_chunks((table for _, table in data.read_chunks(tmp_path / "in.jsonl")), tmp_path / "out.jsonl")
    assert [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()] == records


def test_redirected_output_is_utf8_in_any_locale(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii", newline=""))
    data.write_chunks([pd.DataFrame({"a": ["é"], "b": [None]})] * 2, None)
    assert sys.stdout.buffer.getvalue().decode() == "a,b\né,\né,\n"


def test_terminal_output_escapes_control_characters(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stdout", Terminal())
    data.write_chunks([pd.DataFrame({"a": ["\x1b[2J"]})], None)
    assert sys.stdout.getvalue() == "a\n\\x1b[2J\n"


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_write_error_preserves_existing_file(tmp_path, suffix):
    def generate_chunks():
        yield pd.DataFrame({"a": ["b"]})
        raise OSError(28, "No space left on device")

    path = tmp_path / f"out.{suffix}"
    path.write_text("previous")
    with pytest.raises(StorageError, match="No space left"):
        data.write_chunks(generate_chunks(), path)
    assert path.read_text() == "previous"
    assert list(tmp_path.iterdir()) == [path]


def test_unsupported_suffix_is_rejected(tmp_path):
    with pytest.raises(StorageError, match=r"ends in \.csv"):
        data.write_chunks([], tmp_path / "out.doc")


def test_xlsx_rejects_oversized_cell(tmp_path):
    with pytest.raises(LimitError, match=r"row 2: .*32,767"):
        data.write_chunks([pd.DataFrame({"a": ["b" * 40_000]})], tmp_path / "out.xlsx")


FILE_SIZE_LIMIT_SCRIPT = """
import gc, os, resource, sys, tempfile
import pandas as pd
from keras_nli import StorageError, data

tempfile.tempdir = directory = sys.argv[1]
# The write fails while appending rows, while closing the sheet, and while writing the archive.
for row_count, byte_limit in [(5000, 20_000), (2, 10), (2, 2000)]:
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_limit, resource.RLIM_INFINITY))
    try:
        data.write_chunks([pd.DataFrame({"id": range(row_count)})], os.path.join(directory, "out.xlsx"))
    except StorageError as error:
        print(error, os.listdir(directory))
    gc.collect()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="requires RLIMIT_FSIZE")
def test_failed_xlsx_write_leaves_no_traceback_or_temporary_file(tmp_path, run_python):
    (tmp_path / "out.xlsx").write_text("previous")
    result = run_python("-c", FILE_SIZE_LIMIT_SCRIPT, tmp_path, PYTHONDONTWRITEBYTECODE="1")
    assert result.stdout.count("Any earlier file is unchanged. ['out.xlsx']") == 3
    assert result.stderr == "" and (tmp_path / "out.xlsx").read_text() == "previous"
