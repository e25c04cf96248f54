from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from keras_nli import DataError, data, zoo
from keras_nli.model import feature_table, logistic


def create_problem(class_count):
    generator = np.random.default_rng(0)
    features = generator.standard_normal((200, 30), "float32") / 30**0.5
    gold = (4 * features[:, :class_count] + generator.gumbel(size=(200, class_count)) / 2).argmax(axis=1)
    weights, targets = generator.uniform(0.5, 2, 200).astype("float32"), np.eye(class_count, dtype="float32")[gold]
    return features, gold, logistic._Problem(features.__getitem__, 30, targets, weights, np.arange(200) % 5)


@pytest.fixture(scope="module", params=[2, 3], ids=["two_classes", "three_classes"])
def reference_fit(request):
    """A problem, with the C of maximum held-out likelihood and the probabilities that `LogisticRegression` gives."""
    features, gold, problem = create_problem(request.param)

    def fit_estimator(c, rows):
        return LogisticRegression(C=c, tol=1e-6, max_iter=1000).fit(features[rows], gold[rows], problem.weights[rows])

    def compute_likelihood(c, is_held_out):
        log_probabilities = fit_estimator(c, ~is_held_out).predict_log_proba(features[is_held_out])
        return problem.weights[is_held_out] @ log_probabilities[np.arange(40), gold[is_held_out]]

    c = max(logistic.C_VALUES, key=lambda c: sum(compute_likelihood(c, problem.folds == fold) for fold in range(5)))
    probabilities = fit_estimator(c, slice(None)).predict_proba(features)
    return SimpleNamespace(features=features, problem=problem, c=c, probabilities=probabilities)


@pytest.fixture(scope="module")
def in_memory_fit(encoder, vector_file, sample):
    model = zoo.get("skipthought_cosine_logistic", encoder=encoder, vectors=vector_file)
    loss = model.fit(sample.train, verbose=0).history["loss"][0]
    return SimpleNamespace(model=model, loss=loss, c=model.chosen_c, probabilities=model.predict(sample.train))


@pytest.mark.parametrize("solver", [logistic._solve_in_memory, logistic._solve_on_minibatches])
def test_solver_matches_reference_c_and_probabilities(solver, reference_fit):
    kernel, bias, c = solver(reference_fit.problem)
    assert logistic.C_VALUES[0] < c == reference_fit.c < logistic.C_VALUES[-1]
    probabilities = softmax(reference_fit.features @ kernel + bias, axis=1)
    np.testing.assert_allclose(probabilities, reference_fit.probabilities, atol=0.01)


def test_minibatch_solver_runs_in_strategy_scope(monkeypatch):
    monkeypatch.setattr(logistic, "_MIN_STEPS", 20)
    problem = create_problem(2)[2]
    expected = logistic._solve_on_minibatches(problem).kernel
    with tf.distribute.MirroredStrategy(["CPU:0"]).scope():
        np.testing.assert_allclose(logistic._solve_on_minibatches(problem).kernel, expected, atol=1e-5)


@pytest.mark.parametrize("pair_count", [40, 2000])
def test_folds_are_grouped_by_premise_and_balanced(pair_count):
    folds = logistic._assign_folds(np.arange(pair_count) // 2, np.arange(pair_count) % 2)
    np.testing.assert_array_equal(folds[::2], folds[1::2])
    np.testing.assert_allclose(np.bincount(folds), [pair_count / 5] * 5, rtol=0.05)


@pytest.mark.parametrize("has_text", [True, False])
def test_premises_that_differ_by_punctuation_share_fold(create_tiny_model, monkeypatch, has_text):
    premises = [text for number in range(20) for text in (f"Order {number} is late.", f"order {number} is late")]
    examples = create_tiny_model("sum_of_words").make_examples(
        [(premise, "It is late.") for premise in premises], ["entailment", "neutral"] * 20
    )
    problems, solve_problem = [], logistic._solve_in_memory
    monkeypatch.setattr(
        logistic, "_solve_in_memory", lambda problem: problems.append(problem) or solve_problem(problem)
    )
    features = np.random.default_rng(0).standard_normal((40, 2), "float32")
    logistic.fit_regression(
        examples if has_text else logistic.replace_text_with_hashes(examples), features.__getitem__, [2]
    )
    np.testing.assert_array_equal(problems[0].folds[::2], problems[0].folds[1::2])
    assert set(problems[0].folds) == set(range(5))


def test_label_with_one_pair_is_never_held_out():
    folds = logistic._assign_folds(np.arange(41) // 2, np.append(np.arange(40) % 2, 2))
    assert (folds[:40] >= 0).all() and folds[40] == -1


def test_folds_split_pairs_of_single_premise():
    assert sorted(logistic._assign_folds(np.zeros(4, int), np.array([0, 0, 1, 1]))) == [0, 0, 1, 1]


def test_fit_reports_loss_of_solution(in_memory_fit, sample):
    gold = data.encode_labels(sample.train, in_memory_fit.model.labels)
    expected = -np.log(in_memory_fit.probabilities[np.arange(len(gold)), gold]).mean()
    assert in_memory_fit.loss == pytest.approx(expected, abs=1e-4)
    assert in_memory_fit.loss < np.log(3) - 0.05


def test_feature_table_on_disk_returns_written_rows(monkeypatch, tmp_path):
    monkeypatch.setattr(feature_table, "MAX_MEMORY_BYTES", 0)
    monkeypatch.setenv("KERAS_NLI_CACHE", str(tmp_path))
    table = feature_table.FeatureTable(3, 2)
    table.write_rows(np.array([2, 0]), np.array([[1, 2], [3, 4]], np.float32))
    assert table.read_rows(np.array([0, 2])).tolist() == [[3, 4], [1, 2]]


@pytest.mark.slow
def test_disk_cache_and_minibatch_solver_match_in_memory_fit(in_memory_fit, sample, monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(feature_table, "MAX_MEMORY_BYTES", 0)
    monkeypatch.setenv("KERAS_NLI_CACHE", str(tmp_path))
    model = in_memory_fit.model
    with caplog.at_level("INFO", "keras_nli"):
        model.fit(sample.train, verbose=0)
    assert str(tmp_path) in caplog.text and "minibatches" in caplog.text
    assert model.chosen_c == in_memory_fit.c
    np.testing.assert_allclose(model.predict(sample.train), in_memory_fit.probabilities, atol=0.01)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("labels", "message"), [(["neutral"] * 4, "at least two labels"), (["neutral", "entailment"] * 2, "same features")]
)
def test_fit_rejects_degenerate_pairs(vector_file, labels, message):
    with pytest.raises(DataError, match=message):
        zoo.get("cosine_logistic", vectors=vector_file).fit([("猫", "狗")] * 4, labels, verbose=0)
