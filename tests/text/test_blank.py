import sys
import unicodedata

import pandas as pd
import tensorflow as tf

from keras_nli.text import normalization
from keras_nli.text.blank import BLANK_PATTERN, find_blank_texts


def test_blank_pattern_matches_texts_without_tokens_in_every_regex_engine():
    categories = {character: unicodedata.category(character) for character in map(chr, range(sys.maxunicode + 1))}
    # Category Lo contains most assigned characters, so only one of them is tested.
    characters = [character for character, category in categories.items() if category not in ("Cn", "Co", "Cs", "Lo")]
    texts = ["", " \r\n\u200b", "\n猫\n", *characters]
    expected = [not normalization.split_tokens(text) for text in texts]
    assert find_blank_texts(texts).tolist() == expected
    assert find_blank_texts(pd.Series(texts, dtype="str")).tolist() == expected
    assert tf.strings.regex_full_match(texts, BLANK_PATTERN).numpy().tolist() == expected
