"""Large jobs and oversized input, in subprocesses. With `-s`, they print the figures of docs/benchmarks.md."""

import gzip
import json
import subprocess
import sys
import zipfile
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from keras_nli import data

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

# The peak comes from /proc because `getrusage` would include the memory of the parent process.
MEASUREMENT_PROLOGUE = """
import atexit, json, re, resource, sys, time
from pathlib import Path

def read_memory(field):
    return int(re.search(field + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) * 1024

atexit.register(lambda: Path("usage.json").write_text(json.dumps([time.process_time(), read_memory("VmHWM")])))
"""
CLI_SCRIPT = "from keras_nli.cli import main; main(sys.argv[1:])"
RESOURCE_LIMITS = """
resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
"""
HEADER = b"premise,hypothesis\n"


@dataclass
class Measurement:
    stdout: str
    stderr: str
    peak_bytes: int


@pytest.fixture
def measure_process(tmp_path):
    def run_process(title, *arguments, code=CLI_SCRIPT, expected_status=0):
        command = [sys.executable, "-c", MEASUREMENT_PROLOGUE + code, *map(str, arguments)]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert result.returncode == expected_status, result.stderr[-3000:]
        cpu_seconds, peak_bytes = json.loads((tmp_path / "usage.json").read_text())
        print(f"\n{title}: {cpu_seconds:.1f} s of CPU, peak {peak_bytes / 1e9:.2f} GB")
        return Measurement(result.stdout, result.stderr, peak_bytes)

    yield run_process
    for path in tmp_path.glob("*.csv"):  # pytest would retain gigabytes of temporary files
        path.unlink()


@pytest.fixture(scope="module")
def snli(corpora_directory):
    return data.load("snli", root=corpora_directory / "snli").train.reset_index(drop=True)


@pytest.fixture(scope="module")
def small_model(create_tiny_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("small") / "model.keras"
    create_tiny_model("sum_of_words").save(path)
    return path


def write_repeated_pairs(pairs, pair_count, path):
    """Write `pair_count` numbered pairs as CSV. Each repetition gets a distinct token, so there are no duplicates."""
    for start in range(0, pair_count, len(pairs)):
        chunk = pairs.iloc[: pair_count - start]
        chunk = chunk.assign(premise=chunk.premise + f" round{start}", id=range(start, start + len(chunk)))
        chunk.to_csv(path, mode="a" if start else "w", header=not start, index=False)
    return path


PRINT_PEAK_PER_CHUNK = """
from keras_nli import data
write_chunks = data.write_chunks
data.write_chunks = lambda chunks, out: write_chunks((print(read_memory("VmHWM")) or chunk for chunk in chunks), out)
"""


def test_predict_streams_5_million_rows_in_constant_memory(measure_process, snli, small_model, tmp_path):
    source = write_repeated_pairs(snli, 5_000_000, tmp_path / "in.csv")
    arguments = ["predict", small_model, "--data", source, "--out", "out.csv"]
    peaks = np.array(
        measure_process("5,000,000 rows", *arguments, code=PRINT_PEAK_PER_CHUNK + CLI_SCRIPT).stdout.split(), float
    )
    print("Peak GB per decile:", np.round([chunk[-1] / 1e9 for chunk in np.array_split(peaks, 10)], 2))
    np.testing.assert_array_equal(pd.read_csv(tmp_path / "out.csv", usecols=["id"]).id, np.arange(5_000_000))
    # oneDNN's cache of compiled matrix multiplications fills during the first half. The second half's text is 300 MB.
    assert peaks[-1] - peaks[len(peaks) // 2] < 100e6


@pytest.mark.parametrize("pair_count", [500_000, 5_000_000])
def test_train_on_5_million_pairs_uses_under_4_gb(measure_process, snli, small_model, tmp_path, pair_count):
    source = write_repeated_pairs(snli, pair_count, tmp_path / "in.csv")
    settings = ["--epochs", 1, "--set", "batch_size=512", "--set", "learning_rate=0.01"]
    measurement = measure_process(
        f"{pair_count:,} pairs", "train", small_model, "--data", source, "--out", "run", *settings
    )
    assert measurement.peak_bytes < 4e9
    assert json.loads((tmp_path / "run/metrics.json").read_text())["validation"]["accuracy"] > 0.45


PREDICTION_LOOP_SCRIPT = """
import keras_nli
model, pairs = keras_nli.load(sys.argv[1]), keras_nli.data.load("sample").train.to_numpy().tolist()
for index in range(100_000):
    premise, hypothesis, _ = pairs[index % len(pairs)]
    model.predict([(f"{premise} word{index}", hypothesis)])
    if index % 10 == 0:
        model.classify(f"{premise} word{index}", hypothesis)
    if index + 1 in (5_000, 100_000):
        print(read_memory("VmRSS"))
"""


def test_100_000_calls_do_not_leak_memory(measure_process, small_model):
    initial_bytes, final_bytes = map(
        int, measure_process("100,000 calls", small_model, code=PREDICTION_LOOP_SCRIPT).stdout.split()
    )
    print(f"Resident after 5,000 calls: {initial_bytes / 1e6:.1f} MB; after 100,000: {final_bytes / 1e6:.1f} MB")
    assert final_bytes - initial_bytes < 10e6


LONG_PAIR_SCRIPT = """
from keras_nli import data, zoo
pairs = data.load("sample").train
for side in ("premise", "hypothesis"):
    pairs.loc[0, side] = " ".join(f"word{index}" for index in range(int(sys.argv[1])))
model = zoo.get("esim_bilinear", pretrained=False)
model.fit(pairs, verbose=0)
model.predict(pairs)
"""


def test_one_500_token_pair_increases_peak_memory_by_under_25_percent(measure_process):
    short_peak, long_peak = (
        measure_process(f"Longest pair of {length} tokens", length, code=LONG_PAIR_SCRIPT).peak_bytes
        for length in (20, 500)
    )
    assert long_peak < 1.25 * short_peak


def write_gzip(path, prefix, block, repeat_count):
    """Concatenate gzip members, which is much faster than compressing gigabytes."""
    path.write_bytes(gzip.compress(prefix) + gzip.compress(block) * repeat_count)


def make_long_row_writer(prefix):
    def write_file(path):
        with path.open("wb") as file:
            file.writelines([prefix, *[b"word " * 200_000] * 300])

    return write_file


def make_5_gb_zip_writer(member):
    def write_file(path):
        with (
            zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
            archive.open(member, "w", force_zip64=True) as file,
        ):
            file.writelines([bytes(10**7)] * 500)

    return write_file


ENTITIES = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(10))
OVERSIZED_FILES = {
    "row.csv": (make_long_row_writer(HEADER), "row 2"),
    "row.jsonl": (make_long_row_writer(b'{"premise": "a", "hypothesis": "b"}\n{"premise": "'), "row 2"),
    "row.xml": (make_long_row_writer(b'<?xml version="1.0"?><entailment-corpus><pair><t>'), "row 1"),
    "rows.csv.gz": (
        lambda path: write_gzip(path, HEADER, "a café,a hypothesis\n".encode() * 10**6, 240),
        "limit",
    ),
    "book.xlsx": (make_5_gb_zip_writer("xl/sharedStrings.xml"), "limit"),
    "model.keras": (make_5_gb_zip_writer("config.json"), "limit"),
    "entities.xml": (
        lambda path: path.write_text(f'<!DOCTYPE c [<!ENTITY e0 "a">{ENTITIES}]><c><pair><t>&e10;</t></pair></c>'),
        "entit",
    ),
    "tokens.csv": (lambda path: path.write_bytes(HEADER + b"a " * 499_000 + b",b\n"), "tokens"),
}


@pytest.mark.parametrize("name", OVERSIZED_FILES)
def test_oversized_input_is_rejected_within_memory_and_cpu_limits(measure_process, small_model, tmp_path, name):
    write_file, expected = OVERSIZED_FILES[name]
    write_file(tmp_path / name)
    model, source = (name, "sample") if name == "model.keras" else (small_model, name)
    measurement = measure_process(
        name,
        "predict",
        model,
        "--data",
        source,
        "--out",
        "out.csv",
        code=RESOURCE_LIMITS + CLI_SCRIPT,
        expected_status=2,
    )
    (tmp_path / name).unlink()
    assert expected in measurement.stderr.partition(name)[2] and not (tmp_path / "out.csv").exists()
