"""`keras-nli serve`, with real models."""

import json
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from keras_nli.cli import loading
from keras_nli.serving import server
from keras_nli.serving.config import TOKEN_VARIABLE, ServerConfig

TOKEN = "0123456789abcdef"
AUTHORIZATION = {"Authorization": f"Bearer {TOKEN}"}
GERMAN_SENTENCE = "Der Mann ist nicht in einem Haus und schläft nicht."
ZERO_SHOT_ARGUMENTS = {"texts": "A dog runs.", "candidate_labels": ["animals", "cooking"]}
NO_TENSORFLOW_SCRIPT = """
import sys
sys.modules.update(tensorflow=None, keras=None)
from keras_nli.cli import main
main(sys.argv[1:])
"""


@pytest.fixture(scope="module")
def keras_model(create_tiny_model, sample):
    model = create_tiny_model("sum_of_words")
    model.fit(sample.train[:32], epochs=1, verbose=0, seed=0)
    return model


@pytest.fixture(scope="module")
def onnx_path(tmp_path_factory, keras_model):
    path = tmp_path_factory.mktemp("serving") / "model.onnx"
    keras_model.export(path)
    return path


@pytest.fixture
def run_server_mock(monkeypatch):
    """Replaces model loading and `run_server`, so that the command opens no socket even if a check fails."""
    monkeypatch.setattr(loading, "load_predictor", Mock())
    monkeypatch.setattr(server, "run_server", mock := Mock())
    return mock


@contextmanager
def start_process(*arguments):
    command = [sys.executable, "-c", NO_TENSORFLOW_SCRIPT, "serve", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            first_line = process.stdout.readline()
            match = re.fullmatch(r"Serving http://127\.0\.0\.1:(\d+)/v1/models/nli\n", first_line)
            assert match, first_line
            yield process, int(match[1])
        finally:
            process.kill()


def is_port_closed(port):
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) != 0


@pytest.fixture(scope="module")
def process_results(onnx_path, create_client, wait_until):
    """The responses, output and exit status of a server process that receives SIGTERM during its last request."""
    token_path = onnx_path.with_name("token")
    token_path.write_text(TOKEN)
    with start_process(onnx_path, "--token-file", token_path, "--threads", 1, "--drain-timeout", 600) as started:
        process, port = started
        client = create_client(port)
        results = SimpleNamespace(
            valid=client.predict(headers=AUTHORIZATION),
            unauthorized=client.predict(),
            blank=client.predict(hypothesis="", headers=AUTHORIZATION),
            foreign=client.predict(GERMAN_SENTENCE, GERMAN_SENTENCE, AUTHORIZATION),
            zero_shot=client.post("classify_zero_shot", ZERO_SHOT_ARGUMENTS, AUTHORIZATION),
        )
        body = json.dumps({"instances": [{"premise": "A dog runs.", "hypothesis": "It moves."}]}).encode()
        with client.connect() as connection:
            headers = AUTHORIZATION | {"Content-Length": len(body), "Expect": "100-continue"}
            connection.request("POST", "/v1/models/nli:predict", headers=headers)
            # The interim response confirms that the server has accepted the request.
            assert connection.sock.recv(1024, socket.MSG_PEEK).startswith(b"HTTP/1.1 100")
            process.send_signal(signal.SIGTERM)
            wait_until(lambda: is_port_closed(port))
            connection.send(body)
            results.drained = json.load(connection.getresponse())
        results.output, results.exit_status = process.stdout.read(), process.wait()
    return results


def test_onnx_model_is_served_without_tensorflow(process_results, keras_model):
    expected = keras_model.predict([("A dog runs.", "It moves.")])[0]
    np.testing.assert_allclose(process_results.valid.json["predictions"][0]["probabilities"], expected, atol=1e-5)


def test_onnx_model_runs_task_without_tensorflow(process_results):
    assert process_results.zero_shot.json["results"][0]["prediction"] in ZERO_SHOT_ARGUMENTS["candidate_labels"]


def test_token_file_enables_authentication(process_results):
    assert process_results.unauthorized.status == 401


def test_sigterm_completes_accepted_request(process_results):
    assert process_results.drained == process_results.valid.json


def test_sigterm_exits_with_status_0(process_results):
    assert process_results.exit_status == 0


def test_requests_errors_and_warnings_are_not_logged(process_results):
    assert (process_results.blank.status, len(process_results.foreign.json["warnings"])) == (400, 1)
    assert process_results.output == ""


def test_keras_model_serves_concurrent_valid_and_invalid_requests(start_server, keras_model, sample):
    client = start_server(keras_model)
    premises, hypotheses = sample.test.premise[:32].tolist(), sample.test.hypothesis[:32].tolist()
    expected = keras_model.predict(sample.test[:32])
    with ThreadPoolExecutor(35) as pool:
        responses = list(pool.map(client.predict, ["", "a " * 2049, "\ud800", *premises], ["a"] * 3 + hypotheses))
    assert [response.status for response in responses] == [400] * 3 + [200] * 32
    probabilities = [response.json["predictions"][0]["probabilities"] for response in responses[3:]]
    np.testing.assert_allclose(probabilities, expected, atol=1e-5)


def test_non_loopback_host_without_token_exits_before_loading(run_cli, run_server_mock):
    status, _, error_output = run_cli("serve", "lstm", "--host", "0.0.0.0")
    assert status == 2
    assert TOKEN_VARIABLE in error_output
    assert not (run_server_mock.called or loading.load_predictor.called)


def test_options_are_passed_to_server(run_cli, run_server_mock, monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, TOKEN)
    options = {"port": 1, "name": "a", "max_request_bytes": 2, "max_pairs": 3, "max_queue_length": 4}
    run_cli("serve", "lstm", *(f"--{name.replace('_', '-')}={value}" for name, value in options.items()))
    assert run_server_mock.call_args.args[1] == ServerConfig(token=TOKEN, **options)


@pytest.mark.parametrize(
    ("arguments", "expected_message"), [(["--threads", 1], ".onnx"), (["--token-file", "missing.txt"], "missing.txt")]
)
def test_invalid_option_exits_with_message(run_cli, run_server_mock, arguments, expected_message):
    status, _, error_output = run_cli("serve", "lstm", *arguments)
    assert status == 2
    assert expected_message in error_output


def test_missing_extra_is_named(run_cli, run_server_mock, monkeypatch):
    monkeypatch.delitem(sys.modules, "keras_nli.serving.server")
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    status, _, error_output = run_cli("serve", "lstm")
    assert status == 2
    assert "keras-nli[serve]" in error_output


def test_port_in_use_exits_with_message(run_cli, stub_model, monkeypatch):
    monkeypatch.setattr(loading, "load_predictor", Mock(return_value=stub_model))
    with server.open_listener(ServerConfig(port=0)) as listener:
        status, _, error_output = run_cli("serve", "lstm", "--port", listener.getsockname()[1])
    assert status == 2
    assert "Cannot listen on --host 127.0.0.1" in error_output
