from operator import methodcaller

import pytest

from keras_nli import tasks

STATEMENTS = ["The shop is open.", "Parking is free.", "The shop is closed."]
ZERO_SHOT_ARGUMENTS = {"texts": STATEMENTS, "candidate_labels": ["retail", "cars"]}
GERMAN_SENTENCE = "Der Mann ist nicht in einem Haus und schläft nicht."


def create_sentences(count):
    return [f"The shop has {index} doors." for index in range(count)]


@pytest.mark.parametrize(
    ("task_name", "arguments"),
    [
        ("check_claims", {"documents": STATEMENTS, "claims": ["The shop is open.", "It is free."]}),
        ("check_claims", {"documents": " ".join(STATEMENTS), "claims": "The shop is open. It is free."}),
        ("classify_zero_shot", ZERO_SHOT_ARGUMENTS),
        ("classify_zero_shot", ZERO_SHOT_ARGUMENTS | {"multi_label": True, "hypothesis_template": "It is {}."}),
        ("classify_zero_shot", {"texts": STATEMENTS[0], "candidate_labels": {"retail": "a shop", "cars": None}}),
        ("find_contradictions", {"statements": STATEMENTS, "top_k": 2}),
        ("find_contradictions", {"statements": " ".join(STATEMENTS)}),
        ("find_contradictions", {"statements": STATEMENTS[:1]}),
    ],
)
def test_results_equal_task_function(client, stub_model, task_name, arguments):
    expected = getattr(tasks, task_name)(stub_model, **arguments).to_dict("records")
    assert client.post(task_name, arguments).json == {"results": expected}


def test_string_is_not_read_as_path(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_text(" ".join(STATEMENTS))
    [claim] = client.post("check_claims", {"documents": "a.txt", "claims": "a.txt"}).json["results"]
    [text] = client.post("classify_zero_shot", ZERO_SHOT_ARGUMENTS | {"texts": "a.txt"}).json["results"]
    assert claim["claim"] == claim["evidence"] == text["text"] == "a.txt"
    assert client.post("find_contradictions", {"statements": "a.txt"}).json == {"results": []}


@pytest.mark.parametrize(
    ("task_name", "arguments", "expected_message"),
    [
        ("check_claims", {"documents": "a"}, "`claims`"),
        ("check_claims", {"documents": "a", "claims": ["a", 1]}, "`claims.1`"),
        ("check_claims", {"documents": "a", "claims": ["a", " "]}, "`claims[1]`"),
        ("check_claims", {"documents": "a", "claims": ["a" * 10_001]}, "10,001 characters"),
        ("classify_zero_shot", ZERO_SHOT_ARGUMENTS | {"candidate_labels": ["a", "a"]}, "`candidate_labels`"),
        ("classify_zero_shot", ZERO_SHOT_ARGUMENTS | {"candidate_labels": ["a" * 1001]}, "1000 characters"),
        ("classify_zero_shot", ZERO_SHOT_ARGUMENTS | {"hypothesis_template": "{:99}"}, "`hypothesis_template`"),
        ("classify_zero_shot", ZERO_SHOT_ARGUMENTS | {"hypothesis_template": "{0.upper}"}, "`hypothesis_template`"),
        ("find_contradictions", {"statements": STATEMENTS, "top_k": 0}, "`top_k`"),
        ("find_contradictions", {"statements": STATEMENTS, "candidate_count": 1}, "`candidate_count`"),
    ],
)
def test_invalid_arguments_return_400(client, task_name, arguments, expected_message):
    response = client.post(task_name, arguments)
    assert response.status == 400
    assert expected_message in response.json["error"]


@pytest.mark.parametrize(
    ("task_name", "arguments", "expected_message"),
    [
        ("check_claims", {"documents": "a", "claims": create_sentences(21)}, "21 claims"),
        ("check_claims", {"documents": " ".join(create_sentences(21)), "claims": "a"}, "21 sentences"),
        ("classify_zero_shot", {"texts": create_sentences(7), "candidate_labels": list("abc")}, "21 pairs"),
        ("classify_zero_shot", {"texts": "a" * 7000, "candidate_labels": list("abc")}, "characters"),
        ("find_contradictions", {"statements": " ".join(create_sentences(21))}, "21 statements"),
        ("find_contradictions", {"statements": create_sentences(7)}, "21 pairs"),
        ("find_contradictions", {"statements": create_sentences(6)}, "30 pairs"),  # 15 pairs in both directions
        ("find_contradictions", {"statements": [letter * 4000 for letter in "abc"]}, "characters"),
    ],
)
def test_excessive_work_returns_413(client, task_name, arguments, expected_message):
    response = client.post(task_name, arguments)
    assert response.status == 413
    assert expected_message in response.json["error"]


def test_model_receives_at_most_max_pairs(start_server, stub_model):
    client = start_server(stub_model, max_pairs=20)
    assert client.post("check_claims", {"documents": STATEMENTS, "claims": create_sentences(20)}).status == 413
    assert sum(stub_model.batch_sizes) <= 20


def test_tasks_count_toward_queue_length(queue_requests):
    send_task, rejected_responses = methodcaller("post", "classify_zero_shot", ZERO_SHOT_ARGUMENTS), []
    accepted_responses = queue_requests(
        [send_task], lambda client: rejected_responses.append(send_task(client)), max_queue_length=2
    )
    assert [response.status for response in accepted_responses + rejected_responses] == [200, 429]


def test_task_warning_is_returned_once_to_its_request(queue_requests):
    send_task = methodcaller("post", "find_contradictions", {"statements": [GERMAN_SENTENCE, "A dog runs."]})
    responses = queue_requests([send_task, methodcaller("predict")])
    assert [len(response.json.get("warnings", [])) for response in responses] == [1, 0]
