"""Atomic writes: a killed process or a full disk leaves the previous file or directory intact."""

import ctypes
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from keras_nli.utils.errors import StorageError
from keras_nli.utils.types import PathLike

TEMPORARY_PREFIX = ".partial-"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def atomic_write(target: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the name of `target`, and rename it to `target` when the block succeeds.

    The rename is atomic, except for a directory on a system without `RENAME_EXCHANGE`. There, a kill between two
    renames leaves no `target`, and both versions intact in a `.partial-*` directory beside it.
    """
    target = Path(target).expanduser().resolve()
    if target.exists() and not (target.is_file() or target.is_dir()):
        raise StorageError(f"{target} is a pipe or a device. Pass the path of a regular file.")
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_directory = Path(tempfile.mkdtemp(prefix=TEMPORARY_PREFIX, dir=target.parent))
    temporary_path, backup_path = temporary_directory / target.name, temporary_directory / f"{target.name}.backup"
    try:
        yield temporary_path
        for path in filter(Path.is_file, [temporary_path, *temporary_path.rglob("*")]):
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary_path)  # preserves restrictive permissions
        if not (temporary_path.is_dir() and target.is_dir()):
            temporary_path.replace(target)
        elif not _exchange_paths(temporary_path, target):
            target.rename(backup_path)
            temporary_path.rename(target)
    finally:
        if backup_path.exists() and not target.exists():
            backup_path.rename(target)
        shutil.rmtree(temporary_directory, ignore_errors=True)


def write_json(path: Path, content: object) -> None:
    """Write `content` to `path` atomically, as indented UTF-8 JSON."""
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def _exchange_paths(first_path: Path, second_path: Path) -> bool:
    """Swap two paths atomically, and return whether that succeeded. `rename` cannot replace a non-empty directory."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    return (
        rename is not None
        and rename(_AT_FDCWD, bytes(first_path), _AT_FDCWD, bytes(second_path), _RENAME_EXCHANGE) == 0
    )
