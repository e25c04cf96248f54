"""The six skip-thought entries on binary entailment, and an ablation of the pre-trained parts of the transfer entry."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from keras_nli import data, skipthoughts, zoo
from keras_nli.data import Corpus
from keras_nli.reproduction.study import RunResult, Study, format_markdown_table, save_learning_curves
from keras_nli.utils.types import Config, PathLike
from keras_nli.utils.validation import check_number

TRANSFER_ENTRY = "skipthought_transfer"
ENTRY_SETTINGS: dict[str, Config] = {
    "cosine_logistic": {},
    "skipthought_logistic": {},
    "skipthought_cosine_logistic": {},
    "skipthought_mlp": {},
    "skipthought_decoder_mlp": {},
    TRANSFER_ENTRY: {"init": "both"},
}
# The titles are keys of `results.json`.
ABLATION_SETTINGS: dict[str, Config] = {
    "Encoder and decoder": {"init": "both"},
    "Encoder only": {"init": "encoder"},
    "Neither": {"init": "none"},
    "Both, no dropout": {"init": "both", "dropout": 0.0},
}
_RTE_NAMES = ("rte1", "rte2", "rte3")


def load_corpora(sources: Sequence[str]) -> list[Corpus]:
    """Load `sources`. A directory expands to its rte/ and snli/ subdirectories, or to the RTE challenges in it."""
    corpora = []
    for source in sources or (*_RTE_NAMES, "snli"):
        path = Path(source).expanduser()
        if source in data.CORPORA:
            corpora.append(data.load(source))
        elif subdirectories := [str(path.absolute() / name) for name in ("rte", "snli") if (path / name).is_dir()]:
            corpora += load_corpora(subdirectories)
        else:
            challenges = [data.load(name, path) for name in _RTE_NAMES if (path / f"{name}_dev.xml").is_file()]
            corpora += challenges or [data.resolve(source)]
    return corpora


def build_table(
    study: Study, pairs: int = 2000, seeds: int = 3, encoder: PathLike | skipthoughts.SkipThoughts | None = None
) -> str:
    """Train on at most `pairs` pairs of each corpus, and run the ablation with `seeds` seeds on the last corpus."""
    check_number("pairs", pairs, integer=True)
    check_number("seeds", seeds, integer=True)
    encoder = skipthoughts.load(encoder)
    for half in encoder.halves:
        encoder.build_decoder(half)  # rejects a model without decoders before any training
    corpora = [_subsample_corpus(corpus, pairs) for corpus in study.corpora]

    results = {}
    for name, settings in ENTRY_SETTINGS.items():
        if "encoder" in zoo.entry(name).hyperparameters:
            settings = settings | {"encoder": encoder}
        results[name] = [study.evaluate_entry(name, name, corpus, **settings) for corpus in corpora]
    rows = [["Training pairs", *(f"{len(corpus.train):,}" for corpus in corpora if corpus.train is not None)]]
    rows.append(["Majority class", *(f"{100 * result['majority']:.1f}" for result in results[TRANSFER_ENTRY])])
    rows += [[f"`{name}`", *(f"{100 * result['accuracy']:.1f}" for result in results[name])] for name in results]
    comparison = format_markdown_table(["Test accuracy, %", *(corpus.name for corpus in corpora)], rows)
    return f"{comparison}\n{_build_ablation_table(study, corpora[-1], encoder, seeds)}"


def _build_ablation_table(study: Study, corpus: Corpus, encoder: skipthoughts.SkipThoughts, seed_count: int) -> str:
    epochs = study.epochs or zoo.entry(TRANSFER_ENTRY).recipe.epochs
    results_by_title = {
        title: [
            study.evaluate_entry(title, TRANSFER_ENTRY, corpus, seed, encoder=encoder, patience=epochs, **settings)
            for seed in range(seed_count)
        ]
        for title, settings in ABLATION_SETTINGS.items()
    }
    save_learning_curves(results_by_title, study.output_directory / "learning_curves.png")
    header = [f"Pre-trained ({corpus.name})", "Test accuracy, %", "Validation after one epoch, %", "Best epochs"]
    return format_markdown_table(header, (_format_row(title, results) for title, results in results_by_title.items()))


def _subsample_corpus(corpus: Corpus, pair_count: int) -> Corpus:
    """Keep `pair_count` training pairs and a quarter as many validation pairs, and make the labels binary."""

    def subsample_split(split: pd.DataFrame | None, row_count: int) -> pd.DataFrame | None:
        if split is None or len(split) <= row_count:
            return split
        return split[split["label"].notna()].sample(frac=1, random_state=0).iloc[:row_count]

    # A binary model maps neutral and contradiction to not_entailment.
    labels = data.BINARY_LABELS if set(corpus.labels) == set(data.NLI_LABELS) else corpus.labels
    validation = subsample_split(corpus.validation, math.ceil(pair_count / 4))
    return replace(corpus, train=subsample_split(corpus.train, pair_count), validation=validation, labels=labels)


def _format_row(title: str, results: Sequence[RunResult]) -> list[str]:
    def format_mean_and_std(values: Sequence[float]) -> str:
        return f"{100 * np.mean(values):.1f}" + (f" ± {100 * np.std(values, ddof=1):.1f}" if len(values) > 1 else "")

    return [
        title,
        format_mean_and_std([result["accuracy"] for result in results]),
        format_mean_and_std([result["history"]["val_accuracy"][0] for result in results]),
        ", ".join(str(result["best_epoch"]) for result in results),
    ]
