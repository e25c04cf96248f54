"""Content hashes. Stored runs and searches contain them, so their methods must not change."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    import pandas as pd


def hash_arrays(*arrays: str | ArrayLike) -> str:
    """Return 16 hexadecimal digits of the SHA-256 of strings, arrays, tensors or variables, with their shapes."""
    hasher = hashlib.sha256()
    for value in arrays:
        array = np.ascontiguousarray(bytearray(value.encode()) if isinstance(value, str) else value)
        hasher.update(str(array.shape).encode())
        hasher.update(array.data)
    return hasher.hexdigest()[:16]


def hash_tables(*tables: "pd.DataFrame") -> str:
    """Return a hash of the rows of `tables`, ignoring their indexes."""
    import pandas as pd

    return hash_arrays(*(pd.util.hash_pandas_object(table, index=False) for table in tables))


def hash_files(paths: Iterable[Path]) -> str:
    """Return 16 hexadecimal digits of the SHA-256 of the files' own SHA-256 digests."""
    hasher = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hasher.update(hashlib.file_digest(file, "sha256").digest())
    return hasher.hexdigest()[:16]
