"""ESIM (Chen et al. 2017), and EBIM, its earlier form without the projection (Chen et al. 2016)."""

from keras.layers import Concatenate, Dense, Dropout, Layer

from keras_nli.layers import HeuristicMatching, Pooling, RecurrentEncoder, SoftAlignment
from keras_nli.layers.base import Tensor
from keras_nli.recipe import Recipe
from keras_nli.zoo.entries import Sentence, mark_exact_matches
from keras_nli.zoo.registry import register

RECIPE = Recipe(learning_rate=4e-4)
FINE_TUNING = {"dropout": 0.0, "learning_rate": 1e-4, "patience": 3}


@register(
    name="ebim_bilinear", summary="EBIM with the bilinear scorer", recipe=RECIPE, projection=False, scorer="bilinear"
)
@register(name="ebim", summary="ESIM without the projection before composition", recipe=RECIPE, projection=False)
@register(
    name="esim_concat", summary="ESIM with the concat scorer", recipe=RECIPE, fine_tuning=FINE_TUNING, scorer="concat"
)
@register(
    name="esim_bilinear",
    summary="ESIM with the bilinear scorer",
    recipe=RECIPE,
    fine_tuning=FINE_TUNING,
    scorer="bilinear",
)
@register(recipe=RECIPE, fine_tuning=FINE_TUNING)
def esim(
    premise: Sentence,
    hypothesis: Sentence,
    *,
    units: int = 300,
    dropout: float = 0.5,
    scorer: str | Layer = "dot",
    projection: bool = True,
    exact_match: bool = False,
) -> Tensor:
    """BiLSTM, soft alignment, matching, a second BiLSTM"""
    masks, dropout_layer = [premise.mask, hypothesis.mask], Dropout(dropout, name="dropout")

    encoder = RecurrentEncoder(units, name="encoder")
    a, b = encoder(
        [dropout_layer(premise.vectors), dropout_layer(hypothesis.vectors)], masks, ids=[premise.ids, hypothesis.ids]
    )
    if exact_match:  # after the encoder, so that a repeated premise is still encoded only once
        a, b = mark_exact_matches([a, b], premise, hypothesis)

    a_aligned, b_aligned, _ = SoftAlignment(scorer, return_weights=True, name="alignment")(a, b, *masks)

    matching = HeuristicMatching(units=units if projection else None, activation="relu", name="matching")
    matched = [
        dropout_layer(matching(a, a_aligned, premise.mask)),
        dropout_layer(matching(b, b_aligned, hypothesis.mask)),
    ]

    a, b = RecurrentEncoder(units, name="composition")(matched, masks)

    pooling = Pooling(("mean", "max"), name="pooling")
    pooled = Concatenate(name="join")([pooling(a, premise.mask), pooling(b, hypothesis.mask)])
    return dropout_layer(Dense(units, activation="tanh", name="hidden")(dropout_layer(pooled)))
