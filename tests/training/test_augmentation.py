from random import Random

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neighbors import NearestNeighbors

from keras_nli.text import embedding_table
from keras_nli.text.vocabulary import Vocabulary
from keras_nli.training.distillation.augmentation import HeldOutPremises, PairAugmenter, edits, neighbors
from keras_nli.training.distillation.augmentation.pairs import STRATEGY_WEIGHTS

COLUMNS = ["premise", "hypothesis"]
WORD_LISTS = st.lists(st.sampled_from([*sorted(edits.FUNCTION_WORDS), "Dog", "runs", "7", "not", "red"]), max_size=12)


@pytest.fixture(scope="module")
def embeddings():
    return embedding_table.load_embedding_table(Vocabulary(()))


@pytest.fixture(scope="module")
def augmenter(sample, embeddings):
    return PairAugmenter(sample.train, *embeddings)


@pytest.fixture(scope="module")
def augmented_pairs(augmenter):
    return augmenter.generate_pairs(500, seed=1)


def test_pairs_depend_only_on_seed(augmenter, augmented_pairs):
    assert augmented_pairs.equals(augmenter.generate_pairs(500, seed=1))
    assert not augmented_pairs.equals(augmenter.generate_pairs(500, seed=2))


def test_every_strategy_generates_pairs(augmented_pairs):
    assert set(augmented_pairs["strategy"]) == set(STRATEGY_WEIGHTS)


def test_pairs_are_distinct(augmented_pairs):
    assert len(augmented_pairs) > 450 and not augmented_pairs.duplicated(COLUMNS).any()


def test_swap_sides_reverses_source_pairs(augmenter, sample):
    def normalize_text(text):
        return "".join(filter(str.isalpha, text.lower())).replace("an", "a")

    source_pairs = sample.train[COLUMNS].map(normalize_text)
    swapped_pairs = augmenter.generate_pairs(50, strategy_weights={"swap_sides": 1})[COLUMNS[::-1]].map(normalize_text)
    assert set(map(tuple, swapped_pairs.to_numpy())) <= set(map(tuple, source_pairs.to_numpy()))


@pytest.mark.parametrize("pair", [("", " "), ("?", "..."), ("他在家里。", "他不在家。"), ("one", "9" * 5000)])
def test_augmenter_accepts_degenerate_text(pair, embeddings):
    pairs = PairAugmenter(pd.DataFrame([pair], columns=COLUMNS), *embeddings).generate_pairs(200)
    assert len(pairs) and not pairs.isna().to_numpy().any()


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("The door isn't open.", {"The door is open."}),
        ("Nobody came.", {"Somebody came."}),
        ("The door is open.", {"The door is not open.", "The door isn't open."}),
    ],
)
def test_toggle_negation_removes_or_adds_negation(sentence, expected):
    words = edits.split_words(sentence)
    assert {edits.join_words(edits.toggle_negation(words, Random(seed))) for seed in range(20)} == expected


@given(WORD_LISTS, st.integers())
def test_delete_words_returns_subsequence(words, seed):
    remaining_words = iter(words)
    assert all(word in remaining_words for word in edits.delete_words(words, Random(seed)))


@given(WORD_LISTS, st.integers())
def test_edits_do_not_mutate_input(words, seed):
    original_words, generator = list(words), Random(seed)
    for apply_edit in (edits.delete_words, edits.toggle_negation, edits.reorder_words):
        apply_edit(words, generator)
    edits.insert_words(words, words, generator)
    edits.replace_word(words, {"dog": ["cat"]}, generator)
    assert words == original_words


def test_neighbor_graph_matches_scikit_learn():
    vectors = neighbors.normalize_rows(np.random.default_rng(0).standard_normal((700, 6)))
    expected = NearestNeighbors(n_neighbors=5, metric="cosine").fit(vectors).kneighbors(vectors, return_distance=False)
    np.testing.assert_array_equal(neighbors.build_neighbor_graph(vectors, 5), expected)


def test_partitioned_neighbor_graph_preserves_clusters(monkeypatch):
    monkeypatch.setattr(neighbors, "LEAF_SIZE", 100)
    generator, cluster_ids = np.random.default_rng(0), np.arange(800) % 8
    vectors = generator.standard_normal((8, 6))[cluster_ids] + 0.001 * generator.standard_normal((800, 6))
    neighbor_indices = neighbors.build_neighbor_graph(neighbors.normalize_rows(vectors), 5)
    assert (cluster_ids[neighbor_indices] == cluster_ids[:, None]).all()


def test_find_overlap_matches_normalized_premise_on_either_side():
    pairs = [("A MAN  sleeps", "x"), ("x", "a man sleeps!"), ("A man sleeps late.", "A man.")]
    is_held_out = HeldOutPremises(["A man sleeps."]).find_overlap(pd.DataFrame(pairs, columns=COLUMNS))
    assert is_held_out.tolist() == [True, True, False]
