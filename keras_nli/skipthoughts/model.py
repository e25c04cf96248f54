"""A pre-trained skip-thought model: its vocabulary and weights, the layers built from them, and its file format."""

import json
import logging
import os
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import keras
import numpy as np
from keras import ops

from keras_nli.layers import ConditionalDecoder, EndToken, SkipThoughtEncoder, WordEmbedding
from keras_nli.layers.base import Tensor
from keras_nli.layers.skip_thought import ENCODER_DIRECTIONS
from keras_nli.text import embedding_table, normalization
from keras_nli.text.vectors import VectorSource, read_vectors
from keras_nli.text.vocabulary import START_ID, Vocabulary
from keras_nli.utils import format_versions
from keras_nli.utils.atomic import atomic_write
from keras_nli.utils.errors import ConfigurationError, DataError, InputError, StorageError
from keras_nli.utils.package_data import WEIGHTS_DIRECTORY
from keras_nli.utils.types import PathLike

if TYPE_CHECKING:
    from keras_nli.model.features import TracedFunction
    from keras_nli.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

FILE_NAME = "skipthoughts.npz"
_CONFIG_FIELDS = ("units", "kind", "conditioning", "split_words", "eos")
_PACKAGED_COUNT_KEY, _PACKAGED_CHECKSUM_KEY = "shipped_words", "shipped_checksum"


@dataclass(frozen=True, eq=False, repr=False)
class SkipThoughts:
    """A sentence encoder. `pretrain`, `import_published` and `load` return one, and `encoder=` of an entry accepts one.

    Attributes:
        vocabulary: Maps tokens to ids.
        table: The embedding of each id. The start token's row is the embedding of `<eos>`.
        weights: Each GRU's arrays in Keras's order, under "uni/encoder", "uni/next" (the next-sentence decoder),
            "bi/encoder" and "bi/next".
        units, kind, split_words: The arguments of `SkipThoughtEncoder`.
        conditioning: The argument of `ConditionalDecoder`.
        eos: Whether the encoder's input ends with `<eos>`.
        packaged_word_count: The number of leading words that are from the packaged table. `save` omits them.

    Example:
        >>> from keras_nli import skipthoughts
        >>> skipthoughts.load().encode(["A man plays guitar.", "Someone makes music."]).shape
        (2, 256)
    """

    vocabulary: Vocabulary
    table: np.ndarray
    weights: Mapping[str, Sequence[np.ndarray]]
    units: int
    kind: str
    conditioning: str = "every_step"
    split_words: bool = False
    eos: bool = True
    packaged_word_count: int = 0

    def __repr__(self) -> str:
        return f"SkipThoughts(kind={self.kind!r}, width={self.width}, word_count={len(self.vocabulary.words)})"

    @property
    def halves(self) -> tuple[str, ...]:
        """The names of the encoders whose outputs are concatenated: "uni", "bi" or both."""
        return ENCODER_DIRECTIONS[self.kind]

    @property
    def width(self) -> int:
        """The dimension of a sentence vector."""
        return self.units * len(self.halves)

    @property
    def word_width(self) -> int:
        """The embedding dimension of one half."""
        return self.table.shape[1] // (len(self.halves) if self.split_words else 1)

    def select_first_half(self) -> Self:
        """Return a copy with only the first of `halves`."""
        return replace(self, kind=self.halves[0], table=self.table[:, : self.word_width], split_words=False)

    def build_encoder(self, trained: bool = True, **layer_arguments: Any) -> SkipThoughtEncoder:
        """Return a new encoder layer, with random weights if `trained` is false."""
        layer = SkipThoughtEncoder(self.units, self.kind, split_words=self.split_words, **layer_arguments)
        layer.build((None, None, self.table.shape[1]))
        if trained:
            layer.set_weights([array for half in self.halves for array in self.weights[f"{half}/encoder"]])
        return layer

    def build_decoder(self, half: str, trained: bool = True, **layer_arguments: Any) -> ConditionalDecoder:
        """Return a new next-sentence decoder layer for `half`, with random weights if `trained` is false."""
        if trained and f"{half}/next" not in self.weights:
            raise ConfigurationError(
                "The entry needs a pre-trained decoder, and `encoder` has none (`import_published` converts only "
                "encoders). Use a model from `pretrain`, an entry without a decoder, or skipthought_transfer with "
                'init="encoder".'
            )
        layer = ConditionalDecoder(self.units, conditioning=self.conditioning, **layer_arguments)
        layer.build((None, None, self.word_width), (None, self.units))
        if trained:
            layer.set_weights(self.weights[f"{half}/next"])
        return layer

    def get_encoder_mask(self, ids: Tensor) -> Tensor:
        """Return the encoder's mask for `ids`, an output of `EndToken`."""
        return ops.greater(ids, 0 if self.eos else START_ID)

    def encode(self, sentences: Iterable[str], normalize: bool = True) -> np.ndarray:
        """Compute sentence vectors.

        Args:
            sentences: The strings to encode.
            normalize: Whether to scale each half of a vector to unit L2 norm.

        Returns:
            A float32 array of shape (len(sentences), `width`), in input order.

        Raises:
            InputError: `sentences` is not a list of strings, or a sentence exceeds the token limit.
        """
        from keras_nli.model.features import compute_sentence_vectors

        texts = [] if isinstance(sentences, str) else list(sentences)
        if isinstance(sentences, str) or not all(isinstance(text, str) for text in texts):
            raise DataError(f"`sentences` must be a list of strings. Received: sentences={sentences!r:.60}.")
        return compute_sentence_vectors(self._encoder_functions[normalize], self._tokenizer, texts)

    @cached_property
    def _tokenizer(self) -> "Tokenizer":
        from keras_nli.text.tokenizer import Tokenizer

        return Tokenizer(self.vocabulary)

    @cached_property
    def _encoder_functions(self) -> "dict[bool, TracedFunction]":
        """The function from token ids to sentence vectors, for each value of `normalize`."""
        from keras_nli.model.features import TracedFunction

        inputs, embedding = keras.Input((None,), dtype="int32"), WordEmbedding(*self.table.shape)
        ids = EndToken()(inputs)
        embedded, mask = embedding(ids), self.get_encoder_mask(ids)
        embedding.vectors.assign(self.table)
        outputs = {
            normalize: self.build_encoder(normalize=normalize)(embedded, mask, ids=ids) for normalize in (False, True)
        }
        return {normalize: TracedFunction(keras.Function([inputs], output)) for normalize, output in outputs.items()}

    def expand(
        self,
        vectors: VectorSource,
        texts: Iterable[str] = (),
        frequent_word_count: int = embedding_table.GENERAL_WORD_COUNT,
    ) -> Self:
        """Add words, embedded by a least-squares affine map from `vectors` that is fitted on the shared words.

        Args:
            vectors: A word-vector file or a gensim `KeyedVectors`.
            texts: Their tokens are added if `vectors` contains them.
            frequent_word_count: The number of leading words of `vectors` to add.

        Returns:
            A model with the expanded vocabulary. Existing words keep their ids and embeddings.

        Raises:
            DataError: The number of shared words does not exceed the dimension of `vectors`.
        """
        vocabulary = self.vocabulary
        tokens = {token for text in texts for token in normalization.split_tokens(text, vocabulary.keep_case)}
        words, rows = read_vectors(
            vectors,
            required_words=tokens.union(vocabulary.words),
            frequent_word_count=frequent_word_count,
            normalize=vocabulary.normalize_token,
        )
        ids = np.array([vocabulary.word_ids.get(word, 0) for word in words], np.int64)
        is_shared, shared_count = ids > 0, np.count_nonzero(ids)
        if is_shared.all():
            return self
        if shared_count <= rows.shape[1]:
            raise DataError(
                f"`vectors` has {shared_count:,} words in common with the skip-thought model, and the linear map "
                f"requires more than its dimension, {rows.shape[1]}. Pass vectors with more words or fewer dimensions."
            )
        inputs = np.column_stack([rows[is_shared], np.ones(shared_count)])
        coefficients = np.linalg.lstsq(inputs, self.table[ids[is_shared]])[0].astype(np.float32)
        new_words = vocabulary.find_missing_words(words)
        logger.info("Expanded the vocabulary by %d words, with a map fitted on %d.", len(new_words), shared_count)
        return replace(
            self,
            vocabulary=replace(vocabulary, words=(*vocabulary.words, *new_words)),
            table=np.concatenate([self.table, rows[~is_shared] @ coefficients[:-1] + coefficients[-1]]),
        )

    def save(self, path: PathLike) -> None:
        """Write the model to `path`, which must end in `.npz`. The file contains no pickle."""
        if Path(path).suffix != ".npz":
            raise StorageError(f"`path` must end in .npz. Received: path={os.fspath(path)!r}.")
        first_saved_row = self.packaged_word_count and self.vocabulary.first_word_id + self.packaged_word_count
        config = {name: getattr(self, name) for name in _CONFIG_FIELDS} | {
            _PACKAGED_COUNT_KEY: self.packaged_word_count,
            "format_version": format_versions.SKIP_THOUGHTS,
            "vocabulary": replace(
                self.vocabulary, words=self.vocabulary.words[self.packaged_word_count :]
            ).get_config(),
            _PACKAGED_CHECKSUM_KEY: _compute_checksum(self.table[self.vocabulary.first_word_id : first_saved_row]),
            "weights": {name: len(arrays) for name, arrays in self.weights.items()},
        }
        weights: dict[str, Any] = {
            f"{name}/{index}": array for name, arrays in self.weights.items() for index, array in enumerate(arrays)
        }
        with atomic_write(path) as temporary_path:
            table = self.table[first_saved_row:]
            np.savez(temporary_path, config=np.bytes_(json.dumps(config)), table=table, **weights)


def load(source: PathLike | SkipThoughts | None = None) -> SkipThoughts:
    """Load a skip-thought model.

    Args:
        source: A file written by `SkipThoughts.save`, an output directory of `pretrain`, or None for the packaged
            model. A `SkipThoughts` is returned unchanged.

    Returns:
        The model.

    Raises:
        StorageError: The file is missing, damaged or incompatible with this release.
        ConfigurationError: `source` has another type.

    Example:
        >>> from keras_nli import skipthoughts
        >>> skipthoughts.load().save("encoder.npz")
        >>> skipthoughts.load("encoder.npz").kind
        'combine'
    """
    if isinstance(source, SkipThoughts):
        return source
    hint = "Expected an output directory of `keras-nli pretrain`, or a file written by `SkipThoughts.save`."
    if not isinstance(source, str | os.PathLike | None):
        raise ConfigurationError(f"{source!r} is not a skip-thought model. {hint}")
    path = WEIGHTS_DIRECTORY if source is None else Path(source).expanduser()
    if (path / "uni_skip.npz").is_file() and not (path / FILE_NAME).is_file():
        raise StorageError(f"{path} contains the published files. Convert them with `skipthoughts.import_published`.")
    path = path / FILE_NAME if path.is_dir() else path
    if not path.is_file():
        raise StorageError(f"There is no skip-thought model at {path}. {hint}")
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            config, table = json.loads(arrays["config"].item()), arrays["table"]
            format_versions.check_version(str(path), config["format_version"], format_versions.SKIP_THOUGHTS)
            weights = {
                name: [arrays[f"{name}/{index}"] for index in range(count)] for name, count in config["weights"].items()
            }
        vocabulary, packaged_count = Vocabulary.from_config(config["vocabulary"]), config[_PACKAGED_COUNT_KEY]
        settings = {name: config[name] for name in _CONFIG_FIELDS}
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
        raise StorageError(f"{path} is damaged, or is not a skip-thought model. {hint}") from error
    if packaged_count:
        packaged_vocabulary, packaged_table = embedding_table.load_embedding_table(vocabulary)
        if _compute_checksum(packaged_table[vocabulary.first_word_id :]) != config[_PACKAGED_CHECKSUM_KEY]:
            raise StorageError(f"{path} requires the embedding table of another release. Load it with that release.")
        vocabulary = replace(vocabulary, words=packaged_vocabulary.words + vocabulary.words)
        table = np.concatenate([packaged_table, table])
    return SkipThoughts(vocabulary, table, weights, packaged_word_count=packaged_count, **settings)


def _compute_checksum(rows: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(rows).data)
