import gc
import json
import shutil
from pathlib import Path

import pytest

from keras_nli import InputError, data, zoo
from keras_nli.reproduction import reproduce
from keras_nli.reproduction.study import Study
from keras_nli.reproduction.tables import skipthought

SAMPLE_DIRECTORY = Path(data.__file__).parent / "sample"
ARGUMENTS = {"data": ["sample"], "pairs": 100}


@pytest.fixture(scope="module")
def resumed_study(tmp_path_factory):
    """The output directory and the runs of a study with stubbed training, interrupted after 8 runs and resumed."""
    output_directory, runs, interrupt_after = tmp_path_factory.mktemp("study"), [], 8

    def record_run(study, entry_name, corpus, seed, settings):
        if len(runs) == interrupt_after:
            raise KeyboardInterrupt
        runs.append({"entry_name": entry_name, "corpus": corpus, "seed": seed, **settings})
        history = dict.fromkeys(["accuracy", "val_accuracy", "loss", "val_loss"], (0.25, 0.5))
        return {"accuracy": 0.6 + seed / 10, "majority": 0.5, "best_epoch": 2, "history": history}

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(Study, "_train_entry", record_run)
        monkeypatch.setattr(gc, "collect", lambda: 0)  # the stubbed runs create no model to collect
        with pytest.raises(KeyboardInterrupt):
            reproduce("skipthought", output_directory, **ARGUMENTS)
        interrupt_after = None
        reproduce("skipthought", output_directory, resume=True, **ARGUMENTS)
    return output_directory, runs


@pytest.fixture
def output_directory(resumed_study):
    return resumed_study[0]


@pytest.fixture
def runs(resumed_study):
    return resumed_study[1]


def test_resumed_study_trains_each_run_once(runs):
    assert len(runs) == 6 + 4 * 3
    assert len({(run["seed"], run["init"], run.get("dropout")) for run in runs[6:]}) == 4 * 3


def test_runs_use_subsampled_corpus_with_binary_labels(runs):
    assert {(len(run["corpus"].train), run["corpus"].labels) for run in runs} == {(100, data.BINARY_LABELS)}


def test_transfer_runs_set_encoder_and_init_explicitly(runs):
    assert all({"encoder", "init"} <= run.keys() for run in runs if run["entry_name"] == "skipthought_transfer")


def test_ablation_row_has_mean_and_std_over_seeds(output_directory):
    markdown = (output_directory / "table.md").read_text(encoding="utf-8")
    assert "| Neither | 70.0 ± 10.0 | 25.0 ± 0.0 | 2, 2, 2 |" in markdown


def test_study_writes_learning_curves(output_directory):
    assert (output_directory / "learning_curves.png").read_bytes().startswith(b"\x89PNG")


def test_resume_rejects_changed_epochs(output_directory):
    with pytest.raises(InputError, match=r"\bepochs\b"):
        reproduce("skipthought", output_directory, resume=True, epochs=3, **ARGUMENTS)


def test_interrupted_command_suggests_resume(run_cli, tmp_path, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Study, "_train_entry", raise_interrupt)
    assert "--resume" in run_cli("reproduce", "skipthought", "--data", "sample", "--out", tmp_path)[2]


def test_load_corpora_expands_parent_directory(corpora_directory, tmp_path):
    shutil.copytree(corpora_directory / "rte", tmp_path / "rte")
    shutil.copytree(SAMPLE_DIRECTORY, tmp_path / "snli")
    assert [corpus.name for corpus in skipthought.load_corpora([str(tmp_path)])] == ["rte1", "rte2", "rte3", "snli"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["skipthoughts"], "Did you mean 'skipthought'"),
        (["skipthought", "--set", "seed=1"], "Did you mean 'seeds'"),
        (["skipthought", "--data", "sample", "--set", "pairs=0"], "pairs=0"),
        (["skipthought", "--data", "sample", "--data", "sample"], "two corpora named 'sample'"),
        (["skipthought", "--data", "train.tsv"], "lacks a training or a test split"),
    ],
)
def test_invalid_arguments_leave_output_directory_empty(run_cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    shutil.copy(SAMPLE_DIRECTORY / "train.tsv", tmp_path)
    status, _, stderr = run_cli("reproduce", *arguments, "--out", "out")
    assert status == 2 and message in stderr
    assert not list(tmp_path.glob("out/[!.]*"))


@pytest.mark.slow
def test_neural_runs_train_for_requested_epochs(run_cli, tmp_path):
    assert (
        run_cli("reproduce", "skipthought", "--data=sample", "--epochs=2", "--set=seeds=1", "--out", tmp_path)[0] == 0
    )
    results = list(json.loads((tmp_path / "results.json").read_text()).values())
    assert [len(result["history"]["loss"]) for result in results[3:]] == [2] * 7


@pytest.mark.slow
def test_cosine_logistic_reaches_62_percent_on_rte3(corpora_directory):
    rte = data.load("rte3", corpora_directory)
    model = zoo.get("cosine_logistic", labels=rte.labels)
    model.fit(rte.train, verbose=0)
    assert model.score(rte.test).accuracy >= 0.62
