"""The download cache for corpus archives."""

import importlib.metadata
import os
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from keras_nli.data.archives import extract_members
from keras_nli.utils.atomic import atomic_write
from keras_nli.utils.console import ProgressCallback, open_progress_bar
from keras_nli.utils.errors import DataError

_CHUNK_BYTES = 1 << 16


@dataclass(frozen=True)
class Archive:
    name: str
    url: str
    sha256: str
    file_names: tuple[str, ...]


@dataclass
class _ProgressAdapter:
    """Implements pooch's progress bar protocol with a `ProgressCallback`."""

    callback: ProgressCallback
    total: int = 0
    completed: int = 0

    def update(self, byte_count: int) -> None:
        self.completed += byte_count
        self.callback(self.completed // 1024, self.total // 1024 or None, "KiB")

    def reset(self) -> None:
        self.completed = 0

    def close(self) -> None:
        pass


def get_cache_directory() -> Path:
    import pooch

    return Path(os.environ.get("KERAS_NLI_CACHE") or pooch.os_cache("keras-nli")).expanduser()


def fetch_archive(archive: Archive) -> Path:
    """Return the cache directory that contains `archive.file_names`. A cache miss creates it atomically."""
    import filelock

    directory = get_cache_directory() / archive.name

    def is_cached() -> bool:
        return all((directory / name).is_file() for name in archive.file_names)

    if is_cached():
        return directory
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{directory}.lock"):
            if not is_cached():  # the previous lock holder may have downloaded it
                with atomic_write(directory) as temporary_path:
                    zip_path = _download_archive(archive, temporary_path.parent)
                    extract_members(zip_path, archive.file_names, temporary_path)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(
            f"Cannot download {archive.url}: {error}\nRetry, or extract a local copy and pass its directory: "
            "root=DIRECTORY in data.load, or --data DIRECTORY on the command line."
        ) from error
    return directory


def _download_archive(archive: Archive, output_directory: Path) -> Path:
    import pooch

    # Zenodo responds with status 403 to the default User-Agent of `requests`.
    headers = {"User-Agent": f"keras-nli/{importlib.metadata.version('keras-nli')}"}
    with open_progress_bar(f"Downloading {archive.name}") as callback:
        downloader = pooch.HTTPDownloader(_ProgressAdapter(callback), _CHUNK_BYTES, headers=headers)
        checksum, file_name = f"sha256:{archive.sha256}", f"{archive.name}.zip"
        return Path(pooch.retrieve(archive.url, checksum, file_name, output_directory, downloader=downloader))
