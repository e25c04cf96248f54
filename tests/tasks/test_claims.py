from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_nli import ConfigurationError, DataError, LimitError, data, tasks, zoo

DOCUMENTS = ["The gate is red. Tom owns a boat.", "", "# Rules\n\nDogs are not allowed. Ann is here. She sings."]
FILLER = " ".join(f"Crate {number} weighs {number * 7} pounds." for number in range(300))


@pytest.fixture(scope="module")
def results(create_rule_model):
    claims = ["Tom owns a boat.", "Dogs are allowed.", "The gate is wide.", "Ann sings."]
    return tasks.check_claims(create_rule_model(), DOCUMENTS, claims)


def test_result_has_documented_columns(results):
    offsets = ["document_index", "evidence_start", "evidence_end"]
    assert list(results) == ["claim", "label", *data.NLI_LABELS, "evidence", *offsets]


def test_evidence_is_shortest_decisive_passage(results):
    assert results[["label", "evidence", "document_index"]].to_numpy().tolist() == [
        ["entailment", "Tom owns a boat.", 0],
        ["contradiction", "Dogs are not allowed.", 2],
        ["neutral", "The gate is red.", 0],
        ["entailment", "Ann is here. She sings.", 2],
    ]


@given(st.lists(st.text(st.sampled_from("ab .\n\r#-猫😀\xa0"), max_size=80), max_size=3), st.text("ab.", min_size=1))
def test_offsets_index_evidence_in_document(create_rule_model, documents, claim):
    documents = [*documents, "b"]
    row = tasks.check_claims(create_rule_model(), documents, [claim]).iloc[0]
    assert documents[row.document_index][row.evidence_start : row.evidence_end] == row.evidence != ""


def test_string_claims_are_split_into_sentences(create_rule_model):
    results = tasks.check_claims(create_rule_model(), DOCUMENTS, "## Answer\n- Tom sails. Ann sings.\n- Tom sails.")
    assert results["claim"].tolist() == ["Tom sails.", "Ann sings.", "Tom sails."]


def test_string_document_is_not_read_as_path(create_rule_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("notes.txt").write_text("Tom owns a boat.")
    assert tasks.check_claims(create_rule_model(), "notes.txt", "Tom owns a boat.")["evidence"][0] == "notes.txt"


def test_unrelated_sentences_cannot_contradict(create_rule_model):
    model = create_rule_model(lambda *pair: [0.1, 0.1, 0.8])
    results = tasks.check_claims(model, FILLER, ["The moon weighs less than Earth.", "Crate 5 weighs 2 pounds."])
    assert results["label"].tolist() == ["neutral", "contradiction"]
    np.testing.assert_allclose(results[list(data.NLI_LABELS)], [[0.1, 0.9, 0], [0.1, 0.1, 0.8]], atol=1e-6)


def test_scored_pair_count_is_independent_of_document_length(create_rule_model):
    model = create_rule_model()
    results = tasks.check_claims(model, FILLER, ["Crate 123 weighs 861 pounds."] * 5)
    assert set(results["evidence"]) == {"Crate 123 weighs 861 pounds."}
    assert len(model.scored_pairs) <= 6


@pytest.mark.parametrize(
    ("labels", "expected"),
    [(data.BINARY_LABELS[::-1], "not_entailment"), (("Contradiction", "Entailment", "Neutral"), "Contradiction")],
)
def test_labels_are_matched_by_name(create_rule_model, labels, expected):
    results = tasks.check_claims(create_rule_model(labels=labels), DOCUMENTS, ["Ann is here.", "Dogs are allowed."])
    assert results["label"].tolist() == [labels[1], expected]


@pytest.mark.parametrize("truncate", [False, True])
def test_overlong_sentence_is_split_instead_of_truncated(create_rule_model, truncate):
    model = create_rule_model(max_tokens=40, truncate=truncate)
    results = tasks.check_claims(model, "word " * 5000 + "owls hunt", "Owls hunt.")
    assert results["label"][0] == "entailment"
    assert max(len(premise.split()) for premise, _ in model.scored_pairs) <= 40


@pytest.mark.parametrize("truncate", [False, True])
def test_overlong_claim_is_rejected(create_rule_model, truncate):
    with pytest.raises(LimitError, match="`claims`"):
        tasks.check_claims(create_rule_model(max_tokens=40, truncate=truncate), DOCUMENTS, ["boat " * 50])


def test_empty_claim_list_returns_empty_table(create_rule_model):
    assert tasks.check_claims(create_rule_model(), DOCUMENTS, []).shape == (0, 9)


@pytest.mark.parametrize(
    ("documents", "claims", "message"),
    [
        ([" ", "\n"], "Ann sings.", "no word"),
        ([], "Ann sings.", "no word"),
        (Path("notes.txt"), "Ann sings.", "`documents` must be"),
        (DOCUMENTS, ["Ann sings.", " "], r"`claims\[1\]` is blank"),
        (DOCUMENTS, [None], r"`claims\[0\]` must be a string"),
        ("\ud800", "Ann sings.", "UTF-8"),
    ],
)
def test_invalid_texts_are_rejected(create_rule_model, documents, claims, message):
    with pytest.raises(DataError, match=message):
        tasks.check_claims(create_rule_model(), documents, claims)


def test_model_without_entailment_label_is_rejected(create_rule_model):
    with pytest.raises(ConfigurationError, match="'entailment'"):
        tasks.check_claims(create_rule_model(labels=("yes", "no")), DOCUMENTS, "Ann sings.")


def test_report_escapes_text_and_highlights_evidence(create_rule_model, tmp_path):
    document = "Before <img src=x>. Use <script>tags</script> here. After <iframe>."
    results = tasks.check_claims(create_rule_model(), document, "Use <script>tags</script> here.")
    tasks.write_claim_report(tmp_path / "report.html", results, document, ["<b>name"])
    page, tags, parser = (tmp_path / "report.html").read_text(encoding="utf-8"), set(), HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.add(tag)
    parser.feed(page)
    assert not tags & {"script", "img", "iframe", "b"}
    assert "<mark>Use &lt;script&gt;tags&lt;/script&gt; here.</mark>" in page


def test_report_rejects_other_documents(results, tmp_path):
    with pytest.raises(DataError, match="is not the evidence"):
        tasks.write_claim_report(tmp_path / "report.html", results, DOCUMENTS[::-1])


@pytest.mark.slow
def test_packaged_transformer_labels_paraphrased_claims():
    policy = "Every new hire gets a laptop. It must be returned on the last day of employment. Dogs are welcome."
    claims = ["New employees receive a laptop.", "Dogs are banned.", "The Paris office opened in 2015."]
    results = tasks.check_claims(zoo.get("deberta_xsmall"), [FILLER, policy], claims)
    assert results["label"].tolist() == ["entailment", "contradiction", "neutral"]
