import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.console import Console

from keras_nli.reports import Alignment, Prediction
from keras_nli.utils.errors import DataError

ALIGNMENT = Alignment(("a", "dog", "runs"), ("animal", "outside"), np.array([[0.05, 0.7, 0.25], [0.02, 0.03, 0.15]]))


def render_to_string(value, width=80):
    console = Console(file=io.StringIO(), width=width, color_system=None)
    console.print(value)
    return console.file.getvalue()


def test_import_does_not_load_lazy_dependencies(run_python):
    code = "import sys, keras_nli.reports; print(*sys.modules)"
    module_names = set(run_python("-c", code).stdout.split())
    assert "keras_nli.reports" in module_names
    assert not module_names & {"jinja2", "keras", "matplotlib", "pandas", "scipy", "sklearn", "tensorflow"}


def test_links_assign_remaining_weight_to_start_token():
    assert ALIGNMENT.links() == [[("dog", 0.7), ("runs", 0.25)], [(None, pytest.approx(0.8)), ("runs", 0.15)]]


def test_terminal_output_shows_probabilities_and_links():
    text = render_to_string(Prediction("yes", {"no": 0.25, "yes": 0.75}, ALIGNMENT))
    lines = [" ".join(line.replace("#", "").split()) for line in text.splitlines()]
    assert lines[:2] == ["yes 75.0%", "no 25.0%"]
    assert lines[-2:] == ["animal dog 0.70 runs 0.25", "outside (no word) 0.80 runs 0.15"]


def test_markup_and_control_characters_are_escaped():
    words = ("[/bold]", "\x1b[2J", ":smile:", "<img>")
    prediction = Prediction("[/x]", {"[/x]": 0.6, "<i>": 0.4}, Alignment(words, words, np.eye(4)))
    text, html = render_to_string(prediction), prediction._repr_html_()
    assert all(literal in text for literal in ("[/bold]", "\\x1b[2J", ":smile:", "[/x]"))
    assert "&lt;img&gt;" in html
    assert not any(markup in html for markup in ("<img>", "<i>", "\x1b"))


@given(st.lists(st.text(max_size=30), max_size=5), st.lists(st.text(max_size=30), max_size=5))
def test_arbitrary_tokens_render_within_width_without_control_characters(premise, hypothesis):
    alignment = Alignment(tuple(premise), tuple(hypothesis), np.full((len(hypothesis), len(premise)), 0.2))
    for line in render_to_string(alignment, width=60).split("\n"):
        assert cell_len(line) <= 60
        assert all(character >= " " for character in line)
    assert alignment._repr_html_().encode().count(b"<tr>") == len(hypothesis) + 1


def test_long_alignment_renders_as_link_list():
    words = tuple(f"w{index}" for index in range(300))
    alignment = Alignment(words, words, np.eye(300)[::-1])
    assert render_to_string(alignment).splitlines()[-1].split()[:3] == ["w299", "w0", "1.00"]
    assert alignment._repr_html_().count("<td") == 600


def test_predictions_compare_by_value():
    def make_prediction(scale):
        return Prediction(
            "a", {"a": 1.0}, Alignment(ALIGNMENT.premise, ALIGNMENT.hypothesis, ALIGNMENT.weights * scale)
        )

    assert make_prediction(1) == make_prediction(1) != make_prediction(0.5)


def test_alignment_rejects_transposed_weights():
    with pytest.raises(DataError, match=r"\(2, 3\)"):
        Alignment(ALIGNMENT.premise, ALIGNMENT.hypothesis, ALIGNMENT.weights.T)
