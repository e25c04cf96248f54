"""SavedModel export, with a signature from raw text to probabilities and a label."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import keras
import tensorflow as tf

from keras_nli.export.serving_graph import compute_probabilities
from keras_nli.layers import kernels
from keras_nli.text.blank import BLANK_PATTERN
from keras_nli.text.ids import SIDES
from keras_nli.text.tokenizer import Tokenizer
from keras_nli.utils.atomic import atomic_write
from keras_nli.utils.errors import StorageError
from keras_nli.utils.types import PathLike

_SAVED_MODEL_ENTRIES = {"saved_model.pb", "fingerprint.pb", "variables", "assets"}
_WINDOWS_METADATA = {"thumbs.db", "desktop.ini"}


def write_saved_model(path: PathLike, tokenizer: Tokenizer, network: keras.Model, labels: Sequence[str]) -> None:
    """Write to a new or empty directory, or replace a SavedModel. Hidden files such as .DS_Store are preserved."""
    target = Path(path).expanduser()
    if target.exists() and not target.is_dir():
        raise StorageError(f"{target} is a file, but a SavedModel is a directory. Export to a new directory.")
    extra_paths = sorted(child for child in target.glob("*") if child.name not in _SAVED_MODEL_ENTRIES)
    if names := [child.name for child in extra_paths if not _is_hidden_file(child)]:
        raise StorageError(
            f"{target} contains more than a SavedModel: {', '.join(names[:5])}. Export to a new directory."
        )

    def serve(premise: tf.Tensor, hypothesis: tf.Tensor) -> dict[str, tf.Tensor]:
        with tf.control_dependencies(list(map(_assert_not_blank, SIDES, (premise, hypothesis)))):
            probabilities = compute_probabilities(network, tokenizer, premise, hypothesis)
        return {
            "probabilities": probabilities,
            "label": tf.gather(list(labels), tf.argmax(probabilities, axis=1)),
            # Repeated for each pair: TensorFlow Serving's row format requires the batch dimension in every output.
            "labels": tf.tile([list(labels)], [tf.shape(probabilities)[0], 1]),
        }

    # A `tf.Module` stores each weight once and omits the optimizer state. Keras's export stores each weight twice.
    module = tf.Module()
    module.weights = [variable.value for variable in network.variables]
    module.tables = tokenizer.resources
    module.labels = tf.Variable(list(labels), trainable=False)
    module.serve = tf.function(serve, [tf.TensorSpec((None,), tf.string, side) for side in SIDES], autograph=False)
    # Use the CPU kernel even if a GPU is visible, because cuDNN operations cannot run on a CPU.
    with kernels.use_kernel("packed"), atomic_write(target) as temporary_path:
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(module, str(temporary_path), signatures=module.serve, options=options)
        for hidden_file in extra_paths:
            shutil.copy2(hidden_file, temporary_path)


def _assert_not_blank(side: str, texts: tf.Tensor) -> tf.Operation:
    first_blank_index = tf.where(tf.strings.regex_full_match(texts, BLANK_PATTERN))[:1, 0]
    return tf.Assert(tf.size(first_blank_index) == 0, ["Row", first_blank_index + 1, f"The {side} is blank."])


def _is_hidden_file(path: Path) -> bool:
    return path.is_file() and (path.name.startswith(".") or path.name.lower() in _WINDOWS_METADATA)
