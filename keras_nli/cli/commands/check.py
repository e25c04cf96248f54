import itertools
import os
import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from keras_nli.cli import loading, options, task_inputs
from keras_nli.utils.console import stderr_console
from keras_nli.utils.errors import ConfigurationError, DataError

_FILE_NAME = re.compile(r"\S+\.(txt|md|rst|csv|tsv|jsonl?|xlsx|parquet|gz)")

ClaimsPath = Annotated[
    Path | None, Option("--claims", help="A text that is split into sentences, or a table with one claim per row.")
]
ClaimColumn = Annotated[str | None, Option(help="A table's column of claims.", rich_help_panel="Reading files")]
ReportPath = Annotated[Path | None, Option("--report", help="An HTML file that shows each claim with its evidence.")]
FailUnder = Annotated[
    float | None, Option(help="Exit with status 1 if the fraction of supported claims is below this value.")
]


def check_claims(
    arguments: Annotated[list[str] | None, Argument(metavar="[CLAIM]...", show_default=False)] = None,
    model: task_inputs.Model = task_inputs.DEFAULT_MODEL,
    document_paths: task_inputs.Documents = None,
    claims_path: ClaimsPath = None,
    output_path: task_inputs.OutputPath = None,
    report_path: ReportPath = None,
    fail_under: FailUnder = None,
    text_column: task_inputs.TextColumnName = None,
    claim_column: ClaimColumn = None,
    sheet: task_inputs.Sheet = None,
    encoding: task_inputs.Encoding = None,
    imports: options.Imports = None,
) -> None:
    """Check whether documents support or contradict each claim, and show the evidence."""
    # An option takes one value, so the further files of `--document a b` arrive as leading arguments.
    further_paths = list(map(Path, itertools.takewhile(_is_file_argument, arguments or [])))
    claims = (arguments or [])[len(further_paths) :]
    if not document_paths or bool(claims) == bool(claims_path):
        raise ConfigurationError("Pass --document FILE, and either --claims FILE or the claims, each in quotes.")
    if fail_under is not None and not 0 <= fail_under <= 1:
        raise ConfigurationError(f"--fail-under must be a fraction from 0 to 1. Received: {fail_under}.")
    document_paths = [*document_paths, *further_paths]
    task_inputs.reject_overwrite([*document_paths, claims_path], output_path, report_path)

    from keras_nli import data, tasks

    documents = task_inputs.read_documents(document_paths, text_column, sheet, encoding)
    claims = _read_claims(claims_path, claim_column, sheet, encoding) if claims_path else claims
    results = tasks.check_claims(loading.load_predictor(model, imports), documents.values(), claims)
    names = list(documents)
    table = results.assign(document=[names[index] for index in results["document_index"]])
    data.write_chunks([table.round(6)], output_path)
    if report_path:
        tasks.write_claim_report(report_path, results, documents.values(), names)
    supported_count = list(map(data.label_key, results["label"])).count("entailment")
    stderr_console.print(f"Supported claims: {supported_count:,} of {len(results):,}.")
    if fail_under is not None and supported_count / len(results) < fail_under:
        stderr_console.print(f"The supported fraction is below --fail-under {fail_under}.")
        raise Exit(1)


def _is_file_argument(argument: str) -> bool:
    # Unlike pathlib, `os.path` does not raise for a claim that exceeds the maximum length of a file name.
    return os.path.isfile(argument) or bool(_FILE_NAME.fullmatch(argument))  # noqa: PTH113


def _read_claims(path: Path, column_name: str | None, sheet: str | None, encoding: str | None) -> list[str]:
    from keras_nli.tasks import files
    from keras_nli.tasks.claims import split_claims

    if files.is_table_file(path):
        default_names = ("claim", "claims", "hypothesis", "statement", "text")
        column = files.TextColumn(name=column_name, default_names=default_names, option="--claim-column")
        claims = list(task_inputs.read_rows(path, column, sheet, encoding).values())
    else:
        claims = split_claims(files.read_document(path, encoding))
    if not claims:
        raise DataError(f"--claims {path} contains no claim.")
    return claims
