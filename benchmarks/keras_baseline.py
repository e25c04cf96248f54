"""The baseline that runs a network on Keras's built-in `Bidirectional(LSTM)` and Adam, with ungrouped batches."""

import keras
import numpy as np
import tensorflow as tf

from keras_nli.layers import kernels

BATCH_SIZE = 32


class KerasBaseline:
    def __init__(self, network, vocabulary):
        self.vocabulary, self.model = vocabulary, keras.Model(network.inputs, network.output)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        self.model.compile(keras.optimizers.Adam(4e-4, global_clipnorm=5), loss)
        specs = [tf.TensorSpec((None, None), tf.int32)] * 2
        with kernels.use_kernel("keras_rnn"):
            self.forward = tf.function(lambda *ids: tf.nn.softmax(self.model(list(ids)))).get_concrete_function(*specs)
        self.train_step = tf.function(
            lambda premise, hypothesis, gold: self.model.train_step(([premise, hypothesis], gold)),
            input_signature=[*specs, tf.TensorSpec((None,), tf.int32)],
        )

    def iterate_batches(self, pairs):
        for start in range(0, len(pairs), BATCH_SIZE):
            batch = pairs[start : start + BATCH_SIZE]
            sides = [[*map(self.vocabulary.encode, side)] for side in zip(*batch, strict=True)]
            yield start, [tf.constant(keras.utils.pad_sequences(side, padding="post")) for side in sides]

    def predict(self, pairs):
        return np.concatenate([self.forward(*ids) for _, ids in self.iterate_batches(pairs)])

    def fit(self, pairs, gold):
        with kernels.use_kernel("keras_rnn"):
            for start, ids in self.iterate_batches(pairs):
                self.train_step(*ids, gold[start : start + len(ids[0])].astype(np.int32))
