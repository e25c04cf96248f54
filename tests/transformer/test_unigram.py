"""The Unigram graph against the `tokenizers` library."""

import json
import random
import unicodedata

import pytest
import tensorflow as tf

from keras_nli import ConfigurationError
from keras_nli.text.subwords import MAX_UNIGRAM_WORD_LENGTH, SubwordVocabulary
from keras_nli.transformer.tokenization.normalizer import Normalizer
from keras_nli.transformer.tokenizer import SubwordTokenizer

tokenizers = pytest.importorskip("tokenizers")

# Whitespace, controls, combining marks, compatibility forms and every class of the grapheme cluster rules.
ALPHABET = (
    "aeA 0.\r\n\t\0\x01\x85\xa0\u3000\u200b\u200d\u0301\u0323\u0308\u0653²™©😀\u0600\u0d4e\u0958\u0915\u094d\u093e"
    "\u1100\u1161\u11a8가각ｶﾞ▁\ufeff\ufffd\ufe0f🇩´¨ßΣİ猫\U000f0001"
)
EDGE_CASES = ["", " ", "\x01", "▁▁ a", "猫\U000f0001 \U000f0001\U000f0001a"]


def generate_texts(text_count):
    generator = random.Random(0)
    return ["".join(generator.choices(ALPHABET, k=generator.randrange(10))) for _ in range(text_count)]


def create_tokenizer(definition, max_tokens=512):
    return SubwordTokenizer(SubwordVocabulary(json.dumps(definition), 3, max_tokens, False))


def encode_with_library(definition, texts):
    return [encoding.ids for encoding in tokenizers.Tokenizer.from_str(json.dumps(definition)).encode_batch(texts)]


@pytest.fixture(scope="module")
def tokenizer(unigram_definition):
    return create_tokenizer(unigram_definition)


def test_token_ids_match_library_on_sample_and_random_clusters(unigram_definition, tokenizer, sample, encode_in_graph):
    texts = [*sample.test.premise, *sample.test.hypothesis, *EDGE_CASES, *generate_texts(3000)]
    assert encode_in_graph(tokenizer, texts) == encode_with_library(unigram_definition, texts)


@pytest.mark.parametrize("normalizer_type", ["converted", "NFC", "Lowercase"])
def test_normalizer_matches_library(unigram_definition, normalizer_type):
    whitespace = {"type": "Replace", "pattern": {"Regex": r"\s{2,}|[\n\r\t]"}, "content": " "}
    definition = {"type": "Sequence", "normalizers": [whitespace, {"type": normalizer_type}]}
    definition = unigram_definition["normalizer"] if normalizer_type == "converted" else definition
    library = tokenizers.Tokenizer.from_str(json.dumps(unigram_definition | {"normalizer": definition})).normalizer
    # Characters of Unicode 3.2, whose properties are the same in the tables of Python, `regex` and the library.
    characters = [
        character
        for character in map(chr, range(0x10000))
        if unicodedata.ucd_3_2_0.category(character) not in ("Cn", "Cs", "Co")
    ]
    texts = [f"{character}\u0301 ²{character}a\u0301" for character in characters] + generate_texts(10_000)
    normalize = Normalizer(definition)
    assert [text.decode() for text in normalize(tf.constant(texts)).numpy()] == list(map(library.normalize_str, texts))
    assert normalize(tf.constant([], tf.string)).shape == (0,)


@pytest.mark.parametrize("seed", range(3))
def test_viterbi_tie_breaking_matches_library(unigram_definition, encode_in_graph, seed):
    generator = random.Random(seed)
    # "b" is not a piece, so it is unknown unless it is part of a longer piece.
    pieces = ["▁", "a", "aa", "aaa", "ab", "ba", "▁a", "c", "cc", "ac", "ca", "bb"]
    scores = [generator.uniform(-9, -1) if seed else -len(piece) for piece in pieces]
    model = {"type": "Unigram", "unk_id": 0, "vocab": [("[UNK]", 0.0), *zip(pieces, scores, strict=True)]}
    definition = unigram_definition | {"model": model, "normalizer": None}
    texts = ["".join(generator.choices("aaaabcc ", k=generator.randrange(30))) for _ in range(2000)]
    assert encode_in_graph(create_tokenizer(definition), texts) == encode_with_library(definition, texts)


def test_special_tokens_in_text_are_not_matched(tokenizer, encode_in_graph, encode_without_graph):
    texts = ["the [SEP] [CLS][PAD] end"]
    assert encode_in_graph(tokenizer, texts) == encode_without_graph(tokenizer, texts)
    assert not {0, 1, 2} & set(encode_in_graph(tokenizer, texts)[0])


@pytest.mark.slow
def test_long_word_chunks_match_vocabulary(unigram_definition, encode_in_graph, encode_without_graph):
    tokenizer = create_tokenizer(unigram_definition, 20_000)
    texts = ["the" * (MAX_UNIGRAM_WORD_LENGTH // 3 + 50) + " end", "猫" * 40_000 + "the", "the " * 30_000]
    assert encode_in_graph(tokenizer, texts) == encode_without_graph(tokenizer, texts)


def test_tokenizer_rejects_unsupported_normalizer(unigram_definition):
    with pytest.raises(ConfigurationError, match=r"normalizer is not supported.*StripAccents"):
        create_tokenizer(unigram_definition | {"normalizer": {"type": "StripAccents"}})
