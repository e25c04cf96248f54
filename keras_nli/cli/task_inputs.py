"""The options and input files that `check`, `zero-shot` and `contradictions` share."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from keras_nli.utils.errors import ConfigurationError

if TYPE_CHECKING:
    from keras_nli.tasks.files import TextColumn

DEFAULT_MODEL = "deberta_xsmall"

Model = Annotated[str, Option("--model", help="A zoo name, a .keras or .onnx file, or a run directory.")]
Documents = Annotated[
    list[Path] | None, Option("--document", help="Text or Markdown files, or tables with one document per row.")
]
OutputPath = Annotated[
    Path | None, Option("--out", help="A .csv, .tsv, .jsonl, .xlsx or .parquet file. By default CSV is printed.")
]
TextColumnName = Annotated[
    str | None, Option("--text-column", help="A table's column of texts.", rich_help_panel="Reading files")
]
Sheet = Annotated[str | None, Option(help="The sheet of a workbook.", rich_help_panel="Reading files")]
Encoding = Annotated[str | None, Option(help="The files' encoding, such as cp1251.", rich_help_panel="Reading files")]


def reject_overwrite(input_paths: Iterable[Path | None], *output_paths: Path | None) -> None:
    """Raise if one of `output_paths` is an input or another output."""
    used_paths = {path.expanduser().resolve() for path in input_paths if path}
    for path in filter(None, output_paths):
        if path.expanduser().resolve() in used_paths:
            raise ConfigurationError(f"The output {path} would overwrite another file of this command. Change it.")
        used_paths.add(path.expanduser().resolve())


def read_rows(path: Path, column: "TextColumn", sheet: str | None, encoding: str | None) -> dict[str, str]:
    """Return the nonblank texts of a table's `column`, or lines of a text file, by location."""
    from keras_nli.tasks import files
    from keras_nli.text.blank import find_blank_texts

    return {
        f"{path}, row {row_number}": text
        for texts, batch in files.read_text_batches(path, column, sheet, encoding)
        for text, row_number, is_blank in zip(texts, batch.row_numbers, find_blank_texts(texts), strict=True)
        if not is_blank
    }


def read_documents(
    paths: Sequence[Path], column_name: str | None, sheet: str | None, encoding: str | None
) -> dict[str, str]:
    """Return the documents by name: one per text file, and one per row of a table."""
    from keras_nli.tasks import files

    documents: dict[str, str] = {}
    for path in paths:
        if files.is_table_file(path):
            documents |= read_rows(path, files.TextColumn(name=column_name), sheet, encoding)
        else:
            documents[str(path)] = files.read_document(path, encoding)
    return documents
