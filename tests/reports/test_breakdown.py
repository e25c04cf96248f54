import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

from keras_nli import ConfigurationError, DataError, reports
from keras_nli.reports.breakdown import Breakdown


def create_predictions(pair_count, seed=0):
    generator = np.random.default_rng(seed)
    return generator.integers(-1, 2, pair_count), generator.dirichlet([1, 1], pair_count)


@pytest.mark.parametrize("seed", range(3))
def test_group_scores_match_pandas_and_scipy(seed):
    gold, probabilities = create_predictions(300, seed)
    genres = pd.Series(np.random.default_rng(seed + 10).choice(["chat", "email", "phone"], 300), index=[7] * 300)
    expected = pd.Series(probabilities.argmax(axis=1) == gold)[gold >= 0].groupby(genres.to_numpy()[gold >= 0])
    table = reports.score_groups(gold, probabilities, genres).set_index("group")
    assert table["count"].is_monotonic_decreasing and len(table) == 3
    for genre, is_correct in expected:
        interval = stats.binomtest(int(is_correct.sum()), len(is_correct)).proportion_ci(method="wilson")
        assert table.loc[genre].tolist() == pytest.approx([len(is_correct), is_correct.mean(), *interval])


def get_group_counts(values, **options):
    table = reports.score_groups([0] * len(values), [[1, 0]] * len(values), values, **options)
    return list(zip(table["group"], table["count"], strict=True))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["10", "9", "10", "", None], [("9", 1), ("10", 2), ("(blank)", 2)]),
        ([2.0, np.nan, 1.5], [("1.5", 1), ("2", 1), ("(blank)", 1)]),
        ([True, False, False], [("False", 2), ("True", 1)]),
        ([["a"], ["a"], 3], [('["a"]', 2), ("3", 1)]),
        (pd.Categorical(["b", None]), [("b", 1), ("(blank)", 1)]),
        ([None, " "], [("(blank)", 2)]),
        (["x" * 5000], [("x" * 79 + "…", 1)]),
    ],
)
def test_values_of_any_type_form_groups(values, expected):
    assert get_group_counts(values) == expected


def test_infrequent_values_share_one_row():
    groups = get_group_counts([f"user {number}" for number in range(5000)] + ["user 4999"])
    assert (len(groups), groups[0], groups[-1]) == (21, ("user 4999", 2), ("(4,980 other values)", 4980))


def test_many_numbers_are_divided_into_deciles():
    expected = [(f"{start} to {start + 99}", 100) for start in range(0, 1000, 100)]
    assert get_group_counts(np.random.default_rng(0).permutation(1000)) == expected


def test_frequent_number_is_not_split_between_ranges():
    assert get_group_counts([0] * 950 + list(range(1, 51))) == [("0", 950), ("1 to 50", 50)]


@pytest.mark.parametrize("values", [["secret", "other secret"], list(range(7000, 7100))], ids=["text", "ranges"])
def test_include_text_false_numbers_groups(values):
    names = [name for name, _ in get_group_counts(values, include_text=False)]
    assert names == [f"Group {number + 1}" for number in range(len(names))]


def test_values_of_incorrect_length_are_rejected():
    with pytest.raises(DataError, match=r"each of 2 pairs\. Received: 1"):
        reports.score_groups([0, 0], [[1, 0]] * 2, ["a"])


@pytest.mark.parametrize(
    ("labels", "positive_label", "positive_index"),
    [
        (["no", "yes"], None, 1),
        (["no", "yes"], "NO", 0),
        (["Entailment", "not_entailment"], None, 0),
        (["not_entailment", "entailment"], None, 1),
        (["entailment", "not_entailment"], "not_entailment", 1),
    ],
)
def test_threshold_scores_match_scikit_learn(labels, positive_label, positive_index):
    gold, probabilities = create_predictions(300)
    table = reports.score_thresholds(gold, probabilities, labels, positive_label, [0.2, 0.5, 0.9])
    assert set(table["positive_label"]) == {labels[positive_index]}
    is_gold = gold[gold >= 0] == positive_index
    for row in table.itertuples(index=False):
        is_predicted = probabilities[gold >= 0, positive_index] >= row.threshold
        precisions, recalls, f1_scores, _ = metrics.precision_recall_fscore_support(is_gold, is_predicted)
        accuracies = (
            metrics.accuracy_score(is_gold, is_predicted),
            metrics.balanced_accuracy_score(is_gold, is_predicted),
        )
        expected = is_predicted.mean(), *accuracies, precisions[1], recalls[1], f1_scores[1], precisions[0], recalls[0]
        assert row[2:] == pytest.approx(expected)


def test_undefined_precision_is_null_in_json():
    options = {"include_thresholds": True, "include_text": True}
    breakdown = Breakdown.from_arrays([0, 1], [[0.6, 0.4], [0.3, 0.7]], ["no", "yes"], None, **options)
    rows = json.loads(json.dumps(breakdown.to_dict(), allow_nan=False))["thresholds"]
    assert (rows[0]["negative_precision"], rows[-1]["precision"], rows[-1]["recall"]) == (None, None, 0)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ([[[1, 0, 0]], ["a", "b", "c"]], DataError, "two labels"),
        ([[[1, 0]], ["a", "b"], "c"], ConfigurationError, "positive_label 'c'"),
        ([[[1, 0]], ["a", "b"], None, [50]], ConfigurationError, "between 0 and 1"),
    ],
)
def test_invalid_threshold_arguments_are_rejected(arguments, error, message):
    with pytest.raises(error, match=message):
        reports.score_thresholds([0], *arguments)
