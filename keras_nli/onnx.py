"""Inference from an exported ONNX file, without TensorFlow or Keras. A list of pairs also requires no pandas."""

import json
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_nli.onnx_session import EXPECTED_FILE_HINT, OnnxSession
from keras_nli.predictor import Predictor, build_alignment
from keras_nli.reports import Alignment
from keras_nli.text.bucketing import batch_by_length
from keras_nli.text.ids import SIDES, AnyVocabulary, RowLocator, check_lengths, pad_sequences
from keras_nli.text.subwords import SubwordVocabulary
from keras_nli.text.vocabulary import Vocabulary
from keras_nli.utils import format_versions
from keras_nli.utils.errors import StorageError
from keras_nli.utils.optional_imports import import_optional
from keras_nli.utils.types import PathLike

if TYPE_CHECKING:
    import pandas as pd

    from keras_nli.onnx_session import InferenceSession

_METADATA_KEY = "keras_nli"
# A file stores one of these keys instead of a class name, so it cannot trigger an arbitrary import.
_VOCABULARY_CLASSES: dict[str, type[AnyVocabulary]] = {"words": Vocabulary, "subwords": SubwordVocabulary}
# Padded tokens per batch. The limit is lower for a transformer, whose layers are wider.
_BATCH_TOKEN_COUNTS = {"words": 2048, "subwords": 512}
_CHUNK_PAIR_COUNT = 16_384


def build_metadata(
    vocabulary: AnyVocabulary, labels: Sequence[str], trained_scripts: frozenset[str] | None = None
) -> dict[str, str]:
    """Return the ONNX metadata that `load` reads."""
    kind = next(key for key, cls in _VOCABULARY_CLASSES.items() if isinstance(vocabulary, cls))
    tokenizer = {"kind": kind, "config": vocabulary.get_config()}
    metadata = {"format_version": format_versions.ONNX, "labels": list(labels), "tokenizer": tokenizer}
    if trained_scripts is not None:
        metadata["trained_scripts"] = sorted(trained_scripts)
    return {_METADATA_KEY: json.dumps(metadata)}


def load(path: PathLike, threads: int | None = None) -> "OnnxModel":
    """Load a file written by `model.export(path, format="onnx")`.

    Args:
        path: the `.onnx` file.
        threads: the number of inference threads. Defaults to the number of CPUs in the process's affinity mask.

    Returns:
        A model with `labels`, `predict`, `classify` and `score`.

    Raises:
        StorageError: the file is missing, damaged, not exported by this package, or in a newer format version.
        ConfigurationError: `threads` is not a positive integer or None.
        MissingDependencyError: ONNX Runtime is not installed.

    Example:
        >>> import keras_nli
        >>> keras_nli.zoo.get("sum_of_words").export("model.onnx")
        >>> keras_nli.onnx.load("model.onnx", threads=1).predict([("A dog runs.", "An animal moves.")]).shape
        (1, 3)
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise StorageError(f"There is no ONNX file at {path}.")
    session = OnnxSession(path, path.read_bytes(), threads)
    try:
        metadata = json.loads(session.metadata[_METADATA_KEY])
        format_versions.check_version(str(path), metadata["format_version"], format_versions.ONNX)
        tokenizer, labels = metadata["tokenizer"], metadata["labels"]
        vocabulary = _VOCABULARY_CLASSES[tokenizer["kind"]].from_config(tokenizer["config"])
    except (KeyError, TypeError, json.JSONDecodeError) as error:
        raise StorageError(f"{path} has no valid tokenizer and labels in its metadata. {EXPECTED_FILE_HINT}") from error
    model = OnnxModel(path, session, vocabulary, labels, _BATCH_TOKEN_COUNTS[tokenizer["kind"]])
    if "trained_scripts" in metadata:
        model.trained_scripts = frozenset(metadata["trained_scripts"])
    return model


class OnnxModel(Predictor):
    """An exported model, as returned by `load`.

    Attributes:
        labels: the label names, in the order of the probabilities.
        session: the ONNX Runtime session.
        vocabulary: its `encode` converts a text to the token ids that `session` takes.
    """

    vocabulary: AnyVocabulary

    def __init__(
        self, path: Path, session: OnnxSession, vocabulary: AnyVocabulary, labels: Sequence[str], batch_token_count: int
    ) -> None:
        self.path, self._session, self.vocabulary, self.labels = path, session, vocabulary, tuple(labels)
        # A quantized graph runs one pair per batch, so that no other pair affects its activation scales.
        self._batch_token_count = 0 if session.is_quantized else batch_token_count

    @property
    def session(self) -> "InferenceSession":
        return self._session.runtime

    def predict(self, x: Any, verbose: int | str | None = None) -> np.ndarray:
        """Compute the probabilities of multiple pairs.

        Args:
            x: a list of pairs, a DataFrame, or a path.
            verbose: ignored; accepted for compatibility with Keras.

        Returns:
            A float32 array of shape (pairs, labels), in input order.

        Raises:
            DataError: `x` is malformed or contains a blank sentence.
            LimitError: a pair exceeds `max_tokens`.
        """
        return self._run_session(self._session, x)

    def predict_logits(self, x: Any) -> np.ndarray:
        return self._run_session(self._logits_session, x)

    @cached_property
    def _logits_session(self) -> OnnxSession:
        """A second session, without the final softmax, because an exported file has no output for the logits."""
        path, content, threads = self._session._arguments
        model = import_optional("onnx", "onnx").load_from_string(content)
        producers = {name: node for node in model.graph.node for name in node.output}
        node = producers["probabilities"]
        while node.op_type != "Softmax":
            node = producers[node.input[0]]
        node.op_type = "Identity"
        del node.attribute[:], model.metadata_props[:]  # the metadata has the checksum of the unmodified graph
        return OnnxSession(path, model.SerializeToString(), threads)

    def _run_session(self, session: OnnxSession, x: Any) -> np.ndarray:
        sides, locate_row = _extract_texts(x)
        self._check_texts(sides[0], sides[1], locate_row)
        scores = np.empty((len(sides[0]), len(self.labels)), np.float32)
        for start in range(0, len(scores), _CHUNK_PAIR_COUNT):
            ids, lengths = self._encode_sides(
                [side[start : start + _CHUNK_PAIR_COUNT] for side in sides], locate_row, start
            )
            batches = [rows.tolist() for rows in batch_by_length(lengths[0], lengths[1], self._batch_token_count)]
            feeds = [
                {name: pad_sequences([side[row] for row in rows]) for name, side in zip(SIDES, ids, strict=True)}
                for rows in batches
            ]
            outputs = session.run_batches("probabilities", feeds)
            scores[start:][list(chain(*batches))] = np.concatenate(outputs)
        return scores

    def token_counts(self, pairs: "pd.DataFrame") -> np.ndarray:
        return np.add(*self._encode_sides(*_extract_texts(pairs))[1]) - 2

    def _predict_with_alignment(self, premise: str, hypothesis: str) -> tuple[np.ndarray, Alignment | None]:
        ids, _ = self._encode_sides([[premise], [hypothesis]], _format_row_number)
        feed = {name: np.array(side, np.int32) for name, side in zip(SIDES, ids, strict=True)}
        output_names = [output.name for output in self.session.get_outputs()]
        outputs = dict(zip(output_names, self.session.run(output_names, feed), strict=True))
        if "alignment" not in outputs:
            return outputs["probabilities"][0], None
        tokens = [self.vocabulary.tokenize(text) for text in (premise, hypothesis)]
        return outputs["probabilities"][0], build_alignment(tokens, outputs["alignment"][0])

    def _encode_sides(
        self, sides: Sequence[list[str]], locate_row: RowLocator, first_row: int = 0
    ) -> tuple[list[list[list[int]]], list[np.ndarray]]:
        """Return the token ids and the lengths of each side, checked against the token limit."""
        ids_by_text = {text: self.vocabulary.encode(text) for text in dict.fromkeys(chain(*sides))}
        ids = [[ids_by_text[text] for text in side] for side in sides]
        lengths = [np.fromiter(map(len, side), int) for side in ids]
        check_lengths(self.vocabulary, lengths, lambda row: locate_row(first_row + row))
        return ids, lengths


def _extract_texts(x: Any) -> tuple[list[list[str]], RowLocator]:
    """Return the premises and the hypotheses of `x`, and a locator for error messages."""
    row_types = tuple if isinstance(x, list) and len(x) == 2 else tuple | list  # two lists may be two columns
    if isinstance(x, list) and all(
        isinstance(pair, row_types) and len(pair) == 2 and type(pair[0]) is type(pair[1]) is str for pair in x
    ):
        return [[pair[side] for pair in x] for side in (0, 1)], _format_row_number
    from keras_nli.data import as_pairs, locate  # imports pandas

    pairs = as_pairs(x)
    return [pairs[side].tolist() for side in SIDES], lambda index: locate(pairs, index)


def _format_row_number(index: int) -> str:
    return f"row {index + 1}"
