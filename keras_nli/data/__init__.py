"""Reading, validation and splitting of pairs: DataFrames with the columns premise, hypothesis and optionally label."""

from keras_nli.data.corpora import CORPORA, load, resolve
from keras_nli.data.corpus import Corpus
from keras_nli.data.labels import (
    BINARY_LABELS,
    NLI_LABELS,
    check_labels,
    choose_labels,
    encode_labels,
    fold,
    label_key,
    labels_of,
    map_label_indices,
)
from keras_nli.data.origin import locate
from keras_nli.data.overlap import find_overlap, normalize_premise
from keras_nli.data.pairs import as_pairs
from keras_nli.data.reading import read, read_chunks
from keras_nli.data.splitting import split
from keras_nli.data.writing import write_chunks

__all__ = [
    "BINARY_LABELS",
    "CORPORA",
    "NLI_LABELS",
    "Corpus",
    "as_pairs",
    "check_labels",
    "choose_labels",
    "encode_labels",
    "find_overlap",
    "fold",
    "label_key",
    "labels_of",
    "load",
    "locate",
    "map_label_indices",
    "normalize_premise",
    "read",
    "read_chunks",
    "resolve",
    "split",
    "write_chunks",
]
