"""The worker processes of one machine."""

import json
import logging
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

import joblib
import tensorflow as tf

from keras_nli.utils.errors import InputError
from keras_nli.utils.types import Config

logger = logging.getLogger(__name__)


class WorkerSpec(NamedTuple):
    """`process_count` processes of `python -m module`, each of which must call `Search.join`.

    Each reads a JSON object with the keys `address`, `worker_name` and `config` from its standard input.
    """

    process_count: int
    module: str
    config: Config


class WorkerPool:
    """Starts the workers on entry and kills them on exit. GPUs are assigned round-robin, and CPU cores evenly."""

    def __init__(self, spec: WorkerSpec, address: str, log_directory: Path) -> None:
        self._spec, self._address, self._log_directory = spec, address, log_directory
        self.processes: dict[str, tuple[int, subprocess.Popen[bytes]]] = {}  # slot and process, by worker name

    def __enter__(self) -> Self:
        for slot in range(self._spec.process_count):
            self.start_worker(slot)
        return self

    def __exit__(self, *exc_info: object) -> None:
        for _, process in self.processes.values():
            process.kill()
            process.wait()

    def start_worker(self, slot: int) -> None:
        name = generate_worker_name()
        # Other users can read a command line, but not an anonymous temporary file.
        with tempfile.TemporaryFile("w+") as stdin, self._get_log_path(name).open("wb") as log_file:
            json.dump({"address": self._address, "worker_name": name, "config": self._spec.config}, stdin)
            stdin.seek(0)
            process = subprocess.Popen(
                [sys.executable, "-m", self._spec.module],
                env=get_worker_environment(slot, self._spec.process_count),
                stdin=stdin,
                stdout=log_file,
                stderr=log_file,
                start_new_session=True,  # Ctrl-C then reaches only the chief, and does not fail a trial
            )
        self.processes[name] = slot, process
        logger.info("Started %s as process %d.", name, process.pid)

    def reap_workers(self) -> Iterator[tuple[str, int, int]]:
        """Yield the name, slot and exit status of each worker that has exited since the last call."""
        for name, (slot, process) in list(self.processes.items()):
            if process.poll() is not None:
                del self.processes[name]
                yield name, slot, process.returncode

    def wait_for_workers(self) -> None:
        for name, (_, process) in self.processes.items():
            if process.wait():
                self.log_failure(name, process.returncode)
        if all(process.returncode for _, process in self.processes.values()):
            raise InputError(f"All workers failed. See the logs in {self._log_directory}.")

    def log_failure(self, name: str, exit_status: int) -> None:
        logger.warning("%s exited with status %d. See %s.", name, exit_status, self._get_log_path(name))

    def _get_log_path(self, name: str) -> Path:
        return self._log_directory / f"{name}.log"


def generate_worker_name() -> str:
    return f"worker-{secrets.token_hex(3)}"


def count_gpus() -> int:
    return len(tf.config.list_physical_devices("GPU"))


def get_worker_environment(slot: int, process_count: int) -> dict[str, str]:
    thread_count = max(1, joblib.cpu_count() // process_count)  # joblib respects CPU affinity and cgroup quotas
    environment = {"TF_NUM_INTRAOP_THREADS": str(thread_count), "TF_FORCE_GPU_ALLOW_GROWTH": "true", **os.environ}
    if gpu_count := count_gpus():
        device_ids = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpu_count)))).split(",")
        environment["CUDA_VISIBLE_DEVICES"] = device_ids[slot % gpu_count]
    return environment
