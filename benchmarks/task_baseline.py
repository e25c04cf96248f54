"""Compare claim checking and zero-shot classification with the transformers pipelines on `facebook/bart-large-mnli`.

All models run in one process, on the same seeded samples of DATA (see `tasks.py`), with the same hypotheses. The
script requires the `transformer` extra, PyTorch and transformers.
"""

import time
from pathlib import Path

import numpy as np
import pandas as pd
import reporting
import transformers
from tasks import ZERO_SHOT_SETS, read_held_out_claims, read_text_sample, score_claims

from keras_nli import tasks, zoo
from keras_nli.tasks.zero_shot import format_hypotheses

BASELINE_CHECKPOINT = "facebook/bart-large-mnli"
ENTRY_NAMES = ("deberta_xsmall", "cross_encoder")


class EntryRunner:
    def __init__(self, name):
        self.model = zoo.get(name)

    def check_claims(self, document, claims):
        return tasks.check_claims(self.model, document, claims)

    def classify_texts(self, texts, labels, template):
        return tasks.classify_zero_shot(self.model, texts, labels, template)["prediction"].tolist()


class PipelineRunner:
    """The premise of a claim is its whole document, which fits in BART's 1,024 tokens."""

    def __init__(self):
        self.zero_shot = transformers.pipeline("zero-shot-classification", BASELINE_CHECKPOINT)
        self.pair_classifier = transformers.pipeline(
            "text-classification", self.zero_shot.model, tokenizer=self.zero_shot.tokenizer, top_k=None
        )

    def check_claims(self, document, claims):
        pairs = [{"text": document, "text_pair": claim} for claim in claims]
        outputs = self.pair_classifier(pairs, truncation="only_first")
        probabilities = pd.DataFrame({score["label"]: score["score"] for score in scores} for scores in outputs)
        return probabilities.assign(label=probabilities.idxmax(axis=1))

    def classify_texts(self, texts, labels, template):
        """Each batch is one text with all its hypotheses, so it has almost no padding."""
        labels_by_hypothesis = {hypothesis: label for label, hypothesis in format_hypotheses(labels, template).items()}
        outputs = self.zero_shot(texts, list(labels_by_hypothesis), hypothesis_template="{}", batch_size=len(labels))
        return [labels_by_hypothesis[output["labels"][0]] for output in outputs]


def measure_runner(runner, claim_groups, text_samples):
    runner.check_claims("The shop opens at nine. It closes at five.", ["The shop opens."])  # traces the model
    runner.classify_texts(["The shop opens at nine."], ["shops", "rivers"], "This is about {}.")
    start_time = time.perf_counter()
    results = pd.concat(runner.check_claims(group["document"].iloc[0], group["claim"]) for group in claim_groups)
    row = {"qags_cnndm_throughput": len(results) / (time.perf_counter() - start_time)}
    row |= score_claims(results, claim_groups)
    for name, table in text_samples.items():
        start_time = time.perf_counter()
        predictions = runner.classify_texts(table["text"].tolist(), *ZERO_SHOT_SETS[name])
        row[f"{name}_throughput"] = len(table) / (time.perf_counter() - start_time)
        row[f"{name}_accuracy"] = np.mean(np.array(predictions) == table["label"].to_numpy())
    return row


def main():
    parser = reporting.create_parser(__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--documents", type=int, default=20, help="the number of held-out QAGS documents")
    parser.add_argument("--texts", type=int, default=100, help="the sample size for zero-shot classification")
    arguments = parser.parse_args()
    claim_groups = read_held_out_claims(arguments.data)[: arguments.documents]
    text_samples = {name: read_text_sample(arguments.data, name, arguments.texts) for name in ZERO_SHOT_SETS}
    rows = {f"`{name}`": measure_runner(EntryRunner(name), claim_groups, text_samples) for name in ENTRY_NAMES}
    baseline = measure_runner(PipelineRunner(), claim_groups, text_samples)
    rows[f"transformers, `{BASELINE_CHECKPOINT}`"] = baseline
    for row in rows.values():
        for name in ("qags_cnndm", *ZERO_SHOT_SETS):
            row[f"{name}_speedup"] = row[f"{name}_throughput"] / baseline[f"{name}_throughput"]
    reporting.report_results(
        "task_baseline",
        rows,
        command="python benchmarks/task_baseline.py DATA",
        write=arguments.write,
        conditions=f"{baseline['claims']} claims about {len(claim_groups)} articles; {arguments.texts} texts per set.",
        packages=("torch", "transformers"),
    )


if __name__ == "__main__":
    main()
