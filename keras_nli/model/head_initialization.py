"""Initialization of a new head by logistic regression on the features of the trained layers.

From zero weights, a few hundred pairs give too few gradient steps, and early stopping ends at the majority class.
"""

from contextlib import suppress
from dataclasses import replace

import keras
import numpy as np

from keras_nli.model import graph_edits, logistic
from keras_nli.model.data_adapter import Examples
from keras_nli.model.features import TracedFunction
from keras_nli.text.bucketing import batch_by_length
from keras_nli.utils.errors import DataError

MAX_PAIR_COUNT = 2000
_ABSENT_LABEL_LOGIT = -5.0  # a low probability that gradient descent can still increase


def initialize_head(network: keras.Model, examples: Examples) -> None:
    """Set the head of `network` to a logistic regression that is fitted on a sample of `examples`."""
    head, sides = graph_edits.get_head(network), (examples.pairs.premise, examples.pairs.hypothesis)
    rows = np.sort(np.random.default_rng(0).permutation(examples.rows)[:MAX_PAIR_COUNT])
    compute_head_inputs = TracedFunction(keras.Function(network.inputs, head.input))
    features = np.empty((len(rows), compute_head_inputs.width), np.float32)
    for indices in batch_by_length(np.maximum(*(side.lengths.numpy()[rows] for side in sides))):
        features[indices] = compute_head_inputs(*(side.gather_padded(rows[indices]) for side in sides))
    with suppress(DataError):  # with too few pairs or labels for a regression, the head remains zero
        kernel, bias, _ = logistic.fit_regression(
            replace(examples, rows=rows),
            lambda batch_rows: features[np.searchsorted(rows, batch_rows)],
            [compute_head_inputs.width],
            _ABSENT_LABEL_LOGIT,
        )
        head.set_output_weights(kernel, bias)
