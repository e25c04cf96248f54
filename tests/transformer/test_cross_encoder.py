"""Prediction with each checkpoint family, and the handling of labels, limits and checkpoint files."""

import json
import sys

import numpy as np
import pytest

import keras_nli
from keras_nli import ConfigurationError, InputError, MissingDependencyError, StorageError, data, zoo

TOLERANCE = 3e-6
VARIANT_NAMES = [
    "bert_unigram",
    "modernbert_biases",
    "deberta_unused_terms",
    "deberta_convolution",
    "deberta_unshared_keys",
    "deberta_one_block",
]


def load_checkpoint(directory, **settings):
    return zoo.get("cross_encoder", checkpoint=directory, **settings)


def get_encoder_weights(model):
    return [weight.numpy() for weight in model.get_layer("encoder").weights if "/hidden/" not in weight.path]


def test_entry_without_extra_names_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(MissingDependencyError, match=r"pip install 'keras-nli\[transformer\]'"):
        zoo.get("cross_encoder")


def test_family_matches_transformers(checkpoint, pairs, predict_eagerly):
    np.testing.assert_allclose(predict_eagerly(checkpoint.model, pairs), checkpoint.probabilities, atol=TOLERANCE)


@pytest.mark.parametrize("checkpoint", ["bert", "roberta"], indirect=True)  # the slow tests trace every family
def test_predict_matches_transformers(checkpoint, pairs):
    np.testing.assert_allclose(checkpoint.model.predict(pairs), checkpoint.probabilities, atol=TOLERANCE)


@pytest.mark.parametrize("checkpoint", VARIANT_NAMES, indirect=True)
def test_config_variant_matches_transformers(checkpoint, pairs, predict_eagerly):
    np.testing.assert_allclose(predict_eagerly(checkpoint.model, pairs), checkpoint.probabilities, atol=TOLERANCE)


def test_modernbert_config_of_transformers_4_is_equivalent(get_checkpoint, pairs, tmp_path, predict_eagerly):
    checkpoint = get_checkpoint("modernbert_biases")
    old_keys = {"rope_parameters": None, "layer_types": None, "global_attn_every_n_layers": 2, "local_rope_theta": 50.0}
    model = load_checkpoint(checkpoint.save(tmp_path, **old_keys))
    np.testing.assert_allclose(predict_eagerly(model, pairs), checkpoint.probabilities, atol=TOLERANCE)


@pytest.mark.parametrize(
    ("name", "stored_part", "alias"),
    [("bert", "LayerNorm.weight", "LayerNorm.gamma"), ("bart", "shared", "decoder.embed_tokens")],
)
def test_tensor_aliases_are_resolved(get_checkpoint, tmp_path, name, stored_part, alias):
    checkpoint = get_checkpoint(name)
    weights = {key.replace(stored_part, alias): value for key, value in checkpoint.weights.items()}
    model = load_checkpoint(checkpoint.save(tmp_path, weights))
    np.testing.assert_equal(get_encoder_weights(model), get_encoder_weights(checkpoint.model))


def test_nli_labels_are_standardized(roberta):
    assert roberta.model.labels == data.NLI_LABELS


def test_binary_labels_keep_classifier(roberta, pairs, predict_eagerly):
    probabilities = predict_eagerly(roberta.create_model(labels=data.BINARY_LABELS), pairs)
    np.testing.assert_allclose(probabilities[:, 0], roberta.probabilities[:, 0], atol=TOLERANCE)


def test_custom_labels_are_kept_in_id_order(roberta, pairs, tmp_path, predict_eagerly):
    model = load_checkpoint(roberta.save(tmp_path, id2label={"2": "unsure", "0": "no", "1": "yes"}))
    assert model.labels == ("no", "yes", "unsure")
    np.testing.assert_allclose(predict_eagerly(model, pairs), roberta.probabilities[:, [2, 0, 1]], atol=TOLERANCE)


def test_different_labels_get_new_head(roberta):
    assert not roberta.create_model(labels=("duplicate", "distinct")).fitted


@pytest.mark.parametrize("checkpoint", ["bert", "roberta", "deberta", "modernbert"], indirect=True)
def test_float16_encoder_without_head_loads_and_is_not_fitted(checkpoint, tmp_path):
    weights = {
        name.partition(".")[2]: values.astype(np.float16)
        for name, values in checkpoint.weights.items()
        if not any(part in name for part in ("classifier", "pooler", "head."))
    }
    model = load_checkpoint(checkpoint.save(tmp_path, weights, architectures=["Model"]))
    assert not model.fitted
    for actual, expected in zip(get_encoder_weights(model), get_encoder_weights(checkpoint.model), strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-3)


@pytest.mark.parametrize(("name", "special_token_count"), [("bert", 3), ("roberta", 4)])
def test_max_tokens_counts_pair_with_special_tokens(get_checkpoint, name, special_token_count):
    model, premise = get_checkpoint(name).model, "a" + " a" * 39
    longest_hypothesis = "a" + " a" * (64 - special_token_count - 41)
    assert model.predict([(premise, longest_hypothesis)]).shape == (1, 3)
    with pytest.raises(InputError, match=r"ow 2.*64"):
        model.predict([(premise, longest_hypothesis), (premise, longest_hypothesis + " a")])


def test_truncate_removes_end_of_longer_sentence(roberta, predict_eagerly):
    hypothesis = "a" + " a" * 9
    probabilities = predict_eagerly(
        roberta.create_model(truncate=True), [("a" + " a" * 49 + " end" * 5000, hypothesis)]
    )
    np.testing.assert_allclose(probabilities, roberta.model.predict([("a" + " a" * 49, hypothesis)]), atol=TOLERANCE)


def test_replace_limits_rejects_different_max_tokens(roberta):
    with pytest.raises(ConfigurationError, match="max_tokens=32"):
        roberta.model.tokenizer.replace_limits(max_tokens=32)


@pytest.mark.parametrize(
    ("name", "config", "message"),
    [
        ("roberta", {"model_type": "deberta"}, "'deberta-v2'.*model_type='deberta'"),
        ("roberta", {"position_embedding_type": "relative_key"}, "must be 'absolute'"),
        ("roberta", {"vocab_size": None}, "config.json of .*`vocab_size` must be an integer"),
        ("roberta", {"vocab_size": 10}, "vocab_size=10"),
        ("roberta", {"pad_token_id": 0}, "pad_token_id=0"),
        ("roberta", {"hidden_size": 32}, "do not match its config.json"),
        ("roberta", {"id2label": {"0": "a", "1": "b"}}, "classifier.out_proj.weight has shape"),
        ("distilbert", {"n_heads": 3}, "`n_heads` must be a divisor"),
        ("distilbert", {"activation": "mish"}, "activation='mish'"),
        ("deberta", {"conv_kernel_size": 2}, "conv_kernel_size=2"),
        ("deberta", {"conv_act": "mish"}, "conv_act='mish'"),
        ("deberta", {"position_buckets": "8"}, "`position_buckets` must be an integer"),
        ("deberta", {"position_buckets": 4}, r"rel_embeddings.weight has shape \(16, 16\).*expected \(8, 16\)"),
        ("deberta", {"num_hidden_layers": 3}, r"lack deberta\.encoder\.layer\.2"),
        ("modernbert", {"rope_parameters": {"full_attention": {"rope_type": "yarn"}}}, "rope_type='yarn'"),
        ("modernbert", {"layer_types": ["full_attention"]}, "`layer_types` must be 3 values"),
        ("bart", {"scale_embedding": True}, "scale_embedding=True"),
    ],
)
def test_get_rejects_unsupported_or_inconsistent_config(get_checkpoint, tmp_path, name, config, message):
    with pytest.raises(InputError, match=message):
        load_checkpoint(get_checkpoint(name).save(tmp_path, **config))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_tokens": 65}, "from 6 to 64"),
        ({"vectors": "glove.txt"}, "`vectors`"),
        ({"units": 8}, "'units'"),
        ({"convention": "snli"}, "trained on SNLI.*convention='snli'"),
        ({"checkpoint": 3}, "checkpoint=3"),
        ({"lora_rank": -1}, "lora_rank=-1"),
        ({"frozen_blocks": True}, "frozen_blocks=True"),
        ({"frozen_blocks": 3}, "block count, 2.*frozen_blocks=3"),
    ],
)
def test_get_rejects_invalid_setting(roberta, settings, message):
    with pytest.raises(InputError, match=message):
        zoo.get("cross_encoder", **{"checkpoint": roberta.directory} | settings)


@pytest.mark.parametrize("file_name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_get_rejects_truncated_file(roberta, tmp_path, file_name):
    path = roberta.save(tmp_path) / file_name
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(StorageError, match=r"damaged|cannot be read"):
        load_checkpoint(tmp_path)


@pytest.mark.parametrize("file_name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_get_names_missing_file(roberta, tmp_path, file_name):
    (roberta.save(tmp_path) / file_name).unlink()
    with pytest.raises(StorageError, match=file_name):
        load_checkpoint(tmp_path)


def test_search_space_has_only_fine_tuning_learning_rates():
    space = zoo.entry("cross_encoder").search_space(pretrained=True)
    assert set(space) == {"learning_rate", "batch_size", "dropout"}
    assert space["learning_rate"].high <= 1e-4


@pytest.mark.slow
def test_tune_command_saves_model_with_reported_accuracy(roberta, sample, run_cli, tmp_path):
    settings = ["--set", f"checkpoint={roberta.directory}", "--set", "truncate=true", "--set", "epochs=1"]
    status, _, messages = run_cli(
        "tune", "cross_encoder", "--data", "sample", "--trials", 2, *settings, "--out", tmp_path
    )
    assert status == 0, messages
    reported_accuracy = json.loads((tmp_path / "metrics.json").read_text())["validation"]["accuracy"]
    assert keras_nli.load(tmp_path).score(sample.validation).accuracy == pytest.approx(reported_accuracy)
