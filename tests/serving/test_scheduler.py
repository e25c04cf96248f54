import gc
import warnings
from operator import methodcaller

import numpy as np

from keras_nli import DataWarning
from keras_nli.serving.scheduler import MAX_BATCH_SIZE

GERMAN_PAIR = ("Ein Mann spielt auf der Straße Gitarre.", "Der Mann ist nicht in einem Haus und schläft nicht.")


def create_predict_calls(premises):
    return [methodcaller("predict", premise) for premise in premises]


def get_probabilities(responses):
    return [response.json["predictions"][0]["probabilities"] for response in responses]


def predict_directly(model, premises):
    return model.predict([(premise, "It moves.") for premise in premises])


def test_waiting_requests_form_one_batch(queue_requests, stub_model):
    queue_requests(create_predict_calls(["a"] * 32))
    assert stub_model.batch_sizes == [1, 32]


def test_batched_requests_receive_their_rows(queue_requests, stub_model):
    premise_lists = [["a"], ["bb", "ccc", "dddd"], ["eeeee", "ffffff"]]
    inputs = [{"premise": premises, "hypothesis": ["It moves."] * len(premises)} for premises in premise_lists]
    responses = queue_requests([methodcaller("post", "predict", {"inputs": columns}) for columns in inputs])
    for response, premises in zip(responses, premise_lists, strict=True):
        np.testing.assert_array_equal(response.json["outputs"]["probabilities"], predict_directly(stub_model, premises))


def test_batch_size_is_limited(queue_requests, stub_model):
    row = {"premise": "a", "hypothesis": "b"}
    pair_counts = [MAX_BATCH_SIZE - 1, 1, 1, MAX_BATCH_SIZE + 1]
    queue_requests([methodcaller("post", "predict", {"instances": [row] * count}) for count in pair_counts])
    assert stub_model.batch_sizes == [1, MAX_BATCH_SIZE, 1, MAX_BATCH_SIZE + 1]


def test_invalid_requests_do_not_fail_their_batch(queue_requests, stub_model):
    premises = ["a", " ", "bb", "a " * 51, "ccc", "crash", "dddd"]
    responses = queue_requests(create_predict_calls(premises))
    assert [response.status for response in responses] == [200, 400, 200, 400, 200, 500, 200]
    np.testing.assert_array_equal(get_probabilities(responses[::2]), predict_directly(stub_model, premises[::2]))


def test_error_row_number_is_relative_to_request(queue_requests):
    assert queue_requests(create_predict_calls(["a", "b", ""]))[2].json["error"].startswith("row 1:")


def test_full_queue_returns_429(queue_requests):
    rejected_responses = []
    accepted_responses = queue_requests(
        create_predict_calls(["a", "b"]), lambda client: rejected_responses.append(client.predict()), max_queue_length=3
    )
    assert [response.status for response in accepted_responses + rejected_responses] == [200, 200, 429]
    assert rejected_responses[0].headers["Retry-After"] == "1"


def test_failed_request_releases_queue_slot(start_server, stub_model):
    client = start_server(stub_model, max_queue_length=1)
    assert [client.predict(premise).status for premise in ("", "crash", "a")] == [400, 500, 200]


def test_shutdown_completes_queued_requests(queue_requests, wait_until):
    def start_shutdown(client):
        client.server.should_exit = True
        wait_until(lambda: not client.server.servers[0].is_serving())

    responses = queue_requests(create_predict_calls(["a", "b"]), start_shutdown, drain_timeout=600)
    assert [response.status for response in responses] == [200, 200]


def test_drain_timeout_returns_503(queue_requests, wait_until):
    def wait_for_cancellation(client):
        client.server.should_exit = True
        wait_until(lambda: not client.server.server_state.tasks)

    [response] = queue_requests(create_predict_calls(["a"]), wait_for_cancellation, drain_timeout=0)
    assert (response.status, list(response.json)) == (503, ["error"])


def test_warning_is_returned_only_to_its_request(queue_requests):
    english_call, german_call = methodcaller("predict"), methodcaller("predict", *GERMAN_PAIR)
    responses = queue_requests([english_call, german_call, english_call])
    assert ["warnings" in response.json for response in responses] == [False, True, False]


def test_warning_is_repeated_for_each_request(client):
    for _ in range(2):
        [message] = client.predict(*GERMAN_PAIR).json["warnings"]
        assert "language other than English" in message


def test_warnings_are_not_retained(client):
    def count_warning_objects():
        gc.collect()
        return sum(type(instance) is DataWarning for instance in gc.get_referrers(DataWarning)), len(warnings.filters)

    expected_counts = count_warning_objects()
    for index in range(10):
        assert client.predict(GERMAN_PAIR[0], f"{GERMAN_PAIR[1]} {index}").json["warnings"]
    assert count_warning_objects() == expected_counts
