import fnmatch
from typing import Annotated

import rich
from rich.table import Table
from rich.text import Text
from typer import Argument

from keras_nli.cli import loading, options
from keras_nli.utils.errors import make_unknown_name_error


def list_models(
    pattern: Annotated[str, Argument(help="A glob such as 'esim*', or a name to list its hyperparameters.")] = "*",
    imports: options.Imports = None,
) -> None:
    """List the models in the zoo."""
    from keras_nli.cli.catalog import load_catalog

    if imports:
        loading.import_modules(imports)
    catalog = load_catalog()
    names = [pattern] if pattern in catalog else fnmatch.filter(catalog, pattern)
    if not names:
        raise make_unknown_name_error("model", pattern, catalog)
    table = Table("Name", "Trained", "Architecture", box=None)
    for name in names:
        table.add_row(Text(name), "yes" if catalog[name]["trained"] else "no", Text(catalog[name]["summary"]))
    rich.print(table)
    if pattern in catalog:
        table = Table("Hyperparameter", "From scratch", box=None)
        if catalog[pattern]["trained"]:
            table.add_column("Fine-tuning")
        for name, defaults in catalog[pattern]["defaults"].items():
            table.add_row(name, *map(Text, defaults))
        rich.print("", table)
