import json
import logging
import re

import pytest

LABELS = ["entailment", "neutral", "contradiction"]
ROW = {"premise": "A dog runs.", "hypothesis": "It moves."}
COLUMNS = {"premise": ["p" * 25, "p" * 2], "hypothesis": ["h" * 5, "h" * 4]}
EXPECTED_PROBABILITIES = [[0.625, 0.125, 0.25], [0.125, 0.25, 0.625]]
TOKEN = "0123456789abcdef"


def test_row_format_returns_prediction_per_instance(client):
    instances = [dict(zip(COLUMNS, pair, strict=True)) for pair in zip(*COLUMNS.values(), strict=True)]
    assert client.post("predict", {"instances": instances}).json == {
        "predictions": [
            {"probabilities": EXPECTED_PROBABILITIES[0], "label": "entailment", "labels": LABELS},
            {"probabilities": EXPECTED_PROBABILITIES[1], "label": "contradiction", "labels": LABELS},
        ]
    }


def test_columnar_format_returns_output_columns(client):
    assert client.post("predict", {"signature_name": "serving_default", "inputs": COLUMNS}).json == {
        "outputs": {
            "probabilities": EXPECTED_PROBABILITIES,
            "label": ["entailment", "contradiction"],
            "labels": [LABELS, LABELS],
        }
    }


def test_default_content_type_of_curl_is_accepted(client):
    assert client.predict(headers={"Content-Type": "application/x-www-form-urlencoded"}).status == 200


def test_versioned_url_returns_same_prediction(client):
    response = client.send_request("POST", "/v1/models/nli/versions/1:predict", {"instances": [ROW]})
    assert response.json == client.predict().json


def test_model_status_is_available(client):
    assert client.get("/v1/models/nli").json["model_version_status"][0]["state"] == "AVAILABLE"


def test_name_option_sets_url(start_server, stub_model):
    client = start_server(stub_model, name="other.v2")
    assert client.send_request("POST", "/v1/models/other.v2:predict", {"instances": [ROW]}).status == 200
    assert client.predict().status == 404


def test_sentences_that_equal_label_names_are_pairs(client):
    inputs = {"premise": ["premise", "a", "entailment"], "hypothesis": ["hypothesis", "b", "neutral"]}
    response = client.post("predict", {"inputs": inputs}).json
    assert (list(response), len(response["outputs"]["label"])) == (["outputs"], 3)


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [
        (b"", "Invalid JSON"),
        (b"[" * 10_000, "Invalid JSON"),
        (b'{"instances": [{"premise": "\xff", "hypothesis": "a"}]}', "Invalid JSON"),
        ({"instances": [ROW | {"premise": "a \ud800"}]}, "Invalid JSON"),
        (b"[]", "object"),
        ({}, "Exactly one"),
        ({"instances": [ROW], "inputs": COLUMNS}, "Exactly one"),
        ({"instances": []}, "`instances`"),
        ({"instances": "pairs.csv"}, "`instances`"),
        ({"inputs": "pairs.csv"}, "`inputs`"),
        ({"instances": [{"premise": "a"}]}, "`instances.0.hypothesis`"),
        ({"instances": [ROW, ROW | {"premise": 1}]}, "`instances.1.premise`"),
        ({"instances": [ROW | {"label": "neutral"}]}, "`instances.0.label`"),
        ({"inputs": COLUMNS | {"premise": ["a"]}}, "Received: 1 and 2"),
        ({"instances": [ROW], "signature_name": "other"}, "`signature_name`"),
        ({"instances": [ROW, ROW | {"hypothesis": " \u200b"}]}, "row 2: the hypothesis is blank"),
        ({"instances": [ROW | {"premise": "a " * 51}]}, "row 1: the premise has 51 tokens"),
    ],
    ids=lambda value: value if isinstance(value, str) else "body",
)
def test_invalid_request_returns_400(client, body, expected_message):
    response = client.post("predict", body)
    assert (response.status, list(response.json)) == (400, ["error"])
    assert expected_message in response.json["error"]


@pytest.mark.parametrize(("path", "expected_status"), [("/v1/models/other", 404), ("/v1/models/nli:predict", 405)])
def test_routing_error_has_tensorflow_serving_format(client, path, expected_status):
    response = client.get(path)
    assert (response.status, list(response.json)) == (expected_status, ["error"])


@pytest.mark.parametrize("is_chunked", [False, True])
@pytest.mark.parametrize(("size", "expected_status"), [(20_000, 200), (20_001, 413)])
def test_body_size_is_limited(client, is_chunked, size, expected_status):
    body = json.dumps({"instances": [ROW]}).ljust(size).encode()
    if is_chunked:  # a single write, since the server can close the connection before a separate last chunk
        body = b"%x\r\n%s\r\n0\r\n\r\n" % (size, body)
    response = client.post("predict", body, {"Transfer-Encoding": "chunked"} if is_chunked else None)
    assert response.status == expected_status


def test_oversized_content_length_is_rejected_before_body_is_sent(client):
    response = client.post("predict", None, {"Content-Length": str(10**9)})
    assert response.status == 413
    assert "--max-request-bytes" in response.json["error"]


@pytest.mark.parametrize(("pair_count", "expected_status"), [(20, 200), (21, 413)])
def test_pair_count_is_limited(client, pair_count, expected_status):
    assert client.post("predict", {"instances": [ROW] * pair_count}).status == expected_status


def test_unexpected_error_is_logged_without_request_text(client, caplog):
    with caplog.at_level(logging.DEBUG):
        response = client.predict("crash confidential")
    assert (response.status, response.json) == (500, {"error": "Internal server error."})
    assert "RuntimeError" in caplog.text
    assert "confidential" not in caplog.text


def test_metrics_count_requests_by_endpoint_and_status(start_server, stub_model):
    client = start_server(stub_model)
    for premise in ("a", "b", ""):
        client.predict(premise)
    assert client.get_metric("keras_nli_requests_total", endpoint="predict", status="200") == 2
    assert client.get_metric("keras_nli_requests_total", endpoint="predict", status="400") == 1
    assert client.get_metric("keras_nli_request_duration_seconds_count", endpoint="predict") == 3
    assert client.get_metric("keras_nli_batch_size_sum") == 3


def test_metrics_exclude_unknown_paths(client):
    client.get("/confidential")
    assert "confidential" not in client.get("/metrics").text


def test_openapi_references_resolve(client):
    response = client.get("/openapi.json")
    referenced_names = set(re.findall(r'"#/components/schemas/(\w+)"', response.text))
    assert {"PredictRequest", "InputRow", "ErrorResponse"} <= referenced_names
    assert referenced_names == response.json["components"]["schemas"].keys()


def test_token_is_required(start_server, stub_model):
    client = start_server(stub_model, token=TOKEN)
    invalid_values = ["", "Bearer", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}0", f"Basic {TOKEN}", TOKEN, "Bearer é"]
    responses = [client.predict(headers={"Authorization": value}) for value in invalid_values]
    responses += [client.predict(), *map(client.get, ["/metrics", "/openapi.json", "/v1/models/nli", "/health/"])]
    assert {(response.status, response.headers["WWW-Authenticate"]) for response in responses} == {(401, "Bearer")}
    assert not stub_model.batch_sizes


def test_correct_token_is_accepted(start_server, stub_model):
    assert start_server(stub_model, token=TOKEN).predict(headers={"Authorization": f"Bearer {TOKEN}"}).status == 200


def test_health_requires_no_token(start_server, stub_model):
    assert start_server(stub_model, token=TOKEN).get("/health").json == {"status": "ok"}
