"""Assignment of a directory's files to the training, validation and test parts of a corpus."""

import re
import warnings
from collections.abc import Mapping
from pathlib import Path

from keras_nli.data.readers import SUFFIXES
from keras_nli.data.shards import remove_shard_suffix
from keras_nli.utils.errors import DataError, DataWarning

_PART_WORDS = {
    "train": {"train", "training"},
    "validation": {"dev", "development", "val", "valid", "validation", "trial"},
    "test": {"test", "testing"},
}
_SIZE_SUFFIX = re.compile(r"\d+[km](?![a-z])")  # as in train_79k

# The files of each table by lowercase stem. A table has several if it is sharded or stored in several formats.
Tables = dict[str, list[Path]]


def list_tables(directory: Path) -> Tables:
    tables: Tables = {}
    for path in sorted(directory.iterdir()):
        name = _normalize_name(path)
        if path.is_dir():
            # Spark writes train.parquet/part-*.parquet, and the Hugging Face Hub has train/0000.parquet.
            is_table = name.suffix == ".parquet" or any(name.name in words for words in _PART_WORDS.values())
            files = sorted(path.glob("[!._]*.parquet")) if is_table else []
        else:
            files = [path] if path.is_file() and name.suffix in SUFFIXES else []
        if files and not name.name.startswith((".", "~$")):
            tables.setdefault(remove_shard_suffix(name.stem), []).extend(files)
    return tables


def find_parts(tables: Tables, official_stems: Mapping[str, str]) -> dict[str, list[Path]]:
    """Return each part's shards: the table with its official stem, or else with a word such as "dev" in its name."""
    stems = {part: stem for part, stem in official_stems.items() if stem in tables}
    for part, words in _PART_WORDS.items():
        candidates = [stem for stem in tables if words & set(_split_words(stem)) and stem not in stems.values()]
        if candidates and part not in stems:
            stems[part] = _select_stem(tables, candidates, part)
    parts = {}
    for part, stem in stems.items():
        parts[part] = _select_format(tables[stem])
        # A published corpus has the same pairs in each format.
        ignored_paths = [path for path in tables[stem] if path not in parts[part]]
        if ignored_paths and stem not in official_stems.values():
            _warn_about_ignored_files(part, parts[part][0], ignored_paths)
    return parts


def _select_stem(tables: Tables, candidates: list[str], part: str) -> str:
    """Return the stem with the fewest words. Of subsets such as train_1k and train_5k, return the largest."""

    def rank_stem(stem: str) -> tuple[int, bool]:
        return len(_split_words(stem)), "mismatched" in stem

    candidates.sort(key=lambda stem: (rank_stem(stem), -sum(path.stat().st_size for path in tables[stem])))
    selected_stem = candidates[0]
    tied_stems = [stem for stem in candidates if rank_stem(stem) == rank_stem(selected_stem)]
    if len({_SIZE_SUFFIX.sub("", stem).strip("._- ") for stem in tied_stems}) > 1:
        names = sorted(tables[stem][0].name for stem in tied_stems)
        raise DataError(
            f"{', '.join(names)} in {tables[selected_stem][0].parent} could each be the {part} part. Specify one "
            f"file, or name the shards of one table as in {part}-00000-of-{len(names):05d}.csv."
        )
    if len(candidates) > 1:
        _warn_about_ignored_files(part, tables[selected_stem][0], [tables[stem][0] for stem in candidates[1:]])
    return selected_stem


def _select_format(paths: list[Path]) -> list[Path]:
    """Return the files in the format that comes first in SUFFIXES, uncompressed if available."""

    def rank_path(path: Path) -> tuple[int, bool, Path]:
        return SUFFIXES.index(_normalize_name(path).suffix), path.suffix.lower() == ".gz", path.parent

    best_rank = min(map(rank_path, paths))
    return [path for path in paths if rank_path(path) == best_rank]


def _warn_about_ignored_files(part: str, selected_path: Path, ignored_paths: list[Path]) -> None:
    ignored_names = ", ".join(path.name for path in ignored_paths)
    message = f"Reading {selected_path.name} as the {part} part and ignoring {ignored_names}."
    warnings.warn(message, DataWarning, stacklevel=2)


def _normalize_name(path: Path) -> Path:
    return Path(path.name.lower().removesuffix(".gz"))


def _split_words(stem: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", _SIZE_SUFFIX.sub(" ", stem))
