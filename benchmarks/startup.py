"""Time whole processes: `keras-nli list`, `--help`, and one prediction compared with `import tensorflow`.

Usage: python benchmarks/startup.py [--rounds N] [--write]
"""

import statistics
import subprocess
import sys
from collections import defaultdict
from functools import partial

import reporting

ENTRY_NAMES = ("esim_bilinear", "deberta_xsmall")
PAIR = ("A man plays guitar.", "Someone makes music.")
BASELINE_TITLE = "Python: `import tensorflow`"


def list_prediction_jobs():
    """Return the arguments of `python` for each row."""
    jobs = {}
    for name in ENTRY_NAMES:
        jobs[f"`keras-nli predict {name} A B`"] = ["-m", "keras_nli", "predict", name, *PAIR]
        for title, call in (("classify(A, B)", f"classify{PAIR}"), ("predict([(A, B)])", f"predict([{PAIR}])")):
            script = f"from keras_nli import zoo; zoo.get({name!r}).{call}"
            jobs[f'Python: `zoo.get("{name}").{title}`'] = ["-c", script]
    return jobs


def measure_jobs(jobs, round_count):
    """Return each job's median wall-clock seconds. The jobs are interleaved, so that machine load affects them all."""
    samples = defaultdict(list)
    for _ in range(round_count):
        for title, arguments in jobs.items():
            run_job = partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)
            samples[title].append(reporting.measure_seconds(run_job))
    return {title: statistics.median(durations) for title, durations in samples.items()}


if __name__ == "__main__":
    parser = reporting.create_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="the number of runs of each process")
    options = parser.parse_args()
    commands = ("--help", "tune --help", "list")
    command_jobs = {f"`keras-nli {command}`": ["-m", "keras_nli", *command.split()] for command in commands}
    prediction_jobs = list_prediction_jobs()
    seconds = measure_jobs(
        command_jobs | {BASELINE_TITLE: ["-c", "import tensorflow"]} | prediction_jobs, options.rounds
    )
    rows = {title: {"seconds": duration} for title, duration in seconds.items()}
    for title in prediction_jobs:
        rows[title]["extra_seconds"] = seconds[title] - seconds[BASELINE_TITLE]
    reporting.report_results(
        "startup",
        rows,
        command="python benchmarks/startup.py",
        conditions=f"Wall-clock time of whole processes; medians of {options.rounds} runs.",
        write=options.write,
    )
