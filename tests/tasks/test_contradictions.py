import itertools

import numpy as np
import pytest

from keras_nli import ConfigurationError, LimitError, data, tasks
from keras_nli.tasks import neighbors


@pytest.fixture(scope="module")
def planted_statements():
    """600 statements of random words, followed by the negations of the first 20."""
    words = np.random.default_rng(0).integers(2000, size=(600, 6))
    statements = [" ".join(f"w{word}" for word in row) for row in words]
    return statements + [f"not {statement}" for statement in statements[:20]]


@pytest.mark.parametrize("top_k", [1, 40, 1000])
def test_ranking_equals_exhaustive_search_in_both_directions(create_rule_model, top_k):
    matrix = np.random.default_rng(0).random((25, 25), np.float32)
    model = create_rule_model(lambda *pair: [0, 1 - (score := matrix[tuple(map(int, pair))]), score])
    expected = sorted(
        (
            [first, second, np.sqrt(matrix[first, second] * matrix[second, first])]
            for first, second in itertools.combinations(range(25), 2)
        ),
        key=lambda row: -row[2],
    )
    results = tasks.find_contradictions(model, list(map(str, range(25))), top_k)
    np.testing.assert_allclose(results[["first_index", "second_index", "probability"]], expected[:top_k], rtol=1e-6)


def test_planted_contradictions_are_found_with_linear_pair_count(create_rule_model, planted_statements):
    model = create_rule_model()
    results = tasks.find_contradictions(model, planted_statements, top_k=20)
    assert sorted(zip(results["first_index"], results["second_index"], strict=True)) == [
        (index, 600 + index) for index in range(20)
    ]
    assert len(model.scored_pairs) < 2 * len(planted_statements)


def test_partitioned_index_retrieves_planted_pairs(planted_statements, monkeypatch):
    monkeypatch.setattr(neighbors, "MAX_LEAF_SIZE", 100)
    pairs = neighbors.find_similar_pairs(planted_statements, 20)
    assert sorted(pairs.tolist()) == [[index, 600 + index] for index in range(20)]


def test_index_retrieves_paraphrase_without_shared_words():
    texts = ["Physicians treat patients.", "Trains depart hourly.", "Bread needs yeast.", "Doctors ignore illness."]
    assert neighbors.find_similar_pairs(texts, 1).tolist() == [[0, 3]]


def test_duplicates_are_reported_once_under_first_index(create_rule_model):
    results = tasks.find_contradictions(create_rule_model(), ["It is red.", "It is red.", "It is not red."] * 500)
    assert results.to_numpy().tolist() == [[0, 2, "It is red.", "It is not red.", pytest.approx(0.9)]]


def test_string_is_split_into_sentences(create_rule_model):
    model = create_rule_model(labels=data.NLI_LABELS[::-1])
    results = tasks.find_contradictions(model, "Owls hunt. It is red. It is not red.", top_k=1)
    assert results[["first_index", "second"]].to_numpy().tolist() == [[1, "It is not red."]]


@pytest.mark.parametrize("statements", [[], ["It is red."]])
def test_fewer_than_two_statements_return_empty_table(create_rule_model, statements):
    results = tasks.find_contradictions(create_rule_model(), statements)
    assert results.empty
    assert list(results) == ["first_index", "second_index", "first", "second", "probability"]


def test_two_way_model_is_rejected(create_rule_model):
    with pytest.raises(ConfigurationError, match="'contradiction'"):
        tasks.find_contradictions(create_rule_model(labels=data.BINARY_LABELS), ["a", "b"])


@pytest.mark.parametrize("name", ["top_k", "candidate_count"])
def test_zero_count_is_rejected(create_rule_model, name):
    with pytest.raises(ConfigurationError, match=name):
        tasks.find_contradictions(create_rule_model(), ["a", "b"], **{name: 0})


def test_overlong_statement_is_rejected_with_its_index(create_rule_model):
    with pytest.raises(LimitError, match=r"`statements\[2\]`"):
        tasks.find_contradictions(create_rule_model(max_tokens=10, truncate=True), ["a", "b", "c " * 20])


def test_odds_decrease_beyond_500_most_similar_pairs(create_rule_model, planted_statements):
    model = create_rule_model(lambda *pair: [0, 0.5, 0.5])
    probabilities = tasks.find_contradictions(model, planted_statements[:100], top_k=1000)["probability"]
    assert probabilities[[0, 499, 999]].tolist() == pytest.approx([0.5, 0.5, 0.2])
