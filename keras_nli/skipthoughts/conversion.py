"""Conversion of the original files of the published combine-skip model (Kiros et al. 2015)."""

import logging
import pickle
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from keras_nli.skipthoughts.model import SkipThoughts
from keras_nli.text import embedding_table, normalization
from keras_nli.text.vocabulary import Vocabulary
from keras_nli.utils.errors import ConfigurationError, StorageError
from keras_nli.utils.types import PathLike

logger = logging.getLogger(__name__)

_TABLE_FILE_NAMES = ("utable.npy", "btable.npy")
_FILE_NAMES = ("uni_skip.npz", "bi_skip.npz", *_TABLE_FILE_NAMES, "dictionary.txt")


def import_published(directory: PathLike, texts: Iterable[str] | None = None, eos: bool = False) -> SkipThoughts:
    """Convert the published encoders. The conversion reads 4.6 GB, so save its result.

    Args:
        directory: Contains `uni_skip.npz`, `bi_skip.npz`, `utable.npy`, `btable.npy` and `dictionary.txt`.
        texts: The vocabulary is restricted to their tokens. By default it is restricted to the words of the packaged
            embedding table, lowercase and capitalized.
        eos: Whether to append `<eos>` to each sentence, which the authors recommend for text without final punctuation.

    Returns:
        A case-sensitive model without decoders.

    Raises:
        StorageError: A file is missing or damaged, or a pickle contains objects other than NumPy arrays.
        ConfigurationError: `texts` is a single string or a DataFrame.

    Example:
        >>> from keras_nli import skipthoughts
        >>> model = skipthoughts.import_published("skip-thoughts/", texts=["A man plays guitar."])  # doctest: +SKIP
        >>> model.save("published.npz")  # doctest: +SKIP
    """
    directory = Path(directory).expanduser()
    if missing_names := [name for name in _FILE_NAMES if not (directory / name).is_file()]:
        raise StorageError(f"{directory} lacks {', '.join(missing_names)}. Expected: {', '.join(_FILE_NAMES)}.")
    if isinstance(texts, str) or hasattr(texts, "columns"):
        raise ConfigurationError(
            "`texts` must be a list of strings, such as [*pairs.premise, *pairs.hypothesis]. "
            f"Received: {type(texts).__name__}."
        )
    uni_weights = _read_gru_weights(directory / "uni_skip.npz", ["encoder"])
    bi_weights = _read_gru_weights(directory / "bi_skip.npz", ["encoder", "encoder_r"])
    word_width, units = len(uni_weights[0]), len(uni_weights[1])
    if (bi_sizes := (len(bi_weights[0]), 2 * len(bi_weights[1]))) != (word_width, units):
        raise StorageError(
            f"The files in {directory} are from different models: (word width, units) is {(word_width, units)} in "
            f"uni_skip.npz and {bi_sizes} in bi_skip.npz."
        )

    # Split at line feeds only, because some tokens contain other line separators.
    lines = (directory / "dictionary.txt").read_bytes().removesuffix(b"\n").split(b"\n")
    row_by_token = {line.decode(errors="replace").strip(): row for row, line in enumerate(lines)}
    if not {"<eos>", "UNK"} <= row_by_token.keys():
        raise StorageError(f"{directory / 'dictionary.txt'} lacks <eos> or UNK, so it is not the published dictionary.")
    row_by_word = _select_words(row_by_token, texts)
    vocabulary = Vocabulary(tuple(sorted(row_by_word)), buckets=1, keep_case=True)

    # In token id order: padding, the start token, the out-of-vocabulary bucket, then the words.
    rows = [row_by_token[token] for token in ("UNK", "<eos>", "UNK")] + [row_by_word[word] for word in vocabulary.words]
    table = np.hstack([_read_table_rows(directory / name, rows, len(lines), word_width) for name in _TABLE_FILE_NAMES])
    weights = {"uni/encoder": uni_weights, "bi/encoder": bi_weights}
    return SkipThoughts(vocabulary, table, weights, units, "combine", split_words=True, eos=eos)


def _select_words(row_by_token: Mapping[str, int], texts: Iterable[str] | None) -> dict[str, int]:
    """Return the dictionary row of each word of `texts`. An exact match takes precedence over a normalized one."""
    if texts is None:
        packaged_words = embedding_table.load_embedding_table(Vocabulary(()))[0].words
        required_words = {*packaged_words, *map(str.capitalize, packaged_words)}
    else:
        required_words = {token for text in texts for token in normalization.split_tokens(text, keep_case=True)}
    normalize_token, row_by_word = Vocabulary((), keep_case=True).normalize_token, {}
    for token, row in row_by_token.items():
        # The tokenizer normalizes accents and quotation marks, and the dictionary does not.
        word = '"' if token == "``" else None if token.isascii() else normalize_token(token)
        if word in required_words:
            row_by_word[word] = row
    row_by_word |= {word: row_by_token[word] for word in required_words & row_by_token.keys()}
    logger.info("The dictionary has %d of the %d required words.", len(row_by_word), len(required_words))
    return row_by_word


def _read_gru_weights(path: Path, prefixes: Sequence[str]) -> list[np.ndarray]:
    """Return each GRU's kernel, recurrent kernel and bias, with the (reset, update) gates swapped to Keras's order."""
    weights = []
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            for prefix in prefixes:
                kernel, recurrent_kernel, bias = (
                    np.concatenate([*np.split(arrays[name], 2, axis=-1)[::-1], arrays[f"{name}x"]], -1, dtype="float32")
                    for name in (f"{prefix}_W", f"{prefix}_U", f"{prefix}_b")
                )
                if {kernel.shape[1:], recurrent_kernel.shape[1:], bias.shape} != {(3 * len(recurrent_kernel),)}:
                    raise ValueError(f"the shapes of the {prefix}_* arrays are inconsistent")
                weights += [kernel, recurrent_kernel, np.stack([bias, np.zeros_like(bias)])]
    except (zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
        raise StorageError(f"{path} is damaged, or is not the published file: {error}.") from error
    return weights


class _ArrayUnpickler(pickle.Unpickler):
    """An unpickler that permits only the globals that construct NumPy arrays."""

    def find_class(self, module: str, name: str) -> object:
        if module in ("numpy.core.multiarray", "numpy._core.multiarray") and name == "_reconstruct":
            return lambda *_: np.empty(0)
        if (module, name) == ("numpy", "ndarray"):
            return None  # only an argument of `_reconstruct`; a call could interpret raw bytes as object pointers
        if (module, name) == ("numpy", "dtype"):
            return np.dtype
        raise pickle.UnpicklingError(f"the global {module}.{name} is not permitted, and was not executed")


def _read_table_rows(path: Path, rows: Sequence[int], row_count: int, width: int) -> np.ndarray:
    """Read `rows` of an object array pickled by Python 2, whose elements have the shape (width,) or (1, width)."""
    try:
        with path.open("rb") as file:
            np.lib.format.read_magic(file)
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            if shape[:1] != (row_count,):
                raise ValueError(f"its shape is {shape}, and dictionary.txt has {row_count:,} lines")
            table = _ArrayUnpickler(file, encoding="latin1").load() if dtype.hasobject else np.load(path, mmap_mode="r")
        return np.stack([np.asarray(table[row], np.float32).reshape(width) for row in rows])
    except (pickle.UnpicklingError, EOFError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise StorageError(f"{path} is damaged, or is not the published table: {error}.") from error
