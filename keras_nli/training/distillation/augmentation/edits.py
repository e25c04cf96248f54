"""Random edits of an English sentence, represented as a list of words. An inapplicable edit returns its input.

The order of the calls to `random` determines the augmented pairs, so changing it prevents stored runs from resuming.
"""

import re
from collections.abc import Container, Mapping, Sequence
from random import Random

Words = list[str]
Replacements = Mapping[str, Sequence[str]]  # from a lowercase word to its substitutes, most similar first


def _parse_word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_CONNECTIVES = _parse_word_set(
    ", ; : - and but or while as because when if although after before that which who where so until in on at with "
    "without for from by near to into onto through over under behind during across along around against outside inside"
)
_DETERMINERS = _parse_word_set("a an the his her their its my your our some this these")
_AUXILIARIES = _parse_word_set("is are was were am has have had can could will would should must may might do does did")
_PRONOUNS = _parse_word_set("i you he she it we they")
_NEGATION_ADVERBS = _parse_word_set("not never hardly")
FUNCTION_WORDS = _CONNECTIVES | _DETERMINERS | _AUXILIARIES | _PRONOUNS | _parse_word_set("of be been there")
_AFFIRMATIVE_FORMS = {"no": "a", "nobody": "somebody", "nothing": "something", "none": "all", "never": "always"}
_AFFIRMATIVE_FORMS |= {"cannot": "can", "without": "with", "can't": "can", "won't": "will"}
_NEGATIVE_FORMS = {"a": "no", "an": "no", "some": "no", "all": "no", "someone": "nobody", "everyone": "nobody"}
_NEGATIVE_FORMS |= {"something": "nothing", "always": "never", "with": "without", "many": "few", "often": "never"}
_QUALIFIERS = ("only", "always", "usually", "probably", "all", "very", "also", "sometimes", "often", "really", "still")


def split_words(sentence: str) -> Words:
    return re.sub(r"([,;:])(?= )", r" \1", sentence.strip().rstrip(".")).split()


def join_words(words: Words) -> str:
    """Return a capitalized sentence with a final period, and with "a" or "an" matching the following word."""
    text = re.sub(r" ([,;:])", r"\1", " ".join(words)).strip(",;:- ")
    text = re.sub(r"\b([Aa])n? (?=(\w))", lambda match: match[1] + ("n " if match[2] in "aeiouAEIOU" else " "), text)
    return text[:1].upper() + text[1:] + "." * text[-1:].isalnum()


def _find_indices(words: Words, word_set: Container[str]) -> list[int]:
    return [index for index, word in enumerate(words) if word.lower() in word_set]


def _find_content_indices(words: Words) -> list[int]:
    return [index for index, word in enumerate(words) if word.lower() not in FUNCTION_WORDS]


def _replace_at(words: Words, index: int, replacement: Words) -> Words:
    return [*words[:index], *replacement, *words[index + 1 :]]


def _lowercase_first_word(words: Words) -> Words:
    """Lowercase the first word if it is a function word other than "I"."""
    return [words[0].lower(), *words[1:]] if words and words[0].lower() in FUNCTION_WORDS - {"i"} else words


def sample_substitute(word: str, replacements: Replacements, random: Random) -> str:
    if word.isdecimal() and len(word) < 10:
        return str(random.choice([int(word) + random.randint(1, 9), abs(int(word) - 1), int(word) * 10]))
    candidates = replacements.get(word.lower())
    if not candidates:
        return word
    substitute = candidates[int(len(candidates) * random.random() ** 1.5)]  # biased toward the most similar
    return substitute.capitalize() if word[0].isupper() else substitute


def replace_word(words: Words, replacements: Replacements, random: Random) -> Words:
    indices = (_find_content_indices(words) if random.random() < 0.85 else None) or range(len(words))
    if not indices:
        return words
    index = random.choice(indices)
    return _replace_at(words, index, [sample_substitute(words[index], replacements, random)])


def delete_words(words: Words, random: Random) -> Words:
    """Delete a suffix, a phrase, a leading clause or a modifier."""
    boundaries, random_value = [index for index in _find_indices(words, _CONNECTIVES) if index > 1], random.random()
    if boundaries and random_value < 0.7:
        start, *later_boundaries = boundaries[random.randrange(len(boundaries)) :]
        clause = words[start + 1 :]
        if random_value < 0.2 and len(clause) > 3 and clause[0].lower() in _DETERMINERS | _PRONOUNS:
            return clause
        suffix = words[later_boundaries[0] :] if later_boundaries and random_value < 0.45 else []
        return words[:start] + suffix if suffix or start > 2 else words
    content_indices = _find_content_indices(words)
    modifier_indices = [
        index
        for index in content_indices
        if index + 1 in content_indices and (index == 0 or words[index - 1].lower() not in _AUXILIARIES)
    ]
    return _replace_at(words, random.choice(modifier_indices), []) if modifier_indices else words


def toggle_negation(words: Words, random: Random) -> Words:
    """Remove the first negation, or add one if there is none."""
    for index, word in enumerate(map(str.lower, words)):
        if word in _NEGATION_ADVERBS:
            return _replace_at(words, index, [])
        if word in _AFFIRMATIVE_FORMS or word.endswith("n't"):
            return _replace_at(words, index, [_AFFIRMATIVE_FORMS.get(word, word[:-3])])
    options = []
    for index in _find_indices(words, _AUXILIARIES)[:2]:
        options += [(index, [words[index], "not"])] * 2
        if words[index] not in ("am", "can", "will", "may"):
            options.append((index, [words[index] + "n't"]))
    for index in _find_indices(words, _NEGATIVE_FORMS)[:2]:
        options.append((index, [_NEGATIVE_FORMS[words[index].lower()]]))
    options += [(index, [words[index], "never"]) for index in _find_indices(words, _PRONOUNS)[:1]]
    if not options:
        return ["there", "is", "no", *(words[1:] if _find_indices(words[:1], _DETERMINERS) else words)]
    return _replace_at(words, *random.choice(options))


def insert_words(words: Words, source_words: Words, random: Random) -> Words:
    """Insert a phrase or a modifier from `source_words`, or a qualifier."""
    boundaries, random_value = _find_indices(source_words[:-1], _CONNECTIVES), random.random()
    if boundaries and random_value < 0.6:
        start = random.choice(boundaries)
        end = min((index for index in boundaries if index > start + 2), default=len(source_words))
        return words + _lowercase_first_word(source_words[start:end])
    if random_value < 0.85:
        anchor_indices = _find_indices(words, _DETERMINERS)
        candidates = [
            source_words[index + 1]
            for index in _find_indices(source_words[:-2], _DETERMINERS)
            if source_words[index + 2].lower() not in FUNCTION_WORDS
        ]
    else:
        anchor_indices, candidates = _find_indices(words, _AUXILIARIES | _PRONOUNS), list(_QUALIFIERS)
    if not (anchor_indices and candidates):
        return words
    index = random.choice(anchor_indices)
    return _replace_at(words, index, [words[index], random.choice(candidates)])


def reorder_words(words: Words, random: Random) -> Words:
    """Move the trailing phrases to the front, which usually preserves the meaning, or swap two nouns."""
    boundaries = [index for index in _find_indices(words, _CONNECTIVES) if 1 < index < len(words) - 2]
    if boundaries and random.random() < 0.6:
        index = random.choice(boundaries)
        return [*words[index:], ",", *_lowercase_first_word(words[:index])]
    noun_indices = [index + 1 for index in _find_indices(words[:-1], _DETERMINERS)]
    if len(noun_indices) < 2:
        return words
    first_index, second_index = random.sample(noun_indices, 2)
    return _replace_at(_replace_at(words, first_index, [words[second_index]]), second_index, [words[first_index]])
