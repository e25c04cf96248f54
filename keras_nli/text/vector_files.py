"""Word vector file formats, detected from the content because their suffixes follow no convention.

gensim loads fastText's binary format and its own. Text and word2vec files are streamed instead, so that only the
selected rows of a multi-gigabyte file are stored: gensim stores every row, and fails on a word that contains a space.
"""

import codecs
import gzip
import io
import re
import shutil
import struct
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import takewhile
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from keras_nli.utils.errors import DataError
from keras_nli.utils.types import PathLike

if TYPE_CHECKING:
    from gensim.models import KeyedVectors

# A word in UTF-8, and its vector as an array or as unparsed text.
Row: TypeAlias = tuple[bytes, bytes | np.ndarray]

_BUFFER_SIZE = 1 << 20
_MEMBER_SUFFIXES = (".txt", ".vec", ".bin")
_PICKLE_MAGIC, _FASTTEXT_MAGIC = b"\x80", struct.pack("<i", 793712314)
_FASTTEXT_HEADER = struct.Struct("<8xi28xi24xii")  # dimension, bucket count, word count, label count
_WORD2VEC_HEADER = re.compile(rb"\s*(\d{1,12})[ \t]+([1-9]\d{0,5})[ \t\r]*\n")
_NUMBER = re.compile(rb"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
# "route 66" and "web 2.0" are words, whereas "cat -0.4183" is a word followed by an extra number.
_EXTRA_NUMBER = re.compile(rb"\s-?\d\.\d{3,}(e-?\d+)?$")


class VectorStream(NamedTuple):
    rows: Iterator[Row]
    dimension: int


class VectorFormatError(DataError):
    """Word vectors are malformed. `open_vectors` adds the path to the message."""


@contextmanager
def open_vectors(path: PathLike, allow_pickle: bool = False) -> Iterator["VectorStream | KeyedVectors"]:
    """Yield the row stream of a text or word2vec file, or the `KeyedVectors` of another file."""
    prefix = f"Cannot read word vectors from {path}."
    try:
        with ExitStack() as stack:
            yield _read_file(Path(path).expanduser().absolute(), allow_pickle, stack)
    except (EOFError, struct.error, zlib.error, zipfile.BadZipFile, gzip.BadGzipFile) as error:
        raise DataError(f"{prefix} The file is corrupt or truncated: {error}.") from error
    except OSError as error:
        raise DataError(f"{prefix} {error.strerror}.") from error
    except VectorFormatError as error:
        raise DataError(f"{prefix} {error}") from error.__cause__


def _read_file(path: Path, allow_pickle: bool, stack: ExitStack) -> "VectorStream | KeyedVectors":
    archive_path = next((parent for parent in path.parents if parent.is_file()), None)
    stream: Any
    if is_zipped := archive_path or path.suffix.lower() == ".zip":
        archive = stack.enter_context(zipfile.ZipFile(archive_path or path))
        member_name = _select_member(archive, path.relative_to(archive_path).as_posix() if archive_path else None)
        stream = archive.open(member_name)
    else:
        stream = gzip.GzipFile(path) if path.suffix.lower() == ".gz" else path.open("rb", buffering=0)
    file = stack.enter_context(io.BufferedReader(stream, _BUFFER_SIZE))
    prefix = file.read(_BUFFER_SIZE)
    binary_format = _detect_binary_format(file, prefix)
    if binary_format is None:
        return _open_text(file, prefix)
    if binary_format == "word2vec" and (header := _WORD2VEC_HEADER.match(prefix)):
        file.seek(header.end())
        word_count, dimension = map(int, header.groups())
        return VectorStream(_read_word2vec_rows(file, word_count, dimension), dimension)
    if binary_format == "pickle" and not allow_pickle:
        raise VectorFormatError(
            "The file is a pickle, such as gensim's .kv or .model, and loading it can execute arbitrary code. If you "
            "trust it, pass `vectors=keras_nli.text.load_vectors(path, allow_pickle=True)` in Python."
        )
    # gensim requires a path, and misreads the matrices of a gzipped fastText file.
    if is_zipped or (isinstance(stream, gzip.GzipFile) and binary_format == "fastText"):
        path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "vectors")
        file.seek(0)
        with path.open("wb") as decompressed_file:
            shutil.copyfileobj(file, decompressed_file)
    return _load_with_gensim(str(path), binary_format)


def _select_member(archive: zipfile.ZipFile, member_name: str | None) -> str:
    if member_name is not None and member_name in archive.namelist():
        return member_name
    names = [
        name
        for name in archive.namelist()
        if name.lower().endswith(_MEMBER_SUFFIXES) and not Path(name).name.lower().startswith((".", "readme", "licen"))
    ]
    if not names:
        raise VectorFormatError(f"The archive contains no {' or '.join(_MEMBER_SUFFIXES)} file.")
    if member_name is not None or len(names) > 1:
        raise VectorFormatError(f"The archive contains {', '.join(names)}. Select one: {archive.filename}/{names[0]}")
    return names[0]


def _detect_binary_format(file: IO[bytes], prefix: bytes) -> str | None:
    """Return "pickle", "fastText", "word2vec", or None for text. `prefix` is the start of `file`."""
    if prefix.startswith(_PICKLE_MAGIC):
        return "pickle"
    if prefix.startswith(_FASTTEXT_MAGIC):
        dimension, bucket_count, word_count, label_count = _FASTTEXT_HEADER.unpack_from(prefix)
        if label_count:
            raise VectorFormatError("Supervised fastText models are not supported. Use the model's .vec file.")
        vector_count = 2 * word_count + bucket_count
        # gensim allocates the declared size without checking it, and loops forever on a truncated vocabulary.
        file.seek(min(abs(4 * vector_count * dimension), sys.maxsize // 2))
        if not file.read(1):
            raise EOFError(f"its fastText header declares {vector_count:,} vectors of dimension {dimension}")
        return "fastText"
    if header := _WORD2VEC_HEADER.match(prefix):
        number_counts = _count_row_numbers(prefix[header.end() :])
        if number_counts and number_counts[0] < min(int(header[2]), 2):
            return "word2vec"
    return None


def _load_with_gensim(path: str, binary_format: str) -> "KeyedVectors":
    from gensim.models import KeyedVectors, fasttext

    try:
        model = fasttext.load_facebook_vectors(path) if binary_format == "fastText" else KeyedVectors.load(path)
    except Exception as error:  # gensim and pickle raise many types for malformed input, including AssertionError
        raise VectorFormatError(f"gensim failed to load it as a {binary_format} file: {error!r}.") from error
    vectors = getattr(model, "wv", model)
    if not isinstance(vectors, KeyedVectors):
        raise VectorFormatError(f"The file contains a {type(model).__name__}, which has no word vectors.")
    return vectors


def _read_word2vec_rows(file: IO[bytes], word_count: int, dimension: int) -> Iterator[Row]:
    buffer, row_count = b"", 0
    while len(buffer) <= _BUFFER_SIZE + 4 * dimension and (chunk := file.read(_BUFFER_SIZE)):
        buffer, start = buffer + chunk, 0
        while (separator := buffer.find(b" ", start)) >= 0 and (end := separator + 1 + 4 * dimension) <= len(buffer):
            # The original tool ends each row with a newline; other writers do not.
            yield buffer[start:separator].lstrip(b"\n"), np.frombuffer(buffer, "<f4", dimension, separator + 1)
            start, row_count = end, row_count + 1
        buffer = buffer[start:]
    if buffer.strip() or row_count != word_count:
        raise EOFError(f"its word2vec header declares {word_count:,} vectors, and it contains {row_count:,}")


def _open_text(file: IO[bytes], prefix: bytes) -> VectorStream:
    offset = len(codecs.BOM_UTF8) if prefix.startswith(codecs.BOM_UTF8) else 0
    if header := _WORD2VEC_HEADER.match(prefix, offset):
        file.seek(header.end())
        word_count, dimension = map(int, header.groups())
        return VectorStream(_read_text_rows(file, dimension, header[0].count(b"\n") + 1, word_count), dimension)
    file.seek(offset)
    number_counts = _count_row_numbers(prefix[offset:])
    # A file with one number per row contains word frequencies or labels.
    if (dimension := max(number_counts, key=number_counts.count, default=0)) < 2:
        raise VectorFormatError(
            "Expected GloVe, word2vec or fastText vectors: a binary file, or UTF-8 text with one word and its vector "
            "per line."
        )
    return VectorStream(_read_text_rows(file, dimension, 1), dimension)


def _count_row_numbers(text: bytes) -> list[int]:
    """Return the count of trailing numbers in each non-blank line among the first 20 lines of `text`."""
    rows = filter(None, map(bytes.split, text.split(b"\n", 20)[:20]))
    return [len(list(takewhile(_NUMBER.fullmatch, reversed(fields[1:])))) for fields in rows]


def _read_text_rows(file: IO[bytes], dimension: int, first_line: int, word_count: int | None = None) -> Iterator[Row]:
    row_count = 0
    for line_number, line in enumerate(file, first_line):
        if not (line := line.rstrip()):
            continue
        row_count += 1
        # Counting the spaces validates a row much faster than splitting it.
        if line.count(b" ") == dimension and b"\t" not in line:
            word, _, values = line.partition(b" ")
            yield word, values
            continue
        word, *fields = line.rsplit(None, dimension)
        if len(fields) == dimension - 1 and line[:1].isspace():  # the word is whitespace
            continue
        if b"\r" in word.strip():
            raise VectorFormatError(f"Line {line_number} uses carriage returns as line endings. Convert them to LF.")
        if len(fields) < dimension or _EXTRA_NUMBER.search(word):
            raise VectorFormatError(
                f"Line {line_number} has {_count_row_numbers(line)[0]} numbers; expected {dimension}. "
                "The file is corrupt or truncated."
            )
        yield word.strip(), b" ".join(fields)
    if word_count not in (None, row_count):
        raise VectorFormatError(
            f"The header declares {word_count:,} words, but the file contains {row_count:,}. "
            "Download it again or, if it was truncated intentionally, correct the header."
        )
