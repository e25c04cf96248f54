"""Exposes a network's attention weights as a second output."""

import keras


def add_alignment_output(network: keras.Model) -> keras.Model:
    """Return a model that outputs "logits" and, from the last layer with `return_weights`, if any, "alignment"."""
    attention_layers = [layer for layer in network.layers if getattr(layer, "return_weights", False)]
    alignment = {"alignment": attention_layers[-1].output[-1]} if attention_layers else {}
    return keras.Model(network.inputs, {"logits": network.output} | alignment)
