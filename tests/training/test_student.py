import json
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax, softmax

from keras_nli import zoo
from keras_nli.training.distillation.batches import BucketedBatches, SoftExamples, TokenIds
from keras_nli.training.distillation.calibration import fit_calibration
from keras_nli.training.distillation.student import DistillationSettings, LinearSchedule, Student


def create_examples(lengths):
    """Return examples in which every token of pair n has the id n + 2, and the target of pair n is n + 1."""
    sides = [
        TokenIds(np.repeat(np.arange(len(side)) + 2, side), np.cumsum(side) - side, side)
        for side in np.array(lengths).T
    ]
    return SoftExamples(*sides, np.arange(1.0, len(lengths) + 1).reshape(-1, 1, 1), np.arange(len(lengths)))


@given(
    lengths=st.lists(st.tuples(st.integers(1, 400), st.integers(1, 60)), min_size=1, max_size=40),
    batch_size=st.integers(1, 9),
    static_shapes=st.booleans(),
)
def test_each_pass_yields_every_pair_once_with_matching_token_ids(lengths, batch_size, static_shapes):
    batches, row_indices = BucketedBatches(create_examples(lengths), batch_size, 0, static_shapes), []
    for step in range(batches.batches_per_pass, 2 * batches.batches_per_pass):
        (premises, hypotheses), targets = batches.get_batch(step)
        for premise, hypothesis, target in zip(premises, hypotheses, targets.ravel().astype(int), strict=True):
            if target:
                row_indices.append(target - 1)
                assert [side[side > 0].tolist() for side in (premise, hypothesis)] == [
                    [target + 1] * length for length in lengths[target - 1]
                ]
    assert sorted(row_indices) == list(range(len(lengths)))


def test_static_shapes_yield_one_shape_per_bucket():
    lengths = np.random.default_rng(0).integers(1, [81, 40], (3000, 2))
    batches = BucketedBatches(create_examples(lengths), 32, 0, static_shapes=True)
    shapes = {tuple(side.shape for side in batches.get_batch(step)[0]) for step in range(batches.batches_per_pass)}
    assert len(shapes) == 5


def test_loss_is_the_scaled_cross_entropy_of_the_heads_that_have_targets():
    generator = np.random.default_rng(0)
    network = zoo.entry("sum_of_words").network(generator.standard_normal((9, 4)), units=4)
    student = Student(network, zoo.Recipe(), DistillationSettings(temperature=2.0), ["second"])
    student.get_extra_heads()["second"].bias.assign([1, -1, 0])
    ids, targets = (
        generator.integers(1, 9, (2, 6, 5), np.int32),
        generator.dirichlet([1, 1, 1], (6, 2)).astype("float32"),
    )
    targets[:2, 1] = 0
    logits = network(list(ids)).numpy()[:, None] + [[0, 0, 0], [1, -1, 0]]
    expected = -4 * (targets * log_softmax(logits / 2, axis=2)).sum() / 6
    assert student.test_on_batch(tuple(ids), targets, return_dict=True)["loss"] == pytest.approx(expected, abs=1e-5)


def test_linear_schedule_has_warmup_constant_and_decay_phases():
    optimizer, schedule, learning_rates = keras.optimizers.SGD(), LinearSchedule(0.1, 200), []
    schedule.set_model(SimpleNamespace(optimizer=optimizer))
    for step in range(200):
        optimizer.iterations.assign(step)
        schedule.on_train_batch_begin(step)
        learning_rates.append(float(optimizer.learning_rate))
    np.testing.assert_allclose(
        learning_rates, np.interp(np.arange(200) + 0.5, [0, 4, 60, 200], [0, 0.1, 0.1, 0]), atol=1e-6
    )


@pytest.mark.parametrize("biases", [(0, 0, 0), (2, 0, -1)])
def test_calibration_recovers_the_probabilities_that_generated_the_labels(biases):
    generator = np.random.default_rng(0)
    true_logits = 2 * generator.standard_normal((20_000, 3))
    gold = (generator.random((len(true_logits), 1)) > softmax(true_logits, axis=1).cumsum(axis=1)).sum(axis=1)
    logits = 3 * true_logits + biases
    scale, shift = fit_calibration(logits, gold)
    np.testing.assert_allclose(softmax(logits * scale + shift, axis=1), softmax(true_logits, axis=1), atol=0.03)


JAX_PROGRAM = """
import json, sys
sys.modules["tensorflow"] = None
import keras, numpy as np
from keras_nli import zoo
from keras_nli.training.distillation.batches import SoftExamples, TokenIds
from keras_nli.training.distillation.student import DistillationSettings, Student

keras.utils.set_random_seed(0)
generator = np.random.default_rng(0)
premise, hypothesis = generator.integers(2, 6, (2, 500))
targets = np.eye(3, dtype="float32")[np.stack([premise == hypothesis, premise > 3], axis=1).astype(int)]
sides = [TokenIds(ids, np.arange(500), np.ones(500, int)) for ids in (premise, hypothesis)]
examples = SoftExamples(*sides, targets, np.arange(500))
network = zoo.entry("sum_of_words").network(generator.standard_normal((6, 8)), units=8, dropout=0.0, exact_match=True)
recipe, settings = zoo.Recipe("muon", 0.03, epochs=2), DistillationSettings(schedule="linear", epoch_size=3000)
print(json.dumps(Student(network, recipe, settings, ["second"]).distill_examples(examples, examples).best_logs))
"""


@pytest.mark.slow
def test_student_trains_both_heads_on_jax_without_tensorflow(run_python):
    logs = json.loads(run_python("-c", JAX_PROGRAM, KERAS_BACKEND="jax").stdout)
    assert logs["val_accuracy"] == logs["val_accuracy_second"] == 1
