"""The layers of the zoo's architectures. Each works in any Keras model, and can be imported without TensorFlow.

A mask is a boolean tensor of shape (batch, length) that is false at padding. The caller passes it to each layer,
because Keras 3.16 does not propagate masks through its recurrent layers. Without a mask, no token is padding.
"""

# Saved models store the argument names of `build` and `call`, and the attribute names of sublayers. Do not rename them.

import keras_nli.utils.keras_import  # noqa: F401
from keras_nli.layers.alignment import IntraAttention, SoftAlignment
from keras_nli.layers.classifier import Classifier
from keras_nli.layers.cosine import WordCosines
from keras_nli.layers.decoder import ConditionalDecoder
from keras_nli.layers.embedding import PaddingMask, WordEmbedding
from keras_nli.layers.exact_match import ExactMatch
from keras_nli.layers.feed_forward import FeedForward, WordConvolution
from keras_nli.layers.match_lstm import MatchLSTM
from keras_nli.layers.matching import HeuristicMatching
from keras_nli.layers.pooling import Pooling
from keras_nli.layers.recurrent import RecurrentEncoder
from keras_nli.layers.scorers import BilinearScorer, ConcatScorer, DotScorer, Scorer
from keras_nli.layers.skip_thought import EndToken, SkipThoughtEncoder

__all__ = [
    "BilinearScorer",
    "Classifier",
    "ConcatScorer",
    "ConditionalDecoder",
    "DotScorer",
    "EndToken",
    "ExactMatch",
    "FeedForward",
    "HeuristicMatching",
    "IntraAttention",
    "MatchLSTM",
    "PaddingMask",
    "Pooling",
    "RecurrentEncoder",
    "Scorer",
    "SkipThoughtEncoder",
    "SoftAlignment",
    "WordConvolution",
    "WordCosines",
    "WordEmbedding",
]
