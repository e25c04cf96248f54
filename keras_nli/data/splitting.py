"""A stratified, grouped split into training and held-out pairs."""

import warnings

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from keras_nli.data.labels import encode_labels, labels_of
from keras_nli.data.overlap import hash_premises
from keras_nli.utils.errors import ConfigurationError, DataError, DataWarning


def split(
    pairs: pd.DataFrame, fraction: float, seed: int = 0, *, groups: ArrayLike | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Split `pairs`, stratified by label and grouped by `normalize_premise`.

    If there are too few groups, the split is by pair, with a `DataWarning`.

    Args:
        pairs: The table to split.
        fraction: The approximate fraction of each label to hold out.
        seed: The random seed.
        groups: One group key per pair, such as a document id, to use instead of the premise.

    Returns:
        The training indices and the held-out indices. Both are sorted and non-empty.

    Raises:
        ConfigurationError: `fraction` is not between 0 and 1, or `groups` has the wrong shape.
        DataError: There are fewer than two pairs.

    Example:
        >>> from keras_nli import data
        >>> [len(indices) for indices in data.split(data.load("sample").train, 0.1)]
        [216, 24]
    """
    if not 0 < fraction < 1:
        raise ConfigurationError(f"The held-out `fraction` must be between 0 and 1. Received: fraction={fraction!r}.")
    if len(pairs) < 2:
        raise DataError(f"A split requires at least two pairs. Received: {len(pairs)}.")
    if groups is not None and np.shape(groups) != (len(pairs),):
        raise ConfigurationError(f"`groups` must have the shape ({len(pairs)},). Received: {np.shape(groups)}.")
    labels = labels_of(pairs)
    classes = encode_labels(pairs, labels) if labels else np.full(len(pairs), -1)
    rng = np.random.default_rng(seed)
    # Unlabeled pairs do not count toward `fraction`. They are assigned with their group.
    is_counted = classes >= 0 if (classes >= 0).sum() > 1 else np.ones(len(pairs), bool)
    classes = classes[is_counted] - classes[is_counted].min()

    def sample_held_out_mask(group_ids: np.ndarray) -> np.ndarray:
        group_ids = rng.permutation(group_ids.max() + 1).astype(np.int32)[group_ids]
        return _select_groups(group_ids[is_counted], group_ids.max() + 1, classes, fraction)[group_ids]

    # Groups are numbered by first occurrence, so the split does not depend on Python's per-process hash seed.
    group_keys = hash_premises(pairs["premise"]) if groups is None else np.asarray(groups)
    is_held_out = sample_held_out_mask(pd.factorize(group_keys, use_na_sentinel=False)[0])
    if is_held_out[is_counted].sum() < max(1, fraction * len(classes) / 3):
        unit = "premises" if groups is None else "groups"
        message = f"There are too few {unit} for a grouped split, so some {unit} occur on both sides of the split."
        warnings.warn(message, DataWarning, stacklevel=2)
        is_held_out = sample_held_out_mask(np.arange(len(pairs)))
    if not is_held_out.any():  # every label occurs once
        is_held_out[rng.choice(np.flatnonzero(is_counted))] = True
    return np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)


def _select_groups(group_ids: np.ndarray, group_count: int, classes: np.ndarray, fraction: float) -> np.ndarray:
    """Return a mask of the groups to hold out. Group ids are in random order. No class is held out entirely.

    Classes are processed in ascending order of frequency. Each selects only groups that contain no earlier class, so
    the held-out counts of earlier classes do not change.
    """
    group_sizes, class_sizes = np.bincount(group_ids, minlength=group_count), np.bincount(classes)
    ids_by_class = np.split(group_ids[np.argsort(classes, kind="stable")], np.cumsum(class_sizes)[:-1])
    is_held_out, is_processed, is_reserved = np.zeros((3, group_count), bool)
    is_reserved[[ids.max() for ids in ids_by_class if len(ids)]] = True  # each class keeps its last group for training
    is_too_large = group_sizes > max(1, 2 * fraction * len(group_ids))
    for ids in sorted(ids_by_class, key=len):
        target_count = fraction * len(ids) - is_held_out[ids].sum()
        candidates, counts = np.unique(ids[~(is_processed | is_reserved | is_too_large)[ids]], return_counts=True)
        candidates, counts = candidates[counts <= 2 * target_count], counts[counts <= 2 * target_count]
        is_held_out[candidates[np.cumsum(counts) - counts / 2 <= target_count]] = True
        is_processed[ids] = True
    if not is_held_out.any():  # in a small table, every target count rounds to 0
        max_size = max(1, max(1 / 3, 1.5 * fraction) * len(group_ids))
        candidates = np.flatnonzero(~is_reserved & (group_sizes > 0) & (group_sizes <= max_size))
        is_held_out[candidates[np.argsort(group_sizes[candidates], kind="stable")[:1]]] = True
    return is_held_out
