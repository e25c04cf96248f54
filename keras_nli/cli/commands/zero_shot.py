import itertools
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from keras_nli.cli import loading, options, task_inputs
from keras_nli.utils import console
from keras_nli.utils.errors import ConfigurationError, DataWarning

if TYPE_CHECKING:
    import pandas as pd

    from keras_nli.data.readers.source import Batch
    from keras_nli.tasks.zero_shot import ZeroShotClassifier

_CHUNK_ROW_COUNT = 256

Labels = Annotated[str, Option(metavar="A,B", help="The candidate labels.", show_default=False)]
Descriptions = Annotated[
    list[str] | None, Option("--describe", metavar="LABEL=TEXT", help="The text that fills the template for a label.")
]
Source = Annotated[Path | None, Option("--data", help="A table, or a text file with one text per line.")]
AsPairs = Annotated[
    bool, Option("--as-pairs", help="Write model-labelled pairs, for `train` or `distill`, instead of scores.")
]


def classify_texts(
    labels: Labels,
    text: Annotated[str | None, Argument(show_default=False)] = None,
    model: task_inputs.Model = task_inputs.DEFAULT_MODEL,
    source: Source = None,
    template: Annotated[str, Option(help="The hypothesis, with {} for the label.")] = "This text is about {}.",
    descriptions: Descriptions = None,
    multi_label: Annotated[bool, Option("--multi-label", help="Score each label independently.")] = False,
    output_path: task_inputs.OutputPath = None,
    as_pairs: AsPairs = False,
    text_column: task_inputs.TextColumnName = None,
    sheet: task_inputs.Sheet = None,
    encoding: task_inputs.Encoding = None,
    imports: options.Imports = None,
) -> None:
    """Classify a text, or every row of a file, into your own labels without training."""
    if (text is None) == (source is None):
        raise ConfigurationError("Pass either one text in quotes, or --data FILE.")
    task_inputs.reject_overwrite([source], output_path)

    from keras_nli import data
    from keras_nli.tasks import files, zero_shot

    candidate_labels = _parse_labels(labels, descriptions or [])
    hypotheses = zero_shot.format_hypotheses(candidate_labels, template)
    chunks: Iterable[pd.DataFrame]
    if source:
        reader = files.read_text_batches(source, files.TextColumn(name=text_column), sheet, encoding)
        batches = itertools.chain([next(reader)], reader)  # validates the header before the model is loaded
        classifier = zero_shot.ZeroShotClassifier(loading.load_predictor(model, imports), hypotheses, multi_label)
        chunks = _classify_batches(classifier, batches, as_pairs)
    else:
        assert text is not None
        predictor = loading.load_predictor(model, imports)
        table = zero_shot.classify_zero_shot(predictor, text, candidate_labels, template, multi_label)
        if as_pairs:
            classifier = zero_shot.ZeroShotClassifier(predictor, hypotheses, multi_label)
            table = classifier.build_training_pairs([text], table[list(hypotheses)].to_numpy())
        chunks = [table.round(6)]
    with warnings.catch_warnings(record=True) as records:
        data.write_chunks(chunks, output_path)
    for warning in {str(record.message): record.message for record in records}.values():  # chunks repeat a warning
        warnings.warn(warning, stacklevel=1)


def _parse_labels(labels: str, descriptions: list[str]) -> dict[str, str | None]:
    names = [name.strip() for name in labels.split(",")]
    candidate_labels: dict[str, str | None] = dict.fromkeys(names)
    if "" in names or len(candidate_labels) < len(names):
        raise ConfigurationError(f"--labels must be distinct names, separated by commas. Received: {labels!r}.")
    for assignment in descriptions:
        name, _, description = map(str.strip, assignment.partition("="))
        if name not in candidate_labels or not description:
            raise ConfigurationError(f"--describe requires LABEL=TEXT with one of --labels. Received: {assignment!r}.")
        candidate_labels[name] = description
    return candidate_labels


def _classify_batches(
    classifier: "ZeroShotClassifier", batches: "Iterable[tuple[list[str], Batch]]", as_pairs: bool
) -> Iterator["pd.DataFrame"]:
    """Yield the input rows with their scores, or training pairs. A blank or overlong text is not scored."""
    import numpy as np

    from keras_nli.text.blank import find_blank_texts

    row_count, skipped_count, first_skipped_row = 0, 0, 0
    with console.open_progress_bar("Classifying") as update_progress:
        for batch_texts, batch in batches:
            for start in range(0, len(batch_texts) or 1, _CHUNK_ROW_COUNT):
                rows = slice(start, start + _CHUNK_ROW_COUNT)
                texts = batch_texts[rows]
                is_skipped = find_blank_texts(texts) | classifier.find_overlong_texts(texts)
                if is_skipped.any() and not skipped_count:
                    first_skipped_row = batch.row_numbers[rows][is_skipped.argmax()]
                row_count, skipped_count = row_count + len(texts), skipped_count + int(is_skipped.sum())
                scored_texts = list(itertools.compress(texts, ~is_skipped))
                scores = classifier.score_texts(scored_texts)
                if as_pairs:
                    yield classifier.build_training_pairs(scored_texts, scores)
                else:
                    all_scores = np.full((len(texts), scores.shape[1]), np.nan)
                    all_scores[~is_skipped] = scores.round(6)
                    yield _append_columns(batch.table.iloc[rows], classifier.tabulate_scores(all_scores))
                update_progress(row_count, None, "rows")
    if skipped_count:
        message = (
            f"{skipped_count:,} of {row_count:,} texts are blank or exceed the model's token limit, and have no "
            f"prediction. The first is in row {first_skipped_row}."
        )
        warnings.warn(message, DataWarning, stacklevel=1)


def _append_columns(table: "pd.DataFrame", columns: "pd.DataFrame") -> "pd.DataFrame":
    prefix = ""
    while any(prefix + name in table for name in columns.columns):  # an input column must not be overwritten
        prefix += "new_"
    return table.reset_index(drop=True).join(columns.add_prefix(prefix))
