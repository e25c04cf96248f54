"""Each tokenizer type and `JoinPair`, against the `tokenizers` library."""

import json
import random

import numpy as np
import pytest
import tensorflow as tf

from keras_nli import InputError, zoo
from keras_nli.transformer.joining import JoinPair

FRAGMENTS = [
    *"aaae   --\n\t\r\0\x01\x85\xa0\u3000\u200b\u0301'sßİΣé猫한६🙂20½▁",
    "'ll",
    "ing",
    " the",
    "</s",
    "\U000f0001",
]
FRAGMENTS += ["|||URL|||", "[unused0]"]
EDGE_CASES = ["", "", "a" * 7, "a" * 100, "a" * 101, "x  \n y ", "-" * 9, "a" + " " * 11 + "b"]
parametrize_tokenizers = pytest.mark.parametrize(
    "checkpoint", ["bert", "roberta", "modernbert", "deberta", "xlm_roberta"], indirect=True
)


def load_tokenizer(directory, **settings):
    return zoo.get("cross_encoder", checkpoint=directory, pretrained=False, **settings).tokenizer


def encode_with_library(checkpoint, texts):
    return [encoding.ids[:64] for encoding in checkpoint.tokenizer.encode_batch(texts, add_special_tokens=False)]


@pytest.fixture(scope="module")
def random_texts():
    generator = random.Random(0)
    return EDGE_CASES + ["".join(generator.choices(FRAGMENTS, k=index % 15)) for index in range(1000)]


@parametrize_tokenizers
def test_graph_matches_library(checkpoint, encode_in_graph, random_texts):
    assert encode_in_graph(checkpoint.model.tokenizer, random_texts) == encode_with_library(checkpoint, random_texts)


@parametrize_tokenizers
def test_vocabulary_matches_library(checkpoint, encode_without_graph, random_texts):
    expected = encode_with_library(checkpoint, random_texts)
    assert encode_without_graph(checkpoint.model.tokenizer, random_texts) == expected


@pytest.mark.parametrize("checkpoint", ["bert", "roberta", "xlm_roberta"], indirect=True)
def test_graph_matches_library_on_basic_multilingual_plane(checkpoint, encode_in_graph):
    starts = [start for start in range(0, 0x10000, 8) if not 0xD800 <= start < 0xE000]
    texts = ["a".join(map(chr, range(start, start + 8))) for start in starts]
    assert encode_in_graph(checkpoint.model.tokenizer, texts) == encode_with_library(checkpoint, texts)


@parametrize_tokenizers
def test_graph_accepts_empty_batch(checkpoint, encode_in_graph):
    assert encode_in_graph(checkpoint.model.tokenizer, []) == []


@parametrize_tokenizers
def test_special_tokens_in_text_are_not_matched(checkpoint, encode_in_graph, encode_without_graph):
    join, texts = checkpoint.model.get_layer("join"), ["a </s></s> <s> b [SEP] [CLS]"]
    for encode_texts in (encode_in_graph, encode_without_graph):
        (token_ids,) = encode_texts(checkpoint.model.tokenizer, texts)
        assert len(token_ids) > 7
        assert not {join.first, join.last} & set(token_ids)


@parametrize_tokenizers
def test_invalid_utf8_is_encoded_as_replacement_character(checkpoint, encode_in_graph):
    invalid_ids, expected = encode_in_graph(checkpoint.model.tokenizer, [b"the\xffend", "the\ufffdend".encode()])
    assert invalid_ids == expected


def test_bpe_long_word_chunks_match_vocabulary(roberta, encode_in_graph, encode_without_graph, tmp_path):
    tokenizer = load_tokenizer(roberta.save(tmp_path, max_position_embeddings=2002), max_tokens=2000)
    texts = ["the" * 700 + " end"]
    assert encode_in_graph(tokenizer, texts) == encode_without_graph(tokenizer, texts)


@pytest.mark.parametrize(("name", "equivalent_text"), [("bert", "[UNK] end"), ("roberta", " The end")])
def test_vocabulary_files_and_options_are_read(get_checkpoint, encode_in_graph, tmp_path, name, equivalent_text):
    checkpoint = get_checkpoint(name)
    (checkpoint.save(tmp_path) / "tokenizer.json").unlink()
    checkpoint.tokenizer.model.save(str(tmp_path))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": False, "add_prefix_space": True}))
    model = zoo.get("cross_encoder", checkpoint=tmp_path)
    assert encode_in_graph(model.tokenizer, ["The end"]) == encode_with_library(checkpoint, [equivalent_text])
    assert model.get_layer("join").between == checkpoint.model.get_layer("join").between


@pytest.mark.parametrize(
    ("name", "file_name", "lowercase", "id_offset"),
    [
        ("deberta", "spm.model", False, 0),
        ("deberta", "spm.model", True, 0),
        ("xlm_roberta", "sentencepiece.bpe.model", False, 1),
    ],
)
def test_sentencepiece_file_matches_sentencepiece(
    get_checkpoint, train_sentencepiece, encode_without_graph, sample, tmp_path, name, file_name, lowercase, id_offset
):
    import sentencepiece

    content = train_sentencepiece(deberta_special_tokens=name == "deberta")
    (get_checkpoint(name).save(tmp_path, vocab_size=402) / "tokenizer.json").unlink()
    (tmp_path / file_name).write_bytes(content)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": lowercase}))
    processor = sentencepiece.SentencePieceProcessor(model_proto=content)
    texts = [*sample.train.premise[:40], "  The ﬁrst\tman ２ "]
    expected = [
        [token_id + id_offset for token_id in processor.encode(text.lower() if lowercase else text)] for text in texts
    ]
    assert encode_without_graph(load_tokenizer(tmp_path), texts) == [token_ids[:64] for token_ids in expected]


@pytest.mark.parametrize(
    ("name", "old_text", "new_text", "message"),
    [
        ("deberta", '"byte_fallback": false', '"byte_fallback": true', "byte_fallback"),
        ("deberta", '"always"', '"never"', "pre_tokenizer"),
        ("deberta", '"[MASK]"', '"covid19"', "added tokens.*covid19"),
        ("deberta", '"normalizer": null', '"normalizer": {"type": "NFKD"}', "normalizer"),
        ("roberta", '"use_regex": true', '"use_regex": false', "use_regex"),
        ("modernbert", '"type_id": 0', '"type_id": 1', "segment ids"),
    ],
)
def test_get_rejects_unsupported_tokenizer(get_checkpoint, tmp_path, name, old_text, new_text, message):
    path = get_checkpoint(name).save(tmp_path) / "tokenizer.json"
    path.write_text(path.read_text(encoding="utf-8").replace(old_text, new_text), encoding="utf-8")
    with pytest.raises(InputError, match=message):
        load_tokenizer(tmp_path)


@pytest.mark.parametrize("max_tokens", [6, 7, 12, 13, 24])
def test_join_pair_matches_library_truncation(transformer_extra, max_tokens):
    import tokenizers

    library = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(index): index for index in range(40)}, "0"))
    library.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    library.post_processor = tokenizers.processors.BertProcessing(("39", 39), ("38", 38))
    library.enable_truncation(max_tokens)
    pairs = [(range(premise_length), range(20, end)) for premise_length in range(13) for end in range(20, 33)]
    sides = [
        tf.ragged.constant([[1, *(token_id + 1 for token_id in sentence)] for sentence in side]).to_tensor()
        for side in zip(*pairs, strict=True)
    ]
    token_ids, segment_ids, mask = map(np.array, JoinPair(38, [39], 39, max_tokens)(*sides))
    for row, pair in enumerate(pairs):
        expected = library.encode(*(" ".join(map(str, sentence)) for sentence in pair))
        assert token_ids[row, mask[row]].tolist() == expected.ids
        assert segment_ids[row, mask[row]].tolist() == expected.type_ids
