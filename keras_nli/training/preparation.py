"""Preprocessing of pairs for the training loop: splitting, leakage checks, `adapt` and tokenization."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path

import keras
import numpy as np
import pandas as pd

from keras_nli import data
from keras_nli.data.overlap import hash_premises
from keras_nli.model import NLIModel
from keras_nli.model.data_adapter import Examples, PairsLike, to_dataframe
from keras_nli.reports.groups import ColumnNames, select_columns
from keras_nli.text.ids import SIDES
from keras_nli.text.vocabulary import DEFAULT_MIN_COUNT
from keras_nli.training import migration
from keras_nli.training.run_directory import RunDirectory
from keras_nli.utils.errors import ConfigurationError, DataError, DataWarning
from keras_nli.utils.types import Config, PathLike

VALIDATION_FRACTION, MAX_VALIDATION_PAIRS = 0.1, 10_000
_BLANK_PAIRS_KEY = "blank pairs"  # in a run's identity


def split_validation(
    pairs: PairsLike, validation: PairsLike | None, output_directory: PathLike | None = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the training and the validation pairs. Without `validation`, they are held out from `pairs`."""
    pairs = to_dataframe(pairs)
    if validation is not None:
        return pairs, to_dataframe(validation)
    groups = None if output_directory is None else migration.get_split_groups(output_directory, pairs)
    _, rows = data.split(pairs, min(VALIDATION_FRACTION, MAX_VALIDATION_PAIRS / max(len(pairs), 1)), groups=groups)
    is_held_out = np.isin(np.arange(len(pairs)), rows)  # to select by index, Arrow would first concatenate all the text
    return pairs[~is_held_out], pairs[is_held_out]


def prepare_splits(
    model: NLIModel,
    pairs: PairsLike,
    validation: PairsLike | None,
    test: PairsLike | None,
    output_directory: PathLike | None = None,
) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
    """Return the training pairs, and the "validation" and any "test" split. Invalid test pairs fail before training."""
    if output_directory is not None:
        model.excludes_blank_pairs = should_exclude_blank_pairs(output_directory)
    pairs, splits = to_dataframe(pairs), {}
    if validation is not None:
        splits["validation"] = to_dataframe(validation)
    if test is not None:
        test = model.tokenize(test).pairs
        if data.labels_of(test):
            data.encode_labels(test, model.resolve_labels(test))
            splits["test"] = test
        else:
            warnings.warn("The test pairs have no gold labels, and are ignored.", DataWarning, stacklevel=2)
    pairs = drop_held_out_pairs(pairs, splits, output_directory)
    pairs, validation = split_validation(pairs, splits.get("validation"), output_directory)
    return pairs, {"validation": validation} | splits


def should_exclude_blank_pairs(output_directory: PathLike) -> bool:
    """Return False if `output_directory` has a run that trains on pairs with a blank sentence, as earlier ones did."""
    identity = RunDirectory(Path(output_directory).expanduser()).read_record()[1]
    return not identity or _BLANK_PAIRS_KEY in identity


def get_blank_pair_identity(model: NLIModel) -> Config:
    """Return the entry of a run's identity that `should_exclude_blank_pairs` reads."""
    return {_BLANK_PAIRS_KEY: "excluded"} if model.excludes_blank_pairs else {}


def select_group_columns(
    group_by: ColumnNames,
    splits: Mapping[str, pd.DataFrame],
    pairs: PairsLike | None,
    validation: PairsLike | None,
    test: PairsLike | None,
) -> pd.DataFrame | None:
    """Return the `group_by` columns for the last of `splits`, from the arguments that `prepare_splits` received."""
    if not len(group_by):
        return None
    name, split = list(splits.items())[-1]
    argument_name = "pairs" if name == "validation" and validation is None else name
    source = {"pairs": pairs, "validation": validation, "test": test}[argument_name]
    if isinstance(source, str | os.PathLike):
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # already issued by the first read
            source = data.read(source, all_columns=True)
    if not isinstance(source, pd.DataFrame):
        raise ConfigurationError(
            f"`group_by` requires `{argument_name}` to be a DataFrame or a file with these columns. "
            f"Received: {type(source).__name__}."
        )
    columns = select_columns(source, group_by)
    if argument_name != "pairs":
        return columns
    if not columns.index.is_unique:
        raise DataError("`group_by` requires a unique index in `pairs`. Pass pairs.reset_index(drop=True).")
    return columns.loc[split.index]


def drop_held_out_pairs(
    pairs: pd.DataFrame, splits: Mapping[str, pd.DataFrame], output_directory: PathLike | None = None
) -> pd.DataFrame:
    """Return `pairs` without those that are also in one of `splits`, ignoring case, spacing and punctuation.

    A shared premise alone is not leakage of a label, and corpora such as SICK have many. A run of format version 1 in
    `output_directory` keeps all its pairs.
    """
    if output_directory and migration.is_version_1(output_directory):
        return pairs

    def hash_pairs(frame: pd.DataFrame) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([hash_premises(frame[side]) for side in SIDES])

    for name, split in splits.items():
        is_leaked = data.find_overlap(pairs["premise"], split["premise"])
        if is_leaked.any():
            is_leaked[is_leaked] = hash_pairs(pairs[is_leaked]).isin(hash_pairs(split))
        if not is_leaked.any():
            continue
        if is_leaked.all():
            raise DataError(
                f"All {len(pairs):,} training pairs are also in `{name}`, so its accuracy would measure memorization. "
                f"Pass {name} pairs that do not overlap the training pairs."
            )
        message = f"{is_leaked.sum():,} of {len(pairs):,} training pairs are also in `{name}`, and are not trained on."
        warnings.warn(message, DataWarning, stacklevel=2)
        pairs = pairs[~is_leaked]
    return pairs


def prepare_examples(
    model: NLIModel,
    pairs: pd.DataFrame,
    validation: pd.DataFrame,
    seed: int | None = None,
    min_count: int = DEFAULT_MIN_COUNT,
) -> tuple[Examples, Examples]:
    """Seed Keras, adapt the vocabulary of `model` to the training `pairs` only, and tokenize both splits."""
    if seed is not None:
        keras.utils.set_random_seed(seed)
    model.adapt(pairs, min_count=min_count)
    return model.make_examples(pairs), model.make_examples(validation)
