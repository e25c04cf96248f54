from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_nli.tasks.segmentation import find_sentence_spans, split_span

FRAGMENTS = [
    "Cats",
    "sleep",
    "U.S.",
    ". ",
    "!",
    "\n",
    "\r\n",
    "\n\n",
    " ",
    "\xa0",
    "猫",
    "。",
    "|",
    "é",
    "😀",
    "\u2028",
    '"',
]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Dr. Lee left. She returned on Jan. 5.", ["Dr. Lee left.", "She returned on Jan. 5."]),
        ("The U.S. Army left the U.K. It returned.", ["The U.S. Army left the U.K.", "It returned."]),
        ("A line that is\nwrapped. Another one.", ["A line that is\nwrapped.", "Another one."]),
        ("Cats sleep\r\nDogs bark\r\n", ["Cats sleep", "Dogs bark"]),
        ("# Title\nsome text\n- first\n  item\n2. second", ["Title", "some text", "first\n  item", "second"]),
        ("| a | b |\n|---|---|\n| 1 | 2 |", ["| a | b |", "| 1 | 2 |"]),
        ("猫在睡觉。狗在叫。", ["猫在睡觉。", "狗在叫。"]),
        (" \n---\n", []),
    ],
)
def test_find_sentence_spans_returns_expected_sentences(text, expected):
    assert [text[start:end] for start, end in find_sentence_spans(text)] == expected


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=60).map("".join), st.integers(1, 30))
def test_spans_are_ordered_bounded_and_cover_every_letter(text, max_length):
    spans = [part for span in find_sentence_spans(text) for part in split_span(text, span, max_length)]
    assert all(0 < end - start <= max_length for start, end in spans)
    assert all(first[1] <= second[0] for first, second in pairwise(spans))
    covered_text = "".join(text[start:end] for start, end in spans)
    assert list(filter(str.isalpha, covered_text)) == list(filter(str.isalpha, text))
