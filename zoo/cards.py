"""Write each entry's model card and docs/accuracy_speed.png from its recipe.json and results.json.

Usage: python zoo/cards.py
"""

import json
from pathlib import Path

from matplotlib.figure import Figure

from keras_nli import zoo
from keras_nli.data import NLI_LABELS
from keras_nli.reproduction.study import format_markdown_table

ZOO_DIRECTORY, GENERATED_SECTION_MARKER = Path(__file__).parent, "<!-- The rest is written by zoo/cards.py. -->\n"
ROOT_DIRECTORY = ZOO_DIRECTORY.parent
PRIMARY_EVALUATION_SET = "MultiNLI matched dev"
TRAINING_TEMPLATE = """\
It started from {start}, and trained on {seen_count:,} pairs, drawn from a set of {set_size:,}.
Apart from the gold labels of public corpora, the training labels are model-labelled: they are the probabilities of
teacher models, or follow from how a pair was built. They go back to the general teacher,
`MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli`, which was trained on MultiNLI, FEVER and ANLI. ANLI is CC BY-NC, and
none of its text is used here. [The method](../distillation/README.md) credits every source, with its license."""


def describe_training(name, recipe):
    directory, _, parent = (recipe.get("start_from") or [""])[0].partition("/")
    descriptions = {"students": f"[`{parent}`](../{parent}/README.md)", "initial": "its weights of version 0.1.0"}
    start = descriptions.get(directory, "its checkpoint" if name == "deberta_xsmall" else "random weights")
    stages = [recipe, recipe["previous_stage"]] if "previous_stage" in recipe else [recipe]
    seen_count = sum(stage["epochs"] * stage["epoch_size"] for stage in stages)
    return TRAINING_TEMPLATE.format(
        start=start, seen_count=seen_count, set_size=sum(stage["distinct_pairs"] for stage in stages)
    )


def format_card(name, recipe, results):
    def format_row(title, scores):
        low, high = scores["interval"]
        accuracy = f"{scores['accuracy']:.1%} ({100 * low:.1f} to {100 * high:.1f})"
        return title, f"{scores['count']:,}", accuracy, f"{scores['confidence']:.0%}" if "confidence" in scores else ""

    rows = [format_row(title, scores) for title, scores in results["scores"].items()]
    confusion = zip(NLI_LABELS, results["scores"][PRIMARY_EVALUATION_SET]["confusion"], strict=True)
    return f"""
## Results

No evaluation premise was in the training data. [Benchmarks](../../docs/benchmarks.md#trained-entries) describes the
sets, and has the size and throughput. SNLI test is scored with `convention="snli"`, and the rest with the default head.

{format_markdown_table(["Pairs", "Count", "Accuracy (95% interval)", "Mean confidence"], rows)}
On {PRIMARY_EVALUATION_SET}, with gold labels as rows:

{format_markdown_table(["", *NLI_LABELS], [[label, *map(str, counts)] for label, counts in confusion])}
## Training

{describe_training(name, recipe)}
[`recipe.json`](recipe.json) has the settings and the learning curve.
The model has {results["parameters"]:,} parameters.
"""


def plot_accuracy(results_by_name, path):
    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    points = {
        name: (results["pairs_per_second"], 100 * results["scores"][PRIMARY_EVALUATION_SET]["accuracy"])
        for name, results in results_by_name.items()
        if "pairs_per_second" in results
    }
    axes.scatter(*zip(*points.values(), strict=True))
    for name, point in points.items():
        is_above = name in ("deberta_xsmall", "esim_bilinear", "decomposable", "sum_of_words")  # avoids overlaps
        is_left = name in ("re2", "bilstm", "sum_of_words", "rnn")
        offset = (-6 if is_left else 6, 3 if is_above else -8)
        axes.annotate(name, point, offset, textcoords="offset points", fontsize=9, ha="right" if is_left else "left")
    axes.set(xscale="log", xlabel="Throughput on one core, pairs/s", ylabel=f"Accuracy on {PRIMARY_EVALUATION_SET}, %")
    axes.margins(x=0.15, y=0.1)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def main():
    results_by_name = {}
    for name in zoo.names():
        directory = ZOO_DIRECTORY / name
        if (results_path := directory / "results.json").exists():
            results_by_name[name] = json.loads(results_path.read_text())
        if (recipe_path := directory / "recipe.json").exists():
            card_path, recipe = directory / "README.md", json.loads(recipe_path.read_text())
            introduction = card_path.read_text(encoding="utf-8").partition(GENERATED_SECTION_MARKER)[0]
            card_path.write_text(
                introduction + GENERATED_SECTION_MARKER + format_card(name, recipe, results_by_name[name]), "utf-8"
            )
    plot_accuracy(results_by_name, ROOT_DIRECTORY / "docs/accuracy_speed.png")


if __name__ == "__main__":
    main()
