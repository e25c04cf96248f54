"""The probe generator in the top-level `zoo/` directory."""

import runpy
from pathlib import Path

import pytest

EXPECTED_LABELS = {
    "unrelated": "neutral",
    "changed_number": "not_entailment",
    "changed_year": "not_entailment",
    "changed_name": "not_entailment",
    "swapped_roles": "not_entailment",
    "same_value": "entailment",
    "same_roles": "entailment",
}


@pytest.fixture(scope="module")
def generate_probes():
    return runpy.run_path(str(Path(__file__).parents[2] / "zoo/probes.py"))["generate_probes"]


def test_each_kind_has_200_distinct_pairs_with_its_label(generate_probes):
    probes = generate_probes().drop_duplicates(["premise", "hypothesis"])
    assert probes.groupby(["kind", "label"]).size().to_dict() == dict.fromkeys(EXPECTED_LABELS.items(), 200)
    assert (probes.premise != probes.hypothesis).all()


def test_probes_depend_only_on_the_seed(generate_probes):
    assert generate_probes().equals(generate_probes())
    assert not generate_probes().equals(generate_probes(seed=1))


@pytest.mark.parametrize(("kind", "expected_count"), [("changed_number", 1), ("changed_year", 1), ("same_value", 0)])
def test_count_of_hypothesis_numbers_absent_from_premise(generate_probes, kind, expected_count):
    probes = generate_probes().query("kind == @kind")
    premises, hypotheses = (probes[column].str.findall(r"\d+(?:,\d{3})*") for column in ("premise", "hypothesis"))
    assert {len(set(hypothesis) - set(premise)) for premise, hypothesis in zip(premises, hypotheses, strict=True)} == {
        expected_count
    }
