"""The HTML report of checked claims: one file without scripts or external resources."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from keras_nli.data import label_key
from keras_nli.reports.display import get_template_environment
from keras_nli.tasks.validation import TextsLike, convert_texts
from keras_nli.utils.atomic import atomic_write
from keras_nli.utils.errors import DataError, StorageError
from keras_nli.utils.types import PathLike

_CONTEXT_LENGTH = 160  # characters on each side of the evidence
_VERDICTS = {"entailment": "supported", "contradiction": "contradicted"}


def write_claim_report(
    path: PathLike, results: pd.DataFrame, documents: TextsLike, document_names: Sequence[str] | None = None
) -> None:
    """Write a page that shows each claim beside its evidence, which is highlighted in the surrounding text.

    Args:
        path: the output file.
        results: the result of `check_claims`, or some of its rows.
        documents: the documents that `check_claims` received.
        document_names: one name per document. By default they are numbered.

    Raises:
        DataError: `documents` does not contain the evidence in `results`, or `document_names` has another length.
        StorageError: `path` cannot be written.

    Example:
        >>> from keras_nli import tasks, zoo
        >>> results = tasks.check_claims(zoo.get("sum_of_words"), "The shop opens at nine.", "The shop opens.")
        >>> tasks.write_claim_report("claims.html", results, "The shop opens at nine.")
    """
    texts = convert_texts("documents", documents, allow_blank=True)
    names = document_names or [f"Document {number}" for number in range(1, len(texts) + 1)]
    if len(names) != len(texts):
        raise DataError(f"`document_names` must have {len(texts)} names. Received: {len(names)}.")
    labels = list(results.loc[:, "label":"evidence"].columns[1:-1])

    def describe_row(row: dict[Any, Any]) -> dict[str, Any]:
        index, start, end = row["document_index"], row["evidence_start"], row["evidence_end"]
        if index >= len(texts) or texts[index][start:end] != row["evidence"]:
            raise DataError(f"`documents[{index}][{start}:{end}]` is not the evidence. Pass the checked documents.")
        before, after = texts[index][max(0, start - _CONTEXT_LENGTH) : start], texts[index][end : end + _CONTEXT_LENGTH]
        return row | {
            "verdict": _VERDICTS.get(label_key(row["label"]), "unsupported"),
            "document_name": names[index],
            "before": "… " + before.partition(" ")[2] if start > _CONTEXT_LENGTH else before,
            "after": after.rpartition(" ")[0] + " …" if end + _CONTEXT_LENGTH < len(texts[index]) else after,
        }

    rows = list(map(describe_row, results.to_dict("records")))
    page = get_template_environment().get_template("claims.jinja").render(rows=rows, labels=labels)
    try:
        with atomic_write(path) as temporary_path:
            temporary_path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror or error}.") from error
