"""Timing utilities, and the result files in `benchmarks/results/` that `render.py` reads.

A result file is a list of runs. Each run has a `command`, a `machine`, its `conditions`, scalar `details`, and `rows`,
which maps a row title to that row's measurements.
"""

import argparse
import json
import os
import platform
import re
import resource
import statistics
import sys
import time
import timeit
from collections import defaultdict
from functools import partial
from importlib.metadata import version
from pathlib import Path

import joblib

RESULTS_DIRECTORY = Path(__file__).parent / "results"


def create_parser(description):
    """Return an argument parser with the `--write` option."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--write", action="store_true", help="store the results for benchmarks/render.py")
    return parser


def measure_seconds(function, clock=time.perf_counter):
    """Time one call with garbage collection disabled, since one collection would dominate a short timing."""
    return timeit.timeit(function, timer=clock, number=1)


def measure_throughputs(create_jobs, round_count):
    """Return each job's median items per second. `create_jobs(round_index)` maps names to (function, items).

    The jobs are interleaved, so that a change in machine load affects all of them.
    """
    samples = defaultdict(list)
    for round_index in range(round_count):
        print(f"Round {round_index + 1} of {round_count}", file=sys.stderr)
        for name, (function, items) in create_jobs(round_index).items():
            samples[name].append(len(items) / measure_seconds(partial(function, items)))
    return {name: statistics.median(throughputs) for name, throughputs in samples.items()}


def get_peak_memory():
    """Return the peak resident set size of this process, in bytes."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def describe_machine(*packages):
    """Return the core count, the processor, and the versions of Keras, its backend and `packages`."""
    cpuinfo_path = Path("/proc/cpuinfo")
    processors = re.findall(r"model name\s*: (.*)", cpuinfo_path.read_text()) if cpuinfo_path.exists() else []
    backend = os.environ.get("KERAS_BACKEND", "tensorflow")
    versions = ", ".join(f"{package} {version(package)}" for package in (backend, "keras", *packages))
    return f"{joblib.cpu_count()} cores of {processors[0] if processors else platform.machine()}; {versions}"


def report_results(name, rows, *, command, write, conditions="", details=None, packages=()):
    """Print `rows`, and with `write` store them in `results/NAME.json`.

    They replace the stored rows with the same titles. The other rows keep the machine and conditions of their run.
    """
    provenance = {
        "command": command,
        "machine": describe_machine(*packages),
        "conditions": conditions,
        "details": details or {},
    }
    print(json.dumps(provenance | {"rows": rows}, indent=1, ensure_ascii=False, default=float), flush=True)
    if not write:
        return
    path = RESULTS_DIRECTORY / f"{name}.json"
    runs = []
    for run in json.loads(path.read_text(encoding="utf-8")) if path.exists() else []:
        retained_rows = {title: row for title, row in run.pop("rows").items() if title not in rows}
        if run == provenance:
            rows = retained_rows | rows
        elif retained_rows:
            runs.append(run | {"rows": retained_rows})
    runs.append(provenance | {"rows": rows})
    path.write_text(json.dumps(runs, indent=1, ensure_ascii=False, default=float) + "\n", encoding="utf-8")
