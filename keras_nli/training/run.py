"""The implementation of `keras-nli train`."""

import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import pandas as pd
import pyarrow as pa
import tensorflow as tf

from keras_nli.model import NLIModel, logistic
from keras_nli.model.data_adapter import Examples, PairsLike
from keras_nli.reports.groups import ColumnNames
from keras_nli.training import distribution, migration
from keras_nli.training.loop import fit_best
from keras_nli.training.preparation import (
    get_blank_pair_identity,
    prepare_examples,
    prepare_splits,
    select_group_columns,
)
from keras_nli.training.results import BASELINE_METRICS, write_results
from keras_nli.training.run_directory import CHECKPOINT_FILE, FROZEN_KEY, RunDirectory, hash_layers, lock_run_directory
from keras_nli.utils.hashing import hash_arrays
from keras_nli.utils.types import Config, PathLike

logger = logging.getLogger(__name__)


def train(
    model: NLIModel,
    pairs: PairsLike,
    out: PathLike,
    *,
    validation: PairsLike | None = None,
    test: PairsLike | None = None,
    seed: int = 0,
    resume: bool = False,
    strategy: tf.distribute.Strategy | None = None,
    mixed_precision: bool = False,
    report_text: bool = True,
    group_by: ColumnNames = (),
) -> Config:
    """Adapt the vocabulary, train with early stopping as `fit_best` does, and write the results to `out`.

    Args:
        model: the model to train in place.
        pairs: the labelled pairs: a DataFrame, a list of rows, or a path.
        out: the output directory, for `model.keras`, `saved_model/`, `metrics.json` and `report.html`.
        validation: the pairs that select the epoch. By default 10% of `pairs`, stratified and grouped by premise.
        test: pairs that are only scored. They, or else `validation`, are also scored before training.
        seed: determines dropout and the order of batches. Random starting weights follow `keras.utils.set_random_seed`.
        resume: continue from the checkpoint in `out`, which must have the same model, data and settings.
        strategy: by default `default_strategy()`, which uses all GPUs. Create the model outside its scope.
        mixed_precision: compute in float16 during training. The saved model is still float32.
        report_text: whether `report.html` includes sentences, and whether any output includes `group_by` values.
        group_by: the columns to report accuracy by. They must be in `test`, or else in the validation pairs.

    Returns:
        The contents of `metrics.json`. A worker other than the chief writes nothing, and returns only "history".

    Raises:
        ConfigurationError: if a `group_by` column is missing.
        DataError: if the pairs or their labels are invalid.
        StorageError: if `out` is not empty, is locked, or contains a different run.

    Example:
        >>> from keras_nli import data, training, zoo
        >>> metrics = training.train(zoo.get("sum_of_words", epochs=1), data.load("sample").train, "run")
        >>> metrics["best_epoch"] in (0, 1)
        True
    """
    strategy = strategy or distribution.default_strategy()
    is_chief = distribution.is_chief(strategy)
    with lock_run_directory(out, resume) if is_chief else _create_worker_directory(out, resume) as run:
        migration.restore_original_model(RunDirectory(Path(out).expanduser()), model)
        training_pairs, splits = prepare_splits(model, pairs, validation, test, out)
        group_columns = select_group_columns(group_by, splits, pairs, validation, test)
        del pairs
        examples, validation_examples = prepare_examples(
            model, training_pairs, splits["validation"], seed, migration.get_adapt_min_count(out)
        )
        examples = logistic.replace_text_with_hashes(examples)
        del training_pairs  # with millions of pairs, the text is 20% of the memory
        pa.default_memory_pool().release_unused()
        metadata: Config = {"seed": seed} | ({"mixed_precision": True} if mixed_precision else {})
        identity = metadata | get_run_identity(model, examples, validation_examples)
        run.check_identity({"command": "train"} | identity, migration.get_version_1_identity(model))
        metadata |= score_starting_weights(model, list(splits.values())[-1], run) if is_chief else {}
        logger.info("Training on %d pairs, validating on %d.", len(examples.rows), len(validation_examples.rows))

        def save_best_model() -> None:
            if is_chief:
                distribution.copy_weights(clone, model).save(run.path / "model.keras")

        # The chief's starting weights replace those of the other workers, so they need not be equal.
        checkpoint_path = run.path / CHECKPOINT_FILE
        identity |= {"epochs": model.recipe.epochs, "starting weights": None, "checkpoint": checkpoint_path}
        with distribution.synchronize_workers(strategy, identity):
            clone = distribution.clone_for_strategy(model, strategy, mixed_precision)
            progress = fit_best(
                clone,
                examples,
                validation_examples,
                seed=seed,
                checkpoint_path=checkpoint_path,
                on_best=save_best_model,
            )
            distribution.copy_weights(clone, model)
            if not is_chief:
                return {"history": progress.history}
            metadata |= progress.metadata
            return write_results(
                model, run.path, splits, metadata, report_text=report_text, group_columns=group_columns
            )


def score_starting_weights(model: NLIModel, pairs: pd.DataFrame, run: RunDirectory) -> Config:
    """Return whether the head is trained, and the accuracies before training, or None if they cannot be measured."""
    scores = model.score(pairs) if model.fitted and not migration.are_weights_replaced(run, model) else None
    accuracies = {f"{name}_before": getattr(scores, name, None) for name in BASELINE_METRICS}
    return {"trained_before": model.has_trained_head} | accuracies


@contextmanager
def _create_worker_directory(output_directory: PathLike, resume: bool) -> Iterator[RunDirectory]:
    """Yield a temporary directory for a non-chief worker, with a copy of the chief's checkpoint if it is readable."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        if resume and (checkpoint_path := Path(output_directory).expanduser() / CHECKPOINT_FILE).is_file():
            shutil.copy(checkpoint_path, temporary_directory)
        yield RunDirectory(Path(temporary_directory))


def get_run_identity(model: NLIModel, examples: Examples, validation: Examples) -> Config:
    """Return the inputs that must be unchanged for a run to resume. The number of epochs may differ."""

    def hash_examples(split: Examples) -> str:
        return hash_arrays(*split.pairs.premise, *split.pairs.hypothesis, split.rows, split.targets)

    recipe = asdict(model.recipe)
    del recipe["epochs"]
    if model.recipe.balance_classes:  # the default is omitted, because format version 1 lacks the field
        del recipe["balance_classes"]
    return recipe | {
        **get_blank_pair_identity(model),
        "labels": list(model.labels),
        "architecture": hash_layers(model.network.layers),
        "starting weights": hash_arrays(*(weight.numpy() for weight in model.network.weights)),
        FROZEN_KEY: hash_arrays([not weight.trainable for weight in model.network.weights]),
        "training data": hash_examples(examples),
        "validation data": hash_examples(validation),
    }
