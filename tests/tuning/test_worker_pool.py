import json
import os

import pytest

from keras_nli import InputError
from keras_nli.tuning import worker_pool
from keras_nli.tuning.worker_pool import WorkerPool, WorkerSpec

CONFIG = {"data": "private.csv"}


@pytest.fixture(scope="module")
def finished_pool(tmp_path_factory):
    """Two workers that copy their JSON input to their logs."""
    log_directory = tmp_path_factory.mktemp("logs")
    with WorkerPool(WorkerSpec(2, "json.tool", CONFIG), "127.0.0.1:0", log_directory) as pool:
        pool.wait_for_workers()
    return pool, log_directory


def test_each_worker_reads_config_from_stdin(finished_pool):
    pool, log_directory = finished_pool
    messages = {path.stem: json.loads(path.read_text()) for path in log_directory.iterdir()}
    assert len(messages) == 2
    assert messages == {
        name: {"address": "127.0.0.1:0", "worker_name": name, "config": CONFIG} for name in pool.processes
    }


def test_command_line_contains_no_config(finished_pool):
    assert [process.args[1:] for _, process in finished_pool[0].processes.values()] == [["-m", "json.tool"]] * 2


def test_wait_raises_if_all_workers_fail(tmp_path):
    spec = WorkerSpec(1, "absent_module", CONFIG)
    with WorkerPool(spec, "127.0.0.1:0", tmp_path) as pool, pytest.raises(InputError, match="All workers failed"):
        pool.wait_for_workers()


@pytest.mark.parametrize(("visible_devices", "expected"), [(None, ["0", "1", "0"]), ("4,6", ["4", "6", "4"])])
def test_gpus_are_assigned_round_robin(monkeypatch, visible_devices, expected):
    monkeypatch.setattr(worker_pool, "count_gpus", lambda: 2)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible_devices:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    assert [worker_pool.get_worker_environment(slot, 3)["CUDA_VISIBLE_DEVICES"] for slot in range(3)] == expected


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="requires CPU affinity")
def test_worker_thread_count_respects_cpu_affinity(monkeypatch):
    monkeypatch.delenv("TF_NUM_INTRAOP_THREADS", raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1})
    assert worker_pool.get_worker_environment(0, 2)["TF_NUM_INTRAOP_THREADS"] == "1"
