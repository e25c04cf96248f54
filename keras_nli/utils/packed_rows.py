"""Lossless compression of a float32 matrix in which many rows were dequantized from int8.

Quantizing such a row again reproduces its codes and its scale. The compression therefore depends only on the values,
and not on the file that they came from or on which rows have been trained since.
"""

from typing import NamedTuple

import numpy as np

from keras_nli.utils.quantization import quantize_to_int8

MIN_QUANTIZED_FRACTION = 0.1
_CHUNK_ROW_COUNT = 2048  # limits the size of temporary arrays


class PackedRows(NamedTuple):
    """The field names are keys in saved models."""

    is_quantized: np.ndarray  # uint8, (rows,): 1 for a row of `codes`, and 0 for a row of `float_rows`
    codes: np.ndarray  # int8, (quantized rows, width)
    scales: np.ndarray  # float32, (quantized rows, 1)
    float_rows: np.ndarray  # float32, (other rows, width)


def pack_rows(matrix: np.ndarray) -> PackedRows | None:
    """Return `matrix` compressed, or None if under `MIN_QUANTIZED_FRACTION` of its rows have an exact int8 form."""
    if matrix.dtype != np.float32 or not matrix.size:
        return None
    chunks = [_quantize_exact_rows(chunk) for chunk in np.array_split(matrix, len(matrix) // _CHUNK_ROW_COUNT + 1)]
    is_exact, codes, scales = map(np.concatenate, zip(*chunks, strict=True))
    if is_exact.mean() < MIN_QUANTIZED_FRACTION:
        return None
    return PackedRows(is_exact.astype(np.uint8), codes, scales, matrix[~is_exact])


def _quantize_exact_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mask of the rows that quantization preserves bit for bit, and their codes and scales."""
    with np.errstate(all="ignore"):  # a diverged model has NaN or infinite values
        codes, scales = quantize_to_int8(rows, axis=1)
        is_exact = ((codes * scales).view(np.uint32) == rows.view(np.uint32)).all(axis=1) & np.isfinite(scales[:, 0])
    return is_exact, codes[is_exact], scales[is_exact]


def unpack_rows(packed: PackedRows) -> np.ndarray:
    is_quantized = packed.is_quantized.astype(bool)
    matrix = np.empty((len(is_quantized), packed.codes.shape[1]), np.float32)
    matrix[is_quantized], matrix[~is_quantized] = packed.codes * packed.scales, packed.float_rows
    return matrix
