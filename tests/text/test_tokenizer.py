import sys
import unicodedata

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_nli import ConfigurationError
from keras_nli.text import normalization
from keras_nli.text.tokenizer import Tokenizer
from keras_nli.text.vocabulary import START_ID, Vocabulary

WORDS = ("the", "The", "n't", "'s", "do", ".", "3.5", "猫", "cafe\u0301")
# Random Unicode rarely triggers the rules for clitics and numbers, so half of the fragments target them.
FRAGMENTS = ["n't", "N'T", "’s", "'ll", "do", "The", "3", ".", ",", "5", "_", "`", "\\0", "\0", "\1", "\n", "\xa0", " "]
FRAGMENTS += ["猫", "が", "\u3099", "é", "ß", "İ", "ﬁ", "…", "\u200b", "😀", "½"]
TEXTS = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=4), max_size=12).map("".join)


@pytest.fixture(scope="module", params=[{}, {"keep_case": True, "max_tokens": 5, "truncate": True}], ids=str)
def tokenizer(request):
    return Tokenizer(Vocabulary(WORDS, **request.param))


def encode_batch(tokenizer, batch):
    ids, lengths = tokenizer.encode(tf.constant(batch, tf.string))
    return [row.tolist() for row in np.split(ids.numpy(), np.cumsum(lengths))[:-1]]


@settings(max_examples=100)
@given(st.lists(TEXTS, max_size=4))
def test_tensorflow_ids_match_python_ids(tokenizer, batch):
    assert encode_batch(tokenizer, batch) == [tokenizer.vocabulary.encode(text) for text in batch]


@pytest.mark.slow
def test_tensorflow_ids_match_python_ids_for_every_code_point(tokenizer):
    characters = map(chr, range(sys.maxunicode + 1))
    batch = [f"a{character}'s" for character in characters if unicodedata.category(character) != "Cs"]
    results = zip(batch, encode_batch(tokenizer, batch), strict=True)
    assert [text for text, ids in results if ids != tokenizer.vocabulary.encode(text)] == []


@pytest.mark.parametrize(
    ("text", "expected_tokens"),
    [
        ("Don't pay 1,200.50, it's Bob's.", "do n't pay 1,200.50 , it 's bob 's ."),
        ("well-known (really)", "well - known ( really )"),
        ("猫在GPU上。", "猫 在 gpu 上 。"),
        ("Привет, мир", "привет , мир"),
        ("ok😀", "ok 😀"),
    ],
)
def test_split_separates_words_clitics_numbers_punctuation_and_han_characters(text, expected_tokens):
    assert normalization.split_tokens(text) == expected_tokens.split()


@pytest.mark.parametrize(
    ("text", "equivalent_text"),
    [
        ("“He didn’t,” ‘she’ said", "\"he didn't,\" 'she' said"),
        ("a\xa0b\u202fc\td\r\ne", "a b c d e"),
        ("STRASSE ÉTÉ", "straße e\u0301te\u0301"),
        ("\ufeffsoft\xadware ＡＢ１ ﬁn – x…", "software ab1 fin - x..."),
    ],
)
def test_split_normalizes_quotes_whitespace_case_and_composition(text, equivalent_text):
    assert normalization.split_tokens(text) == normalization.split_tokens(equivalent_text)


def test_keep_case_preserves_case():
    assert normalization.split_tokens("The US École", keep_case=True) == ["The", "US", "E\u0301cole"]


@given(TEXTS, st.booleans())
def test_tokens_never_contain_vocabulary_separator(text, keep_case):
    assert all(token and " " not in token for token in normalization.split_tokens(text, keep_case))


def test_blank_sentence_encodes_to_start_id(tokenizer):
    assert encode_batch(tokenizer, ["", " \t", "\u200b"]) == [[START_ID]] * 3


def test_unknown_word_id_is_deterministic():
    vocabulary = Vocabulary(WORDS)
    _, first_id, other_id, repeated_id = vocabulary.encode("Zorblax Quenneville zorblax")
    assert first_id == repeated_id != other_id


def test_hashing_distributes_unknown_words_over_buckets():
    vocabulary = Vocabulary(WORDS)
    ids = {vocabulary.hash_to_bucket(f"name{index}") for index in range(4096)}
    assert min(ids) > START_ID and max(ids) < vocabulary.first_word_id
    assert len(ids) > 2300  # a random assignment fills 4096 × (1 − 1/e) = 2589


def test_encode_truncates_only_with_truncate_flag():
    assert len(Vocabulary(WORDS, max_tokens=3).encode("a b c d e")) == 6
    assert Vocabulary(WORDS, max_tokens=3, truncate=True).encode("a b c d e") == Vocabulary(WORDS).encode("a b c")


def test_invalid_utf8_does_not_affect_other_rows(tokenizer):
    assert encode_batch(tokenizer, [b"caf\xe9 \xff the", b"do ."])[1] == tokenizer.vocabulary.encode("do .")


def test_count_returns_token_frequencies(tokenizer):
    assert tokenizer.count_tokens(["don't do", "", "do"]) == {"do": 3, "n't": 1}


@pytest.mark.parametrize("words", [WORDS, ()])
def test_vocabulary_config_round_trip(words):
    vocabulary = Vocabulary(words, keep_case=True, max_tokens=7, truncate=True)
    assert Vocabulary.from_config(vocabulary.get_config()) == vocabulary


@pytest.mark.parametrize("limits", [{"max_tokens": 0}, {"max_tokens": 2.5}, {"max_tokens": True}, {"truncate": "yes"}])
def test_vocabulary_rejects_invalid_limits(limits):
    with pytest.raises(ConfigurationError, match=next(iter(limits))):
        Vocabulary(WORDS, **limits)
