import numpy as np
import pytest

from keras_nli import data
from keras_nli.predictor import Predictor
from keras_nli.text.ids import SIDES, check_lengths
from keras_nli.text.vocabulary import Vocabulary


class RuleModel(Predictor):
    """A predictor that computes the probabilities of `NLI_LABELS` with `rule`, and records the pairs that it scores."""

    vocabulary = None

    def __init__(self, rule=None, labels=data.NLI_LABELS, **limits):
        self.rule, self.labels, self.vocabulary = rule or compare_words, labels, Vocabulary((), **limits)
        self.scored_pairs = []

    def predict(self, x, verbose=0):
        pairs = data.as_pairs(x)
        self._check_texts(pairs["premise"], pairs["hypothesis"])
        self.token_counts(pairs)
        rows = list(zip(pairs["premise"], pairs["hypothesis"], strict=True))
        self.scored_pairs += rows
        probabilities = np.array([self.rule(*row) for row in rows], np.float32).reshape(-1, 3)
        indices = data.map_label_indices(data.NLI_LABELS, self.labels)
        return probabilities @ np.eye(len(self.labels), dtype=np.float32)[indices]

    def token_counts(self, pairs):
        lengths = [np.array([len(self.vocabulary.encode(text)) for text in pairs[side]]) for side in SIDES]
        check_lengths(self.vocabulary, lengths)
        return sum(lengths) - 2

    def _predict_with_alignment(self, premise, hypothesis):
        return self.predict([(premise, hypothesis)])[0], None


def compare_words(premise, hypothesis):
    """Neutral unless the premise has every word of the hypothesis. Then a contradiction if only one has "not"."""
    premise_words, hypothesis_words = (set(text.lower().replace(".", " ").split()) for text in (premise, hypothesis))
    if not hypothesis_words - {"not"} <= premise_words:
        return [0.1, 0.8, 0.1]
    return [0.05, 0.05, 0.9] if ("not" in premise_words) != ("not" in hypothesis_words) else [0.9, 0.05, 0.05]


@pytest.fixture(scope="session")
def create_rule_model():
    return RuleModel


@pytest.fixture(scope="session")
def keras_model():
    from keras_nli import zoo

    return zoo.get("sum_of_words")


@pytest.fixture(scope="session")
def onnx_path(keras_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("tasks") / "model.onnx"
    keras_model.export(path)
    return path
