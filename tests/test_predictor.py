"""Input for which a prediction would be meaningless: blank sentences and unknown languages."""

import warnings

import numpy as np
import pandas as pd
import pytest

import keras_nli
from keras_nli import DataError, DataWarning, data, training
from keras_nli.predictor import Assessment

PAIR = ("The shop is shut.", "The shop is open.")
GERMAN_PAIRS = [(f"Der Kunde hat {count} beschädigte Pakete geschickt.", "Es ist nichts kaputt.") for count in range(6)]
UNSEEN_GERMAN_PAIR = ("Ein Mann spielt Gitarre.", "Jemand macht Musik.")
CHINESE_PAIR = ("男人在弹吉他。", "有人在演奏。")


@pytest.fixture(scope="module")
def model(create_tiny_model):
    return create_tiny_model("sum_of_words")


@pytest.fixture(scope="module")
def model_path(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.keras"
    model.save(path)
    return path


@pytest.fixture(scope="module", params=["keras", "onnx"])
def predictor(request, model, tmp_path_factory):
    return model if request.param == "keras" else export_to_onnx(model, tmp_path_factory.mktemp("onnx"))


@pytest.fixture
def partly_blank_pairs(sample):
    pairs = sample.validation.copy()
    pairs.loc[::4, "hypothesis"] = ""
    return pairs


def export_to_onnx(model, directory):
    model.export(directory / "model.onnx")
    return keras_nli.onnx.load(directory / "model.onnx")


def emits_language_warning(predictor, pair):
    with warnings.catch_warnings(record=True, action="always") as records:
        predictor.predict([pair])
    return any(record.category is DataWarning and "English" in str(record.message) for record in records)


@pytest.mark.parametrize("blank", ["", " \t\n", "\u200b\xa0"])
def test_predict_and_classify_reject_blank_sentence(predictor, blank):
    with pytest.raises(DataError, match="row 2: the hypothesis is blank"):
        predictor.predict([PAIR, ("a", blank)])
    with pytest.raises(DataError, match="The premise is blank"):
        predictor.classify(blank, "a")


@pytest.mark.parametrize(
    ("premise", "message"), [(["a"], "two strings.*list and str"), ("\ud800", "UTF-8")], ids=["list", "surrogate"]
)
def test_classify_rejects_invalid_string(model, premise, message):
    with pytest.raises(DataError, match=message):
        model.classify(premise, "a")


def test_score_and_report_exclude_and_count_blank_pairs(predictor, sample, tmp_path):
    extra_rows = data.as_pairs([("a", "", "entailment"), (" ", "b", "neutral"), ("a", "b", None)])
    with pytest.warns(DataWarning, match="2 of 93 pairs have a blank sentence.*row 1"):
        assessment = Assessment.of(predictor, pd.concat([extra_rows, sample.test], ignore_index=True))
    assert assessment.scores.to_dict() == predictor.score(sample.test).to_dict() | {"blank": 2, "unlabelled": 1}
    assessment.write_report(tmp_path / "report.html", "Title")
    assert "2 more had a blank sentence" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_score_rejects_input_with_only_blank_pairs(predictor):
    with pytest.raises(DataError, match="Every pair has a blank"):
        predictor.score([("a", "", "entailment"), (" ", "b", "neutral")])


def test_fit_with_blank_pairs_equals_fit_without_them(create_tiny_model, partly_blank_pairs):
    weights, is_kept = np.linspace(0.1, 3, 60), (partly_blank_pairs["hypothesis"] != "").to_numpy()
    actual, expected = (create_tiny_model("sum_of_words", dropout=0.0) for _ in range(2))
    with pytest.warns(DataWarning, match="15 of 60 pairs have a blank sentence and are excluded.*row 2"):
        actual.fit(partly_blank_pairs, sample_weight=weights, verbose=0, seed=0)
    expected.fit(partly_blank_pairs[is_kept], sample_weight=weights[is_kept], verbose=0, seed=0)
    for actual_weights, expected_weights in zip(actual.get_weights(), expected.get_weights(), strict=True):
        np.testing.assert_array_equal(actual_weights, expected_weights)


@pytest.mark.parametrize("method_name", ["fit", "train_on_batch"])
def test_training_rejects_input_with_only_blank_pairs(model, method_name):
    with pytest.raises(DataError, match="Every labeled pair has a blank"):
        getattr(model, method_name)([("a", "", "entailment"), (" ", "b", "neutral")])


def test_evaluate_excludes_blank_pairs(model):
    with pytest.warns(DataWarning, match="1 of 2 pairs have a blank sentence"):
        actual = model.evaluate([PAIR, ("a", "")], ["neutral", "entailment"], verbose=0)
    assert actual == pytest.approx(model.evaluate([PAIR], ["neutral"], verbose=0))


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "xlsx", "parquet"])
def test_predict_command_leaves_blank_rows_empty_and_counts_them(run_cli, model, model_path, tmp_path, suffix):
    (tmp_path / "pairs.csv").write_text(f"premise,hypothesis\nThe lid is shut.,\n{','.join(PAIR)}\n")
    output_path = tmp_path / f"output.{suffix}"
    status, _, stderr = run_cli("predict", model_path, "--data", tmp_path / "pairs.csv", "--out", output_path)
    assert status == 0 and "1 of 2 rows have a blank sentence" in stderr
    readers = {"csv": pd.read_csv, "xlsx": pd.read_excel, "parquet": pd.read_parquet}
    output = pd.read_json(output_path, lines=True) if suffix == "jsonl" else readers[suffix](output_path)
    assert output.iloc[0, 2:].isna().all()
    if suffix in ("csv", "jsonl"):
        assert "nan" not in output_path.read_text(encoding="utf-8").lower()
    np.testing.assert_allclose(output.filter(like="p_").iloc[1], model.predict([PAIR])[0], atol=1e-6)


def test_compare_command_excludes_blank_pairs(run_cli, model_path, partly_blank_pairs, tmp_path):
    partly_blank_pairs.to_csv(tmp_path / "pairs.csv", index=False)
    status, stdout, _ = run_cli("compare", model_path, "--data", tmp_path / "pairs.csv")
    assert status == 0 and "45 pairs" in stdout


def test_distill_accepts_blank_pairs(model, model_path, partly_blank_pairs, tmp_path):
    student = keras_nli.load(model_path).configure(epochs=1)
    with pytest.warns(DataWarning, match="blank"):
        metrics = training.distill(student, model, partly_blank_pairs, tmp_path / "run", more_pairs=0)
    assert np.isfinite(metrics["history"]["loss"]).all()


def test_non_english_input_warns_in_every_method(predictor):
    assert not emits_language_warning(predictor, PAIR)
    for call_method in (
        lambda: predictor.predict(GERMAN_PAIRS),
        lambda: predictor.classify(*CHINESE_PAIR),
        lambda: predictor.score(GERMAN_PAIRS, ["neutral"] * 6),
    ):
        with pytest.warns(DataWarning, match="language other than English"):
            call_method()


def test_fit_records_training_language(create_tiny_model):
    model = create_tiny_model("sum_of_words")
    model.fit(GERMAN_PAIRS, ["neutral"] * 6, epochs=1, verbose=0)
    assert model.trained_scripts == {"LATIN"}


def test_adapted_language_does_not_warn_after_save_or_export(create_tiny_model, tmp_path):
    model = create_tiny_model("sum_of_words").adapt(GERMAN_PAIRS)
    model.save(tmp_path / "model.keras")
    for predictor in (model, keras_nli.load(tmp_path), export_to_onnx(model, tmp_path)):
        assert not emits_language_warning(predictor, UNSEEN_GERMAN_PAIR)
        assert emits_language_warning(predictor, CHINESE_PAIR)


def test_predict_command_warns_about_language_once(run_cli, model_path, tmp_path, monkeypatch):
    pairs = data.as_pairs(GERMAN_PAIRS)
    (tmp_path / "pairs.csv").touch()
    monkeypatch.setattr(data, "read_chunks", lambda source: iter([(pairs, pairs)] * 3))
    status, _, stderr = run_cli("predict", model_path, "--data", tmp_path / "pairs.csv")
    assert status == 0 and stderr.count("language other than English") == 1
