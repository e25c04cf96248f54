"""Accuracy and duration of claim checking, zero-shot classification and contradiction search.

DATA is a directory with `eval/{qags_cnndm,ag_news_test,sst2_dev,scitail_dev}.tsv.gz` and
`multinli/multinli_1.0_dev_matched.csv`. Every sample is seeded.
"""

import csv
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from reporting import create_parser, measure_seconds, report_results
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import keras_nli
from keras_nli import tasks
from keras_nli.tasks import contradictions, neighbors, segmentation, terms

SELECTION_DOCUMENT_COUNT = 50  # the first documents of the seeded order selected the method, and are not evaluated
PAGE_WORD_COUNT = 500
TOPIC_DESCRIPTIONS = {"world": "world news", "sports": None, "business": None, "technology": "science and technology"}
# The candidate labels and the hypothesis template of each set.
ZERO_SHOT_SETS = {
    "ag_news_test": (TOPIC_DESCRIPTIONS, "This text is about {}."),
    "sst2_dev": (["positive", "negative"], "This review is {}."),
}


def read_table(directory, name):
    return pd.read_csv(directory / "eval" / f"{name}.tsv.gz", sep="\t", quoting=csv.QUOTE_NONE, keep_default_na=False)


def read_held_out_claims(directory):
    """Return the QAGS claims of each document that was not used for selection, in seeded order."""
    table = read_table(directory, "qags_cnndm")
    documents = table["document"].unique()
    documents = documents[np.random.RandomState(0).permutation(len(documents))][SELECTION_DOCUMENT_COUNT:]
    return [table[table["document"] == document] for document in documents]


def measure_claims(model, arguments):
    groups = read_held_out_claims(arguments.data)[: arguments.documents]
    results = pd.concat(tasks.check_claims(model, group["document"].iloc[0], group["claim"]) for group in groups)
    return score_claims(results, groups)


def score_claims(results, groups):
    is_supported = (pd.concat(groups)["label"] == "entailment").to_numpy()
    return {
        "claims": len(results),
        "roc_auc": roc_auc_score(is_supported, results["entailment"]),
        "balanced_accuracy": balanced_accuracy_score(is_supported, results["label"] == "entailment"),
        "supported_labeled_contradiction": (results["label"][is_supported] == "contradiction").mean(),
    }


def measure_long_document(model, arguments):
    """Check 20 claims against 100 pages of news articles, and 20 claims whose articles are not among them."""
    groups = read_held_out_claims(arguments.data)
    articles = [group["document"].iloc[0] for group in groups]
    article_count = np.searchsorted(np.cumsum([len(text.split()) for text in articles]), 100 * PAGE_WORD_COUNT) + 1
    document = "\n\n".join(articles[:article_count])
    claims = [group["claim"].iloc[0] for group in groups]
    unrelated_results = tasks.check_claims(model, document, claims[article_count:][:20])  # also traces the model
    start_time = time.perf_counter()
    results = tasks.check_claims(model, document, claims[:20])
    seconds = time.perf_counter() - start_time
    # A different word in each copy keeps the sentences distinct.
    tenfold_document = "\n\n".join(document.replace(" the ", f" the item{index} ") for index in range(9))
    tenfold_seconds = measure_seconds(
        partial(tasks.check_claims, model, f"{document}\n\n{tenfold_document}", claims[:20])
    )
    article_indices = [document.count("\n\n", 0, start) for start in results["evidence_start"]]
    return {
        "words": len(document.split()),
        "seconds": seconds,
        "tenfold_seconds": tenfold_seconds,
        "evidence_in_source_article": np.mean(article_indices == np.arange(20)),
        "unrelated_claim_labels": unrelated_results["label"].value_counts().to_dict(),
    }


def read_text_sample(directory, name, text_count):
    table = read_table(directory, name)
    return table.sample(min(text_count, len(table)), random_state=0)


def measure_zero_shot(name, model, arguments):
    table = read_text_sample(arguments.data, name, arguments.texts)
    predictions = tasks.classify_zero_shot(model, table["text"], *ZERO_SHOT_SETS[name])["prediction"]
    return {"texts": len(table), "accuracy": np.mean(predictions.to_numpy() == table["label"].to_numpy())}


def plant_contradictions(directory, statement_count, seed=1):
    """Return statements of which the first 2% are MultiNLI contradictions, in pairs. The others are unpaired.

    The first half of the pairs have a word overlap above the median. The others, below it, count as paraphrased.
    """
    table = keras_nli.data.read(directory / "multinli" / "multinli_1.0_dev_matched.csv")
    table = table[table["premise"].str.len().between(30, 200)]
    pairs = table[table["label"] == "contradiction"].drop_duplicates("premise").drop_duplicates("hypothesis")
    word_sets = [[set(terms.split_words(text)) for text in pairs[side]] for side in ("premise", "hypothesis")]
    overlaps = np.array([len(first & second) / len(first | second) for first, second in zip(*word_sets, strict=True)])
    halves = (pairs[overlaps > np.median(overlaps)], pairs[overlaps <= np.median(overlaps)])
    planted_pairs = pd.concat(half.sample(statement_count // 200, random_state=seed) for half in halves)
    planted = planted_pairs[["premise", "hypothesis"]].to_numpy().ravel().tolist()
    documents = [*read_table(directory, "ag_news_test")["text"], *read_table(directory, "qags_cnndm")["document"]]
    sentences = {text[start:end] for text in set(documents) for start, end in segmentation.find_sentence_spans(text)}
    sentences |= {*table["premise"], *read_table(directory, "scitail_dev").iloc[:, 0]}
    background = pd.Series(sorted(text for text in sentences - set(planted) if 30 <= len(text) <= 200))
    return planted + background.sample(statement_count - len(planted), random_state=seed).tolist()


def find_planted_indices(pairs, statement_count):
    """Return the index among the planted pairs of each of `pairs` that is one."""
    first, second = np.asarray(pairs).T
    return first[(first % 2 == 0) & (second == first + 1) & (first < statement_count // 50)] // 2


def measure_index(model, arguments):
    statements = plant_contradictions(arguments.data, arguments.statements)
    start_time = time.perf_counter()
    pairs = neighbors.find_similar_pairs(statements, contradictions.get_default_candidate_count(len(statements)))
    seconds = time.perf_counter() - start_time
    is_paraphrased = find_planted_indices(pairs, len(statements)) >= len(statements) // 200
    return {
        "statements": len(statements),
        "candidates": len(pairs),
        "seconds": seconds,
        "recall_high_overlap": np.sum(~is_paraphrased) / (len(statements) // 200),
        "recall_paraphrased": np.sum(is_paraphrased) / (len(statements) // 200),
    }


def measure_contradictions(model, arguments):
    statements = plant_contradictions(arguments.data, arguments.statements)
    start_time = time.perf_counter()
    results = tasks.find_contradictions(model, statements, top_k=len(statements) // 50)
    return {
        "statements": len(statements),
        "seconds": time.perf_counter() - start_time,
        "planted": len(statements) // 100,
        "top_k": len(statements) // 50,
        "planted_in_top_k": len(find_planted_indices(results[["first_index", "second_index"]], len(statements))),
    }


MEASUREMENTS = {
    "qags_cnndm": measure_claims,
    "long_document": measure_long_document,
    **{name: partial(measure_zero_shot, name) for name in ZERO_SHOT_SETS},
    "index": measure_index,
    "contradictions": measure_contradictions,
}


def main():
    parser = create_parser(__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--only", nargs="+", choices=MEASUREMENTS, default=list(MEASUREMENTS))
    parser.add_argument("--model", default="deberta_xsmall", help="a zoo name")
    parser.add_argument("--documents", type=int, default=185, help="the number of held-out QAGS documents")
    parser.add_argument("--texts", type=int, default=500, help="the sample size for zero-shot classification")
    parser.add_argument("--statements", type=int, default=10_000)
    arguments = parser.parse_args()
    model = None if arguments.only == ["index"] else keras_nli.zoo.get(arguments.model)
    rows = {name: MEASUREMENTS[name](model, arguments) for name in arguments.only}
    options = " ".join(f"--{name} {getattr(arguments, name)}" for name in ("model", "documents", "texts", "statements"))
    report_results("applications", rows, command=f"python benchmarks/tasks.py DATA {options}", write=arguments.write)


if __name__ == "__main__":
    main()
