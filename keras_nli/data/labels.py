"""Label normalization, and the mapping of a table's labels to a model's."""

import re
import unicodedata
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from keras_nli.data.cells import format_cell
from keras_nli.data.columns import format_column_options
from keras_nli.data.origin import locate
from keras_nli.utils.errors import ConfigurationError, DataError, DataWarning

NLI_LABELS = ("entailment", "neutral", "contradiction")
BINARY_LABELS = ("entailment", "not_entailment")

LabelNames: TypeAlias = Mapping[Any, str | None]

_SYNONYMS = {
    "entailment": "entailment entails entail entailed",
    "neutral": "neutral",
    "contradiction": "contradiction contradicts contradict contradictory",
    "not_entailment": "notentailment nonentailment noentailment notentailed notentails notentail",
}
_CANONICAL_NAMES = {synonym: name for name, synonyms in _SYNONYMS.items() for synonym in synonyms.split()}
_UNLABELED_MARKERS = {"-", "-1", "hidden"}  # in SNLI, its integer form, and MultiNLI's test files
# The missing values of R, pandas, SQL exports, spreadsheets and training scripts.
_PLACEHOLDERS = _UNLABELED_MARKERS | {"?", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "-100", "-999"}
_INVISIBLE_CHARACTERS = re.compile(r"\x1b\[[\d;]*m|[\x00\xad\u200b\u200e\u200f\ufeff]")
_INTEGER = re.compile(r"([+-]?\d{1,18})(?:[.,]0+)?")
_LABEL_NAMES_USAGE = (
    'Map each integer to a name: label_names={0: "entailment", 1: "neutral", 2: "contradiction"} in data.read, or '
    "--label-names 0=entailment,1=neutral,2=contradiction on the command line (the order depends on the corpus)."
)


def label_key(name: object) -> str:
    """Return the normalized form by which labels are compared: lowercase, single spaces, canonical NLI names.

    Example:
        >>> from keras_nli import data
        >>> data.label_key(" Non-Entailment"), data.label_key(1.0)
        ('not_entailment', '1')
    """
    text = " ".join(_INVISIBLE_CHARACTERS.sub("", unicodedata.normalize("NFKC", format_cell(name))).lower().split())
    if match := _INTEGER.fullmatch(text.replace("−", "-")):
        return str(int(match[1]))
    return _CANONICAL_NAMES.get(re.sub(r"(?<=\w)([ _-]+(?=\w)|\.$)", "", text), text)


def is_nli_label(name: object) -> bool:
    return label_key(name) in _SYNONYMS


def check_labels(names: Iterable[object]) -> tuple[str, ...]:
    """Return `names` as a tuple of stripped strings.

    Raises:
        ConfigurationError: There are fewer than two `names`, or one is blank or a duplicate.

    Example:
        >>> from keras_nli import data
        >>> data.check_labels([0, 1])
        ('0', '1')
    """
    if isinstance(names, str | bytes) or not isinstance(names, Iterable):
        raise ConfigurationError(f"`labels` must be several names, such as ('yes', 'no'). Received: labels={names!r}.")
    labels = tuple(format_cell(name).strip() for name in (sorted(names, key=str) if isinstance(names, set) else names))
    keys = set(map(label_key, labels))
    if len(labels) < 2:
        raise ConfigurationError(f"A model requires at least two labels. Received: {_format_labels(labels) or 'none'}.")
    if "" in keys or len(keys) < len(labels):
        raise ConfigurationError(f"`labels` must be distinct and not blank. Received: {_format_labels(labels)}.")
    return labels


def map_label_indices(labels: Iterable[object], target_labels: Sequence[str]) -> list[int] | None:
    """Return the index of each of `labels` in `target_labels`, or None if one of them has no index.

    Labels are compared by `label_key`. If `target_labels` are `BINARY_LABELS` in any order, neutral and contradiction
    are folded into not_entailment. A target label may be left without a source label.

    Example:
        >>> from keras_nli import data
        >>> data.map_label_indices(data.NLI_LABELS, data.BINARY_LABELS)
        [0, 1, 1]
    """
    indices = {label_key(label): index for index, label in enumerate(target_labels)}
    if indices.keys() == set(BINARY_LABELS):
        indices["neutral"] = indices["contradiction"] = indices["not_entailment"]
    keys = list(map(label_key, labels))
    return [indices[key] for key in keys] if indices.keys() >= set(keys) else None


class LabelNormalizer:
    """Normalizes labels batch by batch: applies `label_key`, then `label_names`, then removes unlabeled markers."""

    def __init__(self, label_names: LabelNames | None = None) -> None:
        if not isinstance(label_names, Mapping | None):
            raise ConfigurationError(
                f"`label_names` must be a mapping. Received: {label_names!r}. {_LABEL_NAMES_USAGE}"
            )
        self._names = {label_key(label): label_key(name) for label, name in (label_names or {}).items()}
        self._seen_labels = set(self._names.values())

    def apply_class_names(self, labels: pd.Series, class_names: Sequence[str], location: str) -> pd.Series:
        """Replace integer labels by the names that the file declares. `label_names` takes precedence."""
        replacements = {"-1": ""} | {str(index): name for index, name in enumerate(class_names)}
        for key in sorted(replacements.keys() & self._names.keys()):
            declared_name, specified_name = label_key(replacements.pop(key)), self._names[key]
            if declared_name != specified_name and {declared_name, specified_name} <= set(NLI_LABELS):
                message = (
                    f"{location} declares label {key} as {declared_name!r}; "
                    f"label_names overrides it as {specified_name!r}."
                )
                warnings.warn(message, DataWarning, stacklevel=2)
        for key in labels.unique():
            if _is_integer(key) and key not in replacements and key not in self._names:
                names = _format_labels(class_names)
                raise DataError(f"{location}: the label {key} is not among its class names, {names}.")
        return labels.map(lambda key: replacements.get(key, key)).astype(labels.dtype)

    def normalize_labels(self, pairs: pd.DataFrame, *, is_gold_label_column: bool = False) -> pd.Series:
        codes, keys = _factorize_labels(pairs)
        self._seen_labels.update(self._names.get(key, key) for key in keys)
        classes = self._seen_labels - _UNLABELED_MARKERS - {""}
        markers = _UNLABELED_MARKERS if classes & set(_SYNONYMS) or (is_gold_label_column and not classes) else set()
        names = [self._names.get(key, "" if key in markers else key) for key in keys]
        if any(_is_integer(key) and name for key, name in self._names.items()):
            for key, name in zip(keys, names, strict=True):
                if key not in self._names and _is_integer(name):
                    raise DataError(f"{_locate_label(pairs, key)} is missing from label_names (--label-names).")
        labels = pd.array([name or None for name in names], dtype="str").take(codes, allow_fill=True)
        return pd.Series(labels, index=pairs.index)


def labels_of(pairs: pd.DataFrame) -> tuple[str, ...]:
    """Return the distinct labels of `pairs`, sorted: NLI labels, then integers, then the others alphabetically.

    Example:
        >>> from keras_nli import data
        >>> data.labels_of(data.load("sample").test)
        ('entailment', 'neutral', 'contradiction')
    """
    ranks = {name: rank for rank, name in enumerate(_SYNONYMS)}
    keys = set(_factorize_labels(pairs)[1]) - {""} if "label" in pairs else set()
    return tuple(sorted(keys, key=lambda key: (ranks.get(key, np.inf), int(key) if _is_integer(key) else np.inf, key)))


def encode_labels(pairs: pd.DataFrame, labels: Sequence[str]) -> np.ndarray:
    """Return each pair's index in `labels`, as in `map_label_indices`, or -1 for a pair without a gold label.

    Raises:
        DataError: `pairs` has no label column, or a label that is not in `labels`.

    Example:
        >>> from keras_nli import data
        >>> data.encode_labels(data.as_pairs([("a", "b", "neutral"), ("c", "d", None)]), data.NLI_LABELS).tolist()
        [1, -1]
    """
    codes, keys = _factorize_labels(pairs)
    gold_keys = list(filter(None, keys))
    if (indices := map_label_indices(gold_keys, labels)) is not None:
        index_by_key = dict(zip(gold_keys, indices, strict=True))
        return np.array([*(index_by_key.get(key, -1) for key in keys), -1], dtype=np.int32)[codes]
    unknown_key = next(key for key in gold_keys if not map_label_indices([key], labels))
    remedy = "Correct it, or rename it with label_names in data.read (--label-names on the command line)."
    if _is_integer(unknown_key) and not all(_is_integer(label_key(label)) for label in labels):
        remedy = _LABEL_NAMES_USAGE
    elif not any(map_label_indices([key], labels) for key in gold_keys):
        remedy = (
            "No label in the data matches. To train on these labels, create the model with labels= (--labels); to "
            "rename them, pass label_names to data.read (--label-names)."
        )
    location = _locate_label(pairs, unknown_key)
    raise DataError(f"{location} is not one of the model's ({_format_labels(labels)}). {remedy}")


def choose_labels(model_labels: Sequence[str] | None, pairs: pd.DataFrame) -> tuple[str, ...]:
    """Return the default labels for training on `pairs`. `model_labels` is None for a model without pretrained weights.

    Raises:
        DataError: There is no gold label, or a label is a probable typo, placeholder or unnamed integer.

    Example:
        >>> from keras_nli import data
        >>> data.choose_labels(data.NLI_LABELS, data.as_pairs([("a", "b", "yes"), ("c", "d", "no")]))
        ('no', 'yes')
    """
    keys = list(filter(None, _factorize_labels(pairs)[1]))
    if not (data_labels := labels_of(pairs)):
        raise DataError("No pair has a gold label. Training requires labeled pairs.")
    if model_labels and map_label_indices(data_labels, model_labels):
        return tuple(model_labels)
    if "not_entailment" in data_labels and set(data_labels) <= set(BINARY_LABELS):
        return BINARY_LABELS
    # Without `model_labels`, an extra label in addition to all of NLI_LABELS is also a probable typo.
    expected_labels = model_labels or (NLI_LABELS if set(NLI_LABELS) < set(data_labels) else ())
    unknown_keys = [key for key in keys if not map_label_indices([key], expected_labels)]
    labels_usage = f"pass --labels {_format_labels_option(data_labels)} (labels= in Python)"
    if len(unknown_keys) < len(keys):
        raise DataError(
            f"{_locate_label(pairs, unknown_keys[0])} is not one of {_format_labels(expected_labels)}, though other "
            f"labels in the data are. If it is a typo, correct it; if it is a class, {labels_usage}."
        )
    if model_labels and all(map(_is_integer, data_labels)) and not all(map(_is_integer, map(label_key, model_labels))):
        raise DataError(
            f"The data's labels are integers ({_format_labels(data_labels)}) and the model's are names "
            f"({_format_labels(model_labels)}). {_LABEL_NAMES_USAGE} If they are custom classes, {labels_usage}."
        )
    _check_placeholders(data_labels, pairs)
    return check_labels(data_labels)


def fold(probabilities: np.ndarray, labels: Sequence[str], pairs: pd.DataFrame) -> tuple[np.ndarray, tuple[str, ...]]:
    """Sum neutral and contradiction into not_entailment, if `labels` are three-way and those of `pairs` two-way.

    Returns:
        The probabilities and the labels of their columns. Both are unchanged if folding does not apply.

    Example:
        >>> import numpy as np
        >>> from keras_nli import data
        >>> data.fold(np.array([[0.5, 0.25, 0.25]]), data.NLI_LABELS, data.as_pairs([("a", "b", "not_entailment")]))
        (array([[0.5, 0.5]]), ('entailment', 'not_entailment'))
    """
    if set(map(label_key, labels)) != set(NLI_LABELS) or "not_entailment" not in labels_of(pairs):
        return probabilities, tuple(labels)
    indices = np.array(map_label_indices(labels, BINARY_LABELS))
    columns = [np.asarray(probabilities)[:, indices == index].sum(axis=1) for index in range(len(BINARY_LABELS))]
    return np.stack(columns, axis=1), BINARY_LABELS


def _check_placeholders(labels: Sequence[str], pairs: pd.DataFrame) -> None:
    """Reject a label that probably marks unlabeled pairs, such as -1 in addition to 0, 1 and 2."""
    classes = [label for label in labels if label not in _PLACEHOLDERS]
    for label in labels if len(classes) > 1 else ():
        is_on_signed_scale = (label == "-" and "+" in classes) or (label == "-1" and "-2" in classes)
        if label in classes or is_on_signed_scale:
            continue
        message = (
            f"{_locate_label(pairs, label)} may mark unlabeled pairs; the other labels are {_format_labels(classes)}. "
            f"If so, pass label_names={{{label!r}: None}} to data.read (--label-names='{label}='). If it is a class, "
            f"pass labels= (--labels='{_format_labels_option(labels)}')."
        )
        if not (label == "-1" and len(classes) == 2 and all(map(_is_integer, classes))):
            raise DataError(message)
        warnings.warn(f"{message} It is used as a class.", DataWarning, stacklevel=3)  # -1, 0, 1 is a common scale


def _factorize_labels(pairs: pd.DataFrame) -> tuple[np.ndarray, list[str]]:
    """Return each row's code (-1 if missing) and each code's key, in order of first occurrence. Keys may repeat."""
    if "label" not in pairs:
        raise DataError(
            "The pairs have no labels. Add a column named label, pass the labels as `y`, "
            f"or select their column with {format_column_options('label')}."
        )
    codes, values = pairs["label"].array.factorize()
    return codes, [label_key(value) for value in values]


def _locate_label(pairs: pd.DataFrame, key: str) -> str:
    """Return the start of a message about the first occurrence of `key`: "row 3: the label 'x'"."""
    codes, keys = _factorize_labels(pairs)
    return f"{locate(pairs, int(np.argmax(codes == keys.index(key))))}: the label {key[:80]!r}"


def _is_integer(key: str) -> bool:
    return bool(_INTEGER.fullmatch(key))


def _format_labels(labels: Sequence[str]) -> str:
    return ", ".join(map(repr, labels[:10])) + ", ..." * (len(labels) > 10)


def _format_labels_option(labels: Sequence[str]) -> str:
    return ",".join(labels[:10]) + ",..." * (len(labels) > 10)
