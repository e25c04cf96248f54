"""The pre-training network. Each half has an encoder, and decoders for the previous and the next sentence."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from keras_nli.layers import EndToken, WordEmbedding
from keras_nli.model.optimizers import create_optimizer
from keras_nli.recipe import Recipe
from keras_nli.skipthoughts.corpus import Batch
from keras_nli.skipthoughts.model import SkipThoughts
from keras_nli.text.vocabulary import START_ID

_EOS_CLASS, _UNKNOWN_CLASS = 0, 1
RESERVED_CLASS_COUNT = 2


class ContextModel:
    """Trains `network` with `optimizer`; a checkpoint stores both. The halves share the embedding and output layers.

    Args:
        initial_model: Provides the layer sizes and the initial embedding table.
        frozen_row_count: The number of leading rows of the embedding table that are not trained.
        target_words: The words that have a softmax class. All other words map to one unknown class.
        recipe: The optimizer's settings.
    """

    def __init__(
        self, initial_model: SkipThoughts, frozen_row_count: int, target_words: Sequence[str], recipe: Recipe
    ) -> None:
        self._initial_model = initial_model
        target_ids = [initial_model.vocabulary.word_ids[word] for word in target_words]
        class_by_token_id = np.full(len(initial_model.table), _UNKNOWN_CLASS, np.int32)
        class_by_token_id[target_ids] = RESERVED_CLASS_COUNT + np.arange(len(target_ids))
        class_by_token_id[START_ID] = _EOS_CLASS
        self._class_by_token_id = tf.constant(class_by_token_id)
        self._end_token = EndToken()
        self.network = _build_network(initial_model, frozen_row_count, RESERVED_CLASS_COUNT + len(target_ids))
        self.optimizer = create_optimizer(recipe)
        self.optimizer.build(self.network.trainable_variables)
        batch_spec, scalar_spec = [tf.TensorSpec((None, None), tf.int32)] * 3, tf.TensorSpec((), tf.float32)
        self._train_function = tf.function(self._run_train_step, [batch_spec, scalar_spec], autograph=False)
        self._loss_function = tf.function(self._compute_loss, [batch_spec], autograph=False)

    def _compute_loss(self, batch: Sequence[tf.Tensor], training: bool = False) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the context sentences' negative log-likelihood, averaged over the halves, and their token count."""
        previous_ids, middle_ids, next_ids = map(self._end_token, batch)
        context_ids = (previous_ids, next_ids)
        targets = [tf.gather(self._class_by_token_id, ids) for ids in context_ids]
        log_likelihoods = self.network([middle_ids, *context_ids, *targets], training=training)
        total_log_likelihood = tf.add_n([tf.reduce_sum(values) for values in log_likelihoods])
        token_count = tf.add_n([tf.math.count_nonzero(ids, dtype=tf.float32) for ids in context_ids])
        return -total_log_likelihood / len(self._initial_model.halves), token_count

    def _run_train_step(self, batch: Sequence[tf.Tensor], learning_rate: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = tf.divide(*self._compute_loss(batch, training=True))
        variables = self.network.trainable_variables
        self.optimizer.learning_rate.assign(learning_rate)
        self.optimizer.apply(tape.gradient(loss, variables), variables)
        return loss

    def train_on_batch(self, batch: Batch, learning_rate: float) -> float:
        """Apply one gradient update, and return the loss per token."""
        return float(self._train_function(batch, tf.constant(learning_rate, tf.float32)))

    def compute_perplexities(self, batches: Iterable[Batch]) -> tuple[float, float]:
        """Return the perplexity conditioned on the true middle sentence, and on that of the preceding batch row."""
        totals = np.zeros((2, 2))  # (conditioning sentence, loss or token count)
        for previous_ids, middle_ids, next_ids in batches:
            conditions = (middle_ids, np.roll(middle_ids, 1, axis=0))
            totals += [self._loss_function([previous_ids, ids, next_ids]) for ids in conditions]
        perplexity, mismatched_perplexity = np.exp(totals[:, 0] / totals[:, 1]).tolist()
        return perplexity, mismatched_perplexity

    def extract_model(self) -> SkipThoughts:
        """Return the current embedding table, encoders and next-sentence decoders."""
        get_layer, weights = self.network.get_layer, {}
        for half, recurrent_layer in zip(self._initial_model.halves, get_layer("encoder").halves, strict=True):
            weights[f"{half}/encoder"] = recurrent_layer.get_weights()
            weights[f"{half}/next"] = get_layer(f"{half}_next").gru.get_weights()
        embedding = get_layer("embedding")
        tables = [embedding.vectors, *([embedding.added_vectors] if embedding.added else [])]
        return replace(self._initial_model, table=np.concatenate([table.numpy() for table in tables]), weights=weights)


def _build_network(model: SkipThoughts, frozen_row_count: int, class_count: int) -> keras.Model:
    """Map (middle ids, previous ids, next ids, previous classes, next classes) to each decoder's log-likelihoods."""
    inputs = [keras.Input((None,), dtype="int32") for _ in range(5)]
    token_ids, targets = inputs[:3], inputs[3:]
    trainable_row_count = len(model.table) - frozen_row_count
    embedding = WordEmbedding(frozen_row_count, model.table.shape[1], added=trainable_row_count, name="embedding")
    embedded, masks = [embedding(ids) for ids in token_ids], [ops.not_equal(ids, 0) for ids in token_ids]
    embedding.vectors.assign(model.table[:frozen_row_count])
    if trainable_row_count:
        embedding.added_vectors.assign(model.table[frozen_row_count:])

    sentence_vectors = model.build_encoder(trained=False, normalize=False, name="encoder")(embedded[0], masks[0])
    output_layer = keras.layers.Dense(class_count, name="output")
    log_likelihoods = []
    for half, condition in zip(model.halves, ops.split(sentence_vectors, len(model.halves), axis=1), strict=True):
        for index, direction in enumerate(("previous", "next"), 1):
            decoder = model.build_decoder(half, trained=False, vocabulary=output_layer, name=f"{half}_{direction}")
            log_likelihoods.append(decoder(embedded[index], condition, masks[index], targets=targets[index - 1])[1])
    return keras.Model(inputs, log_likelihoods)
