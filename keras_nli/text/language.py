"""A heuristic that detects text in a language other than English, from function words and vocabulary coverage.

It reports Unicode scripts, such as "LATIN" or "CJK", and does not distinguish languages that share a script.
Capitalized words and strings that contain digits or code syntax are ignored, since they are mostly names and codes.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable

from keras_nli.text.blank import Texts

SAMPLE_SIZE = 100
MIN_FOREIGN_FRACTION = 0.05  # of the sampled pairs
MAX_INSPECTED_CHARACTERS = 300  # per sentence

_ENGLISH_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a about after all an and any anyone are as at be because been before but by can could did do does for from
        had has have he her his how i if in into is it its more my no nobody not of on or our out over people s she
        should some someone something than that the their them there these they this to two up was we were what when
        where which while who will with would you your""",
    )
)
# German, Dutch, French, Spanish, Portuguese, Italian, Swedish, Polish, Turkish and Indonesian function words.
_FOREIGN_WORDS = frozenset(
    re.findall(
        r"\w+",
        """auf aus bei das dem den der des die ein eine einem einen einer er es haben hat ich im ist jemand kein keine
        mit nach nicht niemand noch sich sie sind und vom von waren werden wir wird wurde zu zum zur
        een geen heeft het niet op voor zijn
        au aux avec ce dans de du elle en est et il je la le les ne pas personne que qui sont sur un une
        al alguien con del el esta hay las los nadie para por se su una y
        com em foi na os um uma
        che della di gli nel non per sono uno
        att det ett inte och som jest nie bir bu ve dan dengan ini itu ke sedang seorang tidak yang""",
    )
)
_CODE_PATTERN = re.compile(r"(?<![!-~])[!-~]*(?:[0-9_/@=\\]|[a-z]\.[a-z])[!-~]*")
_WORD_PATTERN = re.compile("[\u3040-\u30ff\u3400-\u9fff]|[^\\W\\d_\u3040-\u30ff\u3400-\u9fff]+")


def find_foreign_scripts(premises: Texts, hypotheses: Texts, has_word: Callable[[str], bool] | None) -> set[str]:
    """Return the scripts of the non-English pairs in an evenly spaced sample, or an empty set if these are rare.

    Args:
        has_word: whether the model's vocabulary contains a word. Text that it covers is not reported. If None, text
            is classified by its function words and its characters only.
    """
    step = max(1, -(-len(premises) // SAMPLE_SIZE))
    samples = [texts if step == 1 else texts[::step] for texts in (premises, hypotheses)]
    samples = [texts if isinstance(texts, list) else texts.tolist() for texts in samples]
    scripts = [_detect_pair_script(premise, hypothesis, has_word) for premise, hypothesis in zip(*samples, strict=True)]
    foreign_scripts = [script for script in scripts if script]
    return set(foreign_scripts) if len(foreign_scripts) >= MIN_FOREIGN_FRACTION * len(scripts) else set()


def _detect_pair_script(premise: str, hypothesis: str, has_word: Callable[[str], bool] | None) -> str | None:
    texts = premise[:MAX_INSPECTED_CHARACTERS], hypothesis[:MAX_INSPECTED_CHARACTERS]
    if all(map(_is_ascii_english, texts)):
        return None
    sentences = list(map(_split_words, texts))
    # Test each sentence, since the other may be English, and then their concatenation, since each may be too short.
    for words in (*sentences, sentences[0] + sentences[1]):
        if script := _detect_script(words, has_word):
            return script
    return None


def _is_ascii_english(text: str) -> bool:
    """Return whether `text` is ASCII and has only English function words. This is the fast path for most input."""
    words = text.lower().split()
    return text.isascii() and not _ENGLISH_WORDS.isdisjoint(words) and _FOREIGN_WORDS.isdisjoint(words)


def _split_words(text: str) -> list[str]:
    """Return the words of `text` in lower case, without codes and names. A CJK character counts as a word."""
    text = unicodedata.normalize("NFC", text)
    if text.isupper():
        text = text.lower()
    words = _WORD_PATTERN.findall(_CODE_PATTERN.sub(" ", text))
    if words and (first_word := words[0].lower()) and (first_word in _ENGLISH_WORDS or first_word in _FOREIGN_WORDS):
        words[0] = first_word
    return [word for word in words if word == word.lower()]


def _detect_script(words: list[str], has_word: Callable[[str], bool] | None) -> str | None:
    if len(words) < 3 or sum(word in _ENGLISH_WORDS for word in words) >= 0.2 * len(words):
        return None
    content_words = [word for word in words if word not in _ENGLISH_WORDS and word not in _FOREIGN_WORDS]
    function_word_count = sum(word in _FOREIGN_WORDS for word in words)
    marker_count = function_word_count + sum(not word.isascii() for word in content_words)
    if not marker_count and (has_word is None or len(content_words) < 6):
        return None
    unknown_words = [word for word in content_words if has_word is None or not has_word(word)]
    if has_word is None:
        is_foreign = marker_count >= max(2, 0.2 * len(words))
    elif marker_count:
        is_foreign = len(unknown_words) >= max(1, len(content_words) / 3, 3 - function_word_count)
    else:
        is_foreign = len(unknown_words) >= max(6, 0.75 * len(content_words))
    if not is_foreign:
        return None
    scripts = Counter(unicodedata.name(word[0], "UNKNOWN").partition(" ")[0] for word in unknown_words or words)
    script = scripts.most_common(1)[0][0]
    return "CJK" if script.startswith(("HIRAGANA", "KATAKANA")) else script  # Japanese mixes all three
