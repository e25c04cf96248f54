"""Settings for a model of a zoo entry that trains in seconds and requires no download."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from keras_nli import zoo
from keras_nli.data import BINARY_LABELS
from keras_nli.skipthoughts.model import SkipThoughts
from keras_nli.text.vocabulary import Vocabulary
from keras_nli.utils.types import Config
from keras_nli.zoo.families.cross_encoder import CheckpointEntry
from keras_nli.zoo.skipthought_entry import SkipThoughtEntry

WORDS = tuple(onset + vowel + coda for onset in "bdgp" for vowel in "aeiou" for coda in "nt")
WIDTH = 16


def create_tiny_settings(entry: zoo.Entry, directory: Path, batch_size: int) -> Config:
    """Return keyword arguments for `zoo.get`, and write the files that they refer to into `directory`."""
    vectors_path, defaults = _write_vectors(directory), entry.hyperparameters
    overrides = {"optimizer": "adam", "learning_rate": 0.01, "batch_size": batch_size}
    # A nonzero rate lets the checks detect dropout that remains active at inference.
    overrides["dropout"] = min(defaults.get("dropout", 0.0), 0.1)
    if hasattr(entry, "tiny_settings"):
        entry_settings = entry.tiny_settings(directory)
    elif isinstance(entry, CheckpointEntry):
        entry_settings = {"checkpoint": _write_untrained_bert(directory / "checkpoint"), "learning_rate": 3e-3}
    elif not isinstance(entry, SkipThoughtEntry):
        entry_settings, overrides["units"] = {"vectors": vectors_path}, WIDTH
    elif "encoder" in defaults:
        entry_settings = {"encoder": _create_random_skip_thoughts(), "vectors": vectors_path}
    else:
        # Cosine features separate the synthetic labels only if the words of one label are out-of-vocabulary.
        entry_settings = {"vectors": _write_vectors(directory, stride=2), "labels": BINARY_LABELS}
    return {"pretrained": False} | {name: overrides[name] for name in overrides if name in defaults} | entry_settings


def _write_vectors(directory: Path, stride: int = 1) -> Path:
    rows = np.random.default_rng(0).normal(scale=0.5, size=(len(WORDS), WIDTH))
    lines = [" ".join([word, *map("{:.3f}".format, row)]) for word, row in zip(WORDS, rows, strict=True)]
    (directory / "vectors.txt").write_text("\n".join(lines[::stride]))
    return directory / "vectors.txt"


def _write_untrained_bert(directory: Path) -> Path:
    """Write a checkpoint with a config and a vocabulary but no weights, for use with `pretrained=False`."""
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *WORDS]
    sizes = {"hidden_size": WIDTH, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = {"model_type": "bert", "hidden_act": "gelu", "max_position_embeddings": 512, "vocab_size": len(tokens)}
    directory.mkdir(exist_ok=True)
    (directory / "config.json").write_text(json.dumps(config | sizes))
    (directory / "vocab.txt").write_text("\n".join(tokens), encoding="utf-8")
    return directory


def _create_random_skip_thoughts() -> SkipThoughts:
    vocabulary = Vocabulary(WORDS, buckets=8)
    model = SkipThoughts(vocabulary, vocabulary.build_embedding_table(np.eye(len(WORDS)) * 2), {}, WIDTH, "combine")
    weights = {}
    for name, encoder in zip(model.halves, model.build_encoder(trained=False).halves, strict=True):
        weights[f"{name}/encoder"] = encoder.get_weights()
        weights[f"{name}/next"] = model.build_decoder(name, trained=False).get_weights()
    return replace(model, weights=weights)
