import itertools
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_nli import InputError, data

PAIRS = [("The parcel has arrived.", "It is here."), ("No.", "The meeting will not be on Friday after all.")]
PREMISES, HYPOTHESES = map(list, zip(*PAIRS, strict=True))
SENTENCES = st.lists(st.sampled_from(["the", "is", "not", "Zorblax", "猫", "!"]), min_size=1, max_size=40).map(" ".join)


@pytest.fixture(scope="module")
def small_model(create_tiny_model):
    return create_tiny_model("sum_of_words")


def test_predict_is_softmax_of_network_on_python_token_ids(fitted_model):
    encode_text = fitted_model.tokenizer.vocabulary.encode
    logits = np.concatenate([fitted_model.network([np.array([encode_text(text)]) for text in pair]) for pair in PAIRS])
    assert isinstance(fitted_model, keras.Model) and fitted_model.labels == ("entailment", "neutral", "contradiction")
    np.testing.assert_allclose(fitted_model.predict(PAIRS), keras.ops.softmax(logits), atol=1e-6)


# Some generated sentences are mostly unknown words, which triggers the language warning.
@pytest.mark.filterwarnings("ignore:.*language:keras_nli.DataWarning")
@settings(max_examples=15)
@given(st.lists(st.tuples(SENTENCES, SENTENCES), min_size=1, max_size=6))
def test_prediction_is_independent_of_batch(fitted_model, pairs):
    expected = np.concatenate([fitted_model.predict([pair]) for pair in pairs])
    np.testing.assert_allclose(fitted_model.predict(pairs), expected, atol=1e-5)


def test_predict_preserves_input_order_across_batches(fitted_model, sample):
    expected = fitted_model.predict(sample.test, batch_size=30, verbose=0)
    rows = np.random.default_rng(0).integers(len(sample.test), size=1000)
    assert expected.std(axis=0).min() > 0.01
    np.testing.assert_allclose(fitted_model.predict(sample.test.iloc[rows]), expected[rows], atol=1e-5)


def test_predict_accepts_unknown_words_and_punctuation(fitted_model):
    texts = ["?", "qqq zzz", "\0a"]
    np.testing.assert_allclose(fitted_model.predict(list(itertools.product(texts, texts))).sum(axis=1), 1, atol=1e-6)


def test_predict_accepts_empty_input(fitted_model):
    assert fitted_model.predict([]).shape == (0, 3)


from_slices = tf.data.Dataset.from_tensor_slices
INPUT_FORMATS = {
    "frame": lambda: pd.DataFrame({"id": [7, 8], "Sentence2": HYPOTHESES, "Sentence1": PREMISES}),
    "array": lambda: np.array(PAIRS),
    "tensor": lambda: tf.constant(PAIRS),
    "dict": lambda: {"premise": PREMISES, "hypothesis": HYPOTHESES},
    "dataset of tuples": lambda: from_slices((PREMISES, HYPOTHESES)),
    "dataset of batched tuples": lambda: from_slices((PREMISES, HYPOTHESES)).batch(2, drop_remainder=True),
    "dataset of rows": lambda: from_slices(PAIRS),
    "dataset of batched rows": lambda: from_slices(PAIRS).batch(8),
    "dataset of dicts": lambda: from_slices({"premise": PREMISES, "hypothesis": HYPOTHESES, "id": [7, 8]}),
}


@pytest.mark.parametrize("format_name", INPUT_FORMATS)
def test_predict_is_independent_of_input_format(fitted_model, format_name):
    np.testing.assert_array_equal(fitted_model.predict(INPUT_FORMATS[format_name]()), fitted_model.predict(PAIRS))


def test_predict_reads_file_path(fitted_model, tmp_path):
    pd.DataFrame(PAIRS, columns=["premise", "hypothesis"]).to_csv(tmp_path / "pairs.csv", index=False)
    np.testing.assert_array_equal(fitted_model.predict(tmp_path / "pairs.csv"), fitted_model.predict(PAIRS))


@pytest.mark.parametrize(
    "create_dataset",
    [
        lambda: from_slices(PAIRS).repeat(),
        lambda: from_slices(PREMISES),
        lambda: from_slices(PREMISES).batch(2),
        lambda: from_slices((PAIRS, np.eye(2))).batch(2),
        lambda: from_slices(((PREMISES, HYPOTHESES), np.eye(2, 3))),
    ],
    ids=["infinite", "one sentence", "batches of one sentence", "one-hot for two classes", "one-hot for three"],
)
def test_predict_rejects_malformed_dataset(fitted_model, create_dataset):
    with pytest.raises(InputError, match="dataset"):
        fitted_model.predict(create_dataset())


def test_call_matches_predict(small_model):
    for inputs in (PAIRS, tf.constant(PAIRS), (tf.constant(PREMISES), tf.constant(HYPOTHESES))):
        np.testing.assert_allclose(small_model(inputs), small_model.predict(PAIRS), atol=1e-6)


@pytest.mark.parametrize("pair", [("Café's shut.", "It is"), ("?", "?")])
def test_classify_matches_predict(fitted_model, pair):
    prediction, probabilities = fitted_model.classify(*pair), fitted_model.predict([pair])[0]
    assert prediction.probabilities == pytest.approx(
        dict(zip(fitted_model.labels, probabilities, strict=True)), abs=1e-6
    )
    assert prediction.label == fitted_model.labels[probabilities.argmax()]


def test_classify_returns_token_alignment(fitted_model):
    alignment = fitted_model.classify("Café's shut.", "It is").alignment
    assert (alignment.premise, alignment.hypothesis) == (("café", "'s", "shut", "."), ("it", "is"))
    assert alignment.weights.shape == (2, 4)


@pytest.mark.parametrize("premise", [None, ["a"], "half of a surrogate pair: \ud83d"])
def test_classify_rejects_invalid_text(fitted_model, premise):
    with pytest.raises(InputError):
        fitted_model.classify(premise, "b")


def test_inference_does_not_retrace_for_new_shapes(fitted_model, monkeypatch):
    fitted_model.predict(PAIRS), fitted_model.classify(*PAIRS[0])
    monkeypatch.setattr(type(fitted_model.get_layer("head")), "call", None)
    for length in range(1, 8):
        assert fitted_model.predict([("a " * length, "b")] * length).shape == (length, 3)
        assert fitted_model.classify("a " * length, "b").alignment.weights.shape == (1, length)


def test_concurrent_predict_matches_sequential_predict(create_tiny_model, sample):
    model = create_tiny_model("sum_of_words")  # untraced, so that the threads race to trace it
    shards = [sample.train.iloc[offset::24] for offset in range(24)]
    with ThreadPoolExecutor(8) as pool:
        concurrent_results = list(pool.map(model.predict, shards))
    for shard, probabilities in zip(shards, concurrent_results, strict=True):
        np.testing.assert_array_equal(probabilities, model.predict(shard))


def test_predict_accepts_2048_tokens_by_default(small_model):
    assert small_model.predict([("a " * 2048, "is " * 2048)]).shape == (1, 3)


def test_predict_reports_row_over_token_limit(small_model):
    with pytest.raises(InputError, match=r"row 3.*hypothesis has 2049 tokens.*2048.*truncate"):
        small_model.predict([*PAIRS, ("a", "is " * 2049)], batch_size=2, verbose=0)


def test_classify_rejects_sentence_over_token_limit(small_model):
    with pytest.raises(InputError, match="premise has 2049 tokens"):
        small_model.classify("a " * 2049, "b")


@pytest.mark.parametrize("method_name", ["predict", "fit", "evaluate"])
def test_token_limit_error_reports_file_and_row(small_model, tmp_path, method_name):
    (tmp_path / "long.csv").write_text(f"premise,hypothesis,label\na,b,neutral\n{'a ' * 3000},b,neutral\n")
    with pytest.raises(InputError, match=r"long\.csv, row 3.*premise has 3000 tokens"):
        getattr(small_model, method_name)(data.read(tmp_path / "long.csv"))
