import pandas as pd
import pytest

from keras_nli import DataWarning, InputError, training
from keras_nli.training.preparation import prepare_splits


def test_test_set_equal_to_the_training_set_is_rejected(create_tiny_model, sample, tmp_path):
    test_pairs = sample.train.assign(premise=sample.train["premise"].str.upper().str.rstrip("."))
    with pytest.raises(InputError, match="also in `test`"):
        training.train(create_tiny_model("sum_of_words"), sample.train, tmp_path, test=test_pairs)


def test_only_pairs_that_are_in_the_test_set_are_dropped(create_tiny_model, sample):
    shared_premise_pair = sample.test[:1].assign(hypothesis="Another hypothesis.")
    expected = pd.concat([sample.train, shared_premise_pair])
    with pytest.warns(DataWarning, match="5 of 246 training pairs"):
        pairs, splits = prepare_splits(
            create_tiny_model("sum_of_words"), pd.concat([sample.test[:5], expected]), sample.validation, sample.test
        )
    assert pairs.to_numpy().tolist() == expected.to_numpy().tolist() and len(splits["test"]) == len(sample.test)


def test_test_pairs_are_not_held_out_for_validation(create_tiny_model, sample):
    with pytest.warns(DataWarning, match="90 of 330 training pairs"):
        _, splits = prepare_splits(
            create_tiny_model("sum_of_words"), pd.concat([sample.test, sample.train]), None, sample.test
        )
    assert not set(splits["validation"]["premise"]) & set(sample.test["premise"])


def test_pairs_that_are_in_the_validation_set_are_dropped(create_tiny_model, sample):
    with pytest.warns(DataWarning, match="also in `validation`"):
        pairs, _ = prepare_splits(create_tiny_model("sum_of_words"), sample.train, sample.train[:5], None)
    assert pairs.to_numpy().tolist() == sample.train[5:].to_numpy().tolist()
