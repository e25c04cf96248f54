"""RE2 (Yang et al. 2019), without the original's weight normalization and with the exact form of GELU."""

from collections.abc import Callable, Sequence

from keras.layers import Add, Concatenate, Dropout, Layer, Rescaling

from keras_nli.layers import FeedForward, HeuristicMatching, Pooling, SoftAlignment, WordConvolution
from keras_nli.layers.base import Tensor
from keras_nli.recipe import Recipe
from keras_nli.zoo.entries import Sentence, mark_exact_matches
from keras_nli.zoo.registry import register

FINE_TUNING = {"dropout": 0.0, "learning_rate": 1e-4, "patience": 3}


@register(recipe=Recipe(learning_rate=5e-4, patience=6), fine_tuning=FINE_TUNING)
def re2(
    premise: Sentence,
    hypothesis: Sentence,
    *,
    units: int = 150,
    dropout: float = 0.2,
    scorer: str | Layer = "dot",
    blocks: int = 3,
    convolutions: int = 2,
    exact_match: bool = False,
) -> Tensor:
    """Stacked blocks of convolution, alignment and fusion"""
    masks, dropout_layer = [premise.mask, hypothesis.mask], Dropout(dropout, name="dropout")

    def map_sides(layer: Callable[..., Tensor], *pairs: Sequence[Tensor]) -> list[Tensor]:
        return [layer(*arguments) for arguments in zip(*pairs, strict=True)]

    def concatenate_sides(*pairs: Sequence[Tensor]) -> list[Tensor]:
        return [Concatenate()(list(tensors)) for tensors in zip(*pairs, strict=True)]

    def apply_block(inputs: list[Tensor], name: str) -> list[Tensor]:
        encoded = inputs
        for index in range(1, convolutions + 1):
            convolution = WordConvolution(units, name=f"{name}_convolution_{index}")
            encoded = map_sides(dropout_layer, map_sides(convolution, encoded, masks))
        a = concatenate_sides(inputs, encoded)
        keys = map_sides(FeedForward(units, activation="gelu", dropout=dropout, name=f"{name}_keys"), a, masks)
        alignment = SoftAlignment(scorer, scale=units**-0.5, return_weights=True, name=f"{name}_alignment")
        *aligned, _ = alignment(*a, *masks, keys=keys)
        fused = [
            map_sides(HeuristicMatching(("own", feature), units, "gelu", name=f"{name}_{feature}"), a, aligned, masks)
            for feature in ("aligned", "difference", "product")
        ]
        fusion = FeedForward(units, activation="gelu", dropout=dropout, name=f"{name}_fusion")
        return map_sides(fusion, concatenate_sides(*fused), masks)

    words = [dropout_layer(premise.vectors), dropout_layer(hypothesis.vectors)]
    if exact_match:
        words = mark_exact_matches(words, premise, hypothesis)
    output = residual = apply_block(words, "block_1")
    for index in range(2, blocks + 1):
        if index > 2:
            residual = [Rescaling(2**-0.5)(Add()(list(tensors))) for tensors in zip(residual, output, strict=True)]
        output = apply_block(concatenate_sides(words, residual), f"block_{index}")

    pooled = HeuristicMatching(name="join")(*map_sides(Pooling("max", name="pooling"), output, masks))
    return dropout_layer(FeedForward(units, activation="gelu", dropout=dropout, name="hidden")(pooled))
