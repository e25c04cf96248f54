import json
from types import SimpleNamespace

import pytest

import keras_nli
from keras_nli import data
from keras_nli.training import comparison


@pytest.fixture(scope="module")
def run_compare(run_cli):
    def run_command(*arguments, expected_status=0):
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setattr(comparison, "MIN_TIMED_SECONDS", 1e-9)
            result = run_cli("compare", *arguments)
        assert result.status == expected_status, result.stderr
        return result.stderr if expected_status else result.stdout

    return run_command


@pytest.fixture(scope="module")
def run_training(run_compare, vector_file):
    """Run `compare --train` with a stub for `fit_best`. Return the output and the arguments of each call to it."""

    def run_command(*arguments, **kwargs):
        calls = []

        def record_call(model, examples, validation, seed):
            calls.append(SimpleNamespace(model=model, train=examples.pairs.pairs, validation=validation.pairs.pairs))
            calls[-1].seed = seed

        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setattr(comparison, "fit_best", record_call)
            options = ["--train", "--from-scratch", "--vectors", vector_file, "--set", "units=8", "--json"]
            return run_compare(*arguments, *options, **kwargs), calls

    return run_command


@pytest.fixture(scope="module")
def model(input_directory):
    return keras_nli.load(input_directory / "model.keras")


@pytest.fixture(scope="module")
def reordered_comparison(run_compare, model, input_directory, tmp_path_factory):
    """A model compared with a copy whose labels are in reverse order."""
    model_path, reordered_path = input_directory / "model.keras", tmp_path_factory.mktemp("compare") / "model.keras"
    keras_nli.load(model_path).relabel(model.labels[::-1]).save(reordered_path)
    return json.loads(run_compare(model_path, reordered_path, "--data", "sample", "--part", "train", "--json"))


def test_part_option_selects_split(reordered_comparison):
    assert (reordered_comparison["data"], reordered_comparison["count"]) == ("sample (train)", 240)


def test_labels_are_matched_by_name(reordered_comparison, model, sample):
    expected = pytest.approx(model.score(sample.train).accuracy)
    assert [row["accuracy"] for row in reordered_comparison["models"]] == [expected] * 2
    assert reordered_comparison["models"][1]["p_value"] == 1


def test_embedding_table_counts_toward_size_but_not_parameters(reordered_comparison, model):
    row, parameter_count = reordered_comparison["models"][0], model.network.count_params()
    assert row["parameters"] == parameter_count - model.get_layer("embedding").count_params()
    assert row["megabytes"] == pytest.approx(4e-6 * parameter_count)


@pytest.mark.slow
def test_option_suggested_for_binary_and_three_way_models_succeeds(run_compare, working_directory):
    keras_nli.load("model.keras").relabel(data.BINARY_LABELS).save("binary.keras")
    arguments = ["model.keras", "binary.keras", "--data", "pairs.csv"]
    suggested_option = run_compare(*arguments, expected_status=2).rstrip(".\n").split()[-2:]
    assert "p=1.000" in run_compare(*arguments, *suggested_option)


@pytest.fixture(scope="module")
def variant_comparison(run_training):
    stdout, calls = run_training("sum_of_words", "sum_of_words:units=4", "--data", "sample", "--seeds", 2)
    return SimpleNamespace(result=json.loads(stdout), calls=calls)


@pytest.mark.slow
def test_each_variant_trains_once_per_seed(variant_comparison):
    runs = [(call.model.get_layer("projection").units, call.seed) for call in variant_comparison.calls]
    assert runs == [(8, 0), (8, 1), (4, 0), (4, 1)]


@pytest.mark.slow
def test_test_split_is_not_used_in_training(variant_comparison, sample):
    for call in variant_comparison.calls:
        assert call.train.equals(sample.train) and call.validation.equals(sample.validation)


@pytest.mark.slow
def test_accuracy_of_each_seed_is_reported(variant_comparison, sample):
    accuracies = {row["name"]: row["accuracies"] for row in variant_comparison.result["models"]}
    expected = [call.model.score(sample.test).accuracy for call in variant_comparison.calls]
    assert accuracies["sum_of_words"] + accuracies["sum_of_words:units=4"] == pytest.approx(expected)


def test_single_file_is_split_into_train_validation_and_test(run_training, sample, tmp_path):
    sample.train.to_csv(tmp_path / "pairs.csv", index=False)
    stdout, (call,) = run_training("sum_of_words", "--data", tmp_path / "pairs.csv")
    test_count = json.loads(stdout)["count"]
    assert test_count == pytest.approx(48, abs=4)
    assert len(call.train) + len(call.validation) + test_count == 240


@pytest.mark.slow
def test_evaluated_validation_split_is_not_used_for_early_stopping(run_training, sample):
    stdout, (call,) = run_training("sum_of_words", "--data", "sample", "--part", "validation")
    assert json.loads(stdout)["count"] == 60
    assert sorted([*call.train.hypothesis, *call.validation.hypothesis]) == sorted(sample.train.hypothesis)


def test_all_variants_are_validated_before_training(run_training):
    stderr, calls = run_training("sum_of_words", "esim:scorrer=concat", "--data", "sample", expected_status=2)
    assert "'scorer'" in stderr and not calls


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("esim esim", "esim more than once"),
        ("esim --seeds 3", "--seeds requires --train"),
        ("esim:units=4", "esim:units=4 requires --train"),
        ("esim --train --part train", "--part train cannot be combined"),
    ],
)
def test_incompatible_options_are_rejected(run_compare, arguments, expected):
    assert expected in run_compare(*arguments.split(), "--data", "sample", expected_status=2)
