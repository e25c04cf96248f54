"""The conformance checks. Each raises `AssertionError` with the observed failure and its most likely cause."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING

import keras
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

import keras_nli
from keras_nli.testing import jax_backend
from keras_nli.testing.tiny_model import BLANK_PAIRS, EDGE_CASE_PAIRS, PAIR_COUNT, TinyModel, compute_padded_ids

if TYPE_CHECKING:
    from keras_nli.model import NLIModel

_STEPS_PER_EPOCH, _MAX_EPOCHS, _MIN_ACCURACY = 15, 20, 0.9


def check_convergence(tiny_model: TinyModel) -> None:
    model, pairs = tiny_model.model, tiny_model.pairs

    def compute_accuracy() -> float:
        return float((np.array(model.labels)[model.predict(pairs, verbose=0).argmax(axis=1)] == pairs["label"]).mean())

    def stop_if_converged(epoch: int, logs: dict[str, float]) -> None:
        model.stop_training = not np.isfinite(logs["loss"]) or compute_accuracy() == 1

    callback = keras.callbacks.LambdaCallback(on_epoch_end=stop_if_converged)
    model.fit(pd.concat([pairs] * _STEPS_PER_EPOCH), epochs=_MAX_EPOCHS, verbose=0, callbacks=[callback])
    _assert_true(
        _are_arrays_finite(model.network.get_weights()),
        "Training produced NaN or infinite weights. Check for a division, root or logarithm of zero, as at padding.",
    )
    accuracy = compute_accuracy()
    _assert_true(
        accuracy >= _MIN_ACCURACY,
        f"Training accuracy on {PAIR_COUNT} separable pairs is {accuracy:.0%} after {_STEPS_PER_EPOCH * _MAX_EPOCHS} "
        f"steps, below {_MIN_ACCURACY:.0%}. Check that the output depends on the input, or change `learning_rate`.",
    )


def check_padding_invariance(tiny_model: TinyModel) -> None:
    # Compares logits, because the probabilities of a fitted model are saturated.
    network, ids = tiny_model.model.network, tiny_model.ids
    _assert_same_logits(network, tiny_model, "A second call", "Disable dropout when `training=False`.")
    for padded_index, side in enumerate(("premise", "hypothesis")):
        padded_ids = [np.pad(ids[index], [(0, 0), (0, 9 if index == padded_index else 0)]) for index in range(2)]
        hint = f"Pass {side}.mask to every pooling, attention and recurrent layer."
        _assert_close(network(padded_ids, training=False), tiny_model.logits, f"Padding the {side}", hint)


def check_batch_invariance(tiny_model: TinyModel) -> None:
    model, hint = tiny_model.model, "No layer may reduce over the batch axis when `training=False`."
    for row_indices in ([0], [PAIR_COUNT - 1, 2, 2]):
        logits = model.network([side_ids[row_indices] for side_ids in tiny_model.ids], training=False)
        _assert_close(logits, tiny_model.logits[row_indices], "Changing the other rows of the batch", hint)
    probabilities = np.concatenate([model.predict([pair], verbose=0) for pair in tiny_model.texts[:PAIR_COUNT]])
    _assert_close(probabilities, tiny_model.probabilities[:PAIR_COUNT], "Predicting single pairs", tolerance=1e-5)


def check_edge_cases(tiny_model: TinyModel) -> None:
    hint = "A sentence can contain only the start token, or up to `max_tokens` tokens."
    _assert_finite_probabilities(tiny_model.model, tiny_model.probabilities, hint)


def check_config_round_trip(tiny_model: TinyModel) -> None:
    model, hint = tiny_model.model, "Return every argument of a layer's `__init__` from its `get_config`."
    config = json.loads(json.dumps(keras.saving.serialize_keras_object(model)))["config"]
    network = type(model).from_config(config).network
    _assert_true(
        [weight.shape for weight in network.weights] == [weight.shape for weight in model.network.weights],
        f"A model rebuilt from the config has different weight shapes. {hint}",
    )
    network.set_weights(model.network.get_weights())
    _assert_same_logits(network, tiny_model, "Rebuilding from the config", hint)


def check_file_round_trip(tiny_model: TinyModel) -> None:
    model, path, operation = tiny_model.model, tiny_model.directory / "model.keras", "Saving and loading"
    model.save(path)
    loaded_model = keras_nli.load(path)
    labels = loaded_model.labels
    _assert_true(tuple(labels) == tuple(model.labels), f"{operation} changes the labels to {labels}.")
    probabilities = loaded_model.predict(tiny_model.texts, verbose=0)
    _assert_close(probabilities, tiny_model.probabilities, operation, tolerance=1e-5)
    _assert_same_logits(loaded_model.network, tiny_model, operation)


def check_saved_model(tiny_model: TinyModel) -> None:
    import tensorflow as tf

    model, path = tiny_model.model, tiny_model.directory / "saved_model"
    model.export(path)
    saved_model = tf.saved_model.load(str(path))
    premises, hypotheses = map(tf.constant, zip(*tiny_model.texts, strict=True))
    outputs = saved_model.signatures["serving_default"](premise=premises, hypothesis=hypotheses)
    _assert_close(outputs["probabilities"], tiny_model.probabilities, "Exporting", tolerance=1e-5)
    expected_labels = [model.labels[index].encode() for index in tiny_model.probabilities[:PAIR_COUNT].argmax(axis=1)]
    _assert_true(
        outputs["label"].numpy()[:PAIR_COUNT].tolist() == expected_labels,
        "The SavedModel and `predict` return different labels.",
    )


def check_gradient_flow(tiny_model: TinyModel) -> None:
    def find_zero_gradients(network: keras.Model) -> set[int]:
        return {index for index, gradient in enumerate(_compute_gradients(network, tiny_model)) if not gradient.any()}

    # A zero-initialized gate blocks gradients before training, and a dead ReLU after it, so both models must fail.
    weight_indices = find_zero_gradients(tiny_model.model.network)
    if weight_indices:
        weight_indices &= find_zero_gradients(tiny_model.create_model().network)
    paths = ", ".join(tiny_model.model.network.trainable_weights[index].path for index in sorted(weight_indices))
    _assert_true(not weight_indices, f"The gradient is zero for {paths}. Use each weight, or set `trainable=False`.")


def check_mixed_float16(tiny_model: TinyModel) -> None:
    keras.config.set_dtype_policy("mixed_float16")
    try:
        model = tiny_model.create_model()
    finally:
        keras.config.set_dtype_policy("float32")
    model.network.set_weights(tiny_model.model.network.get_weights())
    hint = "float16 overflows above 65,504. Use `layers.base.masked_softmax`, and compute large sums in float32."
    _assert_finite_probabilities(model, model.predict(tiny_model.texts, verbose=0), hint)
    _assert_true(
        _are_arrays_finite(_compute_gradients(model.network, tiny_model)), f"A gradient is NaN or infinite. {hint}"
    )


def check_jax_backend(tiny_model: TinyModel) -> None:
    logits = jax_backend.compute_logits(tiny_model.model.network, tiny_model.ids, tiny_model.directory)
    _assert_close(logits, tiny_model.logits, "Running on JAX", "Use only `keras.ops` in layers.")


def _compute_gradients(network: keras.Model, tiny_model: TinyModel) -> list[np.ndarray]:
    """Return the gradients of a random projection of the logits. Those of a fitted model's loss are nearly zero."""
    import tensorflow as tf

    with tf.GradientTape() as tape:
        logits = network(tiny_model.ids, training=True)
        projection = tf.reduce_mean(logits * np.random.default_rng(0).normal(size=logits.shape))
    variables = [weight.value for weight in network.trainable_weights]
    gradients = tape.gradient(projection, variables, unconnected_gradients="zero")
    return [tf.convert_to_tensor(gradient).numpy() for gradient in gradients]


def _are_arrays_finite(arrays: list[np.ndarray]) -> bool:
    return all(np.isfinite(array).all() for array in arrays)


def _assert_true(condition: bool, message: str) -> None:
    if not condition:  # `python -O` would remove an `assert` statement
        raise AssertionError(message)


def _assert_finite_probabilities(model: "NLIModel", probabilities: np.ndarray, hint: str) -> None:
    """Check `probabilities`, the predictions for `TinyModel.texts`, and the output of `model` for `BLANK_PAIRS`."""
    row_sums = np.concatenate([probabilities, model(compute_padded_ids(model, list(BLANK_PAIRS.values())))]).sum(axis=1)
    case_names = np.array(["regular pairs"] * PAIR_COUNT + [*EDGE_CASE_PAIRS, *BLANK_PAIRS])
    failed_cases = dict.fromkeys(case_names[~(abs(row_sums - 1) < 1e-4)])
    _assert_true(not failed_cases, f"The probabilities are not finite for {', '.join(failed_cases)}. {hint}")


def _assert_same_logits(network: keras.Model, tiny_model: TinyModel, operation: str, hint: str = "") -> None:
    _assert_close(network(tiny_model.ids, training=False), tiny_model.logits, operation, hint)


def _assert_close(
    actual: ArrayLike, expected: np.ndarray, operation: str, hint: str = "", tolerance: float = 1e-4
) -> None:
    actual = np.asarray(actual)
    if actual.shape != expected.shape:
        raise AssertionError(f"{operation} changes the output shape from {expected.shape} to {actual.shape}. {hint}")
    if not np.allclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True):
        raise AssertionError(f"{operation} changes the output by up to {np.abs(actual - expected).max():.2g}. {hint}")


CHECKS: dict[str, Callable[[TinyModel], None]] = {
    "fit": check_convergence,
    "padding": check_padding_invariance,
    "batch_mates": check_batch_invariance,
    "odd_input": check_edge_cases,
    "config": check_config_round_trip,
    "reload": check_file_round_trip,
    "saved_model": check_saved_model,
    "gradients": check_gradient_flow,
    "mixed_float16": check_mixed_float16,
    "jax": check_jax_backend,
}
