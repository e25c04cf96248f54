import json

import numpy as np
import pytest

from keras_nli import InputError, skipthoughts
from keras_nli.skipthoughts.context_model import ContextModel
from keras_nli.training import checkpoint

ANIMALS = ["cat", "dog", "fox", "hen", "owl", "pig"]
SETTINGS = {"units": 12, "kind": "uni", "word_width": 8, "epochs": 10, "batch_size": 16, "learning_rate": 0.015}
RESET_CODE = "zq7xk2"


@pytest.fixture(scope="module")
def corpus_path(tmp_path_factory):
    """Sentences with a random verb, whose animal determines the animals of the adjacent sentences."""
    path = tmp_path_factory.mktemp("corpus") / "corpus.txt"
    verbs = np.random.default_rng(0).choice(["sat", "ran"], 500)
    path.write_text(" ".join(f"The {ANIMALS[index % 6]} {verb}." for index, verb in enumerate(verbs)))
    return path


@pytest.fixture(scope="module")
def run_directory(corpus_path, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("run")
    skipthoughts.pretrain(corpus_path, output_directory, **SETTINGS)
    return output_directory


@pytest.fixture
def pretrain_without_updates(tmp_path, monkeypatch):
    """A function that runs `pretrain` on a text without tracing a graph. Its output directory is `tmp_path`/out."""
    monkeypatch.setattr(ContextModel, "train_on_batch", lambda *_: 1.0)
    monkeypatch.setattr(ContextModel, "compute_perplexities", lambda *_: (1.0, 1.0))

    def run_pretrain(text, **settings):
        (tmp_path / "corpus.txt").write_text(text)
        return skipthoughts.pretrain(tmp_path / "corpus.txt", tmp_path / "out", **SETTINGS | {"epochs": 1} | settings)

    return run_pretrain


def test_perplexity_is_low_only_when_conditioned_on_true_sentence(run_directory):
    metrics = json.loads((run_directory / "metrics.json").read_text())
    # Of five tokens only the verb is random, so the minimum perplexity is 2^(1/5). Without the animal it is 12^(1/5).
    assert 2**0.2 - 0.02 < metrics["perplexity"] < 1.55 < 12**0.2 < metrics["perplexity_given_another"]


def test_interrupted_command_resumes_to_identical_model(run_directory, corpus_path, run_cli, tmp_path, monkeypatch):
    options = [f"--set={name}={value}" for name, value in SETTINGS.items()]
    command = ["pretrain", "--corpus", corpus_path.parent, "--out", tmp_path, *options]
    save_checkpoint = checkpoint.CheckpointWriter.save

    def save_and_interrupt(writer):
        if (writer._progress.epoch, writer._progress.step) == (1, 3):
            save_checkpoint(writer)
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(checkpoint.CheckpointWriter, "is_due", lambda _: True)
        patch.setattr(checkpoint.CheckpointWriter, "save", save_and_interrupt)
        assert "--resume" in run_cli(*command)[2]
    status, stdout, stderr = run_cli(*command, "--resume")
    assert status == 0 and "Resuming at epoch 2, batch 3" in stderr and "perplexity: 1." in stdout
    resumed_model, expected_model = skipthoughts.load(tmp_path), skipthoughts.load(run_directory)
    np.testing.assert_array_equal(resumed_model.table, expected_model.table)
    np.testing.assert_equal(resumed_model.weights, expected_model.weights)


def test_resume_rejects_changed_seed(run_directory, corpus_path):
    with pytest.raises(InputError, match=r"\bseed\b"):
        skipthoughts.pretrain(corpus_path, run_directory, seed=1, resume=True, **SETTINGS)


def test_nan_loss_stops_pretraining(pretrain_without_updates, corpus_path, monkeypatch):
    monkeypatch.setattr(ContextModel, "train_on_batch", lambda *_: np.nan)
    with pytest.raises(InputError, match="learning_rate"):
        pretrain_without_updates(corpus_path.read_text())


@pytest.mark.parametrize("word_width", [8, 0])
def test_token_of_one_distinct_sentence_is_not_stored(pretrain_without_updates, corpus_path, tmp_path, word_width):
    text = f"Use {RESET_CODE} or {RESET_CODE}. {corpus_path.read_text()} USE {RESET_CODE}, or {RESET_CODE}!"
    model = pretrain_without_updates(f"{text} The zyxq sat. The zyxq ran.", word_width=word_width)
    assert "zyxq" in model.vocabulary.words
    assert not any(RESET_CODE.encode() in path.read_bytes() for path in (tmp_path / "out").iterdir())


def test_min_count_1_keeps_token_of_one_sentence(pretrain_without_updates, corpus_path):
    model = pretrain_without_updates(f"Use {RESET_CODE}. {corpus_path.read_text()}", min_count=1)
    assert RESET_CODE in model.vocabulary.words


def test_version_1_run_resumes_with_its_rare_tokens(pretrain_without_updates, corpus_path, tmp_path):
    text = f"Use {RESET_CODE}. {corpus_path.read_text()}"
    expected_model = pretrain_without_updates(text, min_count=1)
    identity = json.loads((tmp_path / "out/run.json").read_text())["identity"]
    del identity["min_count"]
    (tmp_path / "out/run.json").write_text(json.dumps({"format_version": 1, "identity": identity}))
    assert pretrain_without_updates(text, resume=True).vocabulary == expected_model.vocabulary


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("One. Two. Three.", {}, "only 1 triples"),
        (" \n", {}, "no words"),
        ("One. One. One.", {}, "min_count=2"),
        ("One.", {"unit": 8}, "Did you mean 'units'"),
        ("One.", {"units": 128.0}, "units=128.0"),
        ("One.", {"units": 7, "kind": "bi"}, "units=7"),
        ("One.", {"words": 2}, "words=2"),
        ("One.", {"kind": "both"}, "combine"),
        ("One.", {"keep_case": True, "word_width": 0}, "keep_case"),
    ],
)
def test_invalid_input_leaves_output_directory_empty(pretrain_without_updates, tmp_path, text, settings, message):
    with pytest.raises(InputError, match=message):
        pretrain_without_updates(text, **settings)
    assert not list(tmp_path.glob("out/[!.]*"))


@pytest.mark.slow
def test_packaged_table_is_frozen_and_omitted_from_file(corpus_path, tmp_path):
    model = skipthoughts.pretrain(corpus_path, tmp_path, units=4, epochs=1, conditioning="initial_state")
    assert (tmp_path / "skipthoughts.npz").stat().st_size < 200_000
    np.testing.assert_array_equal(skipthoughts.load(tmp_path).table, model.table)
    assert model.encode(["A zebra."]).shape == (1, 8)
