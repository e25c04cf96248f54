"""Tokenization, vocabularies, word vectors and batching. Only `tokenizer`, `strings` and `batching` use TensorFlow."""

from keras_nli.text.vectors import load_vectors

__all__ = ["load_vectors"]
