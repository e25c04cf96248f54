import json
from pathlib import Path
from typing import Annotated

import rich
from typer import Option

from keras_nli.cli import loading, options
from keras_nli.utils.errors import ConfigurationError
from keras_nli.utils.types import Config


@options.add_read_options
def evaluate_model(
    model: options.Model,
    data: options.Data,
    split: options.Split = None,
    as_json: options.Json = False,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Also write a report with plots.")] = None,
    thresholds: Annotated[
        bool, Option("--thresholds", help="Also print precision and recall by decision threshold, for two labels.")
    ] = False,
    group_by: options.GroupBy = None,
    report_text: options.ReportText = True,
    convention: options.Convention = None,
    imports: options.Imports = None,
    *,
    read_options: Config,
) -> None:
    """Evaluate a model on labeled pairs."""
    if report and report.suffix.lower() not in (".html", ".htm"):
        raise ConfigurationError(f"--report requires the extension .html. Received: {report}.")
    title, pairs = loading.load_evaluation_pairs(data, split, read_options | {"all_columns": bool(group_by)})
    from keras_nli.predictor import Assessment
    from keras_nli.reports.breakdown import Breakdown
    from keras_nli.reports.groups import select_columns
    from keras_nli.reports.run_metrics import read_report_options

    group_columns = select_columns(pairs, group_by or ())
    predictor = loading.load_predictor(model, imports, convention)
    if thresholds and len(labels := predictor.resolve_labels(pairs)) != 2:
        raise ConfigurationError(f"--thresholds requires a task with two labels. Received: labels={list(labels)}.")
    assessment = Assessment.of(predictor, pairs)
    breakdown = Breakdown.from_arrays(
        assessment.gold,
        assessment.probabilities,
        assessment.scores.labels,
        group_columns,
        include_thresholds=thresholds,
        include_text=report_text,
    )
    if as_json:
        print(json.dumps(assessment.scores.to_dict() | breakdown.to_dict(), indent=2))
    else:
        print(f"{model} on {title}")
        rich.print(assessment.scores, breakdown)
    if report:
        limits = {name: getattr(predictor.vocabulary, name) for name in ("max_tokens", "truncate")}
        report_options = {
            "settings": options.parse_settings(None, model=Path(model).name, convention=convention) | limits
        }
        if Path(model).expanduser().is_dir() and loading.is_model_path(model):
            report_options |= read_report_options(model)
        assessment.write_report(
            report, f"{Path(model).name} on {title}", group_by=group_columns, include_text=report_text, **report_options
        )
