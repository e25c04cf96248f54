"""`adapt` keeps rare tokens, which may be confidential, out of the vocabulary."""

import zipfile
from collections import Counter

import pytest

from keras_nli import data, training
from keras_nli.model import new_words
from keras_nli.text import normalization

SECRET_TOKEN = "zqxkvwplmrtb"


@pytest.fixture(scope="module")
def tokenizer(create_tiny_model):
    return create_tiny_model("sum_of_words").tokenizer


@pytest.mark.parametrize(
    ("pairs", "is_rare"),
    [
        ([(f"{SECRET_TOKEN} {SECRET_TOKEN}", "a")], True),
        ([(f"code {SECRET_TOKEN}", f"it is {SECRET_TOKEN}")], True),
        ([(f"code {SECRET_TOKEN}", f"{SECRET_TOKEN} a"), (f"Code {SECRET_TOKEN}.", f"{SECRET_TOKEN} b")], True),
        ([("a", f"code {SECRET_TOKEN}"), ("b", f"code {SECRET_TOKEN}")], True),
        ([(f"code {SECRET_TOKEN}", "a"), ("b", f"it is {SECRET_TOKEN}")], False),
    ],
    ids=["one_sentence", "one_pair", "one_premise", "one_hypothesis", "two_contexts"],
)
def test_token_is_rare_unless_it_has_two_contexts(tokenizer, pairs, is_rare, monkeypatch):
    monkeypatch.setattr(new_words, "TOKENIZER_CHUNK_SIZE", 1)
    words, rare_words = new_words.find_new_words(tokenizer, data.as_pairs(pairs), 100, 2)
    assert SECRET_TOKEN in words and (SECRET_TOKEN in rare_words) == is_rare


def test_min_count_one_selects_all_unknown_tokens_by_frequency(tokenizer, sample):
    counts = Counter(
        token
        for text in [*sample.train.premise, *sample.train.hypothesis]
        for token in normalization.split_tokens(text)
    )
    expected = sorted(tokenizer.vocabulary.find_missing_words(counts), key=lambda word: (-counts[word], word))
    assert new_words.find_new_words(tokenizer, sample.train, 10_000, 1) == (expected, set())


def test_train_omits_a_rare_token_from_every_output_file(create_tiny_model, sample, tmp_path):
    pairs = sample.train.copy()
    pairs.loc[:2, "premise"] = f"Your reset code is {SECRET_TOKEN}."
    pairs.loc[[10, 20], "hypothesis"] = ["The zorblax is here.", "A zorblax left."]
    training.train(
        create_tiny_model("sum_of_words", epochs=1, optimizer="sgd"), pairs, tmp_path, validation=sample.validation
    )
    content = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    with zipfile.ZipFile(tmp_path / "model.keras") as archive:
        content += b"".join(map(archive.read, archive.namelist()))
    assert b"zorblax" in content and SECRET_TOKEN.encode() not in content
