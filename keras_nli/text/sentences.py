"""Streaming sentence segmentation of plain-text files, with NLTK's Punkt."""

import functools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from keras_nli.data.columns import Columns
from keras_nli.data.readers.source import Source
from keras_nli.utils.errors import DataError, make_unknown_name_error
from keras_nli.utils.types import PathLike

if TYPE_CHECKING:
    from nltk.tokenize.punkt import PunktSentenceTokenizer

Paths: TypeAlias = PathLike | Iterable[PathLike]

DOCUMENT_MODES = ("file", "paragraph", "line")
MAX_CHUNK_LENGTH = 1 << 16  # characters
# Punkt's trained English model requires a download, so the abbreviations are listed instead.
_ABBREVIATIONS = "mr mrs ms messrs dr prof rev st jr sr capt col gen lt sgt hon mt vs etc e.g i.e cf vol fig inc ltd"
# Punkt requires whitespace after a sentence, which Chinese and Japanese omit.
_CJK_SENTENCE_BOUNDARY = re.compile("(?<=[。！？])(?![。！？”’」』）])|(?<=[。！？][”’」』）])")


def list_text_files(corpus: Paths) -> list[Path]:
    """Return the files in `corpus`, with each directory replaced by its .txt and .txt.gz files in sorted order."""
    files = []
    for entry in [corpus] if isinstance(corpus, str | os.PathLike) else corpus:
        path = Path(entry).expanduser()
        if not path.exists():
            raise DataError(f"The `corpus` path {path} does not exist.")
        candidates = (file for file in path.rglob("[!.]*") if file.name.lower().endswith((".txt", ".txt.gz")))
        matches = sorted(filter(Path.is_file, candidates)) if path.is_dir() else [path]
        if not matches:
            raise DataError(f"The `corpus` directory {path} contains no .txt or .txt.gz file. Pass the file paths.")
        files += matches
    return list(dict.fromkeys(file.resolve() for file in files))


def open_text_source(file: Path, encoding: str | None = None) -> Source:
    return Source(file, Columns(), encoding=encoding)


def read_chunks(source: Source) -> Iterator[str]:
    """Yield the lines of `source`, split into chunks of bounded length."""
    try:
        with source.open_text() as file:
            for chunk in iter(functools.partial(file.readline, MAX_CHUNK_LENGTH), ""):
                if "\0" in chunk:
                    raise DataError(f"{source.path} is not plain text: it contains a NUL character. Save it as .txt.")
                yield chunk
    except UnicodeError as error:
        raise DataError(f"{source.path} is not {source.encoding} text. Pass `encoding=` (--encoding).") from error
    except EOFError as error:
        raise DataError(f"{source.path} is truncated. Copy or download it again.") from error


def read_sentences(source: Source, documents: str = "file") -> Iterator[str | None]:
    """Yield each sentence of `source`, and None after each document: the "file", a "paragraph" or a "line".

    A blank line terminates both a paragraph and a sentence.
    """
    if documents not in DOCUMENT_MODES:
        raise make_unknown_name_error("`documents` value", documents, DOCUMENT_MODES)
    buffer, is_line_end = "", True
    for chunk in read_chunks(source):
        is_blank_line, is_line_end = is_line_end and chunk.isspace(), chunk.endswith("\n")
        buffer += chunk.replace("\xa0", " ")  # Punkt does not end a sentence at a no-break space
        if is_blank_line or (documents == "line" and is_line_end):
            yield from split_sentences(buffer)
            buffer = ""
            if documents != "file":
                yield None
        elif len(buffer) > MAX_CHUNK_LENGTH:
            # The last sentence may continue in the next chunk, so it remains buffered unless it is implausibly long.
            sentences = split_sentences(buffer)
            is_incomplete = sentences and len(sentences[-1]) < MAX_CHUNK_LENGTH // 2
            buffer = buffer[buffer.rindex(sentences.pop()) :] if is_incomplete else ""
            yield from sentences
    yield from split_sentences(buffer)
    yield None


def split_sentences(text: str) -> list[str]:
    return [sentence for segment in _CJK_SENTENCE_BOUNDARY.split(text) for sentence in _get_punkt().tokenize(segment)]


@functools.cache
def _get_punkt() -> "PunktSentenceTokenizer":
    from nltk.tokenize.punkt import PunktParameters, PunktSentenceTokenizer

    parameters = PunktParameters()
    parameters.abbrev_types = set(_ABBREVIATIONS.split())
    return PunktSentenceTokenizer(parameters)
