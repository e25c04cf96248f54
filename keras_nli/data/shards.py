"""File names such as train-00000-of-00002.parquet, which mark the shards of one table."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path

from keras_nli.utils.errors import DataError, DataWarning

# Some Hugging Face datasets append a hash.
_SHARD_SUFFIX = re.compile(r"[-_.](?P<index>\d+)[-_]of[-_](?P<count>\d+)(-[0-9a-f]+)?(?=\.|$)", re.IGNORECASE)


def remove_shard_suffix(stem: str) -> str:
    return _SHARD_SUFFIX.sub("", stem)


def check_shards(paths: Sequence[Path]) -> None:
    """Raise `DataError` unless the numbered shards in `paths` are one complete set."""
    matches = [match for path in paths if (match := _SHARD_SUFFIX.search(path.name))]
    if not matches:
        return
    counts, indices = ({int(match[group]) for match in matches} for group in ("count", "index"))
    if counts != {len(paths)} or len(indices) != len(paths):
        raise DataError(
            f"{paths[0].parent} does not contain one complete set of {max(counts)} shards. Received: "
            f"{', '.join(path.name for path in paths[:20])}. Add the missing shards, or remove the stale files."
        )


def warn_about_single_shard(path: Path) -> None:
    if (match := _SHARD_SUFFIX.search(path.name)) and int(match["count"]) > 1:
        warnings.warn(
            f"{path.name} is one of {int(match['count'])} shards, and only this one is read. To read all, pass their "
            "directory to data.resolve (--data).",
            DataWarning,
            stacklevel=4,
        )
