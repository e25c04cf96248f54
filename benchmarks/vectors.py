"""Measure the time and the peak memory of reading a word-vector file of the size of GloVe 840B.

Usage: python benchmarks/vectors.py [--rows 2000000] [--directory DIRECTORY] [--write]

The generated file takes 2.5 kB per row, and is deleted afterwards.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import reporting

from keras_nli.text.vectors import read_vectors

MOST_FREQUENT_COUNT = 100_000


def write_glove_file(path, row_count):
    vectors = np.random.default_rng(0).normal(0, 0.4, (1000, 300))
    lines = [" ".join(f"{value:.5g}" for value in vector).encode() for vector in vectors]
    with path.open("wb") as file:
        file.writelines(b"Word%d %s\n" % (index, lines[index % len(lines)]) for index in range(row_count))


def main():
    parser = reporting.create_parser(__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--directory", help="the parent directory of the generated file")
    options = parser.parse_args()

    required_words = {f"word{index}" for index in range(0, options.rows, 100)}
    with tempfile.TemporaryDirectory(dir=options.directory) as directory:
        path = Path(directory, "vectors.txt")
        write_glove_file(path, options.rows)
        seconds = reporting.measure_seconds(
            partial(
                read_vectors,
                path,
                required_words=required_words,
                frequent_word_count=MOST_FREQUENT_COUNT,
                normalize=str.lower,
            )
        )
    rows = {f"{options.rows:,}": {"seconds": seconds, "peak_megabytes": reporting.get_peak_memory() / 1e6}}
    command = f"python benchmarks/vectors.py --rows {options.rows}"
    reporting.report_results("vectors", rows, command=command, write=options.write)


if __name__ == "__main__":
    main()
