"""Downloaded checkpoints, against the logits that transformers recorded and the `tokenizers` library."""

import json
import random
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

from keras_nli import data, zoo
from keras_nli.transformer.checkpoint import Checkpoint

pytestmark = pytest.mark.slow

RECORDING = json.loads((Path(__file__).parent / "recorded/published.json").read_bytes())
DEVELOPMENT_SETS = ["multinli", "ocnli"]


@pytest.fixture(scope="module", params=RECORDING["checkpoints"])
def record(request, transformer_extra):
    record = RECORDING["checkpoints"][request.param]
    checkpoint = Checkpoint.resolve(request.param, include_weights=True, revision=record["revision"])
    return record | {"checkpoint": checkpoint}


@pytest.fixture(scope="module")
def model(record, draw_weights):
    """A checkpoint without a classifier gets the random head that transformers was given."""
    model = zoo.get("cross_encoder", checkpoint=record["checkpoint"].directory, labels=record["labels"])
    family, head_tensors = record["checkpoint"].family, draw_weights(record["head_shapes"])
    assert model.fitted == (not head_tensors)
    head_weights = [weight for weight in model.weights if family.get_tensor_name(weight) in head_tensors]
    family.assign_weights(head_weights, head_tensors.__getitem__)
    return model


@pytest.fixture(scope="module")
def encode_with_library(record):
    import tokenizers

    directory = record["checkpoint"].directory
    if (directory / "tokenizer.json").is_file():
        tokenizer = tokenizers.Tokenizer.from_file(str(directory / "tokenizer.json"))
    else:
        tokenizer = tokenizers.BertWordPieceTokenizer(str(directory / "vocab.txt"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(512)
    return lambda texts: [encoding.ids for encoding in tokenizer.encode_batch(texts, add_special_tokens=False)]


@pytest.mark.filterwarnings("ignore::keras_nli.DataWarning")  # one pair is not in English
def test_predict_matches_transformers(record, model):
    probabilities = model.predict(list(map(tuple, RECORDING["pairs"])))
    difference = np.abs(probabilities - softmax(record["logits"], axis=1)).max()
    print(f"{record['checkpoint'].name}: maximum probability difference {difference:.1e}")
    assert difference < 1e-4


def test_token_ids_match_library_on_random_unicode(model, encode_in_graph, encode_with_library):
    # The characters of Unicode 3.2 have the same properties in Python, RE2, `regex` and `tokenizers`.
    characters = [chr(code) for code in range(0x10000) if unicodedata.ucd_3_2_0.category(chr(code)) not in ("Cn", "Cs")]
    frequent_characters, generator = "aeinst AT.'0   \n\t\u0301\u200d\xa0▁😀", random.Random(0)
    alphabets = [characters, frequent_characters]
    texts = ["".join(generator.choice(generator.choice(alphabets)) for _ in range(index % 20)) for index in range(5000)]
    assert encode_in_graph(model.tokenizer, texts) == encode_with_library(texts)


@pytest.mark.parametrize("corpus_name", DEVELOPMENT_SETS)
def test_token_ids_match_library_on_corpus(model, corpora_directory, encode_in_graph, encode_with_library, corpus_name):
    corpus = data.resolve(str(corpora_directory / corpus_name))
    pairs = corpus.train if corpus.validation is None else corpus.validation
    texts = sorted({*pairs.premise, *pairs.hypothesis})
    assert encode_in_graph(model.tokenizer, texts) == encode_with_library(texts)
