import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_nli import DataWarning
from keras_nli.skipthoughts import corpus
from keras_nli.skipthoughts.corpus import TripleFile
from keras_nli.text import sentences
from keras_nli.text.vocabulary import Vocabulary


def generate_documents(sentence_counts):
    """Yield sentences of a start token and a sequence number. One number is skipped after each document."""
    numbers = itertools.count(2)
    for sentence_count in sentence_counts:
        yield from ([1, next(numbers)] for _ in range(sentence_count))
        next(numbers)
        yield None


def get_sentence_numbers(batches):
    return [tuple(row) for batch in batches for row in np.stack([ids[:, 1] for ids in batch], 1).tolist()]


@pytest.fixture
def triple_file(tmp_path, monkeypatch):
    """A file whose blocks fill several shuffle buffers."""
    monkeypatch.setattr(corpus, "BLOCKS_PER_BUFFER", 4)
    return TripleFile.write(tmp_path / "triples", generate_documents([100]), 10_000)


@settings(max_examples=25)
@given(st.lists(st.integers(0, 30), max_size=12), st.integers(0, 20_000))
def test_triples_respect_document_and_split_boundaries(tmp_path_factory, sentence_counts, token_count):
    sentence_counts, path = [*sentence_counts, 40], tmp_path_factory.mktemp("triples") / "triples"
    triple_file = TripleFile.write(path, generate_documents(sentence_counts), token_count)
    splits = triple_file.split_validation()
    training, validation = (get_sentence_numbers(split.iterate_batches(7, (0,))) for split in splits)
    assert all(first + 1 == middle == last - 1 for first, middle, last in training + validation)
    assert set(np.ravel(training)).isdisjoint(np.ravel(validation))
    assert len(set(training + validation)) == len(triple_file)
    # At most two triples are dropped at each end of a validation block, and two if the corpus ends at a block's start.
    dropped_count = sum(max(0, count - 2) for count in sentence_counts) - len(triple_file)
    assert 0 <= dropped_count <= 4 * len(splits[1].blocks) + 2


def test_count_batches_matches_iteration(triple_file):
    assert triple_file.count_batches(8, (1,)) == len(list(triple_file.iterate_batches(8, (1,))))


def test_batch_order_depends_on_seed(triple_file):
    first_order, second_order = (get_sentence_numbers(triple_file.iterate_batches(8, (seed,))) for seed in (1, 2))
    assert first_order != second_order


def test_initial_step_skips_leading_batches(triple_file):
    batches = list(triple_file.iterate_batches(8, (1,)))
    for step in range(len(batches) + 1):
        assert get_sentence_numbers(triple_file.iterate_batches(8, (1,), step)) == get_sentence_numbers(batches[step:])


def test_peak_memory_is_independent_of_corpus_size(tmp_path, monkeypatch):
    monkeypatch.setattr(corpus, "BLOCKS_PER_BUFFER", 4)

    def measure_peak_bytes(sentence_count):
        tracemalloc.start()
        try:
            triple_file = TripleFile.write(tmp_path / "triples", generate_documents([sentence_count]), 10**6)
            triple_count = sum(len(batch[0]) for batch in triple_file.iterate_batches(64, (0,)))
            assert triple_count == len(triple_file) > 0.9 * sentence_count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert measure_peak_bytes(10_000) < 2 * measure_peak_bytes(1000)


def test_encode_sentences_warns_about_truncation(tmp_path):
    (tmp_path / "corpus.txt").write_text("One two three. One two three four five six. Stop.")
    source, vocabulary = (
        sentences.open_text_source(tmp_path / "corpus.txt"),
        Vocabulary((), max_tokens=4, truncate=True),
    )
    with pytest.warns(DataWarning, match="Truncated 1 of 3 sentences to max_words=4 tokens, which drops 3 tokens"):
        token_ids = list(corpus.encode_sentences([source], vocabulary, "file"))
    assert token_ids == [*map(vocabulary.encode, ["One two three.", "One two three four", "Stop."]), None]
