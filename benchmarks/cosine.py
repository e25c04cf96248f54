"""Compare the cosine features with a Python loop over gensim's `similarity`, both from raw text.

Usage: python benchmarks/cosine.py CORPUS... [--write]

A corpus is any value of `--data`. Its test split is used, or else its only file.
"""

from functools import partial

import keras
import numpy as np
import reporting
from gensim.models import KeyedVectors

from keras_nli import data, zoo
from keras_nli.text import normalization

GENSIM_PAIR_COUNT = 400


def compute_gensim_features(vectors, pairs):
    def compute_cosine(premise_word, hypothesis_word):
        has_vectors = premise_word in vectors and hypothesis_word in vectors
        return vectors.similarity(premise_word, hypothesis_word) if has_vectors else 0

    features = []
    for pair in zip(pairs["premise"], pairs["hypothesis"], strict=True):
        premise, hypothesis = map(normalization.split_tokens, pair)
        cosines = np.array(
            [
                [compute_cosine(premise_word, hypothesis_word) for hypothesis_word in hypothesis]
                for premise_word in premise
            ]
        )
        features.append([cosines.max(axis=1).mean(), cosines.max(axis=0).mean()])
    return np.array(features)


def measure_corpus(model, vectors, corpus, round_count):
    pairs = corpus.train if corpus.test is None else corpus.test
    subset = pairs.iloc[:GENSIM_PAIR_COUNT]
    tokens = model.tokenize(subset)
    compute_features = keras.Function(model.network.inputs, model.get_layer("pair_features").output)
    features = compute_features(
        [side.gather_padded(np.arange(len(subset))) for side in (tokens.premise, tokens.hypothesis)]
    )
    model.predict(pairs, verbose=0)  # excludes tracing from the timing
    jobs = {
        "gensim": (partial(compute_gensim_features, vectors), subset),
        "throughput": (partial(model.predict, verbose=0), pairs),
    }
    throughputs = reporting.measure_throughputs(lambda _: jobs, round_count)
    return throughputs | {
        "speedup": throughputs["throughput"] / throughputs["gensim"],
        "max_difference": np.abs(features - compute_gensim_features(vectors, subset)).max(),
    }


def main():
    parser = reporting.create_parser(__doc__)
    parser.add_argument("corpora", nargs="+")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    model = zoo.get("cosine_logistic", pretrained=False)
    vocabulary, embeddings = model.tokenizer.vocabulary, model.get_layer("embedding").vectors.numpy()
    vectors = KeyedVectors(embeddings.shape[1])
    vectors.add_vectors(vocabulary.words, embeddings[vocabulary.first_word_id :])
    corpora = map(data.resolve, options.corpora)
    rows = {corpus.name: measure_corpus(model, vectors, corpus, options.rounds) for corpus in corpora}
    reporting.report_results(
        "cosine",
        rows,
        command=f"python benchmarks/cosine.py {' '.join(rows)}",
        conditions=f"Medians of {options.rounds} rounds. The gensim loop uses one core.",
        packages=["gensim"],
        write=options.write,
    )


if __name__ == "__main__":
    main()
