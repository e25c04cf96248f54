import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_nli import ConfigurationError, DataWarning, InputError, data


def make_pairs(premises, labels):
    return pd.DataFrame({"premise": [str(premise) for premise in premises], "hypothesis": "h", "label": labels})


@pytest.mark.parametrize("pairs_per_premise", [1, 3, 10])
def test_split_is_stratified_and_grouped_by_premise(pairs_per_premise):
    rng = np.random.default_rng(0)
    pairs = make_pairs(rng.permutation(3000) // pairs_per_premise, ["a"] * 2400 + ["b"] * 540 + ["c"] * 60)
    train_indices, held_out_indices = data.split(pairs, 0.1)
    assert not set(pairs.premise[train_indices]) & set(pairs.premise[held_out_indices])
    assert pairs.label[held_out_indices].value_counts().to_dict() == pytest.approx({"a": 240, "b": 54, "c": 6}, rel=0.1)


def test_split_is_determined_by_seed():
    pairs = make_pairs(range(100), ["a", "b"] * 50)
    first_split, repeated_split, reseeded_split = (list(data.split(pairs, 0.2, seed)[1]) for seed in (1, 1, 2))
    assert first_split == repeated_split != reseeded_split


def test_small_table_holds_out_one_group():
    pairs = make_pairs(np.arange(12) // 3, list("abc") * 4)
    held_out_indices = data.split(pairs, 0.1)[1]
    assert len(held_out_indices) == 3 and pairs.premise[held_out_indices].nunique() == 1


@pytest.mark.parametrize("premises", [[0] * 100, [0, 1] * 50, [0] * 99 + [1]])
def test_too_few_premises_fall_back_to_pair_split_with_warning(premises):
    pairs = make_pairs(premises, ["a"] * 50 + ["b"] * 50)
    with pytest.warns(DataWarning, match="too few premises"):
        assert sorted(pairs.label[data.split(pairs, 0.1)[1]]) == ["a"] * 5 + ["b"] * 5


@pytest.mark.parametrize(
    "template", ["Its café sold {} cakes", "IT'S CAFÉ SOLD {} CAKES!", "“It’s  cafe\u0301\xa0sold {} cakes .”"]
)
def test_split_groups_premises_that_differ_by_case_spacing_or_punctuation(template):
    premises = [variant.format(index) for variant in ("It's café sold {} cakes.", template) for index in range(60)]
    held_out_indices = data.split(make_pairs(premises, ["a", "b"] * 60), 0.2)[1]
    assert len(held_out_indices) == 24 and len(set(held_out_indices % 60)) == 12


def test_split_without_premise_variants_matches_version_0_1_0():
    pairs = make_pairs([f"Premise {index // 2}." for index in range(60)], ["a", "b", "c"] * 20)
    assert data.split(pairs, 0.1)[1].tolist() == [10, 11, 30, 31, 56, 57]


def test_groups_replace_grouping_by_premise():
    pairs, document_ids = make_pairs(range(100), ["a", "b"] * 50), np.arange(100) // 10
    held_out_indices = data.split(pairs, 0.2, groups=document_ids)[1]
    assert len(held_out_indices) == 20 and len(set(document_ids[held_out_indices])) == 2


def test_split_rejects_groups_of_incorrect_length():
    with pytest.raises(ConfigurationError, match="`groups`"):
        data.split(make_pairs(range(9), "a"), 0.2, groups=[1, 2])


def test_find_overlap_ignores_case_spacing_and_punctuation_only():
    premises = ["a dog , running", "A dog ran.", "门开着", "门关着。", "Straße ２"]
    references = pd.Series(["A dog running.", "门开着。", "STRASSE 2"])
    assert data.find_overlap(premises, references).tolist() == [True, False, True, False, True]
    assert data.find_overlap(premises, []).tolist() == [False] * 5


@pytest.mark.filterwarnings("ignore:There are too few premises")
@given(
    st.lists(st.tuples(st.integers(0, 8), st.sampled_from(["a", "b", "c", None])), min_size=2, max_size=40),
    st.floats(0.01, 0.99),
)
def test_split_partitions_rows_and_keeps_all_labels_for_training(rows, fraction):
    pairs = make_pairs(*map(list, zip(*rows, strict=True)))
    train_indices, held_out_indices = data.split(pairs, fraction)
    assert (
        len(train_indices)
        and len(held_out_indices)
        and sorted([*train_indices, *held_out_indices]) == list(range(len(rows)))
    )
    if pairs.label.dropna().duplicated().any():
        assert set(pairs.label[train_indices].dropna()) == set(pairs.label.dropna())
        assert pairs.label[held_out_indices].notna().any()


@pytest.mark.parametrize(("row_count", "fraction"), [(1, 0.5), (9, 0), (9, 1), (9, float("nan"))])
def test_split_rejects_invalid_size_or_fraction(row_count, fraction):
    with pytest.raises(InputError):
        data.split(make_pairs(range(row_count), "a"), fraction)
