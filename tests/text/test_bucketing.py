import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_nli.text.bucketing import batch_by_length, plan_training_batches


@given(st.lists(st.tuples(st.integers(1, 90), st.integers(1, 90))), st.integers(0, 300), st.booleans())
def test_inference_batches_partition_rows_within_token_limit(length_pairs, max_tokens, is_paired):
    lengths = np.array(length_pairs, int).reshape(-1, 2)[:, : 1 + is_paired]
    batches = batch_by_length(*lengths.T, max_tokens=max_tokens)
    assert sorted(row for rows in batches for row in rows) == list(range(len(lengths)))
    assert all(len(rows) == 1 or len(rows) * lengths[rows].max(axis=0).sum() <= max_tokens for rows in batches)


def test_unpaired_rows_are_batched_by_descending_length():
    batches = batch_by_length(np.array([5, 20, 5, 10, 9, 5]), max_tokens=20)
    assert [rows.tolist() for rows in batches] == [[1], [3, 4], [0, 2, 5]]


def test_paired_batches_have_under_15_percent_padding_overhead():
    lengths = np.random.default_rng(0).integers(5, 60, (5000, 2))
    batches = batch_by_length(*lengths.T, max_tokens=2048)
    assert sum(len(rows) * lengths[rows].max(axis=0).sum() for rows in batches) < 1.15 * lengths.sum()
    assert len(batches) < 1.25 * lengths.sum() / 2048


@pytest.mark.parametrize(
    ("group_by_length", "expected_buckets"),
    [(True, [11, 11, 16, 23, 23, 28, 28, 28]), (False, [0, 0, 0, 23, 23, 28, 28, 28])],
)
def test_training_plan_matches_values_that_stored_runs_depend_on(group_by_length, expected_buckets):
    buckets, boundaries = plan_training_batches(np.array([2, 11, 30, 150, 160, 500, 500, 500]), 9, group_by_length)
    assert buckets.tolist() == expected_buckets
    assert boundaries == [0, 2, 3, 5, 8]
