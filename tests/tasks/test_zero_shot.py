import numpy as np
import pytest

from keras_nli import ConfigurationError, DataError, LimitError, data, onnx, tasks

TEXTS = ["The team won the match.", "She baked bread.", "The team won the match."]
LABELS = ["sports", "cooking", "the weather"]


@pytest.fixture(scope="module", params=["keras", "onnx"])
def predictor(request, keras_model):
    return keras_model if request.param == "keras" else onnx.load(request.getfixturevalue("onnx_path"))


@pytest.fixture(scope="module")
def logits(keras_model):
    """The (texts, labels, classes) output of the network, called on one pair at a time."""

    def compute_logits(*pair):
        return keras_model.network([np.array([keras_model.vocabulary.encode(text)]) for text in pair]).numpy()[0]

    return np.array([[compute_logits(text, f"This text is about {label}.") for label in LABELS] for text in TEXTS])


def test_single_label_scores_are_softmax_of_entailment_logits(predictor, logits):
    expected = np.exp(logits[..., 0]) / np.exp(logits[..., 0]).sum(axis=1, keepdims=True)
    results = tasks.classify_zero_shot(predictor, TEXTS, LABELS)
    np.testing.assert_allclose(results[LABELS], expected, atol=1e-5)
    assert results["prediction"].tolist() == [LABELS[index] for index in expected.argmax(axis=1)]


def test_multi_label_scores_are_softmax_of_entailment_and_contradiction(predictor, logits):
    expected = np.exp(logits[..., 0]) / np.exp(logits[..., [0, 2]]).sum(axis=2)
    results = tasks.classify_zero_shot(predictor, TEXTS, LABELS, multi_label=True)
    np.testing.assert_allclose(results[LABELS], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("labels", "expected"), [(data.NLI_LABELS, 0.75), (data.NLI_LABELS[::-1], 0.75), (data.BINARY_LABELS, 0.3)]
)
def test_one_candidate_is_scored_against_negative_label(create_rule_model, labels, expected):
    model = create_rule_model(lambda *pair: [0.3, 0.6, 0.1], labels)
    assert tasks.classify_zero_shot(model, "A text.", ["sports"])["sports"].tolist() == pytest.approx([expected])


def test_descriptions_fill_template_and_duplicates_are_scored_once(create_rule_model):
    model = create_rule_model()
    results = tasks.classify_zero_shot(model, ["A red car."] * 2, {"food": None, "vehicle": "red car"}, "A {}.")
    assert model.scored_pairs == [("A red car.", "A food."), ("A red car.", "A red car.")]
    assert results["prediction"].tolist() == ["vehicle"] * 2


def test_empty_text_list_returns_empty_table(predictor):
    assert list(tasks.classify_zero_shot(predictor, [], LABELS)) == ["text", "prediction", *LABELS]


@pytest.mark.parametrize("labels", ["a,b", [], ["a", "a"], ["a", "text"], None])
def test_invalid_labels_are_rejected(create_rule_model, labels):
    with pytest.raises(ConfigurationError, match="candidate_labels"):
        tasks.classify_zero_shot(create_rule_model(), TEXTS, labels)


@pytest.mark.parametrize("template", ["No placeholder.", "{} and {}", "{label}", "{", None])
def test_invalid_template_is_rejected(create_rule_model, template):
    with pytest.raises(ConfigurationError, match="hypothesis_template"):
        tasks.classify_zero_shot(create_rule_model(), TEXTS, LABELS, template)


@pytest.mark.parametrize(("text", "error"), [(" ", DataError), ("word " * 3000, LimitError)], ids=["blank", "overlong"])
def test_invalid_text_is_rejected_with_its_index(predictor, text, error):
    with pytest.raises(error, match=r"`texts\[3\]`"):
        tasks.classify_zero_shot(predictor, [*TEXTS, text], LABELS)


@pytest.mark.parametrize(
    ("template", "expected"), [("It is {0}.", "It is {a}."), ("{{{}}}", "{{a}}"), ("{}: 100%", "{a}: 100%")]
)
def test_plain_template_inserts_label_verbatim(create_rule_model, template, expected):
    model = create_rule_model()
    tasks.classify_zero_shot(model, "A text.", ["{a}"], template)
    assert model.scored_pairs == [("A text.", expected)]


@pytest.mark.parametrize(
    "template", ["{} {0.__class__}", "{0} {0.__class__}", "{0[0]}", "{:>999999999}", "{!r}", "{0:{0}}", "{0}{0}", "{1}"]
)
def test_template_with_format_features_is_rejected(create_rule_model, template):
    with pytest.raises(ConfigurationError, match="exactly one plain"):
        tasks.classify_zero_shot(create_rule_model(), TEXTS, LABELS, template)
