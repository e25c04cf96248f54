"""Registers, checks, trains and exports a custom architecture.

python examples/own_architecture.py
keras-nli train aligned_gru --import examples/own_architecture.py --data sample --from-scratch --out run
"""

import keras

from keras_nli import data, layers, testing, training, zoo


@zoo.register(recipe=zoo.Recipe(learning_rate=2e-3, epochs=10))
def aligned_gru(premise, hypothesis, *, units=64, dropout=0.2, scorer="dot"):
    """A BiGRU encoder with soft alignment and heuristic matching"""
    masks = [premise.mask, hypothesis.mask]
    states = layers.RecurrentEncoder(units, "gru")([premise.vectors, hypothesis.vectors], masks)
    *aligned_states, _ = layers.SoftAlignment(scorer, return_weights=True)(*states, *masks)
    matching, pooling = layers.HeuristicMatching(units=units, activation="relu"), layers.Pooling(("mean", "max"))
    sentence_vectors = [
        pooling(matching(side_states, aligned, mask), mask)
        for side_states, aligned, mask in zip(states, aligned_states, masks, strict=True)
    ]
    return layers.FeedForward(units, dropout=dropout)(keras.layers.Concatenate()(sentence_vectors))


if __name__ == "__main__":
    print("Passed:", *testing.check_architecture("aligned_gru"))

    keras.utils.set_random_seed(0)
    sample = data.load("sample")
    model = zoo.get("aligned_gru", pretrained=False).adapt(sample.train)
    training.fit_best(model, sample.train, sample.validation)
    print(f"Test accuracy: {model.score(sample.test).accuracy:.1%}")
    model.export("aligned_gru_serving")
