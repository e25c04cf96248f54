import itertools
import json
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

import rich
from typer import Argument, Option

from keras_nli.cli import loading, options
from keras_nli.utils import console
from keras_nli.utils.errors import ConfigurationError, DataWarning
from keras_nli.utils.types import Config

if TYPE_CHECKING:
    import pandas as pd

    from keras_nli.predictor import Predictor

# Each chunk has the normalized pairs and the original rows.
Chunks: TypeAlias = "Iterable[tuple[pd.DataFrame, pd.DataFrame]]"
Source = Annotated[str | None, Option("--data", help="A file of pairs, or a corpus (its last labeled split).")]
OutputPath = Annotated[
    Path | None, Option("--out", help="A .csv, .tsv, .jsonl, .xlsx or .parquet file. By default CSV is printed.")
]


@options.add_read_options
def predict_labels(
    model: options.Model,
    premise: Annotated[str | None, Argument(show_default=False)] = None,
    hypothesis: Annotated[str | None, Argument(show_default=False)] = None,
    source: Source = None,
    output_path: OutputPath = None,
    explain: Annotated[bool, Option("--explain", help="Show the word alignment.")] = False,
    as_json: options.Json = False,
    convention: options.Convention = None,
    imports: options.Imports = None,
    *,
    read_options: Config,
) -> None:
    """Classify one pair, or every row of a file."""
    if (premise is None) != (hypothesis is None) or (premise is None) == (source is None):
        raise ConfigurationError("Pass either a premise and a hypothesis, each in quotes, or --data FILE.")
    if (explain or as_json) and (source or output_path):
        raise ConfigurationError("--explain and --json require a single pair. For a file, use --out FILE.jsonl.")
    if source and output_path and Path(source).expanduser().resolve() == output_path.expanduser().resolve():
        raise ConfigurationError(f"--out would overwrite the input, {source}. Use another path.")
    if premise is not None and hypothesis is not None and not output_path:
        _print_prediction(loading.load_predictor(model, imports, convention), premise, hypothesis, explain, as_json)
        return

    from keras_nli import data

    chunks: Chunks
    if source and Path(source).expanduser().is_file():
        reader = data.read_chunks(source, **read_options)
        chunks = itertools.chain([next(reader)], reader)  # validates the header before the model is loaded
    elif source:
        chunks = [(pairs := loading.load_evaluation_pairs(source, None, read_options)[1], pairs)]
    else:
        chunks = [(pairs := data.as_pairs([(premise, hypothesis)]), pairs)]
    data.write_chunks(_append_predictions(loading.load_predictor(model, imports, convention), chunks), output_path)


def _print_prediction(model: "Predictor", premise: str, hypothesis: str, explain: bool, as_json: bool) -> None:
    prediction = model.classify(premise, hypothesis)
    if as_json:
        print(json.dumps({"label": prediction.label, "probabilities": prediction.probabilities}))
        return
    rich.print(replace(prediction, alignment=None))
    if explain:
        rich.print("", prediction.alignment or "This architecture does not align words.")


def _append_predictions(model: "Predictor", chunks: Chunks) -> Iterator["pd.DataFrame"]:
    """Yield the original rows with label and probability columns, which are empty for a blank sentence."""
    import pandas as pd

    from keras_nli.text.blank import find_blank_pairs

    row_count, blank_count, issued_messages = 0, 0, set[str]()
    with console.open_progress_bar("Predicting") as update_progress:
        for pairs, rows in chunks:
            with _deduplicate_warnings(issued_messages):
                probabilities = model.predict_nonblank(pairs)
            is_blank = find_blank_pairs(pairs)
            blank_count += int(is_blank.sum())
            labels = pd.Series(model.labels, dtype="str").take(probabilities.argmax(axis=1)).mask(is_blank)
            columns: dict[str, Any] = {"prediction": labels.array}
            for label, column in zip(model.labels, probabilities.astype(float).round(6).T, strict=True):
                columns[f"p_{label}"] = column
            prefix = ""
            while any(prefix + name in rows for name in columns):  # an input column must not be overwritten
                prefix += "new_"
            yield rows.assign(**{prefix + name: column for name, column in columns.items()})
            row_count += len(pairs)
            update_progress(row_count, None, "rows")
    if blank_count:
        message = f"{blank_count:,} of {row_count:,} rows have a blank sentence. Their prediction is empty."
        warnings.warn(message, DataWarning, stacklevel=1)


@contextmanager
def _deduplicate_warnings(issued_messages: set[str]) -> Iterator[None]:
    """Issue only those warnings of the block that are not in `issued_messages`, and add them to it."""
    with warnings.catch_warnings(record=True) as records:
        yield
    for record in records:
        if str(record.message) not in issued_messages:
            issued_messages.add(str(record.message))
            warnings.warn(record.message, stacklevel=1)
