"""Detection of a text file's encoding."""

import functools
import itertools
import math
import re
import warnings
from typing import IO

from keras_nli.utils.errors import DataError, DataWarning

ENCODING_USAGE = 'Save it as UTF-8, or pass encoding="NAME" (--encoding NAME on the command line).'
_BLOCK_BYTES = 1 << 16
_MAX_EXTRA_WORDS = 5000
_WORD = re.compile(rb"[A-Za-z\x80-\xff]{1,40}")
_NON_LATIN_WORD = re.compile(rb"[\xc0-\xff]{4}")  # Latin text rarely has four consecutive accented letters
# Rare in Western languages, but frequent in cp1250 text that is decoded as cp1252: đ, ţ, -ić, ń, and ł or ą in a word.
_RARE_IN_CP1252 = re.compile(r"[ðþ]|iæ\b|ñ(?![aeiouáéíóú])|[a-z][£³¥¹][a-z]")


def detect_encoding(file: IO[bytes], name: str) -> str:
    """Return chardet's result for `file`. A legacy encoding issues `DataWarning`, or raises if it is ambiguous."""
    # All candidates decode ASCII identically, so the sample starts at the first block that has other bytes.
    first_block = file.read(_BLOCK_BYTES)
    blocks = itertools.chain([first_block], iter(functools.partial(file.read, _BLOCK_BYTES), b""))
    sample = next(itertools.filterfalse(bytes.isascii, blocks), first_block) + file.read(_BLOCK_BYTES)
    confidences = _score_encodings(sample)
    encoding = next(iter(confidences), "utf-8")  # binary content has no candidate
    if encoding.startswith("utf") or sample.decode(encoding, "replace").isascii():
        return encoding
    # The characters that distinguish two code pages can first occur after the sample.
    words = (word for block in itertools.filterfalse(bytes.isascii, blocks) for word in _WORD.findall(block))
    sample = b" ".join([sample, *itertools.islice(itertools.filterfalse(bytes.isascii, words), _MAX_EXTRA_WORDS)])
    if alternative := _find_alternative_encoding(sample, encoding, confidences):
        excerpts = [_format_excerpt(sample, *pair) for pair in itertools.permutations((encoding, alternative))]
        raise DataError(
            f"{name} is not UTF-8, and its encoding is ambiguous: {encoding} yields {excerpts[0]}, and {alternative} "
            f"yields {excerpts[1]}. {ENCODING_USAGE}"
        )
    warnings.warn(
        f"{name} is not UTF-8. Its detected encoding is {encoding}, which yields "
        f"{_format_excerpt(sample, encoding, 'ascii')}. If that is wrong, pass encoding= (--encoding).",
        DataWarning,
        stacklevel=2,
    )
    return encoding


def _score_encodings(sample: bytes) -> dict[str, float]:
    """Return chardet's confidence in each candidate encoding, in descending order."""
    import chardet

    era = chardet.EncodingEra.MODERN_WEB
    results = chardet.detect_all(sample, True, encoding_era=era, prefer_superset=True, compat_names=False)
    confidences: dict[str, float] = {}
    for result in results:
        if result["encoding"]:
            confidences.setdefault(result["encoding"], result["confidence"])
    return confidences


def _find_alternative_encoding(sample: bytes, encoding: str, confidences: dict[str, float]) -> str | None:
    """Return an encoding that is about as probable as `encoding` and decodes `sample` differently, if one exists."""

    def decodes_differently(content: bytes, other_encoding: str) -> bool:
        return content.decode(other_encoding, "replace") != content.decode(encoding, "replace")

    confidence = confidences[encoding]
    alternatives = [
        name for name in confidences if 2 * confidences[name] >= confidence and decodes_differently(sample, name)
    ]
    if not alternatives:
        return None
    # cp1252 is by far the most frequent code page, so its text is accepted with a smaller margin.
    if confidences[alternatives[0]] >= (0.8 if decodes_differently(sample, "cp1252") else 0.999) * confidence:
        return alternatives[0]
    # English text favors cp1252 regardless of its non-ASCII bytes, so the words that differ are scored separately.
    words = [word for word in _WORD.findall(sample) if not word.isascii()]
    content = b" %b " % b" ".join(
        word for word in words if any(decodes_differently(word, name) for name in alternatives)
    )
    if encoding == "cp1252":
        content = content.decode("latin-1").lower().encode("latin-1")  # chardet scores uppercase words poorly
    word_confidences = _score_encodings(content)
    baseline = max(
        [1e-3, *(value for name, value in word_confidences.items() if not decodes_differently(content, name))]
    )
    margins = dict.fromkeys(word_confidences if _NON_LATIN_WORD.search(content) else alternatives, 2.0)
    if encoding == "cp1252" and _RARE_IN_CP1252.search(content.decode(encoding, "replace")):
        margins["cp1250"] = 0.5
    return next(
        (name for name, value in word_confidences.items() if value > margins.get(name, math.inf) * baseline), None
    )


def _format_excerpt(sample: bytes, encoding: str, other_encoding: str) -> str:
    """Return `sample` in `encoding`, around the first character that differs in `other_encoding`."""
    text, other_text = (sample.decode(name, "replace") for name in (encoding, other_encoding))
    index = next((index for index, pair in enumerate(zip(text, other_text, strict=False)) if pair[0] != pair[1]), 0)
    return repr(text[max(0, index - 15) : index + 25])
