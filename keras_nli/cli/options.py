"""The arguments and options that several commands share, and their parsers."""

import functools
import inspect
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from keras_nli.utils.errors import ConfigurationError
from keras_nli.utils.types import Config

Model = Annotated[
    str, Argument(metavar="MODEL", help="A zoo name, a .keras file or a run directory.", show_default=False)
]
Data = Annotated[str, Option("--data", help="A corpus name, a file or a corpus directory.", show_default=False)]
Validation = Annotated[
    Path | None, Option(help="Pairs for early stopping. By default the corpus's validation split, or 10% of the data.")
]
Test = Annotated[Path | None, Option(help="Pairs for the final evaluation. By default the corpus's test split.")]
Split = Annotated[
    Literal["train", "validation", "test"] | None,
    Option("--part", help="The corpus split. By default the last one with labels."),
]
OutputDirectory = Annotated[Path, Option("--out", help="A new or empty output directory.", show_default=False)]
FromScratch = Annotated[bool, Option("--from-scratch", help="Start from random weights.")]
Vectors = Annotated[Path | None, Option(help="GloVe, word2vec or fastText vectors, for training from scratch.")]
Epochs = Annotated[int | None, Option(min=1, help="The maximum number of epochs. Early stopping also applies.")]
Labels = Annotated[str | None, Option(metavar="A,B", help="The model's labels. By default inferred from the data.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="A hyperparameter; see `keras-nli list NAME`.")
]
Seed = Annotated[int, Option(min=0, max=2**31 - 1, help="The random seed. Runs on a CPU are reproducible.")]
Resume = Annotated[bool, Option("--resume", help="Resume the run in the output directory.")]
MixedPrecision = Annotated[
    bool, Option("--mixed-precision", help="Train in float16, for a GPU. The model is saved in float32.")
]
Imports = Annotated[
    list[str] | None, Option("--import", metavar="MODULE", help="A module or .py file that registers an architecture.")
]
ReportText = Annotated[
    bool,
    Option("--report-text/--no-report-text", help="Whether the HTML report includes sentences and --group-by values."),
]
GroupBy = Annotated[
    list[str] | None, Option("--group-by", metavar="COLUMN", help="Also report accuracy by this column. Repeatable.")
]
Convention = Annotated[
    Literal["general", "snli"] | None,
    Option(help="A zoo model's head: unrelated sentences are neutral (general) or a contradiction (snli)."),
]
Json = Annotated[bool, Option("--json", help="Print JSON instead of a table.")]

# The option name and the help text for each keyword argument of `data.read`.
_READ_OPTIONS = {
    "premise": ("--premise-column", "The premise column, if its name is not a standard one."),
    "hypothesis": ("--hypothesis-column", "The hypothesis column."),
    "label": ("--label-column", "The label column."),
    "label_names": ("--label-names", "A mapping of the file's labels, such as 0=entailment,1=neutral,2=contradiction."),
    "sheet": ("--sheet", "The sheet of a workbook."),
    "encoding": ("--encoding", "The file's encoding, such as cp1251."),
}


def add_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the file reading options to `command`, which receives them as `read_options`, for `data.read`."""

    @functools.wraps(command)
    def run_command(**kwargs: Any) -> None:
        read_options = {name: value for name in _READ_OPTIONS if (value := kwargs.pop(f"read_{name}")) is not None}
        if "label_names" in read_options:
            read_options["label_names"] = _parse_assignments(read_options["label_names"].split(","), "--label-names")
        command(**kwargs, read_options=read_options)

    parameters = [value for name, value in inspect.signature(command).parameters.items() if name != "read_options"]
    for name, (option, help_text) in _READ_OPTIONS.items():
        annotation = Annotated[str | None, Option(option, help=help_text, rich_help_panel="Reading files")]
        parameters.append(
            inspect.Parameter(f"read_{name}", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        )
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def format_read_options(read_options: Config) -> list[str]:
    """Return the command-line arguments that produce `read_options`."""
    arguments = []
    for name, value in read_options.items():
        arguments += [
            _READ_OPTIONS[name][0],
            ",".join(map("=".join, value.items())) if name == "label_names" else value,
        ]
    return arguments


def parse_settings(assignments: Sequence[str] | None, **overrides: object) -> Config:
    """Parse `--set` values as numbers, booleans or strings, and add the `overrides` that are not None."""
    settings = {name: _parse_value(text) for name, text in _parse_assignments(assignments or (), "--set").items()}
    return settings | {name: value for name, value in overrides.items() if value is not None}


def reject_reserved_settings(settings: Config, *functions: Callable[..., object]) -> None:
    """Raise if a key of `settings` is a named parameter of one of the `functions` that receive them as keywords."""
    for function in functions:
        for name, parameter in inspect.signature(function).parameters.items():
            if name in settings and parameter.kind is not parameter.VAR_KEYWORD:
                raise ConfigurationError(f"{name} is not a hyperparameter, so --set cannot change it. See --help.")


def parse_search_space(assignments: Sequence[str] | None) -> Config:
    """Parse `--search` values as lists or ranges. A range that spans a factor of 10 or more is log-uniform."""
    from keras_nli.zoo.spaces import Range

    space: Config = {}
    for name, text in _parse_assignments(assignments or (), "--search").items():
        bounds = [_parse_value(bound) for bound in text.split("..")]
        if len(bounds) == 2 and all(type(bound) in (int, float) for bound in bounds):
            space[name] = Range(bounds[0], bounds[1], log=0 < 10 * bounds[0] <= bounds[1])
        else:
            space[name] = [_parse_value(value.strip()) for value in text.split(",")]
    return space


def _parse_assignments(assignments: Sequence[str], option: str) -> dict[str, str]:
    for assignment in assignments:
        if "=" not in assignment:
            raise ConfigurationError(f"{option} requires KEY=VALUE. Received: {assignment!r}.")
    return {key.strip(): value.strip() for key, value in (assignment.split("=", 1) for assignment in assignments)}


def _parse_value(text: str) -> Any:
    for parse in (json.loads, float):
        with suppress(ValueError):
            return parse(text.lower())
    return text
