"""Measure the peak memory of fitting a frozen skip-thought entry of the published width on as many pairs as SNLI has.

Usage: python benchmarks/skipthought_memory.py [--entry skipthought_logistic] [--pairs 549367] [--write]

The encoder is a random combine-skip. All sentences are distinct, so the feature cache takes 19 kB of disk per pair.
Encoding a million real sentences would take hours, so only the first pairs have SNLI's lengths. The other sentences
consist of an in-vocabulary word and an out-of-vocabulary serial number.
"""

import logging
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import reporting

from keras_nli import data, zoo
from keras_nli.skipthoughts import SkipThoughts
from keras_nli.text.vocabulary import Vocabulary

WORDS = tuple(f"word{index}" for index in range(20_000))
FULL_LENGTH_PAIR_COUNT = 250


def create_random_encoder(rng):
    vocabulary = Vocabulary(WORDS, buckets=1)
    embeddings = rng.standard_normal((vocabulary.size, 2 * 620), "float32")
    model = SkipThoughts(vocabulary, embeddings, {}, 2400, "combine", split_words=True, eos=False)
    weights = {}
    for half, units, direction_count in (("uni", 2400, 1), ("bi", 1200, 2)):
        shapes = [(620, 3 * units), (units, 3 * units), (2, 3 * units)] * direction_count
        weights[f"{half}/encoder"] = [rng.standard_normal(shape, "float32") / 50 for shape in shapes]
    return replace(model, weights=weights)


def generate_pairs(pair_count, rng):
    """Return pairs whose label is determined by their first words, so that a correct fit has nearly 100% accuracy."""
    first_words = rng.integers(0, 3, (2, pair_count))
    sides = [[f"word{word} x{side}{index:050}" for index, word in enumerate(first_words[side])] for side in (0, 1)]
    for texts, length in zip(sides, (14, 8), strict=True):
        texts[:FULL_LENGTH_PAIR_COUNT] = (" ".join(rng.choice(WORDS, length)) for _ in texts[:FULL_LENGTH_PAIR_COUNT])
    labels = np.array(data.NLI_LABELS)[abs(first_words[0] - first_words[1])]
    return pd.DataFrame({"premise": sides[0], "hypothesis": sides[1], "label": labels})


def main():
    parser = reporting.create_parser(__doc__)
    parser.add_argument("--entry", default="skipthought_logistic")
    parser.add_argument("--pairs", type=int, default=549_367)
    options = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("keras_nli").setLevel(logging.INFO)

    rng = np.random.default_rng(0)
    pairs = generate_pairs(options.pairs, rng)
    model = zoo.get(options.entry, encoder=create_random_encoder(rng))
    row = {
        "training_accuracy": model.fit(pairs, verbose=0).history["accuracy"][0],
        "peak_gigabytes": reporting.get_peak_memory() / 1e9,
        "cpu_minutes": time.process_time() / 60,
        "pair_count": len(pairs),
        "sentence_count": len({*pairs.premise, *pairs.hypothesis}),
    }
    command = f"python benchmarks/skipthought_memory.py --entry {options.entry} --pairs {options.pairs}"
    reporting.report_results("skipthought_memory", {f"`{options.entry}`": row}, command=command, write=options.write)


if __name__ == "__main__":
    main()
