"""The methods that Keras and ONNX models derive from their probabilities: classification, scoring and reports.

`keras_nli.data` is imported inside functions, because importing pandas takes longer than a cold ONNX prediction.
"""

import unicodedata
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from keras_nli.reports import Alignment, Prediction, Scores, score, write_report
from keras_nli.text.blank import Texts, find_blank_pairs, find_blank_texts
from keras_nli.text.ids import SIDES, AnyVocabulary, RowLocator
from keras_nli.text.language import find_foreign_scripts
from keras_nli.utils.errors import DataError, DataWarning
from keras_nli.utils.types import PathLike

if TYPE_CHECKING:
    import pandas as pd


class Predictor:
    """The base class of Keras and ONNX models.

    A subclass defines `labels`, `vocabulary`, `token_counts`, `_predict_with_alignment`, and a `predict` that calls
    `_check_texts`.

    Attributes:
        trained_scripts: the Unicode scripts of any non-English training text. None if they are unknown, which disables
            the language warning.
    """

    labels: tuple[str, ...]
    predict: Callable[..., np.ndarray]
    trained_scripts: frozenset[str] | None = None

    if TYPE_CHECKING:

        @property
        def vocabulary(self) -> AnyVocabulary: ...

    def _check_texts(self, premises: Texts, hypotheses: Texts, locate_row: RowLocator | None = None) -> None:
        """Raise `DataError` for a blank sentence, and warn about a language that the model was not trained on."""
        for side, texts in zip(SIDES, (premises, hypotheses), strict=True):
            if (is_blank := find_blank_texts(texts)).any():
                prefix = f"{locate_row(int(is_blank.argmax()))}: the" if locate_row else "The"
                raise DataError(f"{prefix} {side} is blank, so no label can be predicted. Add text or drop the pair.")
        self._check_language(premises, hypotheses)

    def _check_language(self, premises: Texts, hypotheses: Texts) -> None:
        if self.trained_scripts is None:
            return
        if find_foreign_scripts(premises, hypotheses, self.vocabulary.has_word) - self.trained_scripts:
            warnings.warn(
                "The input appears to contain a language other than English that this model was not trained on: many "
                "of its words are not in the vocabulary. Predictions for that text are unreliable, regardless of their "
                "probability. Translate it, or train the model on that language.",
                DataWarning,
                stacklevel=2,
            )

    def predict_nonblank(self, pairs: "pd.DataFrame") -> np.ndarray:
        """Return the result of `predict`, with a row of NaN instead of an error for each pair with a blank sentence."""
        is_blank = find_blank_pairs(pairs)
        if not is_blank.any():
            return self.predict(pairs, verbose=0)
        probabilities = np.full((len(pairs), len(self.labels)), np.nan, np.float32)
        probabilities[~is_blank] = self.predict(pairs[~is_blank], verbose=0)
        return probabilities

    def predict_logits(self, x: Any) -> np.ndarray:
        """Return the (pairs, labels) logits whose softmax is `predict(x)`.

        Keras and ONNX models return the output of their head. This default returns log-probabilities, which differ
        from it by a constant per pair.
        """
        return np.log(np.maximum(self.predict(x, verbose=0), np.finfo(np.float32).tiny))

    def token_counts(self, pairs: "pd.DataFrame") -> np.ndarray:
        """Return the number of tokens in each pair, excluding start tokens."""
        raise NotImplementedError

    def _predict_with_alignment(self, premise: str, hypothesis: str) -> tuple[np.ndarray, Alignment | None]:
        """Return the probabilities of one pair, and its alignment if the architecture computes one."""
        raise NotImplementedError

    def classify(self, premise: str, hypothesis: str) -> Prediction:
        """Classify one pair of strings. For multiple pairs, use `predict`.

        Returns:
            The `label`, the `probabilities` by label, and the `alignment` if the architecture computes one.

        Raises:
            DataError: `premise` or `hypothesis` is blank or is not a valid string.
            LimitError: the input exceeds `max_tokens`.

        Example:
            >>> from keras_nli import zoo
            >>> list(zoo.get("sum_of_words").classify("A dog runs.", "An animal moves.").probabilities)
            ['entailment', 'neutral', 'contradiction']
        """
        if not (isinstance(premise, str) and isinstance(hypothesis, str)):
            raise DataError(
                "`premise` and `hypothesis` must be two strings. For multiple pairs, use `predict`. "
                f"Received: {type(premise).__name__} and {type(hypothesis).__name__}."
            )
        try:
            (premise + hypothesis).encode()
        except UnicodeError as error:
            raise DataError(f"`premise` or `hypothesis` is not valid UTF-8 text: {error}.") from error
        self._check_texts([premise], [hypothesis])
        probabilities, alignment = self._predict_with_alignment(premise, hypothesis)
        probabilities_by_label = dict(zip(self.labels, probabilities.tolist(), strict=True))
        return Prediction(self.labels[probabilities.argmax()], probabilities_by_label, alignment)

    def score(self, x: Any, y: Any = None) -> Scores:
        """Evaluate the predictions for the pairs `x` against the gold labels in `y` or in `x`.

        Returns:
            Accuracy with its 95% confidence interval, per-class precision, recall and F1, and the confusion matrix.
        """
        from keras_nli.data import as_pairs

        return score(*self.against_gold(as_pairs(x, y)))

    def resolve_labels(self, pairs: "pd.DataFrame") -> tuple[str, ...]:
        """Return the labels for scoring `pairs`: the model's labels, or the binary labels if the data is two-way."""
        from keras_nli.data import fold

        return fold(np.zeros((0, len(self.labels))), self.labels, pairs)[1]

    def against_gold(self, pairs: "pd.DataFrame") -> tuple[np.ndarray, np.ndarray, tuple[str, ...]]:
        """Predict labeled `pairs`, and return the arguments that the functions of `keras_nli.reports` take.

        Returns:
            The gold label indices, the probabilities, and the labels that both refer to. A pair with a blank sentence
            has the index -1 and NaN probabilities.
        """
        from keras_nli.data import encode_labels, fold

        gold = encode_labels(pairs, self.resolve_labels(pairs))
        gold = np.where(find_unscorable_pairs(pairs), -1, gold)
        return gold, *fold(self.predict_nonblank(pairs), self.labels, pairs)


def find_unscorable_pairs(pairs: "pd.DataFrame") -> np.ndarray:
    """Return the mask of the pairs with a blank sentence, and warn that they are excluded from evaluation."""
    from keras_nli.data import locate

    is_blank = find_blank_pairs(pairs)
    if is_blank.any():
        if is_blank.all():
            raise DataError("Every pair has a blank premise or hypothesis, so no pair can be scored.")
        warnings.warn(
            f"{is_blank.sum():,} of {len(pairs):,} pairs have a blank sentence and are not scored; the first is "
            f"{locate(pairs, int(is_blank.argmax()))}.",
            DataWarning,
            stacklevel=3,
        )
    return is_blank


def build_alignment(tokens: Sequence[Sequence[str]], attention: np.ndarray) -> Alignment:
    """Return the alignment of the premise and hypothesis `tokens`. `attention` includes the start tokens."""
    premise, hypothesis = (tuple(unicodedata.normalize("NFC", token) for token in side) for side in tokens)
    return Alignment(premise, hypothesis, attention[1:, 1:])


@dataclass(frozen=True)
class Assessment:
    """The predictions and scores of a model on labeled pairs.

    Example:
        >>> from keras_nli import data, zoo
        >>> from keras_nli.predictor import Assessment
        >>> Assessment.of(zoo.get("sum_of_words"), data.load("sample").test).probabilities.shape
        (90, 3)
    """

    model: Predictor
    pairs: "pd.DataFrame"
    gold: np.ndarray
    probabilities: np.ndarray
    scores: Scores

    @classmethod
    def of(cls, model: Predictor, pairs: "pd.DataFrame") -> Self:
        """Predict and score `pairs` with `model`."""
        gold, probabilities, labels = model.against_gold(pairs)
        return cls(model, pairs, gold, probabilities, score(gold, probabilities, labels))

    def write_report(self, path: PathLike, title: str, **report_options: Any) -> None:
        """Write an HTML report to `path`. `report_options` are passed to `reports.write_report`."""
        write_report(
            path,
            title=title,
            pairs=self.pairs,
            gold=self.gold,
            probabilities=self.probabilities,
            labels=self.scores.labels,
            lengths=self.model.token_counts(self.pairs),
            align=lambda premise, hypothesis: self.model._predict_with_alignment(premise, hypothesis)[1],
            **report_options,
        )
