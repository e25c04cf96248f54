"""Normalizers of the `tokenizers` library, in TensorFlow core operations."""

import sys
import unicodedata
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Protocol

import numpy as np
import tensorflow as tf

from keras_nli.text.strings import SEPARATOR, create_lookup_table, split_texts
from keras_nli.transformer.tokenization.character_map import CharacterMap
from keras_nli.utils.errors import ConfigurationError
from keras_nli.utils.types import Config

CODE_POINT_COUNT = sys.maxunicode + 1
WHITESPACE_PATTERN = r"[\t-\r\x{85}\p{Z}]"
# The `Replace` patterns that transformers writes, in RE2's syntax, where \s is ASCII only.
_REPLACE_PATTERNS = {" {2,}": " {2,}", r"\s{2,}|[\n\r\t]": rf"{WHITESPACE_PATTERN}{{2,}}|[\n\r\t]"}
_compose_text, _decompose_text = partial(unicodedata.normalize, "NFC"), partial(unicodedata.normalize, "NFD")


class _TableStep(Protocol):
    resources: list[tf.lookup.StaticHashTable]

    def __call__(self, texts: tf.Tensor) -> tf.Tensor: ...


class Normalizer:
    """Applies the `normalizer` of a tokenizer definition to a vector of strings.

    Invalid UTF-8 bytes are replaced by U+FFFD.
    """

    def __init__(self, definition: Config | None) -> None:
        self.resources: list[tf.lookup.StaticHashTable] = []
        self._steps: list[Callable[[tf.Tensor], tf.Tensor]] = []
        if definition is not None:
            self._add_steps(definition)

    def __call__(self, texts: tf.Tensor) -> tf.Tensor:
        texts = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")
        for step in self._steps:
            texts = step(texts)
        return texts

    def _add_steps(self, definition: Config) -> None:
        match definition:
            case {"type": "Sequence", "normalizers": children}:
                for child in children:
                    self._add_steps(child)
            case {"type": "Strip", "strip_left": strip_left, "strip_right": strip_right}:
                for pattern in [f"^{WHITESPACE_PATTERN}+"] * strip_left + [f"{WHITESPACE_PATTERN}+$"] * strip_right:
                    self._add_replacement(pattern, "")
            case {"type": "Replace", "pattern": {"Regex": pattern}, "content": " " | "▁" as content} if (
                pattern in _REPLACE_PATTERNS
            ):
                self._add_replacement(_REPLACE_PATTERNS[pattern], content)
            case {"type": "Precompiled", "precompiled_charsmap": charsmap}:
                self._add_table_step(CharacterMap(charsmap))
            case {"type": "Lowercase"}:
                # `tf.strings.lower` would map a word-final "Σ" to "ς" instead of "σ".
                self._add_table_step(CharacterTable(_find_replacements(str.lower)))
            case {"type": "NFC"}:
                self._add_table_step(CharacterTable(_find_replacements(_decompose_text)))
                self._add_table_step(_CanonicalComposition())
            case _:
                raise ConfigurationError(f"The tokenizer's normalizer is not supported. Received: {definition}.")

    def _add_replacement(self, pattern: str, replacement: str) -> None:
        self._steps.append(lambda texts: tf.strings.regex_replace(texts, pattern, replacement))

    def _add_table_step(self, step: _TableStep) -> None:
        self._steps.append(step)
        self.resources += step.resources


@cache
def _find_replacements(function: Callable[[str], str]) -> dict[str, str]:
    """Return the result of `function` for each character that it changes."""
    return {
        character: result
        for character in map(chr, range(CODE_POINT_COUNT))
        if (result := function(character)) != character
    }


@cache
def _list_combining_classes() -> np.ndarray:
    return np.fromiter(map(unicodedata.combining, map(chr, range(CODE_POINT_COUNT))), np.int64)


class CharacterTable:
    """Replaces single characters. The keys of `replacements` must not include a space, a to z or 0 to 9."""

    def __init__(self, replacements: Mapping[str, str]) -> None:
        self._replacements = create_lookup_table(list(replacements), list(replacements.values()), SEPARATOR)
        self.resources = [self._replacements]

    def __call__(self, texts: tf.Tensor) -> tf.Tensor:
        parts, text_indices = split_texts(
            tf.strings.regex_replace(texts, "[^a-z0-9 ]", SEPARATOR + rb"\0" + SEPARATOR), SEPARATOR
        )
        values = self._replacements.lookup(parts)
        return tf.strings.unsorted_segment_join(
            tf.where(values == SEPARATOR, parts, values), text_indices, tf.size(texts)
        )


class _CanonicalComposition:
    """The ordering and composition steps of NFC (Unicode Standard Annex 15), for fully decomposed strings."""

    def __init__(self) -> None:
        classes = _list_combining_classes()
        self._combining_classes = create_lookup_table(np.flatnonzero(classes), classes[classes > 0], 0)
        composites = {
            ord(_compose_text(parts[:-1])) * CODE_POINT_COUNT + ord(parts[-1]): ord(character)
            for character, parts in _find_replacements(_decompose_text).items()
            if _compose_text(parts) == character
        }
        self._composites = create_lookup_table(
            np.fromiter(composites, np.int64), np.fromiter(composites.values(), np.int64), -1
        )
        self.resources = [self._combining_classes, self._composites]

    def __call__(self, texts: tf.Tensor) -> tf.Tensor:
        # A leading space is a starter that composes with nothing, so no sequence spans two texts.
        decoded_texts = tf.strings.unicode_decode(" " + texts, "UTF-8")
        code_points = tf.cast(decoded_texts.values, tf.int64)
        classes = self._combining_classes.lookup(code_points)
        order = tf.argsort(tf.cumsum(tf.cast(classes == 0, tf.int64)) * 256 + classes, stable=True)
        _, code_points, text_indices = tf.while_loop(
            lambda has_merged, *_: has_merged,
            self._compose_pairs,
            (True, tf.gather(code_points, order), decoded_texts.value_rowids()),
            (tf.TensorShape([]), tf.TensorShape([None]), tf.TensorShape([None])),
        )
        rows = tf.RaggedTensor.from_value_rowids(tf.cast(code_points, tf.int32), text_indices, validate=False)
        return tf.strings.substr(tf.strings.unicode_encode(rows, "UTF-8"), 1, -1)

    def _compose_pairs(self, _: tf.Tensor, code_points: tf.Tensor, text_indices: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Merge into every starter the first following character that is not blocked and forms a composite with it."""
        classes, indices = self._combining_classes.lookup(code_points), tf.range(tf.size(code_points, tf.int64))
        sequence_indices = tf.maximum(tf.cumsum(tf.cast(classes == 0, tf.int32), exclusive=True) - 1, 0)
        starter_indices = tf.gather(tf.where(classes == 0)[:, 0], sequence_indices)
        composites = self._composites.lookup(tf.gather(code_points, starter_indices) * CODE_POINT_COUNT + code_points)
        is_candidate = (composites >= 0) & ((indices == starter_indices + 1) | (tf.roll(classes, 1, 0) < classes))
        first_candidates = tf.math.segment_min(tf.where(is_candidate, indices, tf.int64.max), sequence_indices)
        is_merged = indices == tf.gather(first_candidates, sequence_indices)
        merged_indices, retained_indices = tf.where(is_merged)[:, 0], tf.where(~is_merged)[:, 0]
        code_points = tf.tensor_scatter_nd_update(
            code_points, tf.gather(starter_indices, merged_indices)[:, None], tf.gather(composites, merged_indices)
        )
        return (
            tf.size(merged_indices) > 0,
            tf.gather(code_points, retained_indices),
            tf.gather(text_indices, retained_indices),
        )
