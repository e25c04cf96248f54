"""The retrieval of candidate passages for a claim: single sentences, and windows of adjacent sentences."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keras_nli.tasks import terms
from keras_nli.tasks.segmentation import find_sentence_spans, split_span

_MAX_SENTENCE_LENGTH = 600  # characters; a longer sentence is indexed in parts
# The maximum characters by number of sentences. Small models are much less accurate on longer premises.
_MAX_WINDOW_LENGTHS = {2: 700, 3: 300}
_SENTENCE_COUNT = 3
_EMBEDDING_WEIGHT = 2.0
_MIN_RELATIVE_SCORE = 0.8
_COVERAGE_PER_LOG_SENTENCE = 0.05


class Passage(NamedTuple):
    """`documents[document_index][start:end]`. `is_relevant` is whether it is close enough to contradict the claim."""

    document_index: int
    start: int
    end: int
    is_relevant: bool = True


class PassageIndex:
    """An inverted index and an embedding matrix over the sentences of `documents`."""

    def __init__(self, documents: Sequence[str]) -> None:
        self.sentences = [
            Passage(index, *span)
            for index, text in enumerate(documents)
            for sentence_span in find_sentence_spans(text)
            for span in split_span(text, sentence_span, _MAX_SENTENCE_LENGTH)
        ]
        texts = [documents[index][start:end] for index, start, end, _ in self.sentences]
        matrix, term_names = terms.build_term_matrix(texts, terms.extract_stems_and_bigrams)
        self._postings = matrix.tocsc()
        self._columns = {term: column for column, term in enumerate(term_names)}
        self._embeddings = terms.TextEmbeddings(texts)

    def find_passages(self, claim: str) -> list[Passage]:
        """Return the sentences that match `claim` best, in descending order, and the windows around the first."""
        coverages = self._compute_coverages(terms.extract_stems(claim))
        similarities = self._embeddings.vectors @ self._embeddings.embed_query(claim)
        scores = self._compute_coverages(terms.extract_stems_and_bigrams(claim)) + _EMBEDDING_WEIGHT * similarities
        rows = np.argsort(-scores, kind="stable")[:_SENTENCE_COUNT].tolist()
        # The best match among unrelated sentences improves with their number, so the required coverage does too.
        min_coverage = _COVERAGE_PER_LOG_SENTENCE * math.log(len(self.sentences))
        min_score = min(scores[rows[0]], _MIN_RELATIVE_SCORE * scores[rows[0]])
        passages = [
            self.sentences[row]._replace(is_relevant=bool(coverages[row] >= min_coverage and scores[row] >= min_score))
            for row in rows
        ]
        for first_row, last_row in ((rows[0] - 1, rows[0]), (rows[0], rows[0] + 1), (rows[0] - 1, rows[0] + 1)):
            if first_row >= 0 and last_row < len(self.sentences):
                first, last = self.sentences[first_row], self.sentences[last_row]
                is_short = last.end - first.start <= _MAX_WINDOW_LENGTHS[last_row - first_row + 1]
                if is_short and first.document_index == last.document_index:
                    passages.append(passages[0]._replace(start=first.start, end=last.end))
        return passages

    def _compute_coverages(self, claim_terms: Sequence[str]) -> np.ndarray:
        """Return the IDF-weighted fraction of `claim_terms` that each sentence contains."""
        unique_terms = set(claim_terms)
        columns = sorted(self._columns[term] for term in unique_terms if term in self._columns)
        postings = self._postings[:, columns]
        # A term that no sentence contains has the weight of a term that one sentence contains.
        missing_weight = (len(unique_terms) - len(columns)) * terms.compute_idf(1, len(self.sentences))
        total_weight = postings.data[postings.indptr[:-1]].sum() + missing_weight
        return postings.sum(axis=1) / max(total_weight, 1e-9)
