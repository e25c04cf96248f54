import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import keras_nli
from keras_nli import InputError, data
from keras_nli.training import distill
from keras_nli.training.distillation import run as distillation
from keras_nli.training.distillation import teacher

SIDES = ["premise", "hypothesis"]


class TrainingStarted(Exception):
    pass


@pytest.fixture
def create_student(create_tiny_model):
    return lambda **settings: create_tiny_model("sum_of_words", **{"epochs": 2, "learning_rate": 0.02} | settings)


@pytest.fixture
def capture_targets(monkeypatch):
    """A function that runs `distill` until training starts, and returns the student's pairs and targets."""

    def raise_with_targets(model, examples, targets, *arguments):
        raise TrainingStarted(examples.pairs.pairs, targets[examples.rows, 0])

    def run_distill(*arguments, **options):
        with monkeypatch.context() as patch, pytest.raises(TrainingStarted) as exception_info:
            patch.setattr(distillation, "_train_student", raise_with_targets)
            distill(*arguments, **options)
        return exception_info.value.args

    return run_distill


@pytest.fixture
def teacher_batch_sizes(monkeypatch, fitted_model):
    """The number of pairs in each call to the teacher."""
    batch_sizes, predict_pairs = [], fitted_model._inference.predict
    monkeypatch.setattr(
        fitted_model._inference, "predict", lambda pairs: batch_sizes.append(len(pairs)) or predict_pairs(pairs)
    )
    return batch_sizes


def test_targets_mix_teacher_probabilities_and_gold_labels_by_name(
    capture_targets, create_student, fitted_model, sample, tmp_path
):
    unlabelled_pairs = [("The printer is out of paper.", "The printer works.")]
    pairs, targets = capture_targets(
        create_student(labels=fitted_model.labels[::-1]),
        fitted_model,
        sample.train,
        tmp_path,
        validation=sample.validation,
        unlabelled=unlabelled_pairs,
        gold_weight=0.25,
    )
    expected, labeled_count = fitted_model.predict(pairs), len(sample.train)
    gold = (sample.train["label"].to_numpy()[:, None] == np.array(fitted_model.labels)).astype(float)
    expected[:labeled_count] = 0.75 * expected[:labeled_count] + 0.25 * gold
    assert tuple(pairs.iloc[labeled_count]) == unlabelled_pairs[0] and len(pairs) > 4 * labeled_count
    np.testing.assert_allclose(targets[:, ::-1], expected, atol=1e-5)


def test_three_way_probabilities_are_folded_for_two_way_student(
    capture_targets, create_student, fitted_model, sample, tmp_path
):
    pairs, targets = capture_targets(
        create_student(labels=data.BINARY_LABELS), fitted_model, sample.train[SIDES], tmp_path, more_pairs=0
    )
    entailment_probabilities = fitted_model.predict(pairs)[:, 0]
    np.testing.assert_allclose(
        targets, np.stack([entailment_probabilities, 1 - entailment_probabilities], axis=1), atol=1e-5
    )


@pytest.mark.slow
def test_training_pairs_exclude_validation_and_test_premises(
    capture_targets, create_student, fitted_model, sample, tmp_path
):
    # This premise is the negation of a training sentence, so augmentation generates it.
    near_duplicate_pairs = pd.DataFrame([("The door is not open.", "It is shut.", None)], columns=[*SIDES, "label"])
    augmentation_sources = pd.DataFrame([("The door is open.", "The door is open.")] * 50, columns=SIDES)
    swapped_pairs = sample.test.rename(columns={"premise": "hypothesis", "hypothesis": "premise"})
    arguments = {"unlabelled": pd.concat([augmentation_sources, swapped_pairs]), "validation": sample.validation}
    overlapping_pairs = pd.concat(
        [sample.train, sample.validation.assign(premise=sample.validation["premise"].str.upper())]
    )

    def get_training_sentences(directory_name, test):
        with pytest.warns(keras_nli.DataWarning):
            pairs, _ = capture_targets(
                create_student(), fitted_model, overlapping_pairs, tmp_path / directory_name, test=test, **arguments
            )
        return {text.lower() for text in pairs.to_numpy().ravel()}

    assert "the door is not open." in get_training_sentences("not_excluded", sample.test)
    held_out_premises = pd.concat([sample.validation, sample.test, near_duplicate_pairs])["premise"].str.lower()
    assert not get_training_sentences("excluded", pd.concat([sample.test, near_duplicate_pairs])) & set(
        held_out_premises
    )


def test_resume_scores_only_uncached_chunks(
    capture_targets, create_student, fitted_model, sample, tmp_path, teacher_batch_sizes, monkeypatch
):
    monkeypatch.setattr(teacher, "CHUNK_SIZE", 100)
    arguments = {"validation": sample.validation, "more_pairs": 0}
    _, expected = capture_targets(create_student(), fitted_model, sample.train, tmp_path / "run", **arguments)
    chunk_paths = sorted((tmp_path / "run" / "teacher").iterdir(), key=lambda path: len(np.load(path)))
    assert [len(np.load(path)) for path in chunk_paths] == [40, 100, 100]
    chunk_paths[0].unlink()
    teacher_batch_sizes.clear()
    _, targets = capture_targets(
        create_student(), fitted_model, sample.train, tmp_path / "run", resume=True, **arguments
    )
    assert teacher_batch_sizes == [40, len(sample.validation)] and (targets == expected).all()


def test_resume_rejects_changed_gold_weight(capture_targets, create_student, fitted_model, sample, tmp_path):
    arguments = {"validation": sample.validation, "more_pairs": 0}
    capture_targets(create_student(), fitted_model, sample.train, tmp_path / "run", **arguments)
    with pytest.raises(InputError, match="changed: gold_weight"):
        distill(create_student(), fitted_model, sample.train, tmp_path / "run", resume=True, gold_weight=0, **arguments)


def test_shared_cache_is_keyed_by_teacher_weights(capture_targets, create_student, fitted_model_path, sample, tmp_path):
    teacher_model = keras_nli.load(fitted_model_path)
    arguments = {"cache": tmp_path / "cache", "more_pairs": 0, "gold_weight": 0}
    capture_targets(create_student(), teacher_model, sample.train, tmp_path / "first", **arguments)
    teacher_model.get_layer("head").bias.assign([5, 0, 0])
    pairs, targets = capture_targets(create_student(), teacher_model, sample.train, tmp_path / "second", **arguments)
    np.testing.assert_allclose(targets, teacher_model.predict(pairs), atol=1e-5)


def test_invalid_input_is_rejected_before_teacher_inference(
    create_student, fitted_model, sample, tmp_path, teacher_batch_sizes
):
    with pytest.raises(InputError, match="teacher's labels"):
        distill(create_student(labels=("same", "other")), fitted_model, sample.train, tmp_path)
    with pytest.raises(InputError, match="also in `validation`"):
        distill(create_student(), fitted_model, sample.train, tmp_path, validation=sample.train)
    with pytest.raises(InputError, match="'entialment'"):
        distill(create_student(), fitted_model, sample.train.replace("entailment", "entialment"), tmp_path)
    assert not teacher_batch_sizes


@pytest.mark.slow
def test_resumed_distill_command_fits_unlabelled_pairs(
    run_cli, fitted_model, fitted_model_path, sample, vector_file, tmp_path
):
    sample.train[SIDES].to_csv(tmp_path / "pairs.csv", index=False)
    command = ["distill", "sum_of_words", "--from-scratch", "--vectors", vector_file, "--teacher", fitted_model_path]
    command += ["--data", tmp_path / "pairs.csv", "--out", tmp_path / "run", "--set", "units=32", "--set", "dropout=0"]
    command += ["--set", "learning_rate=0.01", "--set", "patience=20"]
    assert run_cli(*command, "--epochs", 1)[0] == 0
    status, stdout, stderr = run_cli(*command, "--epochs", 12, "--resume")
    assert status == 0 and "agreement with the teacher" in stdout and "Resuming at epoch 2" in stderr
    assert (tmp_path / "run" / "saved_model").is_dir() and (tmp_path / "run" / "report.html").is_file()
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert metrics["validation_labels"] == "teacher" and metrics["pairs"]["labelled"] == 0
    teacher_labels, student_labels = (
        model.predict(sample.train).argmax(1) for model in (fitted_model, keras_nli.load(tmp_path / "run"))
    )
    assert (teacher_labels == student_labels).mean() > np.bincount(teacher_labels).max() / len(teacher_labels) + 0.1


def test_temperature_softens_teacher_probabilities_but_not_gold_labels(
    capture_targets, create_student, fitted_model, sample, tmp_path
):
    options = {"validation": sample.validation, "more_pairs": 0, "temperature": 3.0}
    pairs, targets = capture_targets(create_student(), fitted_model, sample.train, tmp_path, **options)
    gold = sample.train["label"].to_numpy()[:, None] == np.array(fitted_model.labels)
    expected = (softmax(np.log(fitted_model.predict(pairs)) / 3, axis=1) + gold) / 2
    np.testing.assert_allclose(targets, expected, atol=1e-5)


def write_shards(directory, pairs, **labels_by_head):
    """Write two shards with one-hot probabilities. A missing label leaves the head's cells empty."""
    table = pairs[SIDES].copy()
    for head_name, labels in labels_by_head.items():
        for label in data.NLI_LABELS:
            column = f"p_{label}" if head_name == "first" else f"{head_name}/p_{label}"
            table[column] = (labels == label).astype(float).where(labels.notna())
    directory.mkdir()
    table.iloc[:100].to_parquet(directory / "0.parquet")
    table.iloc[100:].to_parquet(directory / "1.parquet")
    return directory


@pytest.mark.slow
def test_distill_from_shards_saves_one_model_per_head(create_student, sample, tmp_path):
    gold = sample.train["label"]
    rotated_labels = gold.map(dict(zip(data.NLI_LABELS, np.roll(data.NLI_LABELS, 1), strict=True)))
    shard_directory = write_shards(
        tmp_path / "shards", sample.train, first=gold, rotated=rotated_labels.where(gold.index % 4 > 0)
    )
    model = create_student(optimizer="muon", units=32, dropout=0.0, epochs=3, learning_rate=0.01)
    options = {"temperature": 2.0, "schedule": "linear", "weight_decay": 0.01, "epoch_size": 3000}
    metrics = distill(model, shard_directory, None, tmp_path / "run", validation=sample.validation, **options)
    assert metrics["pairs"]["sharded"] == len(gold) and metrics["best_epoch"] == 3
    assert keras_nli.load(tmp_path / "run").score(sample.train).accuracy > 0.7
    extra_model = keras_nli.load(tmp_path / "run" / "model_rotated.keras")
    assert extra_model.score(sample.train.assign(label=rotated_labels)).accuracy > 0.6


@pytest.mark.slow
def test_distill_command_accepts_predict_output_as_shard(
    run_cli, fitted_model, fitted_model_path, sample, vector_file, tmp_path
):
    sample.test[SIDES].to_csv(tmp_path / "unlabelled.csv", index=False)
    sample.train.to_csv(tmp_path / "gold.csv", index=False)
    assert (
        run_cli("predict", fitted_model_path, "--data", tmp_path / "unlabelled.csv", "--out", tmp_path / "s/0.parquet")[
            0
        ]
        == 0
    )
    command = ["distill", "sum_of_words", "--from-scratch", "--vectors", vector_file, "--teacher", tmp_path / "s"]
    status, _, stderr = run_cli(*command, "--data", tmp_path / "gold.csv", "--epochs", 1, "--out", tmp_path / "run")
    assert status == 0, stderr
    assert json.loads((tmp_path / "run" / "metrics.json").read_text())["pairs"]["sharded"] == len(sample.test)


def test_shard_rows_with_a_validation_premise_are_dropped(capture_targets, create_student, sample, tmp_path):
    overlapping_pairs = pd.concat([sample.validation, sample.train], ignore_index=True)
    shard_directory = write_shards(tmp_path / "shards", overlapping_pairs, first=overlapping_pairs["label"])
    with pytest.warns(keras_nli.DataWarning, match="60 of 300"):
        pairs, targets = capture_targets(
            create_student(), shard_directory, None, tmp_path / "run", validation=sample.validation
        )
    assert pairs["premise"].tolist() == sample.train["premise"].tolist()
    assert np.array(data.NLI_LABELS)[targets.argmax(1)].tolist() == sample.train["label"].tolist()


@pytest.mark.parametrize(
    ("corrupt_table", "message"),
    [
        (lambda table: table.drop(columns="p_neutral"), "lacks the columns p_neutral"),
        (lambda table: table.assign(p_neutral=2.0), "row 1: .* must sum to 1"),
        (lambda table: table.assign(p_neutral=None), "row 1: .* must sum to 1"),
        (lambda table: table.assign(**{"../x/p_entailment": 1.0}), "a head's name"),
        (lambda table: table.join(table.filter(like="p_").add_prefix("other/")), "same extra heads"),
    ],
)
def test_invalid_shard_error_names_cause(corrupt_table, message, create_student, sample, tmp_path):
    shard_directory = write_shards(tmp_path / "shards", sample.train, first=sample.train["label"])
    corrupt_table(pd.read_parquet(shard_directory / "1.parquet")).to_parquet(shard_directory / "1.parquet")
    with pytest.raises(InputError, match=message):
        distill(create_student(), shard_directory, None, tmp_path / "run", validation=sample.validation)
