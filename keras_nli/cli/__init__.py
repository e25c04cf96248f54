"""The `keras-nli` command. Subcommands import heavy dependencies lazily, so that `--help` is fast."""

from collections.abc import Sequence
from typing import Annotated

import typer

from keras_nli import __version__
from keras_nli.cli import process
from keras_nli.cli.commands import (
    check,
    compare,
    contradictions,
    distill,
    evaluate,
    export,
    predict,
    pretrain,
    reproduce,
    serve,
    train,
    tune,
    zero_shot,
)
from keras_nli.cli.commands.list import list_models

app = typer.Typer(
    help="Train, evaluate and export models that classify whether a premise entails a hypothesis.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("check")(check.check_claims)
app.command("compare")(compare.compare_models)
app.command("contradictions")(contradictions.find_contradictions)
app.command("distill")(distill.distill_model)
app.command("evaluate")(evaluate.evaluate_model)
app.command("export")(export.export_model)
app.command("list")(list_models)
app.command("predict")(predict.predict_labels)
app.command("pretrain")(pretrain.pretrain_encoder)
app.command("reproduce")(reproduce.reproduce_table)
app.command("serve")(serve.serve_model)
app.command("train")(train.train_model)
app.command("tune")(tune.tune_hyperparameters)
app.command("zero-shot")(zero_shot.classify_texts)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"keras-nli {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> None:
    with process.configure_process():
        app(arguments, prog_name="keras-nli")
