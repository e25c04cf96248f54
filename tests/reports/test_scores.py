import json

import numpy as np
import pytest
import rich
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics

from keras_nli.reports import score
from keras_nli.utils.errors import DataError


@given(st.lists(st.tuples(st.integers(-1, 3), st.integers(0, 3))).filter(lambda rows: any(row[0] >= 0 for row in rows)))
def test_scores_match_scikit_learn_and_scipy(rows):
    gold, predicted = np.array(rows).T
    result = json.loads(json.dumps(score(gold, np.eye(4)[predicted], "abcd").to_dict(), allow_nan=False))
    gold, predicted = gold[gold >= 0], predicted[gold >= 0]
    assert (result["count"], result["unlabelled"]) == (len(gold), len(rows) - len(gold))
    assert result["accuracy"] == metrics.accuracy_score(gold, predicted)
    assert result["macro_f1"] == pytest.approx(metrics.f1_score(gold, predicted, average="macro"))
    gold_indices = np.unique(gold)
    recall = metrics.recall_score(gold, predicted, labels=gold_indices, average=None)
    assert result["recall"] == pytest.approx(
        {"abcd"[index]: value for index, value in zip(gold_indices, recall, strict=True)}
    )
    assert result["balanced_accuracy"] == pytest.approx(recall.mean())
    assert result["majority"] == np.bincount(gold).max() / len(gold)
    assert result["confusion"] == metrics.confusion_matrix(gold, predicted, labels=range(4)).tolist()
    expected = metrics.precision_recall_fscore_support(gold, predicted, labels=range(4), zero_division=0)
    np.testing.assert_allclose([list(row.values()) for row in result["per_class"].values()], np.transpose(expected))
    interval = binomtest(int((gold == predicted).sum()), len(gold)).proportion_ci(method="wilson")
    assert result["interval"] == pytest.approx(list(interval))


def test_tables_show_metrics_and_escape_labels(capsys):
    scores = score([0, 0, 1, 1, -1], np.eye(2)[[0, 1, 1, 1, 0]], ["[/b]", "<u>"])
    rich.print(scores)
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[0].startswith("Accuracy 75.0%")
    assert {"1 more had no gold label.", "[/b] 100.0% 50.0% 66.7% 2", "<u> 0 2"} <= set(lines)
    assert "Accuracy 75.0%" in scores._repr_html_()
    assert "<u>" not in scores._repr_html_()


@pytest.mark.parametrize(
    ("gold", "probabilities", "message"),
    [
        ([-1, -1], np.eye(2), "No pair has a gold label"),
        ([], np.zeros((0, 2)), "No pair has a gold label"),
        (["a", "b"], np.eye(2), "one integer per pair"),
        ([0, 2], np.eye(2), "must have the shape"),
        ([0], np.eye(2), "must have the shape"),
        ([0, 1, 0], np.eye(3), "label for each column"),
        ([0, 1], np.full((2, 2), np.nan), "NaN"),
    ],
)
def test_score_rejects_invalid_input(gold, probabilities, message):
    with pytest.raises(DataError, match=message):
        score(gold, probabilities, ["a", "b"])


def test_str_contains_summary_and_confusion_matrix():
    lines = str(score([0, 1, 1], [[1, 0], [1, 0], [0, 1]], ["[b]same", "other"])).splitlines()
    assert lines[0].startswith("Accuracy 66.7%")
    assert [line.split() for line in lines[-2:]] == [["[b]same", "1", "0"], ["other", "1", "1"]]


@pytest.mark.parametrize(("majority_count", "imbalanced"), [(10, False), (14, False), (15, True), (190, True)])
def test_balanced_accuracy_is_shown_only_for_imbalanced_classes(majority_count, imbalanced):
    gold = [0] * majority_count + [1] * 10
    scores = score(gold, np.eye(3)[[0] * len(gold)], ["common", "rare", "absent"])
    assert scores.imbalanced == imbalanced
    for output in (str(scores), scores._repr_html_()):
        assert ("Balanced accuracy 50.0%" in output) == imbalanced
