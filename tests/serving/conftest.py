import http.client
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass

import numpy as np
import pytest
import uvicorn
from prometheus_client.parser import text_string_to_metric_families

from keras_nli import data
from keras_nli.predictor import Predictor
from keras_nli.serving.config import TOKEN_VARIABLE, ServerConfig
from keras_nli.serving.server import create_server, open_listener
from keras_nli.text.ids import SIDES, check_lengths
from keras_nli.text.vocabulary import Vocabulary

TIMEOUT = 120


class StubModel(Predictor):
    """Validates pairs as a real model does, and derives the probabilities from their lengths.

    `predict` blocks while `is_released` is clear, and raises `RuntimeError` for a premise that starts with "crash".
    """

    labels = ("entailment", "neutral", "contradiction")
    vocabulary = Vocabulary(("a", "dog", "runs"), max_tokens=50)
    trained_scripts = frozenset()

    def __init__(self):
        self.batch_sizes, self.is_called, self.is_released = [], threading.Event(), threading.Event()
        self.is_released.set()

    def predict(self, x, verbose=0):
        pairs = data.as_pairs(x)
        self.batch_sizes.append(len(pairs))
        self.is_called.set()
        assert self.is_released.wait(TIMEOUT)
        self._check_texts(pairs.premise, pairs.hypothesis, lambda index: f"row {index + 1}")
        self.token_counts(pairs)
        if pairs.premise.str.startswith("crash").any():
            raise RuntimeError(pairs.premise.tolist())
        weights = np.column_stack([pairs.premise.str.len(), pairs.hypothesis.str.len(), np.full(len(pairs), 10)])
        return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)

    def token_counts(self, pairs):
        lengths = [np.array([len(self.vocabulary.encode(text)) for text in pairs[side]]) for side in SIDES]
        check_lengths(self.vocabulary, lengths, lambda index: f"row {index + 1}")
        return np.add(*lengths) - 2


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)


@dataclass
class Client:
    port: int
    server: uvicorn.Server | None = None  # None for a server in another process

    def connect(self):
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT))

    def send_request(self, method, path, body=None, headers=None):
        with self.connect() as connection:
            connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers or {})
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read().decode())

    def get(self, path, headers=None):
        return self.send_request("GET", path, headers=headers)

    def post(self, method_name, body, headers=None):
        return self.send_request("POST", f"/v1/models/nli:{method_name}", body, headers)

    def predict(self, premise="A dog runs.", hypothesis="It moves.", headers=None):
        return self.post("predict", {"instances": [{"premise": premise, "hypothesis": hypothesis}]}, headers)

    def get_metric(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        return sum(sample.value for sample in samples if (sample.name, sample.labels) == (name, labels))


@pytest.fixture(autouse=True)
def empty_token_variable(monkeypatch):
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)


@pytest.fixture(scope="session")
def create_client():
    return Client


@pytest.fixture(scope="session")
def wait_until():
    def poll_condition(condition):
        deadline = time.monotonic() + TIMEOUT
        while not condition():
            assert time.monotonic() < deadline, f"The condition was false for {TIMEOUT} seconds."
            time.sleep(0.01)

    return poll_condition


def start_server_thread(exit_stack, model, **options):
    config = ServerConfig(port=0, **options)
    server, listener = create_server(model, config), exit_stack.enter_context(open_listener(config))
    client = Client(listener.getsockname()[1], server)
    thread = threading.Thread(target=server.run, args=[[listener]])
    thread.start()
    exit_stack.callback(thread.join)
    exit_stack.callback(setattr, server, "should_exit", True)
    assert client.get("/health").status == 200
    return client


@pytest.fixture
def start_server():
    """A function that serves a model on a loopback port, in a thread, and returns a `Client`."""
    with ExitStack() as exit_stack:
        yield lambda model, **options: start_server_thread(exit_stack, model, **options)


@pytest.fixture(scope="module")
def client():
    """The client of a server with a `StubModel` and small limits, shared by a module's tests."""
    with ExitStack() as exit_stack:
        yield start_server_thread(exit_stack, StubModel(), max_request_bytes=20_000, max_pairs=20)


@pytest.fixture
def stub_model():
    return StubModel()


@pytest.fixture
def queue_requests(stub_model, start_server, wait_until):
    """A function that blocks the model with one request, queues `send_functions` in order, and returns the responses.

    Each function takes the client. `while_blocked(client)` is called before the model is released.
    """

    def send_requests(send_functions, while_blocked=lambda client: None, **options):
        client = start_server(stub_model, **options)
        stub_model.is_released.clear()
        with ThreadPoolExecutor(len(send_functions) + 1) as pool:
            try:
                futures = [pool.submit(client.predict)]
                assert stub_model.is_called.wait(TIMEOUT)
                for send_function in send_functions:
                    futures.append(pool.submit(send_function, client))
                    wait_until(lambda: client.get_metric("keras_nli_queue_length") == len(futures))
                while_blocked(client)
            finally:
                stub_model.is_released.set()
        return [future.result() for future in futures[1:]]

    return send_requests
