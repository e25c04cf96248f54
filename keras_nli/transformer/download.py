"""Downloads from the Hugging Face Hub into its cache."""

from contextlib import suppress
from pathlib import Path

from keras_nli.utils.errors import ConfigurationError, StorageError


def download_files(repository: str, patterns: list[str], revision: str | None) -> Path:
    """Return the cache directory with the files that match `patterns`. A complete cache requires no request."""
    import huggingface_hub
    from huggingface_hub import errors

    def fetch_snapshot(revision: str | None, local_files_only: bool = False) -> Path:
        return Path(
            huggingface_hub.snapshot_download(
                repository, revision=revision, allow_patterns=patterns, local_files_only=local_files_only
            )
        )

    try:
        try:
            cached_directory = fetch_snapshot(revision, local_files_only=True)
        except errors.LocalEntryNotFoundError:
            return fetch_snapshot(revision)
        # If the cache has a file listing, `snapshot_download` has verified that the snapshot is complete.
        with suppress(errors.CachedRepoTreeNotFoundError):
            huggingface_hub.get_cached_repo_tree(repository, revision=revision)
            return cached_directory
        # Otherwise another program may have downloaded a subset of the files. Try to complete the same revision.
        with suppress(errors.HTTPError):
            return fetch_snapshot(cached_directory.name)
        return cached_directory
    except errors.HFValidationError as error:
        raise ConfigurationError(
            "`checkpoint` must be an existing directory or a Hugging Face repository name (owner/model). "
            f"Received: checkpoint={repository!r}."
        ) from error
    except (OSError, errors.HTTPError) as error:
        raise StorageError(
            f"The checkpoint {repository} is not a directory, and could not be downloaded from Hugging Face: "
            f"{str(error).strip().splitlines()[0]} Check the name and the connection, or pass a directory."
        ) from error
