import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_nli import ConfigurationError, DataError, DataWarning, InputError, data
from keras_nli.data import BINARY_LABELS, NLI_LABELS


def make_pairs(*labels):
    return pd.DataFrame({"premise": "a", "hypothesis": "b", "label": list(labels)})


@pytest.mark.parametrize(
    ("variants", "key"),
    [
        ([" ENTAILMENT ", "entails", "Entailment.", "ｅｎｔａｉｌｍｅｎｔ", "entailment\x00"], "entailment"),
        (["Not Entailment", "non-entailment", "not_entailment"], "not_entailment"),
        ([1, 1.0, "1.0", "+1", np.int64(1), np.float32(1), b"1"], "1"),
        (["Not\xa0 Sure"], "not sure"),
        (["YES"], "yes"),
        (["-"], "-"),
    ],
)
def test_label_key_normalizes_variants(variants, key):
    assert {data.label_key(variant) for variant in variants} == {key}


@given(st.text())
def test_label_key_is_idempotent(name):
    assert data.label_key(data.label_key(name)) == data.label_key(name)


@pytest.mark.parametrize("names", ["yes,no", ["yes"], ["Yes", "yes "], ["a", ""], 3])
def test_check_labels_rejects_invalid_names(names):
    with pytest.raises(ConfigurationError):
        data.check_labels(names)


@given(st.permutations(NLI_LABELS), st.lists(st.sampled_from([*NLI_LABELS, None]), min_size=1))
def test_encode_labels_matches_by_name(order, labels):
    codes = data.encode_labels(make_pairs(*labels), [name.upper() for name in order])
    assert [order[code] if code >= 0 else None for code in codes] == labels


def test_encode_labels_folds_three_way_labels():
    assert list(data.encode_labels(make_pairs(*NLI_LABELS), BINARY_LABELS[::-1])) == [1, 0, 0]


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        (make_pairs("neutral", "neutral", "nuetral")[1:], "row 3: the label 'nuetral'"),
        (make_pairs(0, 1), "label_names=.*--label-names 0="),
        (make_pairs("x").drop(columns="label"), "--label-column"),
    ],
)
def test_encode_labels_rejects_unknown_label(pairs, message):
    with pytest.raises(DataError, match=message):
        data.encode_labels(pairs, NLI_LABELS)


@pytest.mark.parametrize(
    ("model_labels", "data_labels", "expected"),
    [
        (NLI_LABELS, ["neutral", "entails"], NLI_LABELS),
        (NLI_LABELS, ["not_entailment", "entailment"], BINARY_LABELS),
        (BINARY_LABELS, NLI_LABELS, BINARY_LABELS),
        (NLI_LABELS, ["Yes", "no", None], ("no", "yes")),
        (("1", "0"), [0, 1], ("1", "0")),
        (None, [10, -3, 2], ("-3", "2", "10")),
        (None, NLI_LABELS[::-1], NLI_LABELS),
    ],
)
def test_choose_labels_returns_expected_labels(model_labels, data_labels, expected):
    assert data.choose_labels(model_labels, make_pairs(*data_labels)) == expected


@pytest.mark.parametrize(
    ("model_labels", "data_labels", "message"),
    [
        (NLI_LABELS, ["entailment", "nuetral"], "row 2.*nuetral.*--labels"),
        (None, [*NLI_LABELS, "nuetral"], "row 4.*nuetral.*--labels"),
        (NLI_LABELS, [0, 1], "--label-names.*--labels 0,1"),
        (NLI_LABELS, ["yes"], "at least two"),
        (NLI_LABELS, [None], "No pair has a gold label"),
    ],
)
def test_choose_labels_rejects_ambiguous_labels(model_labels, data_labels, message):
    with pytest.raises(InputError, match=message):
        data.choose_labels(model_labels, make_pairs(*data_labels))


def test_fold_sums_probabilities_for_two_way_data():
    probabilities, order = np.array([[0.5, 0.2, 0.3]]), ("contradiction", "entailment", "neutral")
    folded, labels = data.fold(probabilities, order, make_pairs("not_entailment"))
    assert labels == BINARY_LABELS
    np.testing.assert_allclose(folded, [[0.2, 0.8]])


def test_fold_returns_input_for_three_way_data():
    probabilities, order = np.array([[0.5, 0.2, 0.3]]), ("contradiction", "entailment", "neutral")
    unfolded, labels = data.fold(probabilities, order, make_pairs("neutral"))
    assert unfolded is probabilities and labels == order


@pytest.mark.parametrize(
    ("classes", "placeholder"),
    [([0, 1, 2], -1), ([1, 2, 3], -1), ([0, 1], -100), (["no", "yes"], -1), (["no", "yes"], "NA"), ([0, 1], "-")],
)
def test_placeholder_for_unlabeled_pairs_is_not_a_class(classes, placeholder):
    with pytest.raises(DataError, match=rf"row {len(classes) + 1}: .* may mark unlabeled pairs.*label_names"):
        data.choose_labels(None, make_pairs(*classes, placeholder))


@pytest.mark.parametrize("labels", [("-2", "-1", "0", "1", "2"), ("-1", "1"), ("0", "+", "-")])
def test_signed_scale_keeps_all_classes(labels):
    assert data.choose_labels(None, make_pairs(*labels)) == labels


def test_minus_one_with_two_integer_classes_warns():
    with pytest.warns(DataWarning, match="may mark unlabeled pairs"):
        assert data.choose_labels(None, make_pairs(0, 1, -1)) == ("-1", "0", "1")


@pytest.mark.parametrize(
    ("labels", "target_labels", "expected"),
    [
        (["Neutral", "entails"], NLI_LABELS, [1, 0]),
        (NLI_LABELS, ["Non-Entailment", "entailment"], [1, 0, 0]),
        (BINARY_LABELS, NLI_LABELS, None),
        (NLI_LABELS, [*BINARY_LABELS, "other"], None),
        (["yes", "maybe"], ["yes", "no"], None),
    ],
)
def test_map_label_indices_returns_indices_or_none(labels, target_labels, expected):
    assert data.map_label_indices(labels, target_labels) == expected
