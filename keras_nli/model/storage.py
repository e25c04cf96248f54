"""Writing a model or its weights to files, and loading weights after validating their fingerprint."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py

from keras_nli.export.saved_model import write_saved_model
from keras_nli.model import graph_edits, keras_compat
from keras_nli.model.fingerprint import Fingerprint, VariableStore, hash_vocabulary
from keras_nli.model.forking import reject_forked_process
from keras_nli.model.trainer import PairTrainer
from keras_nli.utils.atomic import atomic_write
from keras_nli.utils.errors import ConfigurationError, StorageError, make_unknown_name_error
from keras_nli.utils.optional_imports import import_optional
from keras_nli.utils.types import PathLike

logger = logging.getLogger(__name__)


class StorableModel(PairTrainer):
    """The file methods of `NLIModel`."""

    # The hash of the embedding table, if recreating the model would reproduce the table.
    _source_table_hash: bytes | None = None
    # The trainable words in the order of release 0.1.0, whose `adapt` added rare words too. They may be confidential,
    # so this is never saved. None if they equal the model's own.
    _unfiltered_words: graph_edits.WordList | None = None

    def save(self, filepath: PathLike, overwrite: bool = True, **kwargs: Any) -> None:
        """Write a self-contained `.keras` file atomically.

        Args:
            filepath: the output path, which must end in `.keras`.
            overwrite: whether to replace an existing file.
            **kwargs: passed to `keras.Model.save`.

        Raises:
            StorageError: if `filepath` has another suffix, is a directory, or exists and `overwrite` is False.

        Example:
            >>> import keras_nli
            >>> keras_nli.zoo.get("sum_of_words").save("model.keras")
        """
        reject_forked_process()
        path = Path(filepath).expanduser()
        if kwargs.get("zipped") is False:
            raise ConfigurationError("zipped=False is not supported, because keras_nli.load opens only archives.")
        if path.suffix != ".keras":
            raise StorageError(f"`filepath` must end in .keras; for a SavedModel, call `export`. Received: {path}")
        if path.is_dir() or (not overwrite and path.exists()):
            raise StorageError(f"{path} already exists.")
        if not self.compiled:
            self.recompile()  # `keras_nli.load` returns a compiled model
        with atomic_write(path) as temporary_path:
            super().save(temporary_path, **kwargs)

    def export(
        self,
        filepath: PathLike,
        format: str | None = None,
        quantize: bool = False,
        *,
        verbose: bool | None = None,
        input_signature: None = None,
        **kwargs: Any,
    ) -> None:
        """Write a SavedModel, which takes raw text and runs without this package, or a file for `keras_nli.onnx.load`.

        Args:
            filepath: the output directory or, for ONNX, the output file.
            format: "saved_model" or "onnx". Defaults to "onnx" if `filepath` ends in `.onnx`.
            quantize: whether to store and multiply the large weights as 8-bit integers. Requires ONNX.
            verbose: whether to print the format and the path.
            input_signature: must be None, because the signature is fixed. Keras's other keywords are rejected too.

        Raises:
            NotFittedError: if the head is untrained.
            ConfigurationError: if an argument is not supported.
            MissingDependencyError: for ONNX, if the onnx extra is not installed.

        Example:
            >>> from keras_nli import zoo
            >>> zoo.get("sum_of_words").export("saved_model")
        """
        self._check_fitted()
        if unsupported_names := ["input_signature"] * (input_signature is not None) + list(kwargs):
            raise ConfigurationError(
                f"`export` does not support {', '.join(unsupported_names)}. The inputs are always premise and "
                "hypothesis. For another signature, call this model inside a keras.Model and export that model."
            )
        format = format or ("onnx" if Path(filepath).suffix == ".onnx" else "saved_model")
        if format == "onnx":
            import_optional("keras_nli.export.onnx_file", "onnx")
            from keras_nli.export.onnx_file import write_onnx

            write_onnx(filepath, self.tokenizer, self.network, self.labels, quantize, self.trained_scripts)
        elif format not in ("saved_model", "tf_saved_model"):
            raise make_unknown_name_error("export format", format, ["saved_model", "onnx"])
        elif quantize:
            raise ConfigurationError(
                f'Only ONNX can be quantized: `quantize=True` requires format="onnx" (--format onnx). '
                f"Received: format={format!r}."
            )
        else:
            write_saved_model(filepath, self.tokenizer, self.network, self.labels)
        if verbose:
            print(f"Saved artifact at '{filepath}' (format: {format}; labels: {', '.join(self.labels)}).")

    def record_table_source(self) -> None:
        """Record that recreating the model reproduces the current embedding table, so `save_weights` can omit it."""
        embedding = graph_edits.get_embedding(self.network)
        self._source_table_hash = embedding.compute_table_hash() if embedding else None

    def _is_table_reproducible(self) -> bool:
        embedding = graph_edits.get_embedding(self.network)
        return embedding is not None and embedding.compute_table_hash() == self._source_table_hash

    def save_weights(self, filepath: PathLike, *args: Any, **kwargs: Any) -> None:
        """Save the weights as Keras does, but store only the hash of an embedding table that equals its source."""
        reject_forked_process()
        if embedding := graph_edits.get_embedding(self.network):
            embedding.save_hash_only = self._is_table_reproducible()
        try:
            super().save_weights(Path(filepath).expanduser(), *args, **kwargs)
        finally:
            if embedding:
                embedding.save_hash_only = False

    def load_weights(self, filepath: PathLike, skip_mismatch: bool = False, **kwargs: Any) -> None:
        """Load weights as Keras does, after verifying their vocabulary and labels.

        If the file also has vectors for the rare words that `adapt` omitted, as those of release 0.1.0 do, these words
        are first added to the vocabulary.

        Args:
            filepath: a `.weights.h5` or `.keras` file.
            skip_mismatch: whether to accept other labels, and skip the layers whose shapes differ.
            **kwargs: passed to `keras.Model.load_weights`.

        Raises:
            StorageError: if the file has another vocabulary or other labels. The model is then unchanged.
        """
        reject_forked_process()
        path = Path(filepath).expanduser()
        stored, expected = Fingerprint.from_file(path), self._get_fingerprint()
        unfiltered_words = self._find_unfiltered_words(path, stored)
        if stored and not unfiltered_words:
            stored.check_vocabulary(expected, str(path))
        if stored and not skip_mismatch:
            stored.check_labels(expected, str(path))
        if unfiltered_words:
            logger.warning("%s includes rare words that `adapt` omitted. Adding them to the vocabulary.", path)
            had_built_optimizer = self.compiled and self.optimizer.built
            self._set_trainable_words(unfiltered_words)
            self._unfiltered_words = None
            if had_built_optimizer:
                self.build_optimizer()
        super().load_weights(path, skip_mismatch=skip_mismatch, **kwargs)

    def _find_unfiltered_words(self, path: Path, fingerprint: Fingerprint | None) -> Sequence[str]:
        """Return `_unfiltered_words` if they are the trainable words of the file at `path`, or else an empty tuple."""
        embedding = graph_edits.get_embedding(self.network)
        if self._unfiltered_words is None or embedding is None:
            return ()
        words = self._unfiltered_words.words
        if fingerprint is None:
            is_match = _count_embedding_rows(path, embedding.size) == embedding.size + len(words)
        else:
            vocabulary = graph_edits.extend_vocabulary(self.network, self.tokenizer.vocabulary, (), words)
            is_match = fingerprint.vocabulary_hash == hash_vocabulary(vocabulary.get_config())
        return words if is_match else ()

    def _set_trainable_words(self, words: Sequence[str]) -> None:
        """Replace the words that have trainable vectors."""
        raise NotImplementedError

    def save_own_variables(self, store: VariableStore) -> None:
        super().save_own_variables(store)
        self._get_fingerprint().write_to_store(store)

    def load_own_variables(self, store: VariableStore) -> None:
        # Keras calls this method, and not `load_weights`, on a model that is a layer of another.
        if stored := Fingerprint.from_store(store):
            expected = self._get_fingerprint()
            stored.check_vocabulary(expected, "The weights file")
            stored.check_labels(expected, "The weights file")
        super().load_own_variables({key: store[key] for key in set(store.keys()) if key.isdigit()})

    def _get_fingerprint(self) -> Fingerprint:
        return Fingerprint.from_model(self.tokenizer.get_config(), graph_edits.get_head(self.network), self.labels)


def _count_embedding_rows(path: Path, table_size: int) -> int | None:
    """Return the number of token vectors in an HDF5 weights file. A table stored as a hash counts as `table_size`."""
    if not h5py.is_hdf5(path):
        return None
    with h5py.File(path, "r") as file:
        variables = file.get(f"{keras_compat.NETWORK_PATH}/layers/word_embedding/vars", {})
        return sum(table_size if name == "table_hash" else len(variable) for name, variable in variables.items())
