from typing import Annotated

from typer import Argument, Option

from keras_nli.cli import devices, loading, options, results
from keras_nli.utils.console import stderr_console

Data = Annotated[list[str] | None, Option(help="A corpus name or directory, instead of the default ones. Repeatable.")]


def reproduce_table(
    table: Annotated[str, Argument(metavar="TABLE", help="snli or skipthought.", show_default=False)],
    output_directory: options.OutputDirectory,
    data: Data = None,
    epochs: Annotated[int | None, Option(min=1, help="The maximum number of epochs of each run.")] = None,
    assignments: Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="A table setting.")] = None,
    resume: options.Resume = False,
) -> None:
    """Retrain the models of a results table in the documentation, and print the table."""
    settings = options.parse_settings(assignments)
    loading.import_modules()
    from keras_nli.reproduction import reproduce

    options.reject_reserved_settings(settings, reproduce)
    devices.report_device()
    with results.suggest_resume_on_interrupt():
        print(reproduce(table, output_directory, data=data or (), epochs=epochs, resume=resume, **settings), end="")
    stderr_console.print(f"The table and the results of each run are in {output_directory}.")
