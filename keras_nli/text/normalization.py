"""The tokenization rules, as data that both the TensorFlow and the Python tokenizer apply.

`normalize_character` is applied to each character, and `TOKEN_PATTERN` then matches the tokens. The pattern uses only
syntax that RE2 and Python's `re` interpret identically, and no Unicode class, since their Unicode versions may differ.

Saved models depend on these rules: a change requires a new model format version.
"""

import re
import unicodedata
from functools import cache, lru_cache
from itertools import chain

_HOMOGLYPHS = dict.fromkeys("‘’‚‛′ʼ`´", "'") | dict.fromkeys("“”„‟″«»", '"') | dict.fromkeys("‐‑‒–—―−", "-")
_STYLE_DECOMPOSITION_TAGS = ("<wide>", "<narrow>", "<compat>", "<font>", "<noBreak>", "<small>")
_HAN_AND_KANA = "\u2e80-\u3098\u309b-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # one token per character
_VOICING_MARKS = "\u3099\u309a"
_ASCII_PUNCTUATION = r"!-/:-@\[-`{-~"

NEGATION_PATTERN = r"n't\b"
TOKEN_PATTERN = "|".join(
    [
        NEGATION_PATTERN,
        r"'(?:s|re|ve|ll|d|m)\b",
        r"[0-9]+(?:[.,][0-9]+)+",
        f"[{_HAN_AND_KANA}][{_VOICING_MARKS}]?",
        f"[^ {_ASCII_PUNCTUATION}{_HAN_AND_KANA}]+",
        f"[{_ASCII_PUNCTUATION}]",
    ]
)
_NEGATION_REGEX, _TOKEN_REGEX = re.compile(NEGATION_PATTERN, re.ASCII), re.compile(TOKEN_PATTERN, re.ASCII)
# The code point ranges that can contain a character with a replacement.
_REPLACEABLE_RANGES = [
    range(0x20),
    range(0x7F, 0x3400),
    range(0x4DC0, 0x4E00),
    range(0xA000, 0xD800),
    range(0xF900, 0x20000),
    range(0x2F800, 0x2FA20),
    range(0xE0000, 0xE0080),
]


@lru_cache(maxsize=1 << 16)
def normalize_character(character: str, keep_case: bool) -> str:
    """Return the canonical form of a letter, quote or dash. Other non-ASCII symbols are surrounded by spaces."""
    category = unicodedata.category(character)
    if character in _HOMOGLYPHS:
        return _HOMOGLYPHS[character]
    if character.isspace():
        return " "
    if category in ("Cc", "Cf") or "\ufe00" <= character <= "\ufe0f":
        return ""
    is_style_variant = unicodedata.decomposition(character).startswith(_STYLE_DECOMPOSITION_TAGS)
    decomposition = unicodedata.normalize("NFKD" if is_style_variant else "NFD", character)
    if decomposition != character:
        return "".join(normalize_character(component, keep_case) for component in decomposition)
    if category[0] in "PS" and not character.isascii():
        return f" {character} "
    return character if keep_case else unicodedata.normalize("NFD", character.casefold())


@cache
def get_character_replacements(keep_case: bool) -> dict[str, str]:
    """Return the replacement of every character outside printable ASCII that `normalize_character` changes."""
    return {
        character: replacement
        for character in map(chr, chain(*_REPLACEABLE_RANGES))
        if unicodedata.category(character) != "Cn"
        and (replacement := normalize_character(character, keep_case)) != character
    }


def split_tokens(text: str, keep_case: bool = False) -> list[str]:
    """Return the normalized tokens of `text`."""
    if text.isascii() and text.isprintable():
        text = (text if keep_case else text.lower()).replace("`", "'")
    else:
        text = "".join([normalize_character(character, keep_case) for character in text])
    return _TOKEN_REGEX.findall(_NEGATION_REGEX.sub(" n't", text))
