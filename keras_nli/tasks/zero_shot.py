"""Text classification without training data: each candidate label is a hypothesis (Yin et al. 2019)."""

import string
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy import special

from keras_nli.data import BINARY_LABELS, label_key
from keras_nli.predictor import Predictor
from keras_nli.tasks import validation
from keras_nli.tasks.validation import TextsLike
from keras_nli.utils.errors import ConfigurationError
from keras_nli.utils.validation import check_flag

CandidateLabels: TypeAlias = Iterable[str] | Mapping[str, str | None]

DEFAULT_TEMPLATE = "This text is about {}."
_CHUNK_PAIR_COUNT = 8192
_MULTI_LABEL_THRESHOLD = 0.5


def classify_zero_shot(
    model: Predictor,
    texts: TextsLike,
    candidate_labels: CandidateLabels,
    hypothesis_template: str = DEFAULT_TEMPLATE,
    multi_label: bool = False,
) -> pd.DataFrame:
    """Score each text against each candidate label, as the zero-shot pipeline of `transformers` does.

    Args:
        model: a Keras or ONNX model with the label entailment.
        texts: a text or a list of texts.
        candidate_labels: the label names, or a mapping from each name to the description that fills the template.
        hypothesis_template: a sentence with one `{}` or `{0}` for the label. `{{` and `}}` are literal braces.
        multi_label: if False, the scores are the softmax of the entailment logits over the labels. If True, or if
            there is one label, each score is the softmax of entailment against contradiction (or not_entailment).

    Returns:
        One row per text: `text`, `prediction` (the label with the highest score), and one score column per label.

    Raises:
        ConfigurationError: the labels, the template or the labels of `model` are invalid.
        DataError: a text is blank or is not a string.
        LimitError: a text and a hypothesis exceed the token limit of `model`.

    Example:
        >>> from keras_nli import tasks, zoo
        >>> list(tasks.classify_zero_shot(zoo.get("sum_of_words"), "We won the match.", ["sports", "cooking"]))
        ['text', 'prediction', 'sports', 'cooking']
    """
    texts = validation.convert_texts("texts", texts)
    classifier = ZeroShotClassifier(model, format_hypotheses(candidate_labels, hypothesis_template), multi_label)
    if (is_overlong := classifier.find_overlong_texts(texts)).any():
        raise validation.make_length_error(model, f"`texts[{is_overlong.argmax()}]`", texts[is_overlong.argmax()])
    table = classifier.tabulate_scores(classifier.score_texts(texts))
    table.insert(0, "text", pd.Series(texts, dtype="str"))
    return table


def format_hypotheses(candidate_labels: CandidateLabels, hypothesis_template: str) -> dict[str, str]:
    """Return the hypothesis of each label."""
    if isinstance(candidate_labels, str) or not isinstance(candidate_labels, Iterable):
        raise ConfigurationError(
            f"`candidate_labels` must be a list or a mapping. Received: candidate_labels={candidate_labels!r}."
        )
    labels = validation.convert_texts("candidate_labels", list(candidate_labels))
    if not labels or len({*labels, "text", "prediction"}) < len(labels) + 2:
        raise ConfigurationError(
            "`candidate_labels` must be one or more distinct names, other than the column names 'text' and "
            f"'prediction'. Received: candidate_labels={labels[:20]}."
        )
    descriptions = candidate_labels if isinstance(candidate_labels, Mapping) else {}
    phrases = validation.convert_texts("candidate_labels", [descriptions.get(label) or label for label in labels])
    _check_template(hypothesis_template)
    return dict(zip(labels, map(hypothesis_template.format, phrases), strict=True))


def _check_template(template: str) -> None:
    """Require one plain field. Any other `str.format` field can read attributes, or allocate memory by its width."""
    try:
        fields = [part[1:] for part in string.Formatter().parse(template) if part[1] is not None]
    except (TypeError, ValueError):
        fields = []
    if fields not in ([("", "", None)], [("0", "", None)]):
        raise ConfigurationError(
            f"`hypothesis_template` must contain exactly one plain {{}} or {{0}} for the label, as in "
            f"{DEFAULT_TEMPLATE!r}, without a name, attribute, conversion or format specification. Double any other "
            f"brace. Received: hypothesis_template={repr(template)[:200]}."
        )


class ZeroShotClassifier:
    """The steps of `classify_zero_shot`, for a stream of texts. `hypotheses` maps each label to its hypothesis."""

    def __init__(self, model: Predictor, hypotheses: Mapping[str, str], multi_label: bool) -> None:
        check_flag("multi_label", multi_label)
        self._model, self._hypotheses = model, hypotheses
        self._entailment_index = validation.get_label_index(model, "entailment")
        self._negative_index: int | None = None
        if multi_label or len(hypotheses) == 1:
            keys = list(map(label_key, model.labels))
            is_two_way = len(keys) == 2
            self._negative_index = (
                1 - self._entailment_index if is_two_way else validation.get_label_index(model, "contradiction")
            )
        pairs = [("a", hypothesis) for hypothesis in hypotheses.values()]
        for label, pair in zip(hypotheses, pairs, strict=True):
            if validation.find_overlong_pairs(model, [pair])[0]:
                raise validation.make_length_error(model, f"The hypothesis of the label {label[:40]!r}", pair[1])
        self._longest_hypothesis = pairs[model.token_counts(validation.build_pair_table(pairs)).argmax()][1]

    def find_overlong_texts(self, texts: Sequence[str]) -> np.ndarray:
        return validation.find_overlong_pairs(self._model, [(text, self._longest_hypothesis) for text in texts])

    def score_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return the (texts, labels) scores. Duplicate texts are scored once."""
        row_indices = {text: index for index, text in enumerate(dict.fromkeys(texts))}
        unique_texts, label_count = list(row_indices), len(self._hypotheses)
        scores, chunk_size = np.empty((len(unique_texts), label_count)), max(1, _CHUNK_PAIR_COUNT // label_count)
        for start in range(0, len(unique_texts), chunk_size):
            rows = slice(start, start + chunk_size)
            pairs = [(text, hypothesis) for text in unique_texts[rows] for hypothesis in self._hypotheses.values()]
            scores[rows] = self._score_pairs(validation.build_pair_table(pairs))
        return scores[[row_indices[text] for text in texts]]

    def _score_pairs(self, pairs: pd.DataFrame) -> np.ndarray:
        shape = (-1, len(self._hypotheses))
        if self._negative_index is None:
            # Logits are compared across pairs, so log-probabilities, which are shifted per pair, cannot replace them.
            logits = self._model.predict_logits(pairs)[:, self._entailment_index]
            return special.softmax(logits.astype(float).reshape(shape), axis=1)
        probabilities = np.maximum(self._model.predict(pairs, verbose=0).astype(float), np.finfo(np.float32).tiny)
        positive, negative = probabilities[:, self._entailment_index], probabilities[:, self._negative_index]
        return (positive / (positive + negative)).reshape(shape)

    def tabulate_scores(self, scores: np.ndarray) -> pd.DataFrame:
        """Return the columns `prediction` and one per label. A row of NaN `scores` has no prediction."""
        table = pd.DataFrame(scores, columns=list(self._hypotheses))
        predictions = pd.Series(table.columns[scores.argmax(axis=1)], dtype="str")
        table.insert(0, "prediction", predictions.mask(np.isnan(scores[:, 0])))
        return table

    def build_training_pairs(self, texts: Sequence[str], scores: np.ndarray) -> pd.DataFrame:
        """Return one model-labelled pair per text and label: entailment if the label applies, else not_entailment."""
        if self._negative_index is None:
            is_entailed = np.arange(scores.shape[1]) == scores.argmax(axis=1, keepdims=True)
        else:
            is_entailed = scores > _MULTI_LABEL_THRESHOLD
        pairs = [(text, hypothesis) for text in texts for hypothesis in self._hypotheses.values()]
        return validation.build_pair_table(pairs).assign(label=np.where(is_entailed.ravel(), *BINARY_LABELS))
