"""`NLIModel`, the `keras.Model` from raw text to probabilities. Importing this package registers its classes."""

import keras_nli.utils.keras_import

# isort: split
# Imported for their side effects: the backend check, which must come first, a log filter, and class registration.
import keras_nli.model.backend
import keras_nli.model.retracing
import keras_nli.model.transfer
import keras_nli.transformer.network
import keras_nli.transformer.tokenizer  # noqa: F401
from keras_nli.model.loading import load
from keras_nli.model.nli_model import NLIModel

__all__ = ["NLIModel", "load"]
