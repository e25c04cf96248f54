"""The implementation of `keras-nli distill`."""

import logging
import os
import warnings
from dataclasses import asdict
from pathlib import Path

import keras
import numpy as np
import pandas as pd

from keras_nli import data
from keras_nli.model import NLIModel, graph_edits, head_initialization
from keras_nli.model.data_adapter import Examples, PairsLike, to_dataframe
from keras_nli.predictor import Predictor
from keras_nli.reports.groups import ColumnNames
from keras_nli.text import embedding_table
from keras_nli.text.ids import SIDES
from keras_nli.text.vocabulary import Vocabulary
from keras_nli.training import migration, run_directory
from keras_nli.training.distillation.augmentation import HeldOutPremises, PairAugmenter
from keras_nli.training.distillation.batches import SoftExamples, TokenIds
from keras_nli.training.distillation.shards import TeacherLabels, read_shards
from keras_nli.training.distillation.student import DistillationSettings, Student
from keras_nli.training.distillation.teacher import Teacher, hash_pair_text
from keras_nli.training.preparation import prepare_splits, select_group_columns
from keras_nli.training.results import write_results
from keras_nli.training.run import get_run_identity, score_starting_weights
from keras_nli.utils.errors import ConfigurationError, DataError, DataWarning
from keras_nli.utils.hashing import hash_arrays
from keras_nli.utils.types import Config, PathLike
from keras_nli.utils.validation import check_number

logger = logging.getLogger(__name__)

AUGMENTATION_FACTOR = 4
MAX_AUGMENTED_TOKENS = 100  # per sentence; below the limit of any teacher


def distill(
    student: NLIModel,
    teacher: Predictor | PathLike,
    pairs: PairsLike | None,
    out: PathLike,
    *,
    unlabelled: PairsLike | None = None,
    validation: PairsLike | None = None,
    test: PairsLike | None = None,
    more_pairs: int | None = None,
    gold_weight: float = 0.5,
    temperature: float = 1.0,
    schedule: str = "plateau",
    weight_decay: float | None = None,
    epoch_size: int | None = None,
    cache: PathLike | None = None,
    seed: int = 0,
    resume: bool = False,
    report_text: bool = True,
    group_by: ColumnNames = (),
) -> Config:
    """Train `student` on the teacher's probabilities, and write the same output files as `train`.

    Args:
        student: the model to train in place.
        teacher: any trained model or ONNX file with the student's labels; it may be three-way if they are two-way.
            Alternatively, a directory of Parquet shards with precomputed probabilities, whose extra heads are also
            trained and saved as `model_NAME.keras`.
        pairs: labelled or unlabelled pairs, or a mixture. With shards they require gold labels, and may be None.
        out: the output directory.
        unlabelled: additional pairs, whose labels are ignored.
        validation: selects the epoch; by default 10% of `pairs`. Without gold labels, the teacher labels it.
        test: pairs that are only scored.
        more_pairs: the number of pairs to add by data augmentation; by default 4 per pair. Duplicates are dropped.
        gold_weight: the weight of a pair's gold label in its target, from 0 to 1.
        temperature: divides the teacher's and the student's logits during training.
        schedule: "plateau" halves the learning rate and stops early, as `train` does. "linear" runs all epochs with a
            warm-up and a linear decay to 0, and keeps the last weights unless the starting weights are better.
        weight_decay: the optimizer's decoupled weight decay.
        epoch_size: the number of pairs in an epoch; by default all of them.
        cache: the directory for the teacher's probabilities, which runs can share. By default `teacher` in `out`.
        seed: determines augmentation, dropout and the order of batches.
        resume: continue from the checkpoint in `out`.
        report_text: whether `report.html` includes sentences, and whether any output includes `group_by` values.
        group_by: the columns to report accuracy by, as in `train`.

    Returns:
        The contents of `metrics.json`.

    Raises:
        ConfigurationError: if an argument is invalid, or the teacher's labels are not the student's.
        StorageError: if `out` is not empty, is locked, or contains a different run.

    Example:
        >>> from keras_nli import data, training, zoo
        >>> student, teacher = zoo.get("sum_of_words", epochs=1), zoo.get("rnn")
        >>> training.distill(student, teacher, data.load("sample").validation, "run", more_pairs=0)["validation_labels"]
        'gold'
    """
    settings = DistillationSettings(temperature, schedule, weight_decay, epoch_size)
    check_number("gold_weight", gold_weight, integer=False)
    if gold_weight > 1:
        raise ConfigurationError(f"`gold_weight` must be between 0 and 1. Received: gold_weight={gold_weight!r}.")
    if more_pairs not in (None, 0):
        check_number("more_pairs", more_pairs, integer=True)
    with run_directory.lock_run_directory(out, resume) as run:
        migration.restore_original_model(run, student)
        teacher = migration.get_original_model(teacher, out)
        group_sources = pairs, validation, test
        test = None if test is None else to_dataframe(test)
        if pairs is None and validation is not None:
            pairs = to_dataframe(validation).iloc[:0]
        pairs, splits = prepare_splits(student, pairs, validation, test, out)
        group_columns = select_group_columns(group_by, splits, *group_sources)
        held_out_premises = HeldOutPremises(
            text for split in (splits["validation"], test) if split is not None for text in split["premise"]
        )
        sources = [pairs] if unlabelled is None else [pairs, to_dataframe(unlabelled)[list(SIDES)]]
        if isinstance(teacher, str | os.PathLike):
            _check_shard_arguments(pairs, splits["validation"], unlabelled, more_pairs)
            shards, labeler = read_shards(teacher, student.labels), None
            sources.append(shards.pairs)
        else:
            labeler = Teacher(teacher, student.labels, Path(cache).expanduser() if cache else run.path / "teacher")
        sources = _drop_held_out_pairs(held_out_premises, sources)
        extra_pairs = sources.pop() if labeler is None else None
        gold = np.concatenate(
            [_encode_gold_labels(student.tokenize(source).pairs, student.labels) for source in sources]
        )
        user_pairs = pd.concat([source[list(SIDES)] for source in sources], ignore_index=True)
        if extra_pairs is None:
            augmented_count = AUGMENTATION_FACTOR * len(user_pairs) if more_pairs is None else more_pairs
            extra_pairs = _augment_pairs(user_pairs, augmented_count, held_out_premises, seed)
        training_pairs = pd.concat([user_pairs, extra_pairs], ignore_index=True)

        keras.utils.set_random_seed(seed)
        student.adapt(user_pairs, min_count=migration.get_adapt_min_count(out))
        # The identity is checked before the slow teacher inference, so these targets are placeholders.
        examples, validation_examples = (
            _tokenize_pairs(student, split) for split in (training_pairs, splits["validation"])
        )
        metadata: Config = {"seed": seed, "gold_weight": gold_weight}
        if settings != DistillationSettings():
            metadata |= asdict(settings)
        input_hashes = {
            "teacher": labeler.identity if labeler else hash_arrays(shards.probabilities),
            "gold labels": hash_arrays(gold, _encode_gold_labels(splits["validation"], student.labels)),
            "text": hash_pair_text(training_pairs),
        }
        version_1_values = migration.get_version_1_identity(student)
        if migration.has_exact_match(teacher):
            version_1_values["teacher"] = run_directory.AnyValue()
        recorded_identity = run.check_identity(
            {"command": "distill"} | metadata | input_hashes | get_run_identity(student, examples, validation_examples),
            version_1_values,
        )

        pair_counts = {"labelled": int((gold >= 0).sum()), "unlabelled": int((gold < 0).sum())}
        metadata["pairs"] = pair_counts | {"made" if labeler else "sharded": len(extra_pairs)}
        logger.info("Training on %s pairs.", _format_pair_counts(metadata["pairs"]))
        if labeler is None:
            targets, extra_head_names = _get_shard_targets(shards, extra_pairs, gold, settings), shards.extra_head_names
        else:
            # A resumed run keeps the cached targets that it started with.
            if (run.path / run_directory.CHECKPOINT_FILE).exists():
                labeler.previous_identity = recorded_identity["teacher"]
            probabilities = np.concatenate(
                [labeler.predict_probabilities(source) for source in (*sources, extra_pairs)]
            )
            targets, extra_head_names = settings.soften_probabilities(probabilities)[:, None], ()
            gold_rows = np.flatnonzero(gold >= 0)
            targets[gold_rows] *= 1 - gold_weight
            targets[gold_rows, 0, gold[gold_rows]] += gold_weight
        metadata["validation_labels"] = "gold" if data.labels_of(splits["validation"]) else "teacher"
        if labeler and metadata["validation_labels"] == "teacher":
            logger.warning("The validation pairs have no gold labels: accuracy on them is agreement with the teacher.")
            splits["validation"] = labeler.label_pairs(splits["validation"])
        reported_pairs = list(splits.values())[-1]
        metadata |= score_starting_weights(student, reported_pairs, run)
        if labeler and ("test" in splits or metadata["validation_labels"] == "gold"):
            metadata["teacher_accuracy"] = labeler.model.score(reported_pairs).accuracy

        metadata |= _train_student(
            student,
            examples,
            targets,
            student.make_examples(splits["validation"]),
            extra_head_names,
            settings,
            run.path,
            seed,
        )
        return write_results(student, run.path, splits, metadata, report_text=report_text, group_columns=group_columns)


def _format_pair_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {'augmented' if kind == 'made' else kind}" for kind, count in counts.items())


def _train_student(
    model: NLIModel,
    examples: Examples,
    targets: np.ndarray,
    validation: Examples,
    extra_head_names: tuple[str, ...],
    settings: DistillationSettings,
    output_directory: Path,
    seed: int,
) -> Config:
    """Train `model` on `targets`, save a model for each extra head, and return the best epoch and the history."""
    head = graph_edits.get_head(model.network)
    has_trained_head = model.has_trained_head
    if not model.fitted and head.trainable:
        head_initialization.initialize_head(
            model.network, Examples(examples.pairs, np.flatnonzero(targets[:, 0].any(1)), targets[:, 0], None)
        )
    optimizer = keras.optimizers.deserialize(keras.optimizers.serialize(model.optimizer))
    student = Student(model.network, model.recipe, settings, extra_head_names, optimizer, has_trained_head)
    validation_targets = np.pad(validation.targets[:, None], [(0, 0), (0, len(extra_head_names)), (0, 0)])
    progress = student.distill_examples(
        _to_soft_examples(examples, targets),
        _to_soft_examples(validation, validation_targets),
        seed,
        output_directory / run_directory.CHECKPOINT_FILE,
        on_best=lambda: model.save(output_directory / "model.keras"),
    )
    head_weights = head.get_weights()
    for name, extra_head in student.get_extra_heads().items():
        head.set_weights(extra_head.get_weights())
        model.save(output_directory / f"model_{name}.keras")
        del progress.history[f"val_accuracy_{name}"]  # the validation labels are for the first head
    head.set_weights(head_weights)
    return progress.metadata


def _to_soft_examples(examples: Examples, targets: np.ndarray) -> SoftExamples:
    sides = (examples.pairs.premise, examples.pairs.hypothesis)
    premise, hypothesis = (TokenIds(*(tensor.numpy() for tensor in side)) for side in sides)
    return SoftExamples(premise, hypothesis, targets, examples.rows)


def _check_shard_arguments(
    pairs: pd.DataFrame, validation: pd.DataFrame, unlabelled: PairsLike | None, more_pairs: int | None
) -> None:
    for name, value in (("unlabelled", unlabelled is not None), ("more_pairs", more_pairs)):
        if value:
            raise ConfigurationError(f"`{name}` requires a teacher model, and `teacher` is a directory of shards.")
    if not data.labels_of(validation) or (len(pairs) and ("label" not in pairs or pairs["label"].isna().any())):
        raise DataError("With shards as `teacher`, no model can label `pairs` or `validation`: they need gold labels.")


def _get_shard_targets(
    shards: TeacherLabels, kept_pairs: pd.DataFrame, gold: np.ndarray, settings: DistillationSettings
) -> np.ndarray:
    """Return the first head's one-hot targets for `gold`, followed by the shards' targets for `kept_pairs`."""
    gold_targets = np.zeros((len(gold), *shards.probabilities.shape[1:]), np.float32)
    gold_targets[np.arange(len(gold)), 0, gold] = gold >= 0
    return np.concatenate([gold_targets, settings.soften_probabilities(shards.probabilities[kept_pairs.index])])


def _drop_held_out_pairs(held_out_premises: HeldOutPremises, sources: list[pd.DataFrame]) -> list[pd.DataFrame]:
    kept_sources = [source[~held_out_premises.find_overlap(source)] for source in sources]
    total_count, kept_count = sum(map(len, sources)), sum(map(len, kept_sources))
    if not kept_count:
        raise DataError(
            "Every training pair contains a premise of the validation or test pairs, so none is left. "
            "Pass validation and test pairs that have distinct premises."
        )
    if kept_count < total_count:
        message = (
            f"{total_count - kept_count} of {total_count} pairs contain a validation or test premise, and are dropped."
        )
        warnings.warn(message, DataWarning, stacklevel=3)
    return kept_sources


def _encode_gold_labels(pairs: pd.DataFrame, labels: tuple[str, ...]) -> np.ndarray:
    has_labels = "label" in pairs and len(pairs)
    return data.encode_labels(pairs, labels) if has_labels else np.full(len(pairs), -1, np.int32)


def _tokenize_pairs(student: NLIModel, pairs: pd.DataFrame) -> Examples:
    """Return `pairs` as examples with uniform targets."""
    uniform_targets = pd.DataFrame(1 / len(student.labels), index=range(len(pairs)), columns=list(student.labels))
    return student.make_examples(pairs, uniform_targets)


def _augment_pairs(pairs: pd.DataFrame, pair_count: int, held_out_premises: HeldOutPremises, seed: int) -> pd.DataFrame:
    """Return augmented pairs. No sentence is longer than the longest in `pairs`, so all fit the student's limit."""
    if not pair_count:
        return pairs.iloc[:0]
    vocabulary, table = embedding_table.load_embedding_table(Vocabulary(()))

    def get_lengths(frame: pd.DataFrame) -> np.ndarray:
        return np.max([[len(vocabulary.tokenize(text)) for text in frame[side]] for side in SIDES], axis=0)

    augmented = PairAugmenter(pairs, vocabulary, table).generate_pairs(pair_count, seed)[list(SIDES)]
    is_duplicate = pd.MultiIndex.from_frame(augmented).isin(pd.MultiIndex.from_frame(pairs))
    is_short = get_lengths(augmented) <= min(MAX_AUGMENTED_TOKENS, get_lengths(pairs).max())
    return augmented[is_short & ~is_duplicate & ~held_out_premises.find_overlap(augmented)]
