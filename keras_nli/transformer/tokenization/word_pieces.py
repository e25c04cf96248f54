"""BERT's WordPiece (Wu et al. 2016; Devlin et al. 2019), in TensorFlow core operations."""

import functools
import json

import numpy as np
import tensorflow as tf

from keras_nli.text.strings import create_lookup_table, split_texts
from keras_nli.transformer.tokenization.normalizer import CharacterTable
from keras_nli.utils.optional_imports import import_optional
from keras_nli.utils.types import Config

_ASSIGNED_RANGES = (range(1, 0xD800), range(0xE000, 0x32400), range(0xE0000, 0xE0200))
# NUL and the private-use planes. The normalizer deletes them, and they would be too many for the lookup table.
_DELETED_PATTERN = r"[\x00\x{F0000}-\x{FFFFD}\x{100000}-\x{10FFFD}]"


@functools.cache
def _find_replacements(normalizer_json: str) -> dict[str, str]:
    """Return the replacement of each character that BERT lowercases, strips of accents or surrounds with spaces."""
    tokenizers = import_optional("tokenizers", "transformer")
    settings = {name: value for name, value in json.loads(normalizer_json).items() if name != "type"}
    normalize = tokenizers.normalizers.BertNormalizer(**settings).normalize_str
    pre_tokenize = tokenizers.pre_tokenizers.BertPreTokenizer().pre_tokenize_str
    characters = [chr(code_point) for block in _ASSIGNED_RANGES for code_point in block if chr(code_point) != "|"]
    replacements = dict(zip(characters, normalize("|".join(characters)).split("|"), strict=True)) | {"|": "|"}
    for character, replacement in replacements.items():
        if replacement.isprintable() and not replacement.strip().isalpha():
            # The surrounding digits reveal whether the pre-tokenizer splits before and after the character.
            replacements[character] = " ".join(word for word, _ in pre_tokenize(f"0{replacement}0"))[1:-1]
    return {character: replacement for character, replacement in replacements.items() if replacement != character}


class WordPieces:
    """`BertNormalizer`, `BertPreTokenizer` and a `WordPiece` model, as the `tokenizers` library defines them."""

    def __init__(self, definition: Config) -> None:
        model = definition["model"]
        token_ids = model["vocab"]
        self._unknown_id, self._continuation_prefix = token_ids[model["unk_token"]], model["continuing_subword_prefix"]
        self._max_word_length, self._max_piece_length = model["max_input_chars_per_word"], max(map(len, token_ids))
        self._characters = CharacterTable(_find_replacements(json.dumps(definition["normalizer"])))
        self._token_ids = create_lookup_table(list(token_ids), np.array(list(token_ids.values()), np.int32), -1)
        self.resources = [*self._characters.resources, self._token_ids]

    def split_words(self, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the words of all `texts`, and the text index of each."""
        texts = tf.strings.regex_replace(tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8"), _DELETED_PATTERN, "")
        return split_texts(self._characters(texts), b" ")

    def encode_words(self, words: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the concatenated token ids of all `words`, and the word index of each."""
        word_lengths = tf.strings.length(words, "UTF8_CHAR")
        piece_lengths = tf.range(self._max_piece_length, 0, -1)[None]

        def append_longest_piece(
            active_indices: tf.Tensor, offsets: tf.Tensor, token_ids: tf.Tensor, word_indices: tf.Tensor
        ) -> tuple[tf.Tensor, ...]:
            """Append the id of the longest piece at `offsets` of each unfinished word, or -1 if none matches."""
            starts = offsets[:, None]
            tiled_words = tf.tile(tf.gather(words, active_indices)[:, None], (1, self._max_piece_length))
            candidates = tf.strings.substr(
                tiled_words, starts + 0 * piece_lengths, 0 * starts + piece_lengths, "UTF8_CHAR"
            )
            candidates = tf.where(starts > 0, self._continuation_prefix + candidates, candidates)
            candidate_ids = self._token_ids.lookup(candidates)
            match_lengths = tf.reduce_max(tf.where(candidate_ids >= 0, piece_lengths, 1), axis=1)
            match_ids = tf.gather(candidate_ids, self._max_piece_length - match_lengths, batch_dims=1)
            offsets += match_lengths
            unfinished_rows = tf.where((match_ids >= 0) & (offsets < tf.gather(word_lengths, active_indices)))[:, 0]
            return (
                tf.gather(active_indices, unfinished_rows),
                tf.gather(offsets, unfinished_rows),
                tf.concat([token_ids, match_ids], 0),
                tf.concat([word_indices, active_indices], 0),
            )

        is_too_long = word_lengths > self._max_word_length
        short_indices, long_indices = (tf.cast(tf.where(mask)[:, 0], tf.int32) for mask in (~is_too_long, is_too_long))
        *_, token_ids, word_indices = tf.while_loop(
            lambda active_indices, *_: tf.size(active_indices) > 0,
            append_longest_piece,
            (short_indices, tf.zeros_like(short_indices), -tf.ones_like(long_indices), long_indices),
            (tf.TensorShape([None]),) * 4,
        )
        # A word with an unmatched piece is a single unknown token.
        is_matched = tf.gather(tf.math.unsorted_segment_min(token_ids, word_indices, tf.size(words)) >= 0, word_indices)
        retained_indices = tf.where(is_matched | (token_ids < 0))[:, 0]
        output_order = tf.gather(retained_indices, tf.argsort(tf.gather(word_indices, retained_indices), stable=True))
        token_ids = tf.where(token_ids < 0, self._unknown_id, token_ids)
        return tf.gather(token_ids, output_order), tf.gather(word_indices, output_order)
