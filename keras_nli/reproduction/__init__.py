"""Regeneration of the docs' results tables from the corpora: the implementation of `keras-nli reproduce`."""

import importlib
import inspect
import pkgutil
from collections.abc import Sequence

from keras_nli.reproduction import tables
from keras_nli.reproduction.study import Study
from keras_nli.training import run_directory
from keras_nli.utils.atomic import atomic_write
from keras_nli.utils.errors import make_unknown_name_error
from keras_nli.utils.types import PathLike


def reproduce(
    table: str,
    out: PathLike,
    *,
    data: Sequence[str] = (),
    epochs: int | None = None,
    resume: bool = False,
    **settings: object,
) -> str:
    """Train and evaluate the models of a results table.

    Args:
        table: "snli" or "skipthought".
        out: The output directory, for `table.md`, `results.json` and `learning_curves.png`.
        data: Corpus names or directories. By default the table's corpora are downloaded.
        epochs: The maximum number of epochs of each run. By default that of each entry's recipe.
        resume: Whether to resume the runs in `out`, which must have the same data and settings.
        **settings: `vectors` and `units` for "snli"; `pairs`, `seeds` and `encoder` for "skipthought".

    Returns:
        The table as Markdown.

    Raises:
        InputError: `table`, a setting or a corpus is invalid, or `out` contains another run.

    Example:
        >>> from keras_nli.reproduction import reproduce
        >>> markdown = reproduce("snli", "runs/snli", data=["sample"], epochs=1, units=4)  # doctest: +SKIP
    """
    table_names = [module_info.name for module_info in pkgutil.iter_modules(tables.__path__)]
    if table not in table_names:
        raise make_unknown_name_error("table", table, table_names)
    module = importlib.import_module(f"{tables.__name__}.{table}")
    _, *parameters = inspect.signature(module.build_table).parameters.values()
    defaults = {parameter.name: parameter.default for parameter in parameters}
    for name in settings.keys() - defaults.keys():
        raise make_unknown_name_error(f"{table} setting", name, defaults)
    corpora = module.load_corpora(data)
    with run_directory.lock_run_directory(out, resume) as run:
        identity = {"command": "reproduce", "table": table, "epochs": epochs}
        identity |= {name: str(value) for name, value in (defaults | settings).items()}
        markdown = module.build_table(Study(run, corpora, epochs, identity), **settings)
        with atomic_write(run.path / "table.md") as temporary_path:
            temporary_path.write_text(markdown, encoding="utf-8")
    return markdown
