"""Selection of the premise, hypothesis and label columns of a table."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd

from keras_nli.data.cells import format_column
from keras_nli.utils.errors import DataError

ROLES = ("premise", "hypothesis", "label")
# Normalized default names, in descending priority. Two columns of the same priority are ambiguous.
_DEFAULT_NAMES = {
    "premise": ("premise premises", "sentence1 sentencea sent1 s1 text1 texta question1", "context evidence text t"),
    "hypothesis": ("hypothesis hypotheses", "sentence2 sentenceb sent2 s2 text2 textb question2", "claim textpair h"),
    "label": ("goldlabel", "label labels entailmentjudgment entailmentlabel gold", "class relation target"),
}
DEFAULT_LABEL_KEYS = frozenset(" ".join(_DEFAULT_NAMES["label"]).split())
# The names that have at least the priority of "premise", "hypothesis" or "label".
COMPETING_KEYS = frozenset(
    " ".join([_DEFAULT_NAMES["premise"][0], _DEFAULT_NAMES["hypothesis"][0], *_DEFAULT_NAMES["label"][:2]]).split()
)


@functools.lru_cache(maxsize=1024)
def normalize_column_name(name: object) -> str:
    """Return `name` case-folded, without spaces and punctuation."""
    return re.sub(r"[\W_]+", "", str(name)).casefold() or str(name).strip()


def format_column_options(*roles: str) -> str:
    """Return the command-line options and keyword arguments that select the columns for `roles`."""
    options, keywords = (" ".join(map(template.format, roles)) for template in ("--{}-column NAME", "{}="))
    return f"{options} (in data.read: {keywords.replace(' ', ', ')})"


@dataclass(frozen=True)
class Columns:
    """The column names that the user specified. A role that is None uses the default names."""

    premise: str | None = None
    hypothesis: str | None = None
    label: str | None = None

    @functools.cached_property
    def candidate_keys(self) -> frozenset[str]:
        """The normalized form of every name that can select a column."""
        return frozenset().union(*(keys for role in ROLES for keys in self._get_keys_by_priority(role)))

    def is_header(self, cells: Sequence[object]) -> bool:
        return all(self._match_role(role, cells) for role in ("premise", "hypothesis"))

    def find_indices(
        self, header: Sequence[object], location: str, *, allow_missing_label: bool = False
    ) -> dict[str, int]:
        """Return each role's column index. A label that the user specified is required unless `allow_missing_label`."""
        indices = {}
        for role in ROLES:
            matches = self._match_role(role, header)
            if len(matches) > 1:
                names = " and ".join(repr(header[index]) for index in matches[:2])
                raise DataError(
                    f"{location}: the columns {names} could both be the {role}. Rename or remove one, or select one "
                    f"with {format_column_options(role)}."
                )
            if matches:
                indices[role] = matches[0]
            elif role != "label" or (self.label is not None and not allow_missing_label):
                raise self._make_missing_column_error(role, header, location)
        if len(set(indices.values())) < len(indices):
            raise DataError(f"{location}: premise, hypothesis and label must be distinct columns. Received: {self}.")
        return indices

    def find_names(self, header: Sequence[str], location: str) -> list[str]:
        """Return the names of the premise column, the hypothesis column and, if there is one, the label column."""
        return [header[index] for index in self.find_indices(header, location, allow_missing_label=True).values()]

    def check_label_columns(self, table: pd.DataFrame, locate_row: Callable[[int], str]) -> None:
        """Reject labels that are divided between `gold_label` and `label`, as after concatenating two corpora."""
        header = list(table.columns)
        matches = [match for keys in self._get_keys_by_priority("label")[:2] for match in _match_keys(keys, header)]

        def find_blank_cells(index: int) -> pd.Series:
            return format_column(table.iloc[:, index]).str.strip() == ""

        for index in matches[1:] if self.label is None else ():
            if (is_ignored := find_blank_cells(matches[0]) & ~find_blank_cells(index)).any():
                raise DataError(
                    f"{locate_row(int(is_ignored.argmax()))}: {header[matches[0]]!r} is blank but {header[index]!r} "
                    f"is not. Merge the two columns, or select one with {format_column_options('label')}."
                )

    def make_header_error(self, rows: Sequence[Sequence[object]], location: str) -> DataError:
        """Return the error for a table in which none of `rows` is a header. It describes the closest match."""
        if not any(str(cell).strip() for row in rows for cell in row):
            return DataError(f"{location} is empty.")

        def score_row(row: Sequence[object]) -> tuple[int, int]:
            return sum(bool(self._match_role(role, row)) for role in ROLES), min(sum(map(bool, row)), 3)

        row = max(rows, key=score_row)
        role = "hypothesis" if self._match_role("premise", row) else "premise"
        return self._make_missing_column_error(role, row, location)

    def _get_keys_by_priority(self, role: str) -> list[set[str]]:
        if (name := getattr(self, role)) is not None:
            return [{normalize_column_name(name)}]
        reserved_keys = {
            normalize_column_name(name) for name in (self.premise, self.hypothesis, self.label) if name is not None
        }
        return [set(names.split()) - reserved_keys for names in _DEFAULT_NAMES[role]]

    def _match_role(self, role: str, header: Sequence[object]) -> list[int]:
        name = getattr(self, role)
        if name is not None and (exact_matches := [index for index, cell in enumerate(header) if cell == name]):
            return exact_matches
        return next(filter(None, (_match_keys(keys, header) for keys in self._get_keys_by_priority(role))), [])

    def _make_missing_column_error(self, role: str, header: Sequence[object], location: str) -> DataError:
        names = ", ".join(repr(str(name)[:40]) for name in header[:20])
        if (name := getattr(self, role)) is not None:
            return DataError(f"{location} has no column {name!r} for the {role}. Its columns are {names}.")
        missing_roles = [candidate for candidate in ROLES if not self._match_role(candidate, header)]
        return DataError(
            f"{location} has no {role} column among {names}. Name the columns premise, hypothesis and optionally "
            f"label, or select them with {format_column_options(*missing_roles)}."
        )


def _match_keys(keys: set[str], header: Sequence[object]) -> list[int]:
    return [index for index, name in enumerate(header) if normalize_column_name(name) in keys]
