import json
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest

from keras_nli import InputError, zoo
from keras_nli.utils.package_data import get_weights_path
from keras_nli.zoo import pretrained_weights

CARDS_DIRECTORY = Path(__file__).parents[2] / "zoo"
PACKAGED_NAMES = [name for name in zoo.names() if zoo.entry(name).conventions]
WORD_LEVEL_NAMES = [name for name in PACKAGED_NAMES if name != "deberta_xsmall"]
UNRELATED_PAIR = ("A man is playing a guitar on a stage.", "Two dogs are running through the snow.")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name != "sum_of_words")) for name in PACKAGED_NAMES]
)
def test_packaged_weights_reproduce_model_card_scores(name, sample):
    scores = zoo.get(name).score(pd.concat([sample.train, sample.validation, sample.test]))
    expected = json.loads((CARDS_DIRECTORY / name / "results.json").read_text())["scores"]["`sample`"]
    assert (
        np.abs(np.array(scores.to_dict()["confusion"]) - expected["confusion"]).sum() <= 2
    )  # tolerates one argmax flip


@pytest.mark.slow
@pytest.mark.parametrize("name", ["deberta_xsmall", "esim_bilinear"])
def test_convention_selects_label_of_unrelated_sentences(name, run_cli):
    for options, expected in (((), "neutral"), (("--convention", "snli"), "contradiction")):
        status, stdout, _ = run_cli("predict", name, *UNRELATED_PAIR, "--json", *options)
        assert status == 0 and json.loads(stdout)["label"] == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"convention": "mnli"}, "must be 'general' or 'snli'"),
        ({"convention": "snli", "pretrained": False}, "requires `pretrained=True`"),
        ({"blocks": 2}, "blocks=12"),
        ({"max_tokens": 513}, "512"),
        ({"vectors": "vectors.txt"}, "vectors"),
        ({"units": 100, "pretrained": False}, "units=100"),
    ],
)
def test_invalid_deberta_setting_is_rejected(settings, message):
    with pytest.raises(InputError, match=message):
        zoo.get("deberta_xsmall", **settings)


def test_convention_selects_stored_head():
    expected = pretrained_weights.read_arrays(get_weights_path("sum_of_words"))["head_snli/kernel"]
    np.testing.assert_array_equal(zoo.get("sum_of_words", convention="snli").get_layer("head").kernel, expected)


def test_convention_is_rejected_for_a_model_file(run_cli, fitted_model_path):
    status, _, stderr = run_cli("predict", fitted_model_path, *UNRELATED_PAIR, "--convention", "snli")
    assert status == 2 and "--convention" in stderr


@pytest.mark.parametrize("name", WORD_LEVEL_NAMES)
def test_weights_file_matches_network_weight_names_and_shapes(name):
    entry = zoo.entry(name)
    network = entry.network(np.zeros((2, 300)), exact_match=entry.resolve_settings(True, {})["exact_match"])
    arrays = pretrained_weights.read_arrays(get_weights_path(name))
    expected = {key: tuple(weight.shape) for key, weight in pretrained_weights.get_named_weights(network).items()}
    assert len(expected) == len(network.weights) - 1  # the embedding table is stored separately
    assert {key.replace("head_snli/", "head/"): array.shape for key, array in arrays.items()} == expected


@pytest.mark.parametrize("name", WORD_LEVEL_NAMES)
def test_fine_tuning_overrides_apply_only_to_trained_weights(name):
    entry = zoo.entry(name)
    assert {"dropout", "learning_rate", "patience"} <= entry.fine_tuning.keys()
    assert entry.fine_tuning.items() <= entry.resolve_settings(True, {}).items()
    assert entry.resolve_settings(False, {}) == entry.hyperparameters


@pytest.mark.parametrize("name", WORD_LEVEL_NAMES)
def test_pretrained_search_space_covers_dropout_and_default_rate(name):
    space, learning_rate = zoo.entry(name).search_space(True), zoo.entry(name).fine_tuning["learning_rate"]
    assert {0.0, 0.1, 0.2, 0.3} <= set(space["dropout"])
    assert space["learning_rate"].low < learning_rate < space["learning_rate"].high


def test_weights_load_by_name_into_a_network_built_in_another_scope(tmp_path):
    table, ids = np.random.default_rng(0).standard_normal((9, 120)), [np.array([[1, 4, 7]]), np.array([[1, 7]])]
    source_network = zoo.entry("bilstm").network(table)
    named_weights = pretrained_weights.get_named_weights(source_network)
    pretrained_weights.save_weights(dict(reversed(named_weights.items())), tmp_path / "weights.npz")
    with keras.name_scope("encoder"):
        target_network = zoo.entry("bilstm").network(table)
    pretrained_weights.load_weights(target_network, tmp_path / "weights.npz", "general")
    np.testing.assert_allclose(target_network(ids), source_network(ids), atol=0.02)
