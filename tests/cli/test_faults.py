"""Fault injection: commands in subprocesses that are killed, are interrupted or run out of disk space."""

import json
import multiprocessing
import random
import re
import signal
import sys
from dataclasses import dataclass

import numpy as np
import pytest
import tensorflow as tf

import keras_nli

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="requires fork and POSIX limits")]

CHILD_SCRIPT = """
import os, resource, signal, sys, time
import tensorflow as tf
from keras_nli import cli
from keras_nli.training import checkpoint

os.chdir(directory)
os.dup2(os.open("stderr.txt", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job would ignore it
checkpoint.CHECKPOINT_SECONDS = 0
exec(fault)
try:
    cli.main(arguments)
finally:
    with open("cpu_seconds.txt", "w") as file:
        file.write(str(time.process_time()))
"""
PAIRS = [("The parcel has arrived.", "It is here."), ("We are closed.", "We are open.")]
KILL_COUNT = 20


@dataclass
class ProcessResult:
    status: int
    stderr: str


@pytest.fixture
def run_forked(tmp_path):
    """Execute the code in `fault` and then a command, in a fork of a process that has preloaded the imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["keras_nli.training", "keras_nli.zoo", "keras_nli.cli", "keras_nli.reports.plots"])

    def run_command(*arguments, fault=""):
        scope = {"directory": str(tmp_path), "arguments": list(map(str, arguments)), "fault": fault}
        child = context.Process(target=exec, args=(CHILD_SCRIPT, scope))
        child.start()
        child.join()
        return ProcessResult(child.exitcode, (tmp_path / "stderr.txt").read_text())

    return run_command


def make_kill_timer(cpu_seconds):
    # SIGPROF terminates without cleanup, like SIGKILL, but its timer counts CPU time, which is independent of load.
    return f"signal.setitimer(signal.ITIMER_PROF, {cpu_seconds})"


def make_open_hook(suffix, open_count, action):
    """Return code that executes `action` before the `open_count`-th open of a path that ends in `suffix`."""
    return (
        "open_events = []\n"
        "def on_event(event, args):\n"
        f"    if event == 'open' and str(args[0]).endswith({suffix!r}):\n"
        "        open_events.append(1)\n"
        f"        if len(open_events) == {open_count}: {action}\n"
        "sys.addaudithook(on_event)"
    )


def check_resume_after_random_kills(run_forked, directory, command, check_integrity, load_results):
    """Kill and resume runs `KILL_COUNT` times. Each run must produce the results of an uninterrupted run."""
    assert run_forked(*command, "--out", "uninterrupted").status == 0
    expected = load_results(directory / "uninterrupted")
    cpu_seconds = float((directory / "cpu_seconds.txt").read_text())
    generator, kill_count, run_count = random.Random(0), 0, 0
    while kill_count < KILL_COUNT:
        output_directory, run_count = directory / f"run{run_count}", run_count + 1
        while True:
            fault = make_kill_timer(generator.uniform(0.01, cpu_seconds)) if kill_count < KILL_COUNT else ""
            result = run_forked(*command, "--out", output_directory, "--resume", fault=fault)
            if result.status != -signal.SIGPROF:
                break
            kill_count += 1
            print(
                "Killed with",
                sorted(path.name for path in output_directory.glob("*")),
                result.stderr[-60:].splitlines()[-1:],
            )
            check_integrity(output_directory)
        assert result.status == 0, result.stderr
        np.testing.assert_equal(load_results(output_directory), expected)
        assert not list(output_directory.glob(".partial-*"))


@pytest.fixture
def train_command(vector_file):
    settings = ["--set", "units=8", "--set", "batch_size=8", "--set", "patience=99", "--vectors", vector_file]
    return ["train", "sum_of_words", "--from-scratch", "--data", "sample", "--epochs", 4, *settings]


def predict_saved_model(path):
    model = tf.saved_model.load(path)
    return model.serve(*map(tf.constant, zip(*PAIRS, strict=True)))["probabilities"].numpy()


def check_run_integrity(output_directory):
    if (output_directory / "model.keras").exists():
        assert all(np.isfinite(weight).all() for weight in keras_nli.load(output_directory).get_weights())
    if (output_directory / "saved_model").exists():
        assert predict_saved_model(output_directory / "saved_model").shape == (2, 3)


def load_run_results(output_directory):
    return keras_nli.load(output_directory).get_weights(), json.loads((output_directory / "metrics.json").read_text())


def test_train_killed_at_20_random_times(run_forked, train_command, tmp_path):
    check_resume_after_random_kills(run_forked, tmp_path, train_command, check_run_integrity, load_run_results)


def test_pretrain_killed_at_20_random_times(run_forked, sample, tmp_path):
    def load_arrays(output_directory):
        with np.load(output_directory / "skipthoughts.npz") as archive:
            return dict(archive)

    (tmp_path / "corpus.txt").write_text(" ".join([*sample.train.premise, *sample.train.hypothesis]))
    settings = [f"--set={setting}" for setting in ("units=8", "word_width=8", "words=200", "batch_size=16")]
    command = ["pretrain", "--corpus", "corpus.txt", "--epochs", 3, *settings]
    check_resume_after_random_kills(
        run_forked,
        tmp_path,
        command,
        lambda output_directory: (output_directory / "skipthoughts.npz").exists() and load_arrays(output_directory),
        load_arrays,
    )


def test_export_killed_at_20_random_times(run_forked, create_tiny_model, tmp_path):
    predictions = []
    for seed in (0, 1):
        create_tiny_model("sum_of_words", seed=seed).save(tmp_path / f"{seed}.keras")
        assert run_forked("export", f"{seed}.keras", "--out", "serving").status == 0
        predictions.append(predict_saved_model(tmp_path / "serving"))
    cpu_seconds = float((tmp_path / "cpu_seconds.txt").read_text())
    generator, kill_count, exported_seed = random.Random(0), 0, 1
    while kill_count < KILL_COUNT:
        # Tracing takes most of the time, so the kill times are skewed toward the end, when the files are written.
        fault = make_kill_timer(generator.triangular(0.01, cpu_seconds, cpu_seconds))
        result = run_forked("export", f"{1 - exported_seed}.keras", "--out", "serving", fault=fault)
        assert result.status in (0, -signal.SIGPROF), result.stderr
        kill_count += result.status != 0
        actual = predict_saved_model(tmp_path / "serving")
        (exported_seed,) = [seed for seed in (0, 1) if np.array_equal(actual, predictions[seed])]


def test_two_thread_run_killed_during_checkpoint_matches_uninterrupted_run(run_forked, train_command, tmp_path):
    train_command = ["train", "esim_bilinear", *train_command[2:], "--set", "units=64", "--set", "batch_size=32"]
    thread_setup = "".join(f"tf.config.threading.set_{kind}_op_parallelism_threads(2)\n" for kind in ("inter", "intra"))
    assert run_forked(*train_command, "--out", "uninterrupted", fault=thread_setup).status == 0
    kill_hook = make_open_hook("checkpoint.npz", 24, "os.kill(os.getpid(), signal.SIGKILL)")
    assert run_forked(*train_command, "--out", "run", fault=thread_setup + kill_hook).status == -signal.SIGKILL
    assert (
        "Resuming at epoch 2, batch"
        in run_forked(*train_command, "--out", "run", "--resume", fault=thread_setup).stderr
    )
    np.testing.assert_equal(load_run_results(tmp_path / "run"), load_run_results(tmp_path / "uninterrupted"))


def test_interrupted_run_suggests_resume_and_resumes(run_forked, train_command, tmp_path):
    result = run_forked(
        *train_command, "--out", "run", fault=make_open_hook("checkpoint.npz", 80, "signal.raise_signal(signal.SIGINT)")
    )
    assert result.status == 130 and "--resume" in result.stderr and "Traceback" not in result.stderr
    assert keras_nli.load(tmp_path / "run").fitted and not list(tmp_path.glob("run/.partial-*"))
    assert "Resuming at epoch 2" in run_forked(*train_command, "--out", "run", "--resume").stderr


def test_concurrent_run_is_rejected_without_affecting_first_run(run_forked, train_command, tmp_path):
    second_run_arguments = ["-m", "keras_nli", *map(str, train_command), "--out", "run", "--resume", "--seed", "1"]
    second_run_code = f"print('Status', __import__('subprocess').call([sys.executable, *{second_run_arguments}]), "
    result = run_forked(
        *train_command, "--out", "run", fault=make_open_hook("checkpoint.npz", 9, second_run_code + "file=sys.stderr)")
    )
    assert "Another run is writing" in result.stderr and "Status 2" in result.stderr
    assert result.status == 0 and load_run_results(tmp_path / "run")[1]["seed"] == 0


def test_full_disk_prints_message_and_preserves_results(run_forked, train_command, tmp_path):
    """RLIMIT_FSIZE simulates a full disk."""
    assert run_forked(*train_command, "--out", "run").status == 0
    assert run_forked("predict", "run", "--data", "sample", "--out", "run/predictions.csv").status == 0
    result_paths = [path for path in (tmp_path / "run").rglob("*") if path.is_file() and path.name != "checkpoint.npz"]
    expected_contents = [path.read_bytes() for path in result_paths]
    for command in [
        [*train_command, "--out", "run", "--resume", "--epochs", 5],
        [*train_command, "--out", "run", "--resume"],
        ["export", "run", "--out", "run/saved_model"],
        ["predict", "run", "--data", "sample", "--out", "run/predictions.csv"],
        ["evaluate", "run", "--data", "sample", "--report", "run/report.html"],
    ]:
        result = run_forked(*command, fault="resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))")
        assert result.status == 2 and re.search("File too large.*(intact|unchanged|preserved)", result.stderr), (
            result.stderr
        )
        assert "Traceback" not in result.stderr and not list(tmp_path.glob("run/.partial-*"))
        assert [path.read_bytes() for path in result_paths] == expected_contents
