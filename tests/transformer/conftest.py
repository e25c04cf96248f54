"""Tiny checkpoints in the format of `transformers`, with the outputs that `recorded/record_checkpoints.py` recorded."""

import functools
import io
import json
import runpy
from pathlib import Path

import pytest
import tensorflow as tf
from scipy.special import softmax

from keras_nli import zoo
from keras_nli.transformer.tokenization.sentencepiece_model import convert_sentencepiece_model

RECORDED_DIRECTORY = Path(__file__).parent / "recorded"
RECORDING = json.loads((RECORDED_DIRECTORY / "tiny.json").read_bytes())
FAMILY_NAMES = ["bert", "roberta", "xlm_roberta", "distilbert", "deberta", "modernbert", "bart"]


class TinyCheckpoint:
    """`probabilities` are those of transformers for the `pairs` fixture, in the zoo's label order."""

    def __init__(self, name, directory, draw_weights):
        import tokenizers

        record = RECORDING["checkpoints"][name]
        self.config, self.weights = record["config"], draw_weights(record["shapes"])
        self.probabilities = softmax(record["logits"], axis=1)[:, [1, 2, 0]]
        self.tokenizer = tokenizers.Tokenizer.from_str(json.dumps(RECORDING["tokenizers"][record["tokenizer"]]))
        self.directory = self.save(directory)

    def save(self, directory, weights=None, **config):
        """Write a copy with other `weights` or `config` values, and return `directory`."""
        from safetensors.numpy import save_file

        directory.mkdir(exist_ok=True)
        (directory / "config.json").write_text(json.dumps(self.config | config))
        save_file(weights or self.weights, directory / "model.safetensors")
        self.tokenizer.save(str(directory / "tokenizer.json"))
        return directory

    def create_model(self, **settings):
        return zoo.get("cross_encoder", checkpoint=self.directory, **settings)

    @functools.cached_property
    def model(self):
        """The model with default settings. Tests share it, and must not modify it."""
        return self.create_model()


@pytest.fixture(scope="session")
def draw_weights():
    return runpy.run_path(str(RECORDED_DIRECTORY / "record_checkpoints.py"))["draw_weights"]


@pytest.fixture(scope="session")
def get_checkpoint(transformer_extra, tmp_path_factory, draw_weights):
    return functools.cache(lambda name: TinyCheckpoint(name, tmp_path_factory.mktemp(name), draw_weights))


@pytest.fixture(params=FAMILY_NAMES)
def checkpoint(request, get_checkpoint):
    """One checkpoint of each family. Indirect parametrization selects others by their name in tiny.json."""
    return get_checkpoint(request.param)


@pytest.fixture(scope="session")
def roberta(get_checkpoint):
    return get_checkpoint("roberta")


@pytest.fixture(scope="session")
def pairs():
    return list(map(tuple, RECORDING["pairs"]))


@pytest.fixture(scope="session")
def predict_eagerly():
    """A function that returns the result of `model.predict` without the cost of tracing a graph."""

    def predict_pairs(model, pairs):
        sides = [[model.vocabulary.encode(text) for text in side] for side in zip(*pairs, strict=True)]
        return model([tf.ragged.constant(side).to_tensor() for side in sides]).numpy()

    return predict_pairs


@pytest.fixture(scope="session")
def encode_in_graph():
    """A function from a `SubwordTokenizer` and texts to the checkpoint's token ids, computed by TensorFlow."""

    def encode_texts(tokenizer, texts):
        token_ids, lengths = tokenizer.encode(tf.constant(texts, tf.string))
        return [row[1:] for row in tf.RaggedTensor.from_row_lengths(token_ids - 1, lengths).to_list()]

    return encode_texts


@pytest.fixture(scope="session")
def encode_without_graph():
    """The equivalent of `encode_in_graph` that ONNX models use."""
    return lambda tokenizer, texts: [
        [token_id - 1 for token_id in tokenizer.vocabulary.encode(text)[1:]] for text in texts
    ]


@pytest.fixture(scope="session")
def train_sentencepiece(sample):
    """A function that returns the content of a SentencePiece model file with the default normalization rules."""
    sentencepiece = pytest.importorskip("sentencepiece")

    @functools.cache
    def train_model(deberta_special_tokens):
        file, options = io.BytesIO(), {"vocab_size": 400, "num_threads": 1, "minloglevel": 2}
        if deberta_special_tokens:
            options |= {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3}
            options |= {"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sample.train.premise), model_writer=file, **options
        )
        return file.getvalue()

    return train_model


@pytest.fixture(scope="session")
def unigram_definition(train_sentencepiece, tmp_path_factory):
    path = tmp_path_factory.mktemp("sentencepiece") / "spm.model"
    path.write_bytes(train_sentencepiece(deberta_special_tokens=True))
    return convert_sentencepiece_model(path, lowercase=False)
