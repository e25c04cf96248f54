from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from keras_nli.cli import loading, options


def export_model(
    model: options.Model,
    output_path: Annotated[Path, Option("--out", help="The output directory or .onnx file.", show_default=False)],
    file_format: Annotated[
        Literal["saved_model", "onnx"] | None, Option("--format", help="By default onnx if --out ends in .onnx.")
    ] = None,
    quantize: Annotated[bool, Option("--quantize", help="Quantize the ONNX weights to 8 bits.")] = False,
    convention: options.Convention = None,
    imports: options.Imports = None,
) -> None:
    """Export a model for serving, as a SavedModel or as an ONNX file that does not require TensorFlow."""
    loading.import_modules(imports)
    loading.load_model(model, convention).export(output_path, format=file_format, quantize=quantize)
    print(output_path)
