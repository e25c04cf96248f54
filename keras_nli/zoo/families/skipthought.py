"""Five entailment classifiers on skip-thought vectors (Kiros et al. 2015), and a baseline on word-vector cosines.

The layer names listed in `keras_nli.model.features` mark the end of a network's frozen subgraph.
"""

from typing import Any

from keras import ops
from keras.layers import Concatenate, Dropout, Identity, Rescaling

from keras_nli.layers import FeedForward, HeuristicMatching, Pooling, WordCosines
from keras_nli.layers.base import Tensor
from keras_nli.recipe import Recipe
from keras_nli.skipthoughts.model import SkipThoughts
from keras_nli.text.vocabulary import START_ID
from keras_nli.utils.errors import make_unknown_name_error
from keras_nli.utils.types import Config
from keras_nli.zoo.entries import Sentence
from keras_nli.zoo.registry import add_entry
from keras_nli.zoo.skipthought_entry import SkipThoughtEntry

INIT_CHOICES = ("auto", "both", "encoder", "none")  # `SkipThoughtEntry` resolves "auto"


def cosine_logistic(premise: Sentence, hypothesis: Sentence) -> Tensor:
    word_masks = [ops.greater(side.ids, START_ID) for side in (premise, hypothesis)]
    return WordCosines(name="pair_features")(premise.vectors, hypothesis.vectors, *word_masks)


def skipthought_logistic(premise: Sentence, hypothesis: Sentence, *, encoder: Any = None) -> Tensor:
    return _match_vectors(*_encode_frozen(premise, hypothesis, encoder))


def skipthought_cosine_logistic(premise: Sentence, hypothesis: Sentence, *, encoder: Any = None) -> Tensor:
    sides = (_split_embeddings(side, encoder) for side in (premise, hypothesis))
    encoder_inputs, cosine_inputs = zip(*sides, strict=True)
    features = [skipthought_logistic(*encoder_inputs, encoder=encoder), cosine_logistic(*cosine_inputs)]
    return Concatenate(name="join")(features)


def skipthought_mlp(
    premise: Sentence, hypothesis: Sentence, *, encoder: Any = None, units: int = 256, dropout: float = 0.2
) -> Tensor:
    # The elements of a high-dimensional unit vector are small, and their products would give vanishing gradients.
    rescaling = Rescaling(encoder.units**0.5, name="enlarge")
    return _apply_mlp(_match_vectors(*map(rescaling, _encode_frozen(premise, hypothesis, encoder))), units, dropout)


def skipthought_decoder_mlp(
    premise: Sentence, hypothesis: Sentence, *, encoder: Any = None, units: int = 256, dropout: float = 0.2
) -> Tensor:
    decoders = [encoder.build_decoder(half, trainable=False, name=f"{half}_decoder") for half in encoder.halves]
    u, v = _encode_frozen(premise, hypothesis, encoder, normalize=False)
    last_state_pooling, states = Pooling("last", name="last_state"), []
    for target, source_vector in ((hypothesis, u), (premise, v)):
        for index, decoder in enumerate(decoders):
            condition = source_vector[:, index * encoder.units : (index + 1) * encoder.units]
            states.append(last_state_pooling(decoder(target.vectors, condition, target.mask), target.mask))
    return _apply_mlp(Concatenate(name="pair_features")(states), units, dropout)


def skipthought_transfer(
    premise: Sentence, hypothesis: Sentence, *, encoder: Any = None, init: str = "auto", dropout: float = 0.5
) -> Tensor:
    if init not in INIT_CHOICES:
        raise make_unknown_name_error("init", init, INIT_CHOICES)
    encoder_layer = encoder.build_encoder(trained=init != "none", normalize=False, name="encoder")
    decoder = encoder.build_decoder(encoder.kind, trained=init == "both", name="decoder")
    dropout_layer = Dropout(dropout, name="dropout")

    u = dropout_layer(encoder_layer(premise.vectors, encoder.get_encoder_mask(premise.ids), ids=premise.ids))
    states = decoder(hypothesis.vectors, u, hypothesis.mask)
    return dropout_layer(Pooling("last", name="last_state")(states, hypothesis.mask))


def _encode_frozen(
    premise: Sentence, hypothesis: Sentence, encoder: SkipThoughts, normalize: bool = True
) -> list[Tensor]:
    encoder_layer = encoder.build_encoder(normalize=normalize, trainable=False, name="encoder")
    return [
        Identity(name=f"{name}_vector")(encoder_layer(side.vectors, encoder.get_encoder_mask(side.ids), ids=side.ids))
        for name, side in (("premise", premise), ("hypothesis", hypothesis))
    ]


def _match_vectors(u: Tensor, v: Tensor) -> Tensor:
    return HeuristicMatching(("distance", "product"), name="matching")(u, v)


def _apply_mlp(features: Tensor, units: int, dropout: float) -> Tensor:
    return Dropout(dropout, name="dropout")(FeedForward(units, dropout=dropout, name="hidden")(features))


def _split_embeddings(side: Sentence, encoder: SkipThoughts) -> tuple[Sentence, Sentence]:
    """Return `side` with the encoder's embeddings, and with those for the cosines, which are zero if unknown."""
    width, first_word_id = encoder.table.shape[1], encoder.vocabulary.first_word_id
    if side.vectors.shape[-1] > width:
        return side._replace(vectors=side.vectors[:, :, :width]), side._replace(vectors=side.vectors[:, :, width:])
    has_vector = ops.logical_and(side.ids >= first_word_id, side.ids < first_word_id + encoder.packaged_word_count)
    return side, side._replace(vectors=side.vectors * ops.cast(ops.expand_dims(has_vector, 2), side.vectors.dtype))


_LOGISTIC_SETTINGS: Config = {
    "training_mode": "logistic",
    "recipe": Recipe(batch_size=512, epochs=1),
    "space": {"batch_size": None},
}
_COSINE_SETTINGS: Config = _LOGISTIC_SETTINGS | {"uses_cosines": True}
_FROZEN_SETTINGS: Config = {"training_mode": "frozen", "recipe": Recipe(batch_size=64)}
_TRANSFER_SETTINGS: Config = {
    "training_mode": "transfer",
    "recipe": Recipe(batch_size=64, epochs=20),
    "uses_all_halves": False,
}

for _builder, _summary, _settings in (
    (cosine_logistic, "Each word's maximum cosine with the other sentence", _COSINE_SETTINGS),
    (skipthought_logistic, "Logistic regression on frozen skip-thought vectors", _LOGISTIC_SETTINGS),
    (skipthought_cosine_logistic, "Logistic regression on skip-thought vectors and word cosines", _COSINE_SETTINGS),
    (skipthought_mlp, "An MLP on frozen skip-thought vectors", _FROZEN_SETTINGS),
    (skipthought_decoder_mlp, "An MLP on the frozen decoders, each sentence given the other", _FROZEN_SETTINGS),
    (skipthought_transfer, "A skip-thought encoder and decoder, trained as a classifier", _TRANSFER_SETTINGS),
):
    add_entry(SkipThoughtEntry(_builder.__name__, _builder, _summary, **_settings))
