"""Measure the SNLI dev accuracy of a small ESIM, trained with and without length-grouped batches.

Usage: python benchmarks/grouping.py SNLI_DIRECTORY [--write]
"""

import statistics

import keras
import reporting

from keras_nli import data, zoo

PAIR_COUNT, BATCH_SIZE, SEED_COUNT = 32_000, 32, 3


def measure_accuracy(corpus, group_by_length, seed):
    keras.utils.set_random_seed(seed)
    model = zoo.get("esim_bilinear", pretrained=False, units=32, dropout=0.1, batch_size=BATCH_SIZE)
    schedule = keras.optimizers.schedules.CosineDecay(3e-3, PAIR_COUNT // BATCH_SIZE)
    model.compile(keras.optimizers.Adam(schedule, global_clipnorm=5))
    model.fit(corpus.train.dropna().iloc[:PAIR_COUNT], group_by_length=group_by_length, verbose=0)
    return 100 * model.score(corpus.validation.dropna()).accuracy


def main():
    parser = reporting.create_parser(__doc__)
    parser.add_argument("snli_directory")
    options = parser.parse_args()
    corpus, rows = data.load("snli", options.snli_directory), {}
    for group_by_length in (True, False):
        accuracies = [measure_accuracy(corpus, group_by_length, seed) for seed in range(SEED_COUNT)]
        rows[f"`{group_by_length=}`"] = {"mean": statistics.mean(accuracies), "deviation": statistics.stdev(accuracies)}
    command = "python benchmarks/grouping.py SNLI_DIRECTORY"
    reporting.report_results("grouping", rows, command=command, write=options.write)


if __name__ == "__main__":
    main()
