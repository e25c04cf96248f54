"""The baselines of the SNLI paper (Bowman et al. 2015): each sentence is encoded as one vector.

That vector depends on the other sentence only if `exact_match=True`.
"""

from keras.layers import Concatenate, Dense, Dropout

from keras_nli.layers import FeedForward, Pooling, RecurrentEncoder
from keras_nli.layers.base import Tensor
from keras_nli.utils.errors import make_unknown_name_error
from keras_nli.zoo.entries import Sentence, mark_exact_matches
from keras_nli.zoo.registry import register

POOLING_MODES = {"sum": "sum", "rnn": "last", "lstm": "last", "bilstm": "ends"}
FINE_TUNING = {"dropout": 0.0, "learning_rate": 1e-4, "patience": 3}
LSTM_FINE_TUNING = FINE_TUNING | {"learning_rate": 2e-4}


@register(
    name="bilstm", summary="A BiLSTM's final states for each sentence", encoder="bilstm", fine_tuning=LSTM_FINE_TUNING
)
@register(name="lstm", summary="An LSTM's last state for each sentence", encoder="lstm", fine_tuning=LSTM_FINE_TUNING)
@register(name="rnn", summary="A plain RNN's last state for each sentence", encoder="rnn", fine_tuning=FINE_TUNING)
@register(name="sum_of_words", summary="The sum of each sentence's word vectors", fine_tuning=FINE_TUNING)
def sentence_encoder(
    premise: Sentence,
    hypothesis: Sentence,
    *,
    encoder: str = "sum",
    units: int = 100,
    dropout: float = 0.2,
    exact_match: bool = False,
) -> Tensor:
    if encoder not in POOLING_MODES:
        raise make_unknown_name_error("encoder", encoder, POOLING_MODES)
    masks, dropout_layer = [premise.mask, hypothesis.mask], Dropout(dropout, name="dropout")

    words = [dropout_layer(premise.vectors), dropout_layer(hypothesis.vectors)]
    if exact_match:
        words = mark_exact_matches(words, premise, hypothesis)
    if encoder != "sum":
        encoder_layer = RecurrentEncoder(
            units, encoder.removeprefix("bi"), bidirectional=encoder == "bilstm", name="encoder"
        )
        words = encoder_layer(words, masks, ids=None if exact_match else [premise.ids, hypothesis.ids])

    pooling, projection = (
        Pooling(POOLING_MODES[encoder], name="pooling"),
        Dense(units, activation="tanh", name="projection"),
    )
    sentences = [projection(pooling(side, mask)) for side, mask in zip(words, masks, strict=True)]

    return FeedForward(2 * units, depth=3, activation="tanh", name="hidden")(
        dropout_layer(Concatenate(name="join")(sentences))
    )
