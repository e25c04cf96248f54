import numpy as np
import pytest
from scipy import special

from keras_nli import ConfigurationError, DataError, DataWarning, data, tasks

LOGITS = np.random.default_rng(0).normal(0, 2, (2, 2000, 3))
ACCURATE, FAST = special.softmax([LOGITS[0], LOGITS[0] + 0.5 * LOGITS[1]], axis=2).astype(np.float32)
PAIRS = [(str(index), "a") for index in range(2000)]


@pytest.fixture
def create_cascade(create_rule_model):
    def create_with_labels(fast_labels=data.NLI_LABELS[::-1], **settings):
        fast_model = create_rule_model(lambda premise, _: FAST[int(premise)], fast_labels)
        return tasks.Cascade(fast_model, create_rule_model(lambda premise, _: ACCURATE[int(premise)]), **settings)

    return create_with_labels


def test_only_uncertain_pairs_are_deferred(create_cascade):
    cascade, is_uncertain = create_cascade(threshold=0.7), FAST.max(axis=1, keepdims=True) <= 0.7
    np.testing.assert_allclose(cascade.predict(PAIRS), np.where(is_uncertain, ACCURATE, FAST))
    assert len(cascade.accurate_model.scored_pairs) == is_uncertain.sum()


def test_classify_equals_predict(create_cascade):
    cascade = create_cascade(threshold=0.7)
    actual = [list(cascade.classify(*pair).probabilities.values()) for pair in PAIRS[:10]]
    np.testing.assert_allclose(actual, cascade.predict(PAIRS[:10]))


def test_score_uses_cascade_predictions(create_cascade):
    gold = np.array(data.NLI_LABELS)[ACCURATE[:50].argmax(axis=1)]
    assert create_cascade(threshold=1).score(PAIRS[:50], gold).accuracy == 1


@pytest.mark.parametrize("agreement", [0.9, 0.99, 1])
def test_calibrated_agreement_holds_on_new_pairs(create_cascade, agreement):
    cascade = create_cascade().calibrate(PAIRS[:1000], agreement)
    is_agreed = cascade.predict(PAIRS).argmax(axis=1) == ACCURATE.argmax(axis=1)
    assert agreement <= is_agreed[:1000].mean() <= agreement + 0.002
    assert is_agreed[1000:].mean() == pytest.approx(agreement, abs=0.03)
    assert cascade.deferred_fraction == np.mean(FAST[:1000].max(axis=1) <= cascade.threshold) < 1


def test_small_calibration_sample_warns(create_cascade):
    with pytest.warns(DataWarning, match="at least 99 "):
        create_cascade().calibrate(PAIRS[:98])


def test_empty_calibration_sample_is_rejected(create_cascade):
    with pytest.raises(DataError, match="unlabelled_pairs"):
        create_cascade().calibrate([])


def test_two_way_model_makes_cascade_two_way(create_cascade):
    probabilities = create_cascade(data.BINARY_LABELS, threshold=1).predict(PAIRS[:10])
    np.testing.assert_allclose(probabilities[:, 1], ACCURATE[:10, 1:].sum(axis=1), rtol=1e-6)


def test_incompatible_labels_are_rejected(create_cascade):
    with pytest.raises(ConfigurationError, match="same labels"):
        create_cascade(("yes", "no"))


@pytest.mark.parametrize("agreement", [99, -0.1, float("nan"), "0.9"])
def test_invalid_agreement_is_rejected(create_cascade, agreement):
    with pytest.raises(ConfigurationError, match="agreement"):
        create_cascade().calibrate(PAIRS, agreement)


def test_tasks_accept_cascade(create_rule_model):
    cascade = tasks.Cascade(create_rule_model(), create_rule_model())
    assert tasks.check_claims(cascade, "Owls hunt. It is red.", "It is not red.")["label"][0] == "contradiction"
    assert tasks.classify_zero_shot(cascade, "It is red.", ["blue", "red"], "It is {}.")["prediction"][0] == "red"
