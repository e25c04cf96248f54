"""The traced functions behind `predict` and `classify`. One trace of each covers all input shapes."""

import threading
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from keras_nli.export.serving_graph import compute_probabilities
from keras_nli.layers import kernels
from keras_nli.layers.alignment_output import add_alignment_output
from keras_nli.predictor import build_alignment
from keras_nli.reports import Alignment
from keras_nli.text.batching import TokenizedPairs
from keras_nli.text.ids import SIDES, check_lengths
from keras_nli.text.tokenizer import Tokenizer

# Tracing a transformer takes as long as several eager calls, so its first short pair is not traced.
_MAX_EAGER_CHARACTER_COUNT = 500


class Inference:
    def __init__(self, network: keras.Model, tokenizer: Tokenizer) -> None:
        self._network, self._tokenizer = network, tokenizer
        self._lock = threading.Lock()
        self._defers_tracing = not isinstance(tokenizer, Tokenizer)
        self._concrete_functions: dict[str, Callable[..., Any]] = {}

    def _call_traced_function(self, function: Callable[..., Any], dtype: tf.DType, *arguments: list[Any]) -> Any:
        name = function.__name__
        with self._lock:
            if name not in self._concrete_functions:
                specs = [tf.TensorSpec((None,), dtype)] * len(arguments)
                self._concrete_functions[name] = tf.function(function, autograph=False).get_concrete_function(*specs)
        return self._concrete_functions[name](*(tf.constant(argument, dtype) for argument in arguments))

    def _compute_probabilities(self, premises: tf.Tensor, hypotheses: tf.Tensor) -> tf.Tensor:
        return compute_probabilities(self._network, self._tokenizer, premises, hypotheses)

    def _compute_logits(self, premises: tf.Tensor, hypotheses: tf.Tensor) -> tf.Tensor:
        softmax = self._compute_probabilities(premises, hypotheses).op
        assert softmax.type == "Softmax"
        return softmax.inputs[0]

    def predict(self, pairs: pd.DataFrame, return_logits: bool = False) -> np.ndarray:
        function = self._compute_logits if return_logits else self._compute_probabilities
        try:
            return self._call_traced_function(function, tf.string, *(pairs[side].tolist() for side in SIDES)).numpy()
        except tf.errors.InvalidArgumentError:
            # Raises `LimitError` with the row index if a sentence exceeds `max_tokens`.
            TokenizedPairs.from_dataframe(pairs, self._tokenizer)
            raise

    def classify(self, premise: str, hypothesis: str) -> tuple[np.ndarray, Alignment | None]:
        is_eager = self._defers_tracing and len(premise + hypothesis) <= _MAX_EAGER_CHARACTER_COUNT
        self._defers_tracing = False
        ids = [self._encode_text(text, is_eager) for text in (premise, hypothesis)]
        check_lengths(self._tokenizer.vocabulary, [np.array([len(side)]) for side in ids])
        if is_eager:
            probabilities, *attention = self._compute_pair_outputs(*map(tf.constant, ids))
        else:
            probabilities, *attention = self._call_traced_function(self._compute_pair_outputs, tf.int32, *ids)
        if not attention:
            return probabilities.numpy()[0], None
        tokens = [self._tokenizer.vocabulary.tokenize(text) for text in (premise, hypothesis)]
        return probabilities.numpy()[0], build_alignment(tokens, attention[0].numpy()[0])

    def _encode_text(self, text: str, is_eager: bool) -> list[int]:
        if isinstance(self._tokenizer, Tokenizer):  # for one sentence, Python is faster than the graph
            return self._tokenizer.vocabulary.encode(text)
        encode = self._tokenizer.encode.python_function if is_eager else self._tokenizer.encode
        return encode(tf.constant([text]))[0].numpy().tolist()

    def _compute_pair_outputs(self, premise: tf.Tensor, hypothesis: tf.Tensor) -> list[tf.Tensor]:
        with tf.init_scope():
            network = add_alignment_output(self._network)
        with kernels.use_kernel(kernels.get_kernel(single_pair=True)):
            outputs = network([premise[None], hypothesis[None]], training=False)
        return [tf.nn.softmax(outputs.pop("logits")), *(tf.cast(weights, tf.float32) for weights in outputs.values())]
