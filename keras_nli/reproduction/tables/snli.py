"""Four models trained on SNLI from scratch, compared with their published accuracies."""

from collections.abc import Sequence

import numpy as np

from keras_nli import data, reports
from keras_nli.data import Corpus
from keras_nli.reports.comparison import SIGNIFICANCE_LEVEL, run_paired_test
from keras_nli.reproduction.study import PREDICTIONS_KEY, Study, format_markdown_table, save_learning_curves
from keras_nli.text.vectors import VectorSource
from keras_nli.utils.errors import ConfigurationError
from keras_nli.utils.types import Config
from keras_nli.utils.validation import check_number

# Train / test accuracy in the original paper, and in Sharma and Arora's "Sequential LSTM-based Encoder for NLI".
PUBLISHED_ACCURACIES = {
    "sum_of_words": ("79.3 / 75.3 (Bowman et al. 2015)", "68.1 / 68.9"),
    "lstm": ("84.8 / 77.6 (Bowman et al. 2015)", "72.41 / 73.0"),
    "ebim": ("92.9 / 87.7 (Chen et al. 2016)", "85.27 / 85.1"),
    "ebim_bilinear": ("", "85.42 / 85.2"),
}


def load_corpora(sources: Sequence[str]) -> list[Corpus]:
    if len(sources) > 1:
        raise ConfigurationError(f"The snli table takes one corpus in `data` (--data). Received: {list(sources)}.")
    return [data.resolve(sources[0] if sources else "snli")]


def build_table(study: Study, vectors: VectorSource | None = None, units: int | None = None) -> str:
    """Train each entry. `vectors` replaces the packaged embedding table, and `units` the published hidden size."""
    (corpus,) = study.corpora
    assert corpus.train is not None and corpus.test is not None
    settings: Config = {"pretrained": False, "vectors": vectors}
    if units is not None:
        check_number("units", units, integer=True)
        settings["units"] = units
    gold = data.encode_labels(corpus.test, corpus.labels)
    results = {name: study.evaluate_entry(name, name, corpus, **settings) for name in PUBLISHED_ACCURACIES}
    plot_path = study.output_directory / "learning_curves.png"
    save_learning_curves({name: [result] for name, result in results.items()}, plot_path)

    accuracy_rows, confusion_rows, is_correct = [], [], {}
    for name, result in results.items():
        predictions = np.array(result[PREDICTIONS_KEY].split(), int)
        scores = reports.score(gold, np.eye(len(corpus.labels))[predictions], corpus.labels)
        is_correct[name] = (predictions == gold)[None, gold >= 0]
        accuracies = f"{100 * result['train_accuracy']:.1f} / {100 * scores.accuracy:.1f}"
        epochs = f"{result['best_epoch']} of {len(result['history']['loss'])}"
        accuracy_rows.append([f"`{name}`", accuracies, epochs, *PUBLISHED_ACCURACIES[name]])
        for index, label in enumerate(corpus.labels):
            confusion_rows.append(["" if index else f"`{name}`", label, *map(str, scores.confusion[index])])
    run_title = f"This run, on {corpus.train['label'].count():,} pairs"
    accuracy_header = ["Train / test, %", run_title, "Best epoch", "Original paper", "Sharma and Arora"]
    return "\n".join(
        [
            format_markdown_table(accuracy_header, accuracy_rows),
            format_markdown_table(["Test pairs", "Gold label", *corpus.labels], confusion_rows),
            _format_significance_test(is_correct["ebim_bilinear"], is_correct["ebim"]),
        ]
    )


def _format_significance_test(is_bilinear_correct: np.ndarray, is_dot_correct: np.ndarray) -> str:
    test_name, p_value = run_paired_test(is_bilinear_correct, is_dot_correct)
    difference = 100 * (is_bilinear_correct.mean() - is_dot_correct.mean())
    significance = "significant" if p_value < SIGNIFICANCE_LEVEL else "not significant"
    return (
        f"Bilinear minus dot is {difference:+.1f} points, which is {significance} ({test_name}, p = {p_value:.2g}). "
        "Each model was trained once, so the test excludes the variance between seeds.\n"
    )
