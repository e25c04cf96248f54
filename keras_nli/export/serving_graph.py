"""The graph from raw text to probabilities, which `predict`, the model's call and the SavedModel all run."""

from contextlib import AbstractContextManager, nullcontext

import keras
import tensorflow as tf

from keras_nli.text.batching import Sentences
from keras_nli.text.bucketing import BATCH_TOKEN_COUNT
from keras_nli.text.subwords import SubwordVocabulary
from keras_nli.text.tokenizer import Tokenizer
from keras_nli.transformer.disentangled_attention import hoist_position_projections

# Lower than `BATCH_TOKEN_COUNT`: a transformer's layers are wider, and its attention is quadratic in the padded length.
_CPU_TRANSFORMER_BATCH_TOKEN_COUNT = 960


def compute_probabilities(
    network: keras.Model, tokenizer: Tokenizer, *texts: tf.Tensor, training: bool = False
) -> tf.Tensor:
    """Return the (pairs, labels) probabilities for the string vectors of premises and hypotheses in `texts`."""
    class_count = network.output.shape[-1]
    (premise, hypothesis), premise_ids = _tokenize_pairs(tokenizer, *texts)
    vocabulary, max_tokens = tokenizer.vocabulary, BATCH_TOKEN_COUNT
    loop_scope: AbstractContextManager[None] = nullcontext()
    if isinstance(vocabulary, SubwordVocabulary):
        # Length bucketing: sort by the length of the joined sequence.
        lengths = tf.minimum(premise.lengths + hypothesis.lengths, vocabulary.max_tokens)
        max_tokens = max_tokens if tf.config.get_visible_devices("GPU") else _CPU_TRANSFORMER_BATCH_TOKEN_COUNT
        max_length = sum(tf.maximum(tf.reduce_max(side.lengths), 0) for side in (premise, hypothesis))
        max_length = tf.minimum(max_length + vocabulary.markers, vocabulary.max_tokens)
        loop_scope = hoist_position_projections(network.layers, max_length)
    else:
        # Length bucketing: sort by premise length, unless the hypothesis is much longer. Identical premises are
        # adjacent, so that a batch encodes them once; that affects only the speed.
        lengths = tf.maximum(premise.lengths, hypothesis.lengths // 32 * 32)
    sort_keys = [tf.cast(key, tf.int64) for key in (lengths, premise_ids, tf.minimum(hypothesis.lengths, 255))]
    pair_count = tf.size(lengths)
    order = tf.math.top_k((sort_keys[0] * 2**32 + sort_keys[1]) * 2**8 + sort_keys[2], pair_count).indices

    def run_batch(
        start: tf.Tensor, batch_index: tf.Tensor, logits: tf.TensorArray
    ) -> tuple[tf.Tensor, tf.Tensor, tf.TensorArray]:
        rows = order[start : start + tf.maximum(max_tokens // tf.maximum(lengths[order[start]], 8), 1)]
        batch_logits = network([premise.gather_padded(rows), hypothesis.gather_padded(rows)], training=training)
        return start + tf.size(rows), batch_index + 1, logits.write(batch_index, batch_logits)

    logits = tf.TensorArray(tf.float32, 1, dynamic_size=True, element_shape=(None, class_count), infer_shape=False)
    initial_state = (0, 1, logits.write(0, tf.zeros((0, class_count))))
    with loop_scope:
        logits = tf.while_loop(lambda start, *_: start < pair_count, run_batch, initial_state, parallel_iterations=2)[2]
    return tf.nn.softmax(tf.gather(logits.concat(), tf.math.invert_permutation(order)))


def _tokenize_pairs(
    tokenizer: Tokenizer, premises: tf.Tensor, hypotheses: tf.Tensor
) -> tuple[list[Sentences], tf.Tensor]:
    """Return both sides' token ids, checked against the token limit, and an id for each distinct premise string."""
    pair_count = tf.size(premises)
    size_message = "`premise` and `hypothesis` must contain the same number of texts."
    with tf.control_dependencies([tf.Assert(pair_count == tf.size(hypotheses), [size_message])]):
        unique_texts, text_ids = tf.unique(tf.concat([premises, hypotheses], axis=0))
    ids, lengths = tokenizer.encode(unique_texts)
    starts, lengths = tf.gather(tf.cumsum(lengths, exclusive=True), text_ids), tf.gather(lengths, text_ids)
    vocabulary, assertions = tokenizer.vocabulary, []
    for subject, token_counts in vocabulary.count_limited_tokens(lengths[:pair_count], lengths[pair_count:]).items():
        invalid_rows = tf.where(token_counts > vocabulary.max_tokens)[:1, 0]
        message = vocabulary.format_length_error(f"The {subject}", "too many")
        assertions.append(tf.Assert(tf.size(invalid_rows) == 0, ["Row", invalid_rows + 1, message]))
    with tf.control_dependencies(assertions):
        starts, lengths = tf.identity(starts), tf.identity(lengths)
    sides = [Sentences(ids, starts[rows], lengths[rows]) for rows in (slice(pair_count), slice(pair_count, None))]
    return sides, text_ids[:pair_count]
