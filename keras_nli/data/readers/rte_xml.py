"""The XML of the Recognizing Textual Entailment challenges: <pair entailment="YES"><t>...</t><h>...</h></pair>."""

from collections.abc import Iterator
from types import SimpleNamespace
from xml.etree.ElementTree import Element, ParseError

import pandas as pd

from keras_nli.data import limits
from keras_nli.data.cells import TEXT_DTYPE
from keras_nli.data.readers.source import Batch, NumberedRow, Source, group_rows
from keras_nli.utils.errors import DataError

_TWO_WAY_LABELS = {"yes": "entailment", "true": "entailment", "no": "not_entailment", "false": "not_entailment"}
_THREE_WAY_LABELS = _TWO_WAY_LABELS | {"no": "contradiction", "unknown": "neutral"}
_LABEL_ATTRIBUTES = ("entailment", "value")  # in RTE-2 and later, and in RTE-1


def read_batches(source: Source) -> Iterator[Batch]:
    # The file is read twice, because NO maps to contradiction if UNKNOWN occurs anywhere in it.
    keys: dict[str, None] = {}
    label_names = _TWO_WAY_LABELS
    for _, _, pair in _read_pairs(source):
        keys |= dict.fromkeys(pair)
        if any(pair.get(key, "").strip().lower() == "unknown" for key in _LABEL_ATTRIBUTES):
            label_names = _THREE_WAY_LABELS
    if not keys:
        raise DataError(f"{source.name} has no <pair> elements, each with a <t> and an <h>.")
    indices = source.columns.find_indices(list(keys), source.name)
    label_attribute = None if "label" in indices else next((key for key in _LABEL_ATTRIBUTES if key in keys), None)
    for row_numbers, pairs in group_rows(_read_pairs(source)):
        table = pd.DataFrame(pairs, columns=list(keys), dtype=TEXT_DTYPE)
        for role in ("premise", "hypothesis"):
            if (is_missing := table.iloc[:, indices[role]].isna()).any():
                tag = table.columns[indices[role]]
                raise source.make_row_error(row_numbers[is_missing.argmax()], f"the pair has no <{tag}>.")
        if label_attribute:
            table["label"] = table[label_attribute].str.strip().str.lower().replace(label_names)
        yield Batch(row_numbers, table)


def _read_pairs(source: Source) -> Iterator[NumberedRow[dict[str, str]]]:
    from defusedxml import DefusedXmlException
    from defusedxml.ElementTree import iterparse

    row_number = buffered_length = 0
    parents: list[Element] = []

    def read_block(size: int) -> str:
        nonlocal buffered_length
        buffered_length += size
        if buffered_length > 2 * limits.MAX_ROW_CHARACTERS:  # bounds the memory for an unclosed element
            raise source.make_row_limit_error(row_number + 1)
        return file.read(size)

    try:
        with source.open_text() as file:
            for event, element in iterparse(SimpleNamespace(read=read_block), events=("start", "end")):
                if event == "start":
                    parents.append(element)
                    continue
                parents.pop()
                if _get_local_name(element.tag) != "pair":
                    continue
                row_number, buffered_length = row_number + 1, 0
                pair = {_get_local_name(key): value for key, value in element.attrib.items()}
                children = {_get_local_name(child.tag): "".join(child.itertext()) for child in element}
                if len(children) < len(element):
                    raise source.make_row_error(row_number, "the pair has a duplicate child element.")
                pair |= children
                yield row_number, sum(map(len, pair.values())), pair
                if parents:
                    parents[-1].clear()
    except ParseError as error:
        raise DataError(f"{source.name} is not well-formed XML: {error}.") from error
    except DefusedXmlException as error:
        raise DataError(f"{source.name} declares XML entities, which are not supported. Expand them.") from error


def _get_local_name(tag: str) -> str:
    return tag.rpartition("}")[2].lower()
