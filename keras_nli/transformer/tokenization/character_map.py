"""SentencePiece's precompiled character map, in TensorFlow core operations, with the semantics of `tokenizers`.

A grapheme cluster of at most `_MAX_CLUSTER_BYTES` is replaced as a whole by the value of the shortest key that is its
prefix. Every other cluster is looked up character by character.
"""

import base64
import functools
import sys

import numpy as np
import regex
import tensorflow as tf

from keras_nli.text.strings import SEPARATOR, create_lookup_table, split_texts

_MAX_CLUSTER_BYTES = 5
# The bit fields of a unit in a darts-clone double-array trie.
_LABEL_MASK, _VALUE_MASK, _HAS_VALUE, _SCALES_OFFSET = 0x800000FF, 0x7FFFFFFF, 0x100, 0x200


@functools.cache
def read_replacements(precompiled_charsmap: str) -> dict[bytes, bytes]:
    """Return the reachable entries. The format is the trie's byte count, the trie, and NUL-terminated values."""
    content = base64.b64decode(precompiled_charsmap)
    trie_size = int.from_bytes(content[:4], "little")
    units, values = np.frombuffer(content, "<u4", trie_size // 4, 4).astype(np.int64), content[4 + trie_size :]
    child_bases = np.arange(len(units)) ^ (units >> 10 << ((units & _SCALES_OFFSET) >> 6))
    labels, keys, bases = np.arange(1, 256), [b""], child_bases[:1]
    replacements = {}
    for _ in range(_MAX_CLUSTER_BYTES):
        children = np.minimum(bases[:, None] ^ labels, len(units) - 1)
        parents, columns = np.nonzero(units[children] & _LABEL_MASK == labels)
        nodes = children[parents, columns]
        keys = [keys[parent] + bytes([label]) for parent, label in zip(parents, labels[columns], strict=True)]
        has_value = units[nodes] & _HAS_VALUE > 0
        for index in np.flatnonzero(has_value):
            start = units[child_bases[nodes[index]]] & _VALUE_MASK
            replacements[keys[index]] = values[start : values.index(0, start)]
        # A key makes every longer key with that prefix unreachable.
        keys, bases = [keys[index] for index in np.flatnonzero(~has_value)], child_bases[nodes[~has_value]]
    return replacements


@functools.cache
def _build_cluster_pattern(unmapped: str) -> str:
    """Return an RE2 pattern for a grapheme cluster (Unicode Standard Annex 29) other than one `unmapped` character."""
    characters = np.arange(sys.maxunicode + 1, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")

    def list_ranges(*properties: str) -> str:  # RE2 lacks these properties
        runs = regex.finditer("[" + "".join(rf"\p{{{name}}}" for name in properties) + "]+", characters)
        return "".join(rf"\x{{{run.start():X}}}-\x{{{run.end() - 1:X}}}" for run in runs)

    control = list_ranges("GCB=Control", "GCB=CR", "GCB=LF")
    prepend, extend, regional_indicator, leading_jamo, vowel_jamo, trailing_jamo, open_syllable, closed_syllable = (
        f"[{list_ranges(f'GCB={name}')}]" for name in ("Prepend", "Extend", "RI", "L", "V", "T", "LV", "LVT")
    )
    emoji, consonant, linker = (f"[{list_ranges(name)}]" for name in ("ExtPict", "InCB=Consonant", "InCB=Linker"))
    mark = f"[{list_ranges('GCB=Extend', 'GCB=ZWJ', 'GCB=SpacingMark')}]"
    conjunct_mark = f"[{list_ranges('InCB=Extend', 'InCB=Linker')}]"
    sequences = (
        f"{leading_jamo}*(?:{vowel_jamo}+|{open_syllable}{vowel_jamo}*|{closed_syllable}){trailing_jamo}*"
        f"|{leading_jamo}+|{trailing_jamo}+|{regional_indicator}{regional_indicator}"
        rf"|{emoji}(?:{extend}*\x{{200D}}{emoji})*|{consonant}(?:{conjunct_mark}*{linker}{conjunct_mark}*{consonant})+"
    )
    return (
        rf"\r\n|[{control}]|[{unmapped}]{mark}+"
        f"|(?:{prepend}+[{unmapped}]|{prepend}*(?:{sequences}|[^{control}{unmapped}])){mark}*"
    )


class CharacterMap:
    """Applies the `Precompiled` normalizer to a vector of valid UTF-8 strings."""

    def __init__(self, precompiled_charsmap: str) -> None:
        replacements = read_replacements(precompiled_charsmap)
        # The printable ASCII characters without an entry. A run of them requires no lookup.
        self._unmapped_characters = "".join(
            rf"\x{code:X}" for code in range(0x20, 0x7F) if bytes([code]) not in replacements
        )
        self._cluster_pattern = _build_cluster_pattern(self._unmapped_characters)
        self._replacements = create_lookup_table(list(replacements), list(replacements.values()), SEPARATOR)
        self.resources = [self._replacements]

    def __call__(self, texts: tf.Tensor) -> tf.Tensor:
        isolating_rewrite = SEPARATOR + rb"\0" + SEPARATOR
        clusters, text_indices = split_texts(
            tf.strings.regex_replace(texts, self._cluster_pattern, isolating_rewrite), SEPARATOR
        )
        is_short = tf.strings.length(clusters) <= _MAX_CLUSTER_BYTES
        keys = tf.strings.regex_replace(clusters, f"[^{self._unmapped_characters}]", isolating_rewrite)
        for byte_count in range(_MAX_CLUSTER_BYTES, 0, -1):
            prefixes = tf.strings.substr(clusters, 0, byte_count)
            keys = tf.where(is_short & (self._replacements.lookup(prefixes) != SEPARATOR), prefixes, keys)
        keys, cluster_indices = split_texts(keys, SEPARATOR)
        values = self._replacements.lookup(keys)
        return tf.strings.unsorted_segment_join(
            tf.where(values == SEPARATOR, keys, values), tf.gather(text_indices, cluster_indices), tf.size(texts)
        )
