"""SentencePiece's Unigram segmentation (Kudo 2018), in TensorFlow core operations."""

from collections.abc import Sequence
from decimal import Decimal

import numpy as np
import tensorflow as tf

from keras_nli.text.strings import SEPARATOR, create_lookup_table, split_texts, truncate_tokens
from keras_nli.text.subwords import MAX_UNIGRAM_WORD_LENGTH
from keras_nli.transformer.tokenization.normalizer import CODE_POINT_COUNT, WHITESPACE_PATTERN, Normalizer
from keras_nli.utils.types import Config

WORD_PREFIX = "▁"
_UNKNOWN_PENALTY = 10.0
_NO_MATCH, _ROOT = 0, 1  # trie nodes
_LoopState = tuple[tf.Tensor, tf.Tensor, tf.Tensor, tf.TensorArray]


def _parse_score(score: float) -> float:
    """Return the value that `tokenizers` reads from the JSON form of `score`.

    Its parser rounds twice, and the resulting last bit decides between segmentations such as "0|00" and "00|0".
    """
    number = Decimal(repr(score))
    exponent = min(int(number.as_tuple().exponent), 0)
    return float(number.scaleb(-exponent)) / 10.0**-exponent


def _build_trie(vocabulary: Sequence[tuple[str, float]]) -> tuple[dict[int, int], np.ndarray]:
    """Return the child node for each key parent × `CODE_POINT_COUNT` + code point, and the node of each piece."""
    children: dict[int, int] = {}
    piece_nodes = []
    for piece, _ in vocabulary:
        node = _ROOT
        for code_point in map(ord, piece):
            node = children.setdefault(node * CODE_POINT_COUNT + code_point, len(children) + 2)
        piece_nodes.append(node)
    return children, np.array(piece_nodes)


class Unigram:
    """A normalizer, an optional `WhitespaceSplit`, `Metaspace` and a `Unigram` model, as `tokenizers` defines them."""

    def __init__(self, definition: Config, max_tokens: int) -> None:
        vocabulary, self._unknown_id = definition["model"]["vocab"], definition["model"]["unk_id"]
        self._max_tokens, self._max_piece_length = max_tokens, max(len(piece) for piece, _ in vocabulary)
        self._normalizer = Normalizer(definition["normalizer"])
        pre_tokenizers = definition["pre_tokenizer"].get("pretokenizers", [])
        self._splits_on_whitespace = {"type": "WhitespaceSplit"} in pre_tokenizers
        children, piece_nodes = _build_trie(vocabulary)
        self._children = create_lookup_table(
            np.fromiter(children, np.int64), np.fromiter(children.values(), np.int64), _NO_MATCH
        )
        scores = np.array([_parse_score(score) for _, score in vocabulary])
        self._unknown_score = scores.min() - _UNKNOWN_PENALTY
        self._node_ids = np.full(len(children) + 2, self._unknown_id, np.int32)
        self._node_scores = np.full(len(children) + 2, -np.inf)
        self._node_ids[piece_nodes], self._node_scores[piece_nodes] = np.arange(len(scores)), scores
        self.resources = [*self._normalizer.resources, self._children]

    def split_words(self, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the first `max_tokens` words of each text, each with `WORD_PREFIX`, and the text index of each."""
        texts = self._normalizer(texts)
        if self._splits_on_whitespace:
            texts = tf.strings.regex_replace(texts, f"{WHITESPACE_PATTERN}+$", "")
            texts = tf.strings.regex_replace(texts, f"{WHITESPACE_PATTERN}+{WORD_PREFIX}?", " ")
        texts = tf.strings.regex_replace(texts, f"^[^ {WORD_PREFIX}]", r" \0")
        texts = tf.strings.regex_replace(texts, f"[ {WORD_PREFIX}]", SEPARATOR + WORD_PREFIX.encode())
        return truncate_tokens(self._max_tokens, *split_texts(texts, SEPARATOR))

    def encode_words(self, words: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the concatenated token ids of all `words`, and the word index of each."""
        word_offsets, code_points = tf.raw_ops.UnicodeDecode(input=words, input_encoding="UTF-8", Tsplits=tf.int32)
        # A chunk is a word, or `MAX_UNIGRAM_WORD_LENGTH` characters of a longer word.
        chunks = tf.ragged.range(word_offsets[:-1], word_offsets[1:], MAX_UNIGRAM_WORD_LENGTH)
        chunk_offsets = tf.concat([chunks.values, word_offsets[-1:]], 0)
        lengths, order = tf.math.top_k(chunk_offsets[1:] - chunk_offsets[:-1], tf.size(chunks.values))
        starts = tf.gather(chunk_offsets, order)
        ids, piece_lengths = self._run_viterbi(tf.cast(code_points, tf.int64), starts, lengths)
        piece_ends = _backtrack_pieces(piece_lengths, starts, lengths)
        ids = tf.gather(ids, piece_ends)
        chunk_indices = tf.searchsorted(chunk_offsets, piece_ends, "right")
        # Consecutive unknown characters of a chunk are one token.
        is_unknown, starts_chunk = ids == self._unknown_id, chunk_indices != tf.concat([[0], chunk_indices], 0)[:-1]
        retained_indices = tf.where(starts_chunk | ~(is_unknown & tf.roll(is_unknown, 1, 0)))[:, 0]
        return tf.gather(ids, retained_indices), tf.searchsorted(
            word_offsets, tf.gather(piece_ends, retained_indices), "right"
        ) - 1

    def _run_viterbi(self, code_points: tf.Tensor, starts: tf.Tensor, lengths: tf.Tensor) -> list[tf.Tensor]:
        """Return, for each code point, the id and length of the last piece in the best segmentation ending there.

        Each iteration reads one character of every unfinished chunk; `lengths` must be in descending order. A chunk's
        state has a column for each candidate start offset of a piece, in ascending order: the trie node reached from
        that offset, and the score of the best segmentation up to it. As in `tokenizers`, ties select the lowest offset.
        """
        step_count = tf.maximum(tf.reduce_max(lengths), 0)
        chunk_counts = tf.searchsorted(-lengths, -tf.range(step_count))
        node_scores = tf.constant(self._node_scores)

        def read_character(step: tf.Tensor, nodes: tf.Tensor, scores: tf.Tensor, history: tf.TensorArray) -> _LoopState:
            active_count = chunk_counts[step]
            offsets, scores = starts[:active_count] + step, scores[:active_count, -self._max_piece_length :]
            nodes = tf.pad(nodes[:active_count], [[0, 0], [0, 1]], constant_values=_ROOT)[:, -self._max_piece_length :]
            nodes = self._children.lookup(nodes * CODE_POINT_COUNT + tf.gather(code_points, offsets)[:, None])
            piece_scores = tf.gather(node_scores, nodes)
            piece_scores = tf.concat([piece_scores[:, :-1], tf.maximum(piece_scores[:, -1:], self._unknown_score)], 1)
            candidates = scores + piece_scores
            best_columns = tf.argmax(candidates, 1, tf.int32)
            best_nodes = tf.cast(tf.gather(nodes, best_columns, batch_dims=1), tf.int32)
            history = history.write(step, tf.stack([offsets, best_nodes, tf.shape(nodes)[1] - best_columns], 1))
            return step + 1, nodes, tf.concat([scores, tf.reduce_max(candidates, 1, keepdims=True)], 1), history

        matrix_shape, chunk_count = tf.TensorShape([None, None]), tf.size(starts)
        *_, history = tf.while_loop(
            lambda step, *_: step < step_count,
            read_character,
            (0, tf.zeros((chunk_count, 0), tf.int64), tf.zeros((chunk_count, 1), tf.float64), _create_history(3)),
            (tf.TensorShape([]), matrix_shape, matrix_shape, tf.TensorShape(None)),
            parallel_iterations=1,
        )
        offsets, nodes, piece_lengths = tf.unstack(history.concat(), 3, axis=1)
        order = tf.math.invert_permutation(offsets)
        return [tf.gather(column, order) for column in (tf.gather(self._node_ids, nodes), piece_lengths)]


def _backtrack_pieces(piece_lengths: tf.Tensor, starts: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """Return the offset of the last character of every piece in the chunks' best segmentations, in ascending order."""

    def read_previous_piece(step: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor, history: tf.TensorArray) -> _LoopState:
        previous_ends = ends - tf.gather(piece_lengths, ends)
        active_rows = tf.where(previous_ends >= starts)[:, 0]
        return (
            step + 1,
            tf.gather(starts, active_rows),
            tf.gather(previous_ends, active_rows),
            history.write(step, ends[:, None]),
        )

    vector_shape = tf.TensorShape([None])
    *_, history = tf.while_loop(
        lambda _, starts, *__: tf.size(starts) > 0,
        read_previous_piece,
        (0, starts, starts + lengths - 1, _create_history(1)),
        (tf.TensorShape([]), vector_shape, vector_shape, tf.TensorShape(None)),
        parallel_iterations=1,
    )
    return tf.sort(history.concat()[:, 0])


def _create_history(column_count: int) -> tf.TensorArray:
    """Return an array for one matrix per loop iteration. Element 0 is an empty matrix, since `concat` requires one."""
    history = tf.TensorArray(tf.int32, 1, dynamic_size=True, element_shape=(None, column_count), infer_shape=False)
    return history.write(0, tf.zeros((0, column_count), tf.int32))
