import numpy as np
import pandas as pd
import pytest

from keras_nli import DataError, DataWarning, data

ROWS = [["é", "1", "entailment"], ["", "d", "neutral"]]
TEXTS, LABELS = [tuple(row[:2]) for row in ROWS], ["Entails", "neutral"]


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (ROWS, None),
        (np.array(TEXTS), np.array(LABELS)[:, None]),
        ([("é".encode(), 1), (b"", "d")], pd.Series(LABELS, index=[9, 3], dtype="category")),
        ({"sentence1": ["é", ""], "sentence2": np.array(["1", "d"]), "gold_label": LABELS}, None),
        ([dict(zip(["premise", "hypothesis", "label"], row, strict=True)) for row in ROWS], None),
        (pd.DataFrame(ROWS, columns=["Sentence A", "Sentence B", "Label"], index=["x", "x"]).assign(id=1), None),
        (pd.DataFrame(TEXTS), LABELS),
        (pd.DataFrame(ROWS, columns=["premise", "hypothesis", "label"], index=[7, 3]).to_dict(), None),
        (list(pd.DataFrame(TEXTS, columns=["premise", "hypothesis"]).itertuples()), LABELS),
        (
            pd.DataFrame(TEXTS, columns=["premise", "hypothesis"]).assign(relation="a", target="b"),
            LABELS,
        ),
    ],
)
def test_input_types_return_same_pairs(x, y):
    pairs = data.as_pairs(x, y)
    assert list(pairs.columns) == ["premise", "hypothesis", "label"]
    assert pairs.to_numpy().tolist() == ROWS


def test_input_frame_is_not_modified():
    frame = pd.DataFrame({"premise": ["a"], "hypothesis": ["b"], "label": ["Neutral"]})
    pairs = data.as_pairs(frame, ["x"])
    pairs.loc[0, "premise"] = "changed"
    assert frame.to_numpy().tolist() == [["a", "b", "Neutral"]]


def test_empty_list_returns_empty_frame():
    assert data.as_pairs([]).shape == (0, 2)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (("a", "b"), None, "one pair"),
        ("A man plays guitar. " * 30, None, "no file"),
        ([("a", "b"), ("c", None)], None, "row 2: the hypothesis is missing"),
        (pd.DataFrame({"premise": ["a", "b", None], "hypothesis": "c"})[1:], None, "row 3: the premise is missing"),
        ([("a", "b"), ("c", "d", "x")], None, "row 2"),
        ([(["a"], "b")], None, "must be text"),
        ([(b"\xff", "b")], None, "UTF-8"),
        ({"premise": ["a"], "hypothesis": []}, None, "differ in length"),
        ({"premise": "a", "hypothesis": "b"}, None, "must be a list"),
        (TEXTS, ["x"], "2 pairs but 1 labels"),
        (TEXTS, "xy", "one label for each"),
        (TEXTS, np.eye(2), "one-hot"),
        (None, None, "Expected a DataFrame"),
    ],
)
def test_invalid_input_is_rejected(x, y, message):
    with pytest.raises(DataError, match=message):
        data.as_pairs(x, y)


PREMISES = ["A man plays guitar.", "The shop is shut.", "A girl reads."]
HYPOTHESES = ["Someone makes music.", "The shop is open.", "The book is a gift."]


@pytest.mark.parametrize(
    "columns",
    [
        [PREMISES, HYPOTHESES],
        (tuple(PREMISES), tuple(HYPOTHESES)),
        np.array([PREMISES, HYPOTHESES]),
        [["a b", "c d", "e f"], ["g h", "i j", "k l"]],
        [PREMISES, HYPOTHESES, [0, 1, 2]],
        [PREMISES[:2], HYPOTHESES[:2], ["entailment", "neutral"]],
        [PREMISES * 2, HYPOTHESES * 2],
    ],
)
def test_list_of_columns_is_rejected(columns):
    with pytest.raises(DataError, match=r"zip\(premises, hypotheses\)"):
        data.as_pairs(columns)


@pytest.mark.parametrize("sequence_factory", [list, np.array])
def test_two_lists_of_two_sentences_are_read_as_rows_with_warning(sequence_factory, caplog):
    with pytest.warns(DataWarning, match=r"not as \[premises, hypotheses\]"):
        pairs = data.as_pairs([sequence_factory(PREMISES[:2]), sequence_factory(HYPOTHESES[:2])])
    assert pairs.to_numpy().tolist() == [PREMISES[:2], HYPOTHESES[:2]]
    assert "[premises, hypotheses]" in caplog.text


def test_tuples_may_have_multiword_labels():
    rows = [("a", "b", "not enough info"), ("c", "d", "supports")]
    assert data.as_pairs(rows).label.tolist() == ["not enough info", "supports"]


@pytest.mark.parametrize("first_values", [[1, 2, 3], ["neutral"] * 3])
def test_rows_that_start_with_id_or_label_are_rejected(first_values):
    with pytest.raises(DataError, match="start with an id or a label"):
        data.as_pairs(list(zip(first_values, PREMISES, HYPOTHESES, strict=True)))


def test_header_in_first_row_warns():
    with pytest.warns(DataWarning, match="looks like a header"):
        assert len(data.as_pairs([("premise", "hypothesis"), ("a", "b")])) == 2


def test_dicts_with_mixed_label_keys_are_rejected():
    records = [{"premise": "a", "hypothesis": "b", key: "neutral"} for key in ("gold_label", "label")]
    with pytest.raises(DataError, match="row 2: the label has the key 'label'"):
        data.as_pairs(records)


def test_frame_with_labels_divided_between_columns_is_rejected():
    records = [{"premise": "a", "hypothesis": "b", key: "neutral"} for key in ("gold_label", "label")]
    with pytest.raises(DataError, match="row 2: 'gold_label' is blank"):
        data.as_pairs(pd.DataFrame(records))
