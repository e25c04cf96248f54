"""Authentication of workers, against a chief that each test starts on loopback."""

import os
import stat
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import grpc
import keras_tuner
import pytest
from keras_tuner.src import protos
from keras_tuner.src.distribute import oracle_chief, oracle_client

from keras_nli import InputError, tuning
from keras_nli.tuning import authentication, cluster


@pytest.fixture
def oracle(tmp_path):
    space = keras_tuner.HyperParameters()
    space.Int("units", 1, 100)
    oracle = keras_tuner.oracles.RandomSearchOracle("val_accuracy", hyperparameters=space)
    oracle._set_project_dir(str(tmp_path), "search")
    return oracle


@pytest.fixture(autouse=True)
def short_heartbeat_interval(monkeypatch):
    monkeypatch.setattr(cluster, "HEARTBEAT_SECONDS", 0.1)


@contextmanager
def start_chief(oracle, directory):
    with (
        authentication.issue_token(directory) as token,
        cluster.start_server(cluster.ChiefService(oracle), None, token) as address,
    ):
        yield address


def connect_worker(oracle, directory, address):
    tuner = SimpleNamespace(oracle=oracle, project_dir=directory, tuner_id="worker", read_status=dict)
    return cluster.ChiefClient(tuner, address)


def test_worker_with_shared_directory_receives_trial(oracle, tmp_path):
    with start_chief(oracle, tmp_path) as address, connect_worker(oracle, tmp_path, address) as client:
        trial = client.create_trial("worker")
    assert oracle.ongoing_trials["worker"].trial_id == trial.trial_id


def test_every_method_rejects_call_without_token(oracle, tmp_path):
    with (
        start_chief(oracle, tmp_path) as address,
        grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        methods = vars(protos.get_service_grpc().OracleStub(channel))
        assert "CreateTrial" in methods
        for name, method in methods.items():
            with pytest.raises(grpc.RpcError) as raised:
                method(getattr(protos.get_service(), f"{name}Request")(), wait_for_ready=True, timeout=60)
            assert raised.value.code() == grpc.StatusCode.UNAUTHENTICATED
    assert oracle.trials == {}


@pytest.mark.parametrize("token", [None, b"", b"0" * 64, b"\xff\n"], ids=["missing", "empty", "stale", "damaged"])
def test_worker_with_invalid_token_raises_input_error(oracle, tmp_path, token):
    worker_directory = tmp_path / "copy"
    worker_directory.mkdir()
    if token is not None:
        (worker_directory / authentication.TOKEN_FILE_NAME).write_bytes(token)
    with (
        start_chief(oracle, tmp_path) as address,
        pytest.raises(InputError, match="rejected this worker's authentication token"),
        connect_worker(oracle, worker_directory, address) as client,
    ):
        client.create_trial("worker")
    assert oracle.trials == {}


@pytest.mark.skipif(sys.platform == "win32", reason="requires POSIX permissions")
def test_token_file_is_new_private_and_removed_on_exit(tmp_path):
    path = tmp_path / authentication.TOKEN_FILE_NAME
    with authentication.issue_token(tmp_path) as earlier_token:
        pass
    path.write_bytes(earlier_token)
    path.chmod(0o644)
    with authentication.issue_token(tmp_path) as token:
        assert path.read_bytes() == token != earlier_token
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert not path.exists()


@pytest.mark.parametrize("tuner_id", ["chief", "tuner0"])
def test_search_ignores_inherited_keras_tuner_variables(tuner_id, monkeypatch, sample, vector_file, tmp_path):
    monkeypatch.setattr(oracle_chief, "start_server", lambda oracle: pytest.fail("Started keras-tuner's server."))
    monkeypatch.setattr(oracle_client, "OracleClient", lambda oracle: pytest.fail("Created keras-tuner's client."))
    for name, value in {"ORACLE_IP": "127.0.0.1", "ORACLE_PORT": "0", "TUNER_ID": tuner_id}.items():
        monkeypatch.setenv(f"KERASTUNER_{name}", value)

    class TrialStarted(BaseException):
        """Stops the search before training."""

    def run_trial(*args):
        raise TrialStarted

    monkeypatch.setattr(tuning.tuner.SearchTuner, "run_trial", run_trial)
    search = tuning.Search("sum_of_words", sample.train, tmp_path, pretrained=False, vectors=vector_file, units=8)
    with pytest.raises(TrialStarted):
        search.run(trials=1)
    assert os.environ["KERASTUNER_TUNER_ID"] == tuner_id
