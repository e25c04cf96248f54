import json
from math import comb

import numpy as np
import pytest
import rich
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from keras_nli.reports import ModelResult, compare
from keras_nli.utils.errors import DataError


def compare_masks(*masks):
    """Compare models, each specified by a mask of its correct predictions. Every gold label is 1."""
    results = [ModelResult(f"m{index}", np.array(mask, int), 1200.4, 3000, 1.25) for index, mask in enumerate(masks)]
    return compare(results, np.ones(np.shape(masks[0])[-1], int))


def simulate_masks(rng, seed_count, logit_offset=0.0, seed_noise=0.3, pair_count=1000):
    """Return the masks of two models that have the same per-pair difficulty and independent per-seed noise."""
    pair_logits = rng.normal(1, 1.5, pair_count)
    return [
        pair_logits + offset + rng.normal(0, seed_noise, (seed_count, 1)) + rng.normal(0, 1, (seed_count, pair_count))
        > 0
        for offset in (logit_offset, 0)
    ]


@given(st.integers(0, 30), st.integers(0, 30))
def test_single_seed_matches_exact_mcnemar_test(wins, losses):
    result = compare_masks([1] * wins + [0] * losses + [1, 0], [0] * wins + [1] * losses + [1, 0])
    tail_probability = sum(comb(wins + losses, k) for k in range(min(wins, losses) + 1)) / 2 ** (wins + losses)
    assert result.best == ("m0" if wins >= losses else "m1")
    assert result.models[1].p_value == result.models[1].adjusted_p_value == pytest.approx(min(1, 2 * tail_probability))
    assert result.models[0].p_value is result.models[0].spread is None


def test_identical_seeds_match_paired_t_test():
    first_mask, second_mask = (rows.astype(int) for rows in simulate_masks(np.random.default_rng(0), seed_count=1))
    result = compare_masks(first_mask.repeat(3, axis=0), second_mask.repeat(3, axis=0))
    assert result.models[1].p_value == pytest.approx(stats.ttest_rel(first_mask[0], second_mask[0]).pvalue)


def estimate_rejection_rate(seed_count, **options):
    rng = np.random.default_rng(0)
    return np.mean(
        [compare_masks(*simulate_masks(rng, seed_count, **options)).models[1].significant for _ in range(300)]
    )


def test_false_positive_rate_is_controlled_with_three_seeds():
    assert estimate_rejection_rate(3) <= 0.07


def test_single_seed_test_does_not_account_for_seed_noise():
    assert estimate_rejection_rate(1) > 0.3


def test_true_difference_is_detected_with_three_seeds():
    assert estimate_rejection_rate(3, logit_offset=0.5, seed_noise=0.05) > 0.9


@pytest.mark.parametrize(("fill_value", "p_value"), [(1, 1), (0, 2 / 2**8)])
def test_zero_variance_falls_back_to_sign_test(fill_value, p_value):
    assert compare_masks(np.ones((2, 8)), np.full((2, 8), fill_value)).models[1].p_value == p_value


def test_holm_correction_covers_all_pairwise_tests():
    # The raw p-values are 2/2^6 and 2/2^20 against the best, and 2/2^14 between the other two.
    _, second_model, third_model = compare_masks([1] * 20, [0] * 6 + [1] * 14, [0] * 20).models
    assert (second_model.adjusted_p_value, third_model.adjusted_p_value) == pytest.approx((2 / 2**6, 3 * 2 / 2**20))


@pytest.fixture
def ranking():
    results = [
        ModelResult("[/b]", np.array([[0, 1, 0, 0, 0]]), np.float32(1200), np.int64(3000), 1.5),
        ModelResult("esim", np.array([[0, 1, 1, 0, 0], [0, 1, 1, 1, 0]]), 50, 10, 0.5),
    ]
    return compare(results, [0, 1, 1, 1, -1])


def test_to_dict_excludes_unlabeled_pairs(ranking):
    serialized = json.loads(json.dumps(ranking.to_dict(), allow_nan=False))
    assert (serialized["best"], serialized["count"], serialized["unlabelled"]) == ("esim", 4, 1)
    assert serialized["models"][0]["accuracies"] == [0.75, 1]


def test_terminal_table_shows_metrics_and_escapes_markup(ranking, capsys):
    rich.print(ranking)
    text = " ".join(capsys.readouterr().out.split())
    assert "esim 87.5% ±17.7 50 10 0.5 best [/b] 50.0% 1,200 3,000 1.5 unclear" in text


def test_compare_rejects_incorrect_prediction_shape():
    with pytest.raises(DataError, match=r"'esim' must be integers of shape \(seeds, 3\)"):
        compare([ModelResult("esim", np.zeros((1, 2), int), 1, 1, 1)], [0, 1, 0])
