"""Decomposable attention (Parikh et al. 2016)."""

from functools import partial

from keras.layers import Concatenate, Layer

from keras_nli.layers import FeedForward, IntraAttention, Pooling, SoftAlignment
from keras_nli.layers.base import Tensor
from keras_nli.recipe import Recipe
from keras_nli.zoo.entries import Sentence, mark_exact_matches
from keras_nli.zoo.registry import register

RECIPE = Recipe(learning_rate=5e-4, patience=6)
FINE_TUNING = {"dropout": 0.0, "learning_rate": 1e-4, "patience": 3}


@register(
    name="decomposable_intra",
    summary="Decomposable attention with intra-sentence attention",
    recipe=RECIPE,
    fine_tuning=FINE_TUNING,
    intra=True,
)
@register(recipe=RECIPE, fine_tuning=FINE_TUNING)
def decomposable(
    premise: Sentence,
    hypothesis: Sentence,
    *,
    units: int = 200,
    dropout: float = 0.2,
    scorer: str | Layer = "dot",
    intra: bool = False,
    exact_match: bool = False,
) -> Tensor:
    """Attend, compare, aggregate: dense layers only"""
    masks, create_mlp = [premise.mask, hypothesis.mask], partial(FeedForward, units, depth=2, dropout=dropout)
    concatenation = Concatenate(name="join_words")

    projection = FeedForward(units, activation=None, use_bias=False, name="projection")
    words = [projection(side.vectors, side.mask) for side in (premise, hypothesis)]
    if exact_match:
        words = mark_exact_matches(words, premise, hypothesis)
    if intra:
        intra_key_mlp, intra_attention = create_mlp(name="intra_keys"), IntraAttention(name="intra_attention")
        words = [
            concatenation([side, intra_attention(side, intra_key_mlp(side, mask), mask)])
            for side, mask in zip(words, masks, strict=True)
        ]

    key_mlp = create_mlp(name="attend")
    keys = [key_mlp(side, mask) for side, mask in zip(words, masks, strict=True)]
    *aligned, _ = SoftAlignment(scorer, return_weights=True, name="alignment")(*words, *masks, keys=keys)

    comparison_mlp, pooling = create_mlp(name="compare"), Pooling("sum", name="pooling")
    comparisons = [
        pooling(comparison_mlp(concatenation([side, context]), mask), mask)
        for side, context, mask in zip(words, aligned, masks, strict=True)
    ]

    return create_mlp(name="aggregate")(Concatenate(name="join")(comparisons))
