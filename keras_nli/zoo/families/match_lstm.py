"""match-LSTM (Wang and Jiang 2016). The premise's start token serves as the paper's NULL."""

from keras.layers import Dropout, Layer

from keras_nli.layers import MatchLSTM, RecurrentEncoder
from keras_nli.layers.base import Tensor
from keras_nli.zoo.entries import Sentence, mark_exact_matches
from keras_nli.zoo.registry import register

FINE_TUNING = {"dropout": 0.0, "learning_rate": 2e-4, "patience": 3}


@register(fine_tuning=FINE_TUNING)
def match_lstm(
    premise: Sentence,
    hypothesis: Sentence,
    *,
    units: int = 300,
    dropout: float = 0.3,
    scorer: str | Layer = "concat",
    exact_match: bool = False,
) -> Tensor:
    """An LSTM that reads the hypothesis while attending to the premise"""
    masks, dropout_layer = [premise.mask, hypothesis.mask], Dropout(dropout, name="dropout")
    encoder = RecurrentEncoder(units, bidirectional=False, name="encoder")
    p, q = encoder(
        [dropout_layer(premise.vectors), dropout_layer(hypothesis.vectors)], masks, ids=[premise.ids, hypothesis.ids]
    )
    if exact_match:
        p, q = mark_exact_matches([p, q], premise, hypothesis)
    return MatchLSTM(units, scorer, name="matching")(p, q, *masks)[0]
