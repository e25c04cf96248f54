"""The output files of a completed run: `model.keras`, `saved_model/`, `metrics.json` and `report.html`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from keras_nli import reports
from keras_nli.model import NLIModel
from keras_nli.predictor import Assessment
from keras_nli.reports.breakdown import Breakdown
from keras_nli.reports.run_metrics import get_report_options
from keras_nli.utils.atomic import write_json
from keras_nli.utils.types import Config

BASELINE_METRICS = ("accuracy", "balanced_accuracy")
# The keys of `metadata` that are arguments of the run, rather than results.
_RUN_SETTINGS = ("seed", "mixed_precision", "gold_weight", "temperature", "schedule", "weight_decay", "epoch_size")


def write_results(
    model: NLIModel,
    output_directory: Path,
    splits: Mapping[str, pd.DataFrame],
    metadata: Config,
    sections: Sequence[reports.Section] = (),
    report_text: bool = True,
    group_columns: pd.DataFrame | None = None,
) -> Config:
    """Write the output files, and return the contents of `metrics.json`: `metadata`, and the scores on each split.

    The report covers the last split, and `group_columns` has a row for each of its pairs. Sentences and the values of
    `group_columns` are written only if `report_text` is True.
    """
    model.excludes_blank_pairs = True  # the run is complete; see `should_exclude_blank_pairs`
    model.recompile()  # discards the optimizer state, which is twice the size of the weights
    model.save(output_directory / "model.keras")
    model.export(output_directory / "saved_model")
    assessments = {name: Assessment.of(model, pairs) for name, pairs in splits.items()}
    reported_split = list(assessments)[-1]
    metrics = {"model": model.name, "labels": list(model.labels), "recipe": asdict(model.recipe), **metadata}
    metrics["settings"] = model.get_settings() | {name: metadata[name] for name in _RUN_SETTINGS if name in metadata}
    for name, assessment in assessments.items():
        metrics[name] = assessment.scores.to_dict()
        breakdown = Breakdown.from_arrays(
            assessment.gold,
            assessment.probabilities,
            assessment.scores.labels,
            group_columns if name == reported_split else None,
            include_thresholds=len(assessment.scores.labels) == 2,
            include_text=report_text,
        )
        for key, table in breakdown.to_dict().items():
            metrics.setdefault(key, {})[name] = table
    # The accuracy of random weights is not a baseline.
    has_baseline = metadata.get("trained_before") and metadata["accuracy_before"] is not None
    assessments[reported_split].write_report(
        output_directory / "report.html",
        f"{model.name} on the {reported_split} pairs",
        sections=sections,
        group_by=group_columns,
        scores_before={name: metadata[f"{name}_before"] for name in BASELINE_METRICS} if has_baseline else None,
        include_text=report_text,
        **get_report_options(metrics),
    )
    write_json(output_directory / "metrics.json", metrics)
    return metrics
