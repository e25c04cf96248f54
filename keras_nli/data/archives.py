"""Gzip detection, and size-limited extraction of zip archives."""

import gzip
import io
import shutil
import zipfile
from collections.abc import Collection, Iterable
from pathlib import Path, PureWindowsPath
from typing import IO

from keras_nli.data import limits
from keras_nli.utils.errors import DataError, LimitError


def is_gzip_file(path: Path) -> bool:
    """Return whether `path` starts with the gzip magic number, regardless of its suffix."""
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def open_decompressed(path: Path, buffer_size: int = 1 << 16) -> IO[bytes]:
    """Open `path` for buffered binary reading, and decompress it if it is a gzip file."""
    return io.BufferedReader(gzip.GzipFile(path), buffer_size) if is_gzip_file(path) else path.open("rb", buffer_size)


def check_gzip_size(path: Path) -> None:
    """Raise `LimitError` if `path` decompresses to over `MAX_UNCOMPRESSED_BYTES`. Gzip's size is unreliable."""
    with gzip.open(path) as file:
        _check_byte_count(file.seek(limits.MAX_UNCOMPRESSED_BYTES + 1), path.name)


def check_uncompressed_size(members: Iterable[zipfile.ZipInfo], name: str) -> None:
    """Raise `LimitError` if the declared sizes of `members` exceed the limit. `zipfile` enforces those sizes."""
    _check_byte_count(sum(member.file_size for member in members), name)


def extract_members(path: Path, file_names: Collection[str], output_directory: Path) -> None:
    """Extract the members with these `file_names`, from any depth, directly into the new `output_directory`."""
    with zipfile.ZipFile(path) as archive:
        check_uncompressed_size(archive.infolist(), path.name)
        members = {}
        for member in archive.infolist():
            member_path = PureWindowsPath(member.filename)  # parses both separators, and drive letters
            if member_path.anchor or ".." in member_path.parts:
                raise DataError(f"{path.name} has a member, {member.filename!r}, that points outside the archive.")
            members[member_path.name] = member
        if missing_names := [name for name in file_names if name not in members]:
            raise DataError(f"{path.name} does not contain {', '.join(missing_names)}.")
        output_directory.mkdir()
        for name in file_names:
            with archive.open(members[name]) as member_file, (output_directory / name).open("wb") as output_file:
                shutil.copyfileobj(member_file, output_file)


def _check_byte_count(byte_count: int, name: str) -> None:
    if byte_count > limits.MAX_UNCOMPRESSED_BYTES:
        raise LimitError(f"{name} unpacks to over the limit of {limits.MAX_UNCOMPRESSED_BYTES:,} bytes.")
