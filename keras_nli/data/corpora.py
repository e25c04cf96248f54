"""The named corpora, and resolution of a name, file or directory to a `Corpus`."""

import functools
import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from keras_nli.data.columns import ROLES
from keras_nli.data.corpus import Corpus
from keras_nli.data.directories import Tables, find_parts, list_tables
from keras_nli.data.download import Archive, fetch_archive
from keras_nli.data.labels import BINARY_LABELS, NLI_LABELS, labels_of
from keras_nli.data.reading import read, read_shards
from keras_nli.data.shards import check_shards
from keras_nli.utils.errors import ConfigurationError, DataError, DataWarning, make_unknown_name_error
from keras_nli.utils.types import Config, PathLike

logger = logging.getLogger(__name__)

_PARTS = ("train", "validation", "test")
_SAMPLE_DIRECTORY = Path(__file__).parent / "sample"

PartReaders = dict[str, Callable[[], pd.DataFrame | None]]


@dataclass(frozen=True)
class _CorpusSpec:
    archive: Archive
    stems: dict[str, str]  # the lowercase stem of each part's published file
    subdirectories: tuple[str, ...]  # the subdirectories of `root` to search
    labels: tuple[str, ...] = NLI_LABELS


# The checksums of SNLI and MultiNLI are those in TensorFlow Datasets' url_checksums; RTE's is that of NLTK's file;
# SICK's is that in datasets/sick/dataset_infos.json of huggingface/datasets.
_SNLI_STEMS = {"train": "snli_1.0_train", "validation": "snli_1.0_dev", "test": "snli_1.0_test"}
_MNLI_STEMS = {
    "train": "multinli_1.0_train",
    "validation": "multinli_1.0_dev_matched",
    "test": "multinli_1.0_dev_mismatched",
}
_RTE_ARCHIVE = Archive(
    "rte",
    "https://raw.githubusercontent.com/nltk/nltk_data/gh-pages/packages/corpora/rte.zip",
    "2f806ead4d53171601254747c3b7c97d758e63a6ef54e3c010a6d62885ab214a",
    tuple(f"rte{number}_{part}.xml" for number in "123" for part in ("dev", "test")),
)
_CORPUS_SPECS = {
    "snli": _CorpusSpec(
        Archive(
            "snli",
            "https://nlp.stanford.edu/projects/snli/snli_1.0.zip",
            "afb3d70a5af5d8de0d9d81e2637e0fb8c22d1235c2749d83125ca43dab0dbd3e",
            tuple(f"{stem}.jsonl" for stem in _SNLI_STEMS.values()),
        ),
        _SNLI_STEMS,
        ("snli_1.0", "snli"),
    ),
    "mnli": _CorpusSpec(
        Archive(
            "mnli",
            "https://cims.nyu.edu/~sbowman/multinli/multinli_1.0.zip",
            "049f507b9e36b1fcb756cfd5aeb3b7a0cfcb84bf023793652987f7e7e0957822",
            tuple(f"{stem}.jsonl" for stem in _MNLI_STEMS.values()),
        ),
        _MNLI_STEMS,
        ("multinli_1.0", "multinli", "mnli"),
    ),
    "sick": _CorpusSpec(
        Archive(
            "sick",
            "https://zenodo.org/record/2787612/files/SICK.zip?download=1",
            "da272af924399fc2de4889ed55383e38822c10d16c4a949a89d597d09a0b7912",
            ("SICK.txt",),
        ),
        {"train": "sick_train", "validation": "sick_trial", "test": "sick_test_annotated"},
        ("sick",),
    ),
    **{
        name: _CorpusSpec(_RTE_ARCHIVE, {"train": f"{name}_dev", "test": f"{name}_test"}, ("rte", name), BINARY_LABELS)
        for name in ("rte1", "rte2", "rte3")
    },
}
CORPORA = (*_CORPUS_SPECS, "sample")


def load(name: str, root: PathLike | None = None, *, all_columns: bool = False) -> Corpus:
    """Load a corpus by name.

    Args:
        name: One of `CORPORA`.
        root: The directory of an extracted local copy. By default, the corpus is downloaded and cached.
        all_columns: As in `read`.

    Raises:
        ConfigurationError: `name` is unknown, or `root` is not a directory.
        DataError: The download fails, or `root` does not contain the corpus.

    Example:
        >>> from keras_nli import data
        >>> data.load("sample").train.shape
        (240, 3)
    """
    name = str(name).lower()
    if name not in CORPORA:
        raise make_unknown_name_error("corpus", name, CORPORA)
    if root is not None and not (root := Path(root).expanduser()).is_dir():
        raise ConfigurationError(f"`root` must be the directory of an extracted corpus. Received: root={str(root)!r}.")
    options = {"all_columns": all_columns}
    if name == "sample":
        return _build_corpus(
            name, _make_part_readers(list_tables(Path(root or _SAMPLE_DIRECTORY)), None, options), NLI_LABELS
        )
    spec = _CORPUS_SPECS[name]
    root = Path(root or fetch_archive(spec.archive))
    subdirectories = [path for path in sorted(root.iterdir()) if path.name.lower() in spec.subdirectories]
    for tables in map(list_tables, filter(Path.is_dir, [*subdirectories, root])):
        detected_names = _detect_corpora(tables)
        if (name in detected_names or not detected_names) and (readers := _make_part_readers(tables, name, options)):
            return _build_corpus(name, readers, spec.labels)
    raise DataError(f"{root} does not contain {name}: expected files named {', '.join(spec.stems.values())}.")


def resolve(source: PathLike, **options: Any) -> Corpus:
    """Load the corpus that a `--data` argument specifies.

    Args:
        source: A corpus name, a directory of train, dev and test files, or one file, which becomes the training part.
            A name takes precedence over a directory of that name; use "./snli" for the directory.
        **options: The keyword arguments of `read`.

    Raises:
        ConfigurationError: `source` is an unknown name.
        DataError: The files are missing, malformed or ambiguous.

    Example:
        >>> from keras_nli import data
        >>> data.write_chunks([data.load("sample").test], "pairs.csv")
        >>> data.resolve("pairs.csv").train.shape
        (90, 3)
    """
    options = {key: value for key, value in options.items() if value is not None}
    if isinstance(source, str) and source.lower() in CORPORA:
        all_columns = options.pop("all_columns", False)
        if options:
            message = f"The corpus {source} has a fixed layout, so these options are ignored: {', '.join(options)}."
            warnings.warn(message, DataWarning, stacklevel=2)
        return load(source, all_columns=all_columns)
    path = Path(source).expanduser()
    if not path.is_dir():
        if not path.exists() and not path.suffix and len(path.parts) == 1:
            raise make_unknown_name_error("corpus, file or directory", str(source), CORPORA)
        pairs = read(path, **options)
        return Corpus(path.name, pairs, None, None, labels_of(pairs))
    tables = list_tables(path)
    names = _detect_corpora(tables)
    if len(names) > 1:
        message = f"{path} contains {', '.join(names)}. Reading only {names[-1]}; for another, specify its files."
        warnings.warn(message, DataWarning, stacklevel=2)
    if not (readers := _make_part_readers(tables, names[-1] if names else None, options)):
        raise DataError(f"No file in {path} has train, dev, validation or test in its name. Pass the path of a file.")
    return _build_corpus(path.resolve().name, readers, None)


def _detect_corpora(tables: Tables) -> list[str]:
    return [name for name, spec in _CORPUS_SPECS.items() if tables.keys() & set(spec.stems.values())]


def _make_part_readers(tables: Tables, corpus_name: str | None = None, options: Config | None = None) -> PartReaders:
    """Return a function that reads each part in `tables`. Published corpora other than `corpus_name` are ignored."""
    ignored_stems = {
        stem for name, spec in _CORPUS_SPECS.items() if name != corpus_name for stem in spec.stems.values()
    }
    tables = {stem: paths for stem, paths in tables.items() if stem not in ignored_stems}
    part_paths = find_parts(tables, _CORPUS_SPECS[corpus_name].stems if corpus_name else {})
    if not part_paths and "sick" in tables:
        return {part: functools.partial(_read_sick_part, tables["sick"][0], part, options or {}) for part in _PARTS}
    return {part: functools.partial(_read_part, paths, part, options or {}) for part, paths in part_paths.items()}


def _read_part(paths: list[Path], part: str, options: Config) -> pd.DataFrame | None:
    name = paths[0].name if len(paths) == 1 else f"{paths[0].name} to {paths[-1].name}"
    logger.info("Reading %s as the %s part.", name, part)
    check_shards(paths)
    pairs = read_shards(paths, **options)
    if part == "test" and not labels_of(pairs):  # as in GLUE and OCNLI, whose test labels are not published
        warnings.warn(f"{name} has no gold labels, so it is not used as the test part.", DataWarning, stacklevel=2)
        return None
    return pairs


def _read_sick_part(path: Path, part: str, options: Config) -> pd.DataFrame:
    """Read one part of SICK.txt, whose last column names the part of each pair."""
    part_name = "TRIAL" if part == "validation" else part.upper()
    read_options: Config = options | {"all_columns": True}
    pairs = read(path, **read_options)
    is_in_part = pairs.iloc[:, -1].str.strip() == part_name
    if not is_in_part.any():
        raise DataError(f"The last column of {path.name} must be TRAIN, TRIAL or TEST. No row has {part_name}.")
    return pairs[is_in_part] if options.get("all_columns") else pairs[is_in_part].filter(list(ROLES))


def _build_corpus(name: str, readers: PartReaders, labels: tuple[str, ...] | None) -> Corpus:
    def infer_labels() -> tuple[str, ...]:
        return next((labels_of(pairs) for part in _PARTS if (pairs := getattr(corpus, part)) is not None), ())

    corpus = Corpus(name, readers.get("train"), readers.get("validation"), readers.get("test"), labels or infer_labels)
    return corpus
