"""The request body of each task. `run_task` first bounds the work that precedes the task's first model call."""

from abc import abstractmethod
from typing import Annotated

import pandas as pd
from pydantic import Field

from keras_nli import tasks
from keras_nli.serving.limits import LimitedModel, check_count, check_workload
from keras_nli.serving.schemas import NonEmptyList, RequestBody
from keras_nli.tasks.claims import split_claims
from keras_nli.tasks.segmentation import find_sentence_spans
from keras_nli.tasks.zero_shot import DEFAULT_TEMPLATE, format_hypotheses
from keras_nli.utils.errors import LimitError

MAX_SENTENCE_LENGTH = 10_000

Texts = NonEmptyList[str] | str
ShortText = Annotated[str, Field(max_length=1000)]


class TaskRequest(RequestBody):
    @abstractmethod
    def run_task(self, model: LimitedModel) -> pd.DataFrame: ...


class CheckClaimsRequest(TaskRequest):
    """The arguments of `keras_nli.tasks.check_claims`."""

    documents: Texts
    claims: Texts

    def run_task(self, model: LimitedModel) -> pd.DataFrame:
        claims = (split_claims(self.claims) or [self.claims]) if isinstance(self.claims, str) else self.claims
        _check_sentences("claims", claims, model.max_pairs)
        documents = _convert_to_list(self.documents)
        sentence_count = sum(len(find_sentence_spans(document)) for document in documents)
        check_count("sentences in `documents`", sentence_count, model.max_pairs)
        return tasks.check_claims(model, documents, claims)


class ClassifyZeroShotRequest(TaskRequest):
    """The arguments of `keras_nli.tasks.classify_zero_shot`."""

    texts: Texts
    candidate_labels: NonEmptyList[ShortText] | dict[ShortText, ShortText | None]
    hypothesis_template: ShortText = DEFAULT_TEMPLATE
    multi_label: bool = False

    def run_task(self, model: LimitedModel) -> pd.DataFrame:
        texts = _convert_to_list(self.texts)
        pair_count = len(texts) * len(self.candidate_labels)
        check_count("pairs", pair_count, model.max_pairs)
        hypotheses = format_hypotheses(self.candidate_labels, self.hypothesis_template).values()
        character_count = len(hypotheses) * sum(map(len, texts)) + len(texts) * sum(map(len, hypotheses))
        check_workload(pair_count, character_count, model.max_pairs)
        return tasks.classify_zero_shot(model, texts, self.candidate_labels, self.hypothesis_template, self.multi_label)


class FindContradictionsRequest(TaskRequest):
    """The arguments of `keras_nli.tasks.find_contradictions`."""

    statements: Texts
    top_k: Annotated[int, Field(ge=1, lt=2**31)] = 100

    def run_task(self, model: LimitedModel) -> pd.DataFrame:
        statements = self.statements
        if isinstance(statements, str):
            statements = [statements[start:end] for start, end in find_sentence_spans(statements)] or [statements]
        _check_sentences("statements", statements, model.max_pairs)
        unique_count = len(set(statements))
        check_count("pairs", min(self.top_k, unique_count * (unique_count - 1) // 2), model.max_pairs)
        return tasks.find_contradictions(model, statements, self.top_k)


TASK_REQUEST_TYPES: dict[str, type[TaskRequest]] = {
    "check_claims": CheckClaimsRequest,
    "classify_zero_shot": ClassifyZeroShotRequest,
    "find_contradictions": FindContradictionsRequest,
}


def _convert_to_list(texts: list[str] | str) -> list[str]:
    return [texts] if isinstance(texts, str) else texts


def _check_sentences(name: str, sentences: list[str], max_count: int) -> None:
    check_count(name, len(sentences), max_count)
    for index, sentence in enumerate(sentences):
        if len(sentence) > MAX_SENTENCE_LENGTH:
            raise LimitError(
                f"`{name}[{index}]` has {len(sentence):,} characters, over the limit of {MAX_SENTENCE_LENGTH:,}."
            )
