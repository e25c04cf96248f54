"""Conversion of the inputs of `fit` and `evaluate` to token ids, targets and sample weights."""

import itertools
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self, TypeAlias

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from keras_nli import data
from keras_nli.model.forking import reject_forked_process
from keras_nli.text.batching import Batches, TokenizedPairs
from keras_nli.text.ids import SIDES
from keras_nli.text.tokenizer import Tokenizer
from keras_nli.utils.errors import ConfigurationError, DataError, DataWarning, make_unknown_name_error
from keras_nli.utils.types import PathLike
from keras_nli.utils.validation import check_number

PairsLike: TypeAlias = pd.DataFrame | Iterable[Any] | PathLike | TokenizedPairs | tf.data.Dataset
Targets: TypeAlias = Iterable[Any] | tf.Tensor | None  # label names, or a DataFrame of probabilities
ClassWeight: TypeAlias = Mapping[Any, float] | Sequence[float] | np.ndarray

_ROW_TYPES = (tuple, list, np.ndarray)
_BATCH_SOURCE_ERROR = (
    "`x` must contain single pairs of strings, because the model creates its own batches. A generator of batches or a "
    "PyDataset is not supported: pass a DataFrame, a list of pairs or a tf.data.Dataset, or call train_on_batch."
)


def to_dataframe(x: PairsLike, y: Targets = None) -> pd.DataFrame:
    """Extend `data.as_pairs` to tokenized pairs, a string tensor and a `tf.data.Dataset`."""
    reject_forked_process()
    if isinstance(x, TokenizedPairs):
        x = x.pairs
    elif isinstance(x, keras.utils.PyDataset):
        raise DataError(_BATCH_SOURCE_ERROR)
    elif isinstance(x, Iterator):
        x = _reject_batch_generator(x)
    elif isinstance(x, tf.data.Dataset):
        x, labels = _read_dataset(x)
        y = labels if y is None else y
    elif isinstance(x, tf.Tensor | tf.Variable):
        x = x.numpy()
    if isinstance(x, np.ndarray) and x.size and np.issubdtype(x.dtype, np.number):
        raise DataError(f"`x` must contain strings. Received: dtype={x.dtype}. For token ids, call model.network.")
    return data.as_pairs(x, y.numpy() if isinstance(y, tf.Tensor | tf.Variable) else y)


def _reject_batch_generator(rows: Iterator[Any]) -> Iterator[Any]:
    """Reject a generator of batches from its first element, since such generators are usually infinite."""
    first_rows = list(itertools.islice(rows, 1))
    for row in first_rows:
        cells = row.values() if isinstance(row, Mapping) else row if isinstance(row, _ROW_TYPES) else [row]
        if any(
            isinstance(cell, (*_ROW_TYPES, Mapping, pd.DataFrame, pd.Series)) or tf.is_tensor(cell)
            for cell in list(cells)[:1]
        ):
            raise DataError(_BATCH_SOURCE_ERROR)
    return itertools.chain(first_rows, rows)


def _read_dataset(dataset: tf.data.Dataset) -> tuple[dict[str, list[Any]], list[Any] | None]:
    """Return (x, y). An element, batched or not, is two strings in a tuple, dict or tensor, and an optional label."""
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise DataError("The dataset has infinite cardinality. Remove repeat(), and pass `epochs` instead.")
    specs = tf.nest.flatten(dataset.element_spec)
    columns: list[list[Any]] = [[] for _ in specs]
    for element in dataset.as_numpy_iterator():
        for column, values in zip(columns, tf.nest.flatten(element), strict=True):
            column += np.asarray(values, dtype=object).ravel().tolist()

    input_spec = dataset.element_spec[0] if isinstance(dataset.element_spec, tuple) else dataset.element_spec
    names = sorted(input_spec) if isinstance(input_spec, dict) else SIDES  # `tf.nest` flattens a dict in sorted order
    width = specs[0].shape[-1] if specs[0].shape.rank else None
    if names is SIDES and width in (2, 3) and (len(specs) == 1 or len(columns[0]) == width * len(columns[1])):
        columns[:1], specs[:1] = [columns[0][index::width] for index in range(width)], specs[:1] * width
    has_strings = names is not SIDES or all(spec.dtype == tf.string for spec in specs[:2])
    if not has_strings or len(columns) - len(names) not in (0, 1) or len(set(map(len, columns))) > 1:
        raise DataError(
            "The dataset's elements must be (premise, hypothesis) or ((premise, hypothesis), label), with string "
            f"sentences and a scalar label. Received: element_spec={dataset.element_spec}."
        )
    return dict(zip(names, columns, strict=False)), columns[-1] if len(columns) > len(names) else None


def tokenize_pairs(x: PairsLike, y: Targets, tokenizer: Tokenizer) -> TokenizedPairs:
    if isinstance(x, TokenizedPairs) and (
        x.tokenizer is tokenizer or x.tokenizer.get_config() == tokenizer.get_config()
    ):
        return x if y is None else replace(x, pairs=to_dataframe(x, y))
    return TokenizedPairs.from_dataframe(to_dataframe(x, y), tokenizer)


def unpack_validation_data(validation_data: Any) -> tuple[Any, Any, Any]:
    """Return (x, y, sample_weight). Unlike in Keras, a list of two or three pairs is `x`, not such a tuple."""
    if isinstance(validation_data, tuple | list) and len(validation_data) in (2, 3):
        x = validation_data[0]
        cells = x.values() if isinstance(x, Mapping) else x[:1] if isinstance(x, _ROW_TYPES) else ()
        if not any(isinstance(cell, str | bytes) for cell in cells):
            x, y, weights = (*validation_data, None)[:3]
            return x, y, weights
    return validation_data, None, None


@dataclass(frozen=True)
class Examples:
    """The labeled `rows` of `pairs`. `targets` (probabilities) and `weights` have an entry for every pair."""

    pairs: TokenizedPairs
    rows: np.ndarray
    targets: np.ndarray
    weights: np.ndarray | None

    @classmethod
    def from_inputs(cls, x: PairsLike, y: Targets, weights: Any, tokenizer: Tokenizer, labels: Sequence[str]) -> Self:
        has_soft_targets = isinstance(y, pd.DataFrame) and y.shape[1] > 1
        pairs = tokenize_pairs(x, None if has_soft_targets else y, tokenizer)
        if has_soft_targets:
            assert isinstance(y, pd.DataFrame)
            rows, targets = np.arange(len(pairs)), _read_soft_targets(y, labels, len(pairs))
        else:
            gold = data.encode_labels(pairs.pairs, labels)
            rows, targets = np.flatnonzero(gold >= 0), np.eye(len(labels), dtype=np.float32)[gold]
        if not len(rows):
            raise DataError("No pair has a gold label.")
        if len(rows) < len(pairs):
            message = f"{len(pairs) - len(rows)} of {len(pairs)} pairs have no gold label and are excluded."
            warnings.warn(message, DataWarning, stacklevel=2)
        if weights is not None:
            weights = np.asarray(weights, np.float32)
            if weights.shape != (len(pairs),) or not np.isfinite(weights[rows]).all():
                raise DataError(
                    f"`sample_weight` must contain one finite number for each of the {len(pairs):,} pairs. "
                    f"Received: shape={weights.shape}."
                )
        return cls(pairs, rows, targets, weights)

    @property
    def accepts_class_weights(self) -> bool:
        """Whether `training.fit_best` may add default class weights: only if the caller passed no weights."""
        return self.weights is None

    def get_targets(self) -> np.ndarray:
        """Return the targets of `rows`."""
        return self.targets[self.rows]

    def apply_class_weight(self, class_weight: ClassWeight, labels: Sequence[str]) -> Self:
        factors = np.ones(len(labels), np.float32)
        for index, factor in _get_class_weights_by_index(class_weight, labels).items():
            check_number(f"class_weight[{labels[index]!r}]", factor, integer=False)
            factors[index] = factor
        return replace(self, weights=self.targets @ factors * (1 if self.weights is None else self.weights))

    def split(self, fraction: float) -> tuple[Self, Self]:
        labeled_pairs = self.pairs.pairs.assign(label=self.targets.argmax(axis=1)).iloc[self.rows]
        train_indices, validation_indices = data.split(labeled_pairs, fraction)
        return replace(self, rows=self.rows[train_indices]), replace(self, rows=self.rows[validation_indices])

    def drop_text(self) -> Self:
        return replace(self, pairs=replace(self.pairs, pairs=self.pairs.pairs[[]]))

    def get_columns(self, sparse: bool) -> list[np.ndarray]:
        """Return the targets, one-hot or as class indices, and any sample weights."""
        targets = self.targets.argmax(axis=1).astype(np.int32) if sparse else self.targets
        return [targets] if self.weights is None else [targets, self.weights]

    def to_batch(self, sparse: bool) -> tuple[Any, ...]:
        """Return all rows as one batch of (token ids, targets) or (token ids, targets, weights)."""
        ids = tuple(side.gather_padded(self.rows) for side in (self.pairs.premise, self.pairs.hypothesis))
        return ids, *(tf.constant(column[self.rows]) for column in self.get_columns(sparse))

    def to_batches(self, batch_size: int, sparse: bool, group_by_length: bool = True) -> Batches:
        return Batches(self.pairs, self.rows, self.get_columns(sparse), batch_size, group_by_length)


def _get_class_weights_by_index(class_weight: ClassWeight, labels: Sequence[str]) -> dict[int, Any]:
    """Return the weights by index in `labels`. Integer keys are indices, unless every key matches a label name."""
    if isinstance(class_weight, _ROW_TYPES) and np.shape(class_weight) == (len(labels),):
        return dict(enumerate(class_weight))
    if not isinstance(class_weight, Mapping | pd.Series):
        raise ConfigurationError(
            f"`class_weight` must be a dict, or a list with one number for each of {list(labels)}. "
            f"Received: class_weight={class_weight!r}."
        )
    weights = dict(class_weight.items())
    indices = {data.label_key(label): index for index, label in enumerate(labels)}
    unknown_keys = [key for key in weights if data.label_key(key) not in indices]
    if not unknown_keys:
        return {indices[data.label_key(key)]: weight for key, weight in weights.items()}
    if all(isinstance(key, Integral) and 0 <= int(key) < len(labels) for key in weights):
        return {int(key): weight for key, weight in weights.items()}
    raise make_unknown_name_error("label in class_weight:", unknown_keys[-1], labels)


def _read_soft_targets(y: pd.DataFrame, labels: Sequence[str], pair_count: int) -> np.ndarray:
    """Return the probabilities in `y`, with the columns in the order of `labels`."""
    columns, keys = [data.label_key(name) for name in y.columns], [data.label_key(label) for label in labels]
    if sorted(columns) != sorted(keys) or len(y) != pair_count:
        raise DataError(
            f"A DataFrame `y` must have {pair_count:,} rows and the columns {list(labels)}. "
            f"Received: {len(y):,} rows and the columns {list(y.columns)}."
        )
    targets = y.to_numpy(np.float32)[:, [columns.index(key) for key in keys]]
    if not (np.allclose(targets.sum(axis=1), 1, atol=1e-2) and (targets >= 0).all()):
        raise DataError("Each row of `y` must contain non-negative probabilities that sum to 1.")
    return targets
