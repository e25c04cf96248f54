import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_nli import data
from keras_nli.text.batching import Batches, TokenizedPairs
from keras_nli.text.tokenizer import Tokenizer
from keras_nli.text.vocabulary import Vocabulary

SENTENCE_LENGTHS = st.integers(0, 40) | st.sampled_from([300, 700])


@pytest.fixture(scope="module")
def tokenizer():
    return Tokenizer(Vocabulary(("p0",)))


def create_pairs(lengths):
    """Return pairs with these (premise, hypothesis) lengths. Each sentence repeats a unique token."""
    return data.as_pairs([(f"p{row} " * length[0], f"h{row} " * length[1]) for row, length in enumerate(lengths)])


def create_batches(tokenizer, lengths, batch_size, group_by_length=True):
    """Return batches whose only column is the row index."""
    rows = np.arange(len(lengths))
    return Batches(
        TokenizedPairs.from_dataframe(create_pairs(lengths), tokenizer), rows, [rows], batch_size, group_by_length
    )


def collect_rows(dataset):
    return [rows.tolist() for _, rows in dataset.as_numpy_iterator()]


@settings(max_examples=8)
@given(
    st.lists(st.tuples(SENTENCE_LENGTHS, SENTENCE_LENGTHS), min_size=1, max_size=30), st.integers(1, 8), st.booleans()
)
def test_epoch_contains_each_pair_once_with_padded_ids(tokenizer, lengths, batch_size, group_by_length):
    pairs, batches = create_pairs(lengths), create_batches(tokenizer, lengths, batch_size, group_by_length)
    elements = list(batches.to_dataset(seed=1).as_numpy_iterator())
    assert len(elements) == len(batches)
    assert sorted(row for _, rows in elements for row in rows) == list(range(len(lengths)))
    for sides, rows in elements:
        assert 1 <= len(rows) <= batch_size
        for padded_ids, texts in zip(sides, (pairs.premise, pairs.hypothesis), strict=True):
            expected = [tokenizer.vocabulary.encode(texts[row]) for row in rows]
            assert padded_ids.tolist() == [ids + [0] * (max(map(len, expected)) - len(ids)) for ids in expected]


def test_order_is_determined_by_seed_and_epoch(tokenizer):
    batches = create_batches(tokenizer, [(row % 30, 3) for row in range(60)], 4)
    batch_rows = collect_rows(batches.to_dataset(seed=1, epochs=2))
    first_epoch, second_epoch = batch_rows[: len(batches)], batch_rows[len(batches) :]
    assert sorted(map(sorted, first_epoch)) != sorted(map(sorted, second_epoch))
    assert collect_rows(batches.to_dataset(seed=1, first_epoch=1, initial_step=3)) == second_epoch[3:]
    assert collect_rows(batches.to_dataset(seed=2)) != first_epoch


def test_row_order_is_preserved_without_bucketing_or_seed(tokenizer):
    batches = create_batches(tokenizer, [(30, 1), (1, 1), (20, 1), (2, 1), (9, 1)], 2, group_by_length=False)
    assert collect_rows(batches.to_dataset()) == [[0, 1], [2, 3], [4]]


def test_bucketing_reduces_padding_without_sorting_by_hypothesis_length(tokenizer):
    generator = np.random.default_rng(0)
    lengths = np.stack([generator.integers(10, 60, 640), generator.integers(2, 10, 640)], axis=1)
    batch_rows = collect_rows(create_batches(tokenizer, lengths, 32).to_dataset(seed=0))
    assert sum(lengths[rows, 0].max() * len(rows) for rows in batch_rows) < 1.25 * lengths[:, 0].sum()
    # The hypothesis length correlates with the label, so its variance within a batch must match the overall variance.
    assert np.mean([lengths[rows, 1].std() for rows in batch_rows]) > 0.9 * lengths[:, 1].std()


@pytest.mark.parametrize("group_by_length", [True, False])
def test_long_pair_is_not_batched_with_short_pairs(tokenizer, group_by_length):
    batches = create_batches(tokenizer, [(10, 6)] * 150 + [(500, 500)] + [(10, 6)] * 150, 128, group_by_length)
    assert [150] in collect_rows(batches.to_dataset(seed=0))
