"""Pre-training of a skip-thought model on plain text: the implementation of `keras-nli pretrain`."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_nli.data.readers.source import Source
from keras_nli.layers.decoder import CONDITIONINGS
from keras_nli.layers.skip_thought import ENCODER_DIRECTIONS
from keras_nli.recipe import Recipe
from keras_nli.skipthoughts.context_model import RESERVED_CLASS_COUNT, ContextModel
from keras_nli.skipthoughts.corpus import TripleFile, count_tokens, encode_sentences, find_rare_tokens
from keras_nli.skipthoughts.model import FILE_NAME, SkipThoughts
from keras_nli.text import embedding_table, sentences
from keras_nli.text.vectors import VectorSource
from keras_nli.text.vocabulary import DEFAULT_MIN_COUNT, Vocabulary
from keras_nli.training import checkpoint, loop, migration, run_directory
from keras_nli.utils import console
from keras_nli.utils.atomic import write_json
from keras_nli.utils.errors import ConfigurationError, DataError, make_unknown_name_error
from keras_nli.utils.hashing import hash_arrays, hash_files
from keras_nli.utils.types import PathLike
from keras_nli.utils.validation import check_flag, check_number

logger = logging.getLogger(__name__)

_VERSION_1_IDENTITY = {"min_count": [None]}  # format version 1 has no `min_count` setting


@dataclass(frozen=True)
class Settings:
    """The hyperparameters of `pretrain`. The defaults are those of the packaged model.

    Args:
        units: The output dimension of each half of the encoder.
        kind: "uni", "bi", or "combine" for both.
        conditioning: Whether a decoder receives the sentence vector at "every_step" or as its "initial_state".
        words: The maximum number of softmax classes, including `<eos>` and one class for all other words.
        word_width: The dimension of randomly initialized, trainable embeddings. 0 selects frozen, pre-trained ones.
        keep_case: Whether tokens are case-sensitive. Requires `word_width` or the `vectors` of `pretrain`.
        max_words: Longer sentences are truncated to this number of tokens, with a `DataWarning`.
        documents: The boundary that no triple of sentences crosses: "file", "paragraph" or "line".
        epochs: The number of passes over the corpus.
        batch_size: The number of triples in a batch.
        learning_rate: Adam's learning rate, which decays linearly to 0 over the second half of the run.
        clipnorm: The limit of the gradient norm.
        min_count: A token without a pre-trained vector enters the vocabulary, which is saved as clear text, only if it
            occurs in this number of distinct sentences. Other tokens are hashed.

    Raises:
        ConfigurationError: A value has the wrong type or is out of range.

    Example:
        >>> from keras_nli import skipthoughts
        >>> skipthoughts.Settings(units=16).kind
        'combine'
    """

    units: int = 128
    kind: str = "combine"
    conditioning: str = "every_step"
    words: int = 4000
    word_width: int = 0
    keep_case: bool = False
    max_words: int = 40
    documents: str = "file"
    epochs: int = 3
    batch_size: int = 32
    learning_rate: float = 3e-3
    clipnorm: float = 5.0
    min_count: int = DEFAULT_MIN_COUNT

    def __post_init__(self) -> None:
        choices = {"kind": ENCODER_DIRECTIONS, "conditioning": CONDITIONINGS, "documents": sentences.DOCUMENT_MODES}
        for field in fields(self):
            value = getattr(self, field.name)
            if field.name in choices and value not in list(choices[field.name]):
                raise make_unknown_name_error(field.name, value, choices[field.name])
            if field.type is bool:
                check_flag(field.name, value)
            if field.type in (int, float) and (field.name, value) != ("word_width", 0):
                check_number(field.name, value, integer=field.type is int)
        if self.words <= RESERVED_CLASS_COUNT:
            raise ConfigurationError(f"`words` must be > {RESERVED_CLASS_COUNT}. Received: words={self.words}.")
        if self.kind != "uni" and self.units % 2:
            raise ConfigurationError(f"`units` must be even with kind={self.kind!r}. Received: units={self.units}.")


def pretrain(
    corpus: sentences.Paths,
    out: PathLike,
    *,
    vectors: VectorSource | None = None,
    encoding: str | None = None,
    seed: int = 0,
    resume: bool = False,
    **hyperparameters: Any,
) -> SkipThoughts:
    """Train an encoder by predicting the previous and the next sentence from each sentence's vector.

    Args:
        corpus: Plain-text files, or directories of `.txt` and `.txt.gz` files.
        out: The output directory, for `skipthoughts.npz`, `metrics.json` and the checkpoint.
        vectors: A word-vector file or a gensim `KeyedVectors` that replaces the packaged embedding table. With
            `word_width`, the embeddings are trained instead, and `vectors` expands the vocabulary afterward.
        encoding: The text files' encoding. By default it is detected.
        seed: The seed of the initial weights and of the batch order.
        resume: Whether to resume the run in `out`, which must have the same corpus and settings.
        **hyperparameters: Fields of `Settings`.

    Returns:
        The model of the epoch with the lowest validation perplexity.

    Raises:
        InputError: A setting is invalid, `corpus` is too small, `out` contains another run, or the loss diverges.

    Example:
        >>> from pathlib import Path
        >>> from keras_nli import skipthoughts
        >>> _ = Path("text.txt").write_text("The cat sat. The dog sat. The dog ran. The cat ran. " * 5)
        >>> skipthoughts.pretrain("text.txt", "run", units=8, kind="uni", word_width=4, epochs=1)
        SkipThoughts(kind='uni', width=8, word_count=6)
    """
    for name in hyperparameters.keys() - asdict(Settings()):
        raise make_unknown_name_error("pre-training setting", name, asdict(Settings()))
    settings = Settings(**{"min_count": migration.get_adapt_min_count(out), **hyperparameters})
    paths = sentences.list_text_files(corpus)
    if settings.keep_case and vectors is None and not settings.word_width:
        raise ConfigurationError("`keep_case=True` requires `vectors` or `word_width`: packaged words are lowercase.")
    with run_directory.lock_run_directory(out, resume) as run:
        sources = [sentences.open_text_source(path, encoding) for path in paths]
        frequencies, token_count = count_tokens(sources, settings.keep_case)
        initial_model, frozen_row_count, target_words = _initialize_model(sources, frequencies, vectors, settings, seed)
        identity = {"command": "pretrain", "seed": seed, "encoding": encoding, "text": hash_files(paths)}
        identity |= {"word vectors": hash_arrays(initial_model.table)} | asdict(settings)

        # A new run is recorded only after the triples are written, so that a rejected corpus leaves `out` reusable.
        triples_path = run.path / ".triples"
        if (run.path / run_directory.RECORD_FILE).exists():
            run.check_identity(identity, _VERSION_1_IDENTITY)
        else:
            triples_path.unlink(missing_ok=True)
        if not triples_path.exists():
            vocabulary = replace(initial_model.vocabulary, max_tokens=settings.max_words, truncate=True)
            TripleFile.write(triples_path, encode_sentences(sources, vocabulary, settings.documents), token_count)
        training, validation = TripleFile.open(triples_path).split_validation()
        run.check_identity(identity, _VERSION_1_IDENTITY)
        logger.info("%d tokens: %d training and %d validation triples.", token_count, len(training), len(validation))

        keras.utils.set_random_seed(seed)
        recipe = Recipe("adam", settings.learning_rate, settings.clipnorm)
        context_model = ContextModel(initial_model, frozen_row_count, target_words, recipe)
        progress = _train_model(context_model, training, validation, settings, seed, run.path)

        model = context_model.extract_model()
        if settings.word_width and vectors is not None:
            model = model.expand(vectors, frequencies)
        model.save(run.path / FILE_NAME)
        counts = {"tokens": token_count, "training_triples": len(training), "held_out_triples": len(validation)}
        metrics = {"settings": asdict(settings), "seed": seed, **counts, **progress.best_logs, **progress.metadata}
        write_json(run.path / "metrics.json", metrics)
        return model


def _initialize_model(
    sources: Sequence[Source], frequencies: Counter[str], vectors: VectorSource | None, settings: Settings, seed: int
) -> tuple[SkipThoughts, int, list[str]]:
    """Return a model without GRU weights, the number of frozen rows of its table, and the softmax's target words."""
    vocabulary = Vocabulary((), keep_case=settings.keep_case)
    if settings.word_width:
        if vectors is not None:
            embedding_table.load_embedding_table(vocabulary, vectors)  # rejects an invalid file before training
        new_words = target_words = _select_target_words(sources, frequencies, vocabulary, settings)
        table = vocabulary.build_embedding_table(
            np.random.RandomState(seed).uniform(-0.1, 0.1, (len(new_words), settings.word_width))
        )
    else:
        vocabulary, table = embedding_table.load_embedding_table(vocabulary, vectors, frequencies)
        target_words = _select_target_words(sources, frequencies, vocabulary, settings)
        new_words = list(vocabulary.find_missing_words(target_words))
        table = np.concatenate([table, table[[vocabulary.hash_to_bucket(word) for word in new_words]]])
    model = SkipThoughts(
        replace(vocabulary, words=(*vocabulary.words, *new_words)),
        table,
        {},
        settings.units,
        settings.kind,
        settings.conditioning,
        packaged_word_count=len(vocabulary.words) if vectors is None else 0,
    )
    return model, vocabulary.size, target_words


def _select_target_words(
    sources: Sequence[Source], frequencies: Counter[str], vocabulary: Vocabulary, settings: Settings
) -> list[str]:
    """Return the most frequent tokens, except those that are neither in `vocabulary` nor in `min_count` sentences."""
    if not frequencies:
        raise DataError("`corpus` contains no words.")
    words = sorted(frequencies, key=lambda word: (-frequencies[word], word))[: settings.words - RESERVED_CLASS_COUNT]
    new_words = vocabulary.find_missing_words(words)
    rare_words = find_rare_tokens(sources, new_words, settings.min_count, settings.keep_case, settings.documents)
    if len(rare_words) == len(words):
        raise DataError(f"No frequent token of `corpus` occurs in min_count={settings.min_count} distinct sentences.")
    return [word for word in words if word not in rare_words]


def _train_model(
    model: ContextModel,
    training: TripleFile,
    validation: TripleFile,
    settings: Settings,
    seed: int,
    output_directory: Path,
) -> checkpoint.Progress:
    """Train `model` from its checkpoint, if any, and restore the weights with the lowest validation perplexity."""
    checkpoint_path = output_directory / run_directory.CHECKPOINT_FILE
    progress = checkpoint.resume_progress(checkpoint_path, model)
    writer = checkpoint.CheckpointWriter(checkpoint_path, model, progress)
    while progress.epoch < settings.epochs:
        start_time, epoch_seed = time.monotonic(), (seed, progress.epoch)
        step_count = training.count_batches(settings.batch_size, epoch_seed)
        with console.open_progress_bar(f"Epoch {progress.epoch + 1}") as update_progress_bar:
            for batch in training.iterate_batches(settings.batch_size, epoch_seed, progress.step):
                remaining_fraction = 1 - (progress.epoch + progress.step / step_count) / settings.epochs
                loss = model.train_on_batch(batch, settings.learning_rate * min(1, 2 * remaining_fraction))
                loop.check_finite(loss, replace(progress, best_epoch=0))  # no earlier epoch has a model file
                progress.step += 1
                update_progress_bar(progress.step, step_count, f"loss {loss:.2f}")
                if writer.is_due():
                    writer.save()
        batches = validation.iterate_batches(max(settings.batch_size, 64), (0,))
        perplexity, mismatched_perplexity = model.compute_perplexities(batches)
        logs = {"perplexity": perplexity, "perplexity_given_another": mismatched_perplexity}
        progress.end_epoch(model, logs, lambda logs: -logs["perplexity"])
        writer.save()
        message = "Epoch %d: held-out perplexity %.1f, or %.1f conditioned on another sentence (%.0f s)"
        logger.info(message, progress.epoch, perplexity, mismatched_perplexity, time.monotonic() - start_time)
    progress.restore_best_weights(model)
    return progress
