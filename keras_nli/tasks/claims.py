"""Checking claims against documents of any length."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from keras_nli.data import label_key
from keras_nli.predictor import Predictor
from keras_nli.tasks import validation
from keras_nli.tasks.retrieval import Passage, PassageIndex
from keras_nli.tasks.segmentation import find_sentence_spans, split_span
from keras_nli.tasks.validation import TextsLike
from keras_nli.utils import console
from keras_nli.utils.errors import DataError

_CHUNK_CLAIM_COUNT = 64
_PROBABILITY_TOLERANCE = 0.02
_MIN_SPLIT_LENGTH = 60  # characters; if a shorter passage exceeds the token limit, the claim is too long


def check_claims(model: Predictor, documents: TextsLike, claims: TextsLike) -> pd.DataFrame:
    """Classify each claim against the passages of `documents` that match it best.

    A claim is supported if any retrieved passage entails it. Only a closely matching passage can contradict it: the
    contradiction probability of any other passage counts as neutral.

    Args:
        model: a Keras or ONNX model with the label entailment.
        documents: a text or a list of texts, in plain text or Markdown.
        claims: a list of claims, or one text, which is split into sentences.

    Returns:
        One row per claim: `claim`, `label`, one probability column per label of `model`, `evidence`, `document_index`,
        `evidence_start` and `evidence_end`. `evidence` is `documents[document_index][evidence_start:evidence_end]`.

    Raises:
        ConfigurationError: `model` has no label entailment.
        DataError: a claim is blank, an element is not a string, or `documents` contains no word.
        LimitError: a claim exceeds the token limit of `model`.

    Example:
        >>> from keras_nli import tasks, zoo
        >>> results = tasks.check_claims(zoo.get("sum_of_words"), "The shop opens at nine.", ["The shop opens."])
        >>> results[["evidence", "evidence_start", "evidence_end"]].to_numpy().tolist()
        [['The shop opens at nine.', 0, 23]]
    """
    entailment_index = validation.get_label_index(model, "entailment")
    document_texts = validation.convert_texts("documents", documents, allow_blank=True)
    claim_texts = validation.convert_texts("claims", claims)
    if isinstance(claims, str):
        claim_texts = split_claims(claims) or claim_texts
    passage_index = PassageIndex(document_texts)
    if not passage_index.sentences:
        raise DataError(f"`documents` contains no word. Received: {len(document_texts)} blank documents.")
    unique_claims, results = list(dict.fromkeys(claim_texts)), {}
    with console.open_progress_bar("Checking") as update_progress:
        for start in range(0, len(unique_claims), _CHUNK_CLAIM_COUNT):
            update_progress(start, len(unique_claims), "claims")
            candidates = [
                (claim, passage)
                for claim in unique_claims[start : start + _CHUNK_CLAIM_COUNT]
                for passage in passage_index.find_passages(claim)
            ]
            candidates = _split_overlong_passages(model, document_texts, candidates)
            probabilities = model.predict(
                validation.build_pair_table(_build_pairs(document_texts, candidates)), verbose=0
            )
            for claim, rows in _group_rows_by_claim(candidates).items():
                passages = [candidates[row][1] for row in rows]
                results[claim] = _select_evidence(passages, probabilities[rows], model.labels, entailment_index)
    records = []
    for claim in claim_texts:
        (index, start, end, _), scores = results[claim]
        evidence = document_texts[index][start:end]
        records.append((claim, model.labels[scores.argmax()], *scores.tolist(), evidence, index, start, end))
    columns = ["claim", "label", *model.labels, "evidence", "document_index", "evidence_start", "evidence_end"]
    return pd.DataFrame(records, columns=columns)


def split_claims(text: str) -> list[str]:
    """Return the sentences of `text`, without Markdown headings and list markers."""
    return [text[start:end] for start, end in find_sentence_spans(text, include_headings=False)]


def _build_pairs(documents: Sequence[str], candidates: Sequence[tuple[str, Passage]]) -> list[validation.Pair]:
    return [(" ".join(documents[index][start:end].split()), claim) for claim, (index, start, end, _) in candidates]


def _group_rows_by_claim(candidates: Sequence[tuple[str, Passage]]) -> dict[str, list[int]]:
    rows_by_claim: dict[str, list[int]] = {}
    for row, (claim, _) in enumerate(candidates):
        rows_by_claim.setdefault(claim, []).append(row)
    return rows_by_claim


def _split_overlong_passages(
    model: Predictor, documents: Sequence[str], candidates: list[tuple[str, Passage]]
) -> list[tuple[str, Passage]]:
    """Replace each passage that exceeds the token limit together with its claim by parts that do not."""
    while (overlong_mask := validation.find_overlong_pairs(model, _build_pairs(documents, candidates))).any():
        previous_candidates, candidates = candidates, []
        for (claim, passage), is_overlong in zip(previous_candidates, overlong_mask, strict=True):
            index, start, end, is_relevant = passage
            if is_overlong and end - start < _MIN_SPLIT_LENGTH:
                raise validation.make_length_error(model, "An element of `claims`", claim)
            spans = split_span(documents[index], (start, end), end - start - 1) if is_overlong else [(start, end)]
            candidates += [(claim, Passage(index, *span, is_relevant)) for span in spans]
    return candidates


def _select_evidence(
    passages: Sequence[Passage], probabilities: np.ndarray, labels: Sequence[str], entailment_index: int
) -> tuple[Passage, np.ndarray]:
    """Return the passage that determines the label, and its probabilities. The first passage is the best match."""
    keys, predictions = list(map(label_key, labels)), probabilities.argmax(axis=1)
    if (is_entailed := predictions == entailment_index).any():
        row = _select_row(passages, probabilities[:, entailment_index], is_entailed)
        return passages[row], probabilities[row]
    if {"contradiction", "neutral"} <= set(keys):
        contradiction_index, neutral_index = keys.index("contradiction"), keys.index("neutral")
        is_relevant = np.array([passage.is_relevant for passage in passages])
        if (is_contradicted := is_relevant & (predictions == contradiction_index)).any():
            row = _select_row(passages, probabilities[:, contradiction_index], is_contradicted)
            return passages[row], probabilities[row]
        probabilities = probabilities.copy()
        probabilities[~is_relevant, neutral_index] += probabilities[~is_relevant, contradiction_index]
        probabilities[~is_relevant, contradiction_index] = 0
    best_match = passages[0]
    contains_best_match = [
        index == best_match.document_index and start <= best_match.start < end for index, start, end, _ in passages
    ]
    row = _select_row(passages, probabilities[:, entailment_index], np.array(contains_best_match))
    return passages[row], probabilities[row]


def _select_row(passages: Sequence[Passage], probabilities: np.ndarray, mask: np.ndarray) -> int:
    """Return the index of the shortest passage in `mask` whose probability is close to the highest in `mask`."""
    rows = np.flatnonzero(mask & ~(probabilities < probabilities[mask].max() - _PROBABILITY_TOLERANCE))
    return min(rows.tolist(), key=lambda row: passages[row].end - passages[row].start)
