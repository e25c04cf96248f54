import random
from types import SimpleNamespace

import keras
import pytest
from keras import ops

from keras_nli import InputError, layers, zoo
from keras_nli.testing import CHECKS, ConformanceError, check_architecture
from keras_nli.zoo import registry

CHECKS_WITHOUT_JAX = [name for name in CHECKS if name != "jax"]


def list_nondefault_scorers():
    """Return (entry name, scorer) for each builder and each scorer that none of its entries has by default."""
    entries_by_builder = {}
    for entry in map(zoo.entry, zoo.names()):
        if "scorer" in entry.hyperparameters:
            entries_by_builder.setdefault(entry.builder, []).append(entry)
    return [
        (entries[0].name, scorer)
        for entries in entries_by_builder.values()
        for scorer in layers.scorers.SCORERS
        if all(entry.hyperparameters["scorer"] != scorer for entry in entries)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("name", zoo.names())
def test_entry_passes_all_checks(name, request):
    if name == "cross_encoder":
        request.getfixturevalue("transformer_extra")
    assert check_architecture(name) == list(CHECKS)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "scorer"), list_nondefault_scorers())
def test_entry_passes_checks_with_nondefault_scorer_and_five_labels(name, scorer):
    passed_checks = check_architecture(name, scorer=scorer, labels=list("abcde"), checks=CHECKS_WITHOUT_JAX)
    assert passed_checks == CHECKS_WITHOUT_JAX


@pytest.fixture(scope="module")
def passing_run():
    """The result of the checks under a nondefault dtype policy, and the global state before and after them."""
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        random_state = random.getstate()
        return SimpleNamespace(
            passed_checks=check_architecture("sum_of_words", labels=list("abcde"), checks=CHECKS_WITHOUT_JAX),
            random_states=(random_state, random.getstate()),
            final_policy_name=keras.config.dtype_policy().name,
        )
    finally:
        keras.config.set_dtype_policy("float32")


def test_entry_passes_checks_with_five_labels(passing_run):
    assert passing_run.passed_checks == CHECKS_WITHOUT_JAX


def test_checks_restore_dtype_policy(passing_run):
    assert passing_run.final_policy_name == "mixed_bfloat16"


def test_checks_restore_random_state(passing_run):
    assert passing_run.random_states[0] == passing_run.random_states[1]


@pytest.mark.parametrize(("kwargs", "suggestion"), [({"checks": ["paddin"]}, "'padding'"), ({"unit": 4}, "'units'")])
def test_unknown_check_or_hyperparameter_raises_input_error(kwargs, suggestion):
    with pytest.raises(InputError, match=suggestion):
        check_architecture("esim", **kwargs)


@keras.saving.register_keras_serializable(package="tests")
class FaultyPooling(keras.layers.Layer):
    """Mean pooling with the bugs that `faults` selects."""

    def __init__(self, faults, gain=1.0, **kwargs):
        super().__init__(**kwargs)
        self.faults, self.gain = list(faults), gain

    def build(self, input_shape):
        if "unused_weight" in self.faults:
            self.unused = self.add_weight((3,), name="unused")

    def call(self, vectors, mask):
        weights = ops.cast(mask, vectors.dtype)[:, :, None]
        token_count = ops.sum(ops.ones_like(weights) if "counts_padding" in self.faults else weights, axis=1)
        mean = self.gain * ops.sum(vectors * weights, axis=1) / (token_count - ("excludes_start_token" in self.faults))
        if "batch_statistics" in self.faults:
            mean -= ops.mean(mean, axis=0)
        if "overflow" in self.faults:
            mean = mean * 1e6 / 1e6
        if "tensorflow_op" in self.faults:
            import tensorflow as tf

            mean = tf.identity(mean)
        return mean * ("zero_output" not in self.faults)

    def get_config(self):
        return super().get_config() | {"faults": self.faults}  # deliberately omits `gain`


def collect_failures(checks, *faults, gain=1.0):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(registry, "_entries", {})

        @zoo.register(name="faulty")
        def build_features(premise, hypothesis):
            pooling = FaultyPooling(faults, gain, name="pooling")
            return keras.layers.Concatenate()([pooling(side.vectors, side.mask) for side in (premise, hypothesis)])

        with pytest.raises(ConformanceError, match="faulty failed") as error_info:
            check_architecture("faulty", checks=checks)
    return error_info.value.failures


@pytest.fixture(scope="module")
def masking_failures():
    checks = ["padding", "batch_mates", "gradients", "odd_input", "config"]
    with pytest.warns(UserWarning, match="Gradients do not exist"):
        return collect_failures(checks, "counts_padding", "unused_weight")


@pytest.fixture(scope="module")
def numerical_failures():
    checks = ["padding", "batch_mates", "mixed_float16", "config", "reload", "gradients"]
    return collect_failures(checks, "batch_statistics", "overflow", gain=2.0)


def test_unmasked_padding_and_unused_weight_fail_only_related_checks(masking_failures):
    assert list(masking_failures) == ["padding", "batch_mates", "gradients"]


def test_padding_failure_names_mask(masking_failures):
    assert "premise.mask" in masking_failures["padding"]


def test_gradient_failure_names_weight(masking_failures):
    assert "pooling/unused" in masking_failures["gradients"]


def test_batch_statistics_overflow_and_incomplete_config_fail_only_related_checks(numerical_failures):
    assert list(numerical_failures) == ["batch_mates", "mixed_float16", "config", "reload"]


def test_config_failure_names_get_config(numerical_failures):
    assert "get_config" in numerical_failures["config"]


def test_division_by_zero_failure_names_only_blank_inputs():
    message = collect_failures(["odd_input"], "excludes_start_token")["odd_input"]
    assert "a blank premise" in message
    assert "out-of-vocabulary" not in message


def test_fit_failure_skips_remaining_checks():
    assert list(collect_failures(CHECKS, "zero_output", "overflow")) == ["fit"]


@pytest.mark.slow
def test_tensorflow_op_fails_jax_check():
    assert "import of tensorflow" in collect_failures(["jax"], "tensorflow_op")["jax"]
