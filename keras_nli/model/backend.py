"""Importing this module verifies the Keras backend, before any other module of `keras_nli.model` needs TensorFlow."""

import keras

from keras_nli.utils.errors import ConfigurationError

if keras.backend.backend() != "tensorflow":
    raise ConfigurationError(
        f"keras_nli models require the Keras backend 'tensorflow'. Received: {keras.backend.backend()!r}. Set "
        "KERAS_BACKEND=tensorflow before importing keras. Only keras_nli.layers and zoo.entry(name).network support "
        "other backends."
    )
