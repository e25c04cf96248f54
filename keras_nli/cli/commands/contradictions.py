from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from keras_nli.cli import loading, options, task_inputs
from keras_nli.utils.errors import ConfigurationError, DataError

Source = Annotated[Path | None, Option("--data", help="A table, or a text file with one statement per line.")]
CandidateCount = Annotated[
    int | None,
    Option("--candidates", min=1, help="The number of similar pairs to score. By default 1.5 per statement."),
]


def find_contradictions(
    # An option takes one value, so the further files of `--document a b` arrive as arguments.
    further_paths: Annotated[list[Path] | None, Argument(metavar="", hidden=True)] = None,
    model: task_inputs.Model = task_inputs.DEFAULT_MODEL,
    source: Source = None,
    document_paths: task_inputs.Documents = None,
    top_k: Annotated[int, Option(min=1, help="The maximum number of pairs to report.")] = 100,
    candidate_count: CandidateCount = None,
    output_path: task_inputs.OutputPath = None,
    text_column: task_inputs.TextColumnName = None,
    sheet: task_inputs.Sheet = None,
    encoding: task_inputs.Encoding = None,
    imports: options.Imports = None,
) -> None:
    """Rank the pairs of statements, or of sentences in documents, that contradict each other."""
    if bool(source) == bool(document_paths) or (source and further_paths):
        raise ConfigurationError("Pass either --data FILE or --document FILE...")
    document_paths = [*(document_paths or []), *(further_paths or [])]
    task_inputs.reject_overwrite([source, *document_paths], output_path)

    from keras_nli import data, tasks
    from keras_nli.tasks.files import TextColumn
    from keras_nli.tasks.segmentation import find_sentence_spans

    if source:
        statements = task_inputs.read_rows(source, TextColumn(name=text_column), sheet, encoding)
    else:
        statements = {
            f"{name}, characters {start} to {end}": text[start:end]
            for name, text in task_inputs.read_documents(document_paths, text_column, sheet, encoding).items()
            for start, end in find_sentence_spans(text, include_headings=False)
        }
    if len(statements) < 2:
        raise DataError(f"The input must contain at least two statements. Received: {len(statements)}.")
    table = tasks.find_contradictions(
        loading.load_predictor(model, imports), statements.values(), top_k, candidate_count
    )
    locations = list(statements)
    for side in ("first", "second"):
        table[f"{side}_location"] = [locations[index] for index in table[f"{side}_index"]]
    data.write_chunks([table.round(6)], output_path)
