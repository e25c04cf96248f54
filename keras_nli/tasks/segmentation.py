"""Segmentation of plain text and Markdown into sentences, as character offsets."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import TypeAlias

from keras_nli.text.sentences import split_sentences

Span: TypeAlias = tuple[int, int]

_LINE = re.compile(r"[^\n\r\f\u2028\u2029]*(?:\r\n|[\n\r\f\u2028\u2029]|\Z)")
_LINE_PREFIX = re.compile(
    r"[\s>\ufeff]*+(?:(?P<heading>#{1,6}\s)|(?P<item>[-*+•]\s|\d{1,3}[.)]\s)|(?P<row>(?=\|))|(?:```|~~~)\w*+\s*+\Z)?"
)
_ALPHANUMERIC = re.compile(r"[^\W_]")
# Punkt's untrained parameters end a sentence after these abbreviations.
_FINAL_ABBREVIATION = re.compile(
    r"\b(?:(?:[A-Za-z]\.){2,}|(?:Jan|Feb|Mar|Apr|Aug|Sept?|Oct|Nov|Dec|No|Art|Sec|Sen|Rep|Gov|Corp|Co|approx)\.)\Z"
)
_SENTENCE_START_PATTERN = re.compile(r"(?:The|An?|It|Its|He|She|We|They|I|You|This|That|These|There|But|In|If|All)\b")
_MIN_WRAPPED_LINE_FRACTION = 0.3


def find_sentence_spans(text: str, include_headings: bool = True) -> list[Span]:
    """Return the (start, end) offsets of the sentences of `text`, without list markers and surrounding whitespace."""
    spans: list[Span] = []
    for block_start, block_end in _find_block_spans(text, include_headings):
        block, offset, is_abbreviation = text[block_start:block_end].replace("\xa0", " "), 0, False
        for sentence in filter(None, map(str.strip, split_sentences(block))):
            start = block.index(sentence, offset)
            offset = start + len(sentence)
            if is_abbreviation and not _SENTENCE_START_PATTERN.match(sentence):
                spans[-1] = (spans[-1][0], block_start + offset)
            else:
                spans.append((block_start + start, block_start + offset))
            is_abbreviation = bool(_FINAL_ABBREVIATION.search(sentence[-12:]))
    return [span for span in spans if _ALPHANUMERIC.search(text, *span)]


def split_span(text: str, span: Span, max_length: int) -> list[Span]:
    """Bisect `span`, at whitespace if possible, until no part has more than `max_length` characters."""
    start, end = span
    content = text[start:end]
    start, end = end - len(content.lstrip()), start + len(content.rstrip())
    if end - start <= max_length:
        return [(start, end)] if _ALPHANUMERIC.search(text, start, end) else []
    middle = (start + end) // 2
    middle = max(middle, text.find(" ", middle, middle + (end - start) // 4))
    return split_span(text, (start, middle), max_length) + split_span(text, (middle, end), max_length)


def _find_block_spans(text: str, include_headings: bool) -> Iterator[Span]:
    """Yield the spans that no sentence crosses: paragraphs, list items, headings and table rows."""
    is_wrapped = _is_hard_wrapped(text)
    block: Span | None = None
    for line in _LINE.finditer(text):
        prefix = _LINE_PREFIX.match(text, *line.span())
        assert prefix is not None
        has_content = _ALPHANUMERIC.search(text, prefix.end(), line.end())
        if block and is_wrapped and has_content and prefix.lastgroup is None:
            block = (block[0], line.end())
            continue
        if block:
            yield block
        is_included = has_content and (include_headings or prefix.lastgroup != "heading")
        block = (prefix.end(), line.end()) if is_included else None
        if block and prefix.lastgroup in ("heading", "row"):
            yield block
            block = None


def _is_hard_wrapped(text: str) -> bool:
    """Whether line breaks occur inside sentences. Otherwise each line break ends a sentence."""
    lines = [line.strip() for line in text.splitlines()]
    continuations = [line for previous, line in pairwise(lines) if previous and line[:1].isalpha()]
    return sum(line[0].islower() for line in continuations) > _MIN_WRAPPED_LINE_FRACTION * len(continuations)
