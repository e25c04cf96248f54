"""The search for pairs of statements that contradict each other."""

import numpy as np
import pandas as pd

from keras_nli.predictor import Predictor
from keras_nli.tasks import validation
from keras_nli.tasks.neighbors import find_similar_pairs
from keras_nli.tasks.segmentation import find_sentence_spans
from keras_nli.tasks.validation import TextsLike
from keras_nli.utils import console
from keras_nli.utils.validation import check_number

_MIN_CANDIDATE_COUNT = 500
_CHUNK_PAIR_COUNT = 1024


def get_default_candidate_count(statement_count: int) -> int:
    return max(_MIN_CANDIDATE_COUNT, 3 * statement_count // 2)


def find_contradictions(
    model: Predictor, statements: TextsLike, top_k: int = 100, candidate_count: int | None = None
) -> pd.DataFrame:
    """Rank pairs of statements by the probability that they contradict each other.

    An index proposes the most similar pairs, and `model` scores only those, so the cost is about linear.

    Args:
        model: a Keras or ONNX model with the label contradiction.
        statements: a list of statements, or one text, which is split into sentences. A duplicate is reported under the
            index of its first occurrence.
        top_k: the maximum number of rows.
        candidate_count: the number of pairs to score. By default 1.5 per statement, and at least 500 and `top_k`.

    Returns:
        `first_index`, `second_index`, `first`, `second` and `probability`, highest probability first. `probability` is
        the geometric mean over both directions. Beyond the 500 most similar pairs (or one per 20 statements, if that
        is more), its odds decrease with the square of the similarity rank.

    Raises:
        ConfigurationError: `model` has no label contradiction, or a count is not a positive integer.
        DataError: a statement is blank or is not a string.
        LimitError: a candidate pair exceeds the token limit of `model`.

    Example:
        >>> from keras_nli import tasks, zoo
        >>> statements = ["The shop is open.", "Parking is free.", "The shop is closed."]
        >>> tasks.find_contradictions(zoo.get("sum_of_words"), statements, top_k=2).shape
        (2, 5)
    """
    label_index = validation.get_label_index(model, "contradiction")
    check_number("top_k", top_k, integer=True)
    texts = validation.convert_texts("statements", statements)
    if isinstance(statements, str):
        texts = [statements[start:end] for start, end in find_sentence_spans(statements, include_headings=False)]
    first_indices: dict[str, int] = {}
    for index, text in enumerate(texts):
        first_indices.setdefault(text, index)
    if candidate_count is None:
        candidate_count = max(top_k, get_default_candidate_count(len(first_indices)))
    check_number("candidate_count", candidate_count, integer=True)
    candidates = np.array([*first_indices.values()], np.int64)[find_similar_pairs([*first_indices], candidate_count)]
    pairs = [(texts[first], texts[second]) for first, second in candidates]
    if (is_overlong := validation.find_overlong_pairs(model, pairs)).any():
        index = max(candidates[is_overlong.argmax()], key=lambda index: len(texts[index]))
        raise validation.make_length_error(model, f"With a similar statement, `statements[{index}]`", texts[index])
    odds_factors = _compute_odds_factors(len(pairs), len(first_indices))
    probabilities = _score_both_directions(model, pairs, odds_factors, label_index, top_k)
    rows = np.argsort(-probabilities, kind="stable")[:top_k]
    table = validation.build_pair_table([pairs[row] for row in rows]).set_axis(["first", "second"], axis=1)
    indices = pd.DataFrame(candidates[rows], columns=["first_index", "second_index"])
    return indices.join(table).assign(probability=probabilities[rows])


def _compute_odds_factors(pair_count: int, statement_count: int) -> np.ndarray:
    """Return the prior of each candidate, by similarity rank. False positives dominate among dissimilar pairs."""
    full_weight_count = max(_MIN_CANDIDATE_COUNT, statement_count // 20)
    return np.minimum(1, full_weight_count / np.arange(1, pair_count + 1)) ** 2


def _scale_odds(probabilities: np.ndarray, factors: np.ndarray) -> np.ndarray:
    return factors * probabilities / (factors * probabilities + 1 - probabilities)


def _score_both_directions(
    model: Predictor, pairs: list[validation.Pair], odds_factors: np.ndarray, label_index: int, top_k: int
) -> np.ndarray:
    """Return the probability of each of `pairs`, or -1 for a pair that cannot be among the `top_k`."""

    def score_pairs(selected_pairs: list[validation.Pair]) -> np.ndarray:
        return model.predict(validation.build_pair_table(selected_pairs), verbose=0)[:, label_index]

    forward_probabilities, probabilities = np.empty(len(pairs)), np.full(len(pairs), -1.0)
    with console.open_progress_bar("Scoring") as update_progress:
        for start in range(0, len(pairs), _CHUNK_PAIR_COUNT):
            update_progress(start, len(pairs), "pairs")
            forward_probabilities[start : start + _CHUNK_PAIR_COUNT] = score_pairs(
                pairs[start : start + _CHUNK_PAIR_COUNT]
            )
    # The forward probability gives an upper bound. Reversed pairs are scored in descending order of that bound, until
    # `top_k` probabilities reach the next one.
    upper_bounds = _scale_odds(np.sqrt(forward_probabilities), odds_factors)
    order, chunk_size = np.argsort(-upper_bounds, kind="stable"), max(top_k, 32)
    for start in range(0, len(pairs), chunk_size):
        rows = order[start : start + chunk_size]
        if np.count_nonzero(probabilities >= upper_bounds[rows[0]]) >= top_k:
            break
        reverse_probabilities = score_pairs([(pairs[row][1], pairs[row][0]) for row in rows])
        probabilities[rows] = _scale_odds(
            np.sqrt(forward_probabilities[rows] * reverse_probabilities), odds_factors[rows]
        )
    return probabilities
