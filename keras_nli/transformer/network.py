"""The transfer of a checkpoint's weights into a network. Importing this registers every family's layers with Keras."""

import keras

from keras_nli.transformer.checkpoint import Checkpoint


def load_checkpoint_weights(network: keras.Model, checkpoint: Checkpoint) -> None:
    """If `checkpoint.labels` is None, the classifier is zeroed, which marks the model as not fitted."""
    family, weights = checkpoint.family, network.weights
    if checkpoint.labels is None:
        network.get_layer("head").zero_weights()

        def is_loadable(weight: keras.Variable) -> bool:
            layer_name = weight.path.split("/")[-2]
            if layer_name not in family.head_modules:
                return True
            return layer_name != "head" and checkpoint.has_tensor(family.get_tensor_name(weight))

        weights = filter(is_loadable, weights)
    family.assign_weights(weights, checkpoint.read_tensor)
