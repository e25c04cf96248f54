"""Pairs from the templates in templates.toml: semantic roles, and statements with numbers, dates and names.

Each pair has a constraint, "entailment" or "not_entailment", that holds by construction.
"""

import calendar
import re
import tomllib
from pathlib import Path
from random import Random

TEMPLATES = tomllib.loads(Path(__file__).with_suffix(".toml").with_stem("templates").read_text())
WORDS = {name: text.replace("\n", "").split("|") for name, text in TEMPLATES.items() if isinstance(text, str)}
NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
MONTHS, WEEKDAYS = list(calendar.month_name)[1:], list(calendar.day_name)
SLOT_PATTERN = re.compile(r"{([a-z]+\d?)}")


def sample_surname(random: Random) -> str:
    """Return a pronounceable string, which is nearly always out of vocabulary."""
    syllables = (random.choice("bdfghklmnprstvz") + random.choice("aeiou") for _ in range(random.randint(2, 3)))
    return ("".join(syllables) + random.choice(["", "n", "r", "s", "x", "ll", "ne", "son"])).capitalize()


def sample_value(slot: str, random: Random) -> str:
    first_name, surname = random.choice(WORDS["first_names"]), sample_surname(random)
    count, number = random.randint(2, random.choice([12, 40, 99])), int(10 ** random.uniform(1.3, 5))
    number = random.choice([number, round(number, -1), round(number, 2 - len(str(number)))])
    month, day, hour = random.choice(MONTHS), random.randint(1, 28), random.randint(1, 12)
    candidates = {
        "person": [
            first_name,
            first_name,
            f"{first_name} {surname}",
            surname,
            f"{random.choice(['Mr.', 'Ms.'])} {surname}",
        ],
        "company": [surname, f"{surname} {random.choice(['Ltd', 'Inc.', 'Group', 'Systems', 'Bank', 'Foods'])}"],
        "city": WORDS["cities"],
        "year": [random.randint(1950, 2035), random.randint(1990, 2028), random.randint(1600, 1950)],
        "count": [count, NUMBER_WORDS[count] if count < len(NUMBER_WORDS) else count],
        "number": [number, f"{number:,}"],
        "decimal": [f"{random.randint(0, 20)}.{random.randint(1, 9)}"],
        "percent": [f"{count}%", f"{count} percent", f"{count}.{day % 10}%"],
        "amount": [f"${number:,}", f"${count}.{day + 70}", f"£{number}", f"{number:,} euros", f"{count} dollars"],
        "code": [random.randint(100, 99999), f"#{random.randint(1000, 99999)}", f"{surname[:2].upper()}-{number}"],
        "date": [f"{month} {day}", f"{day} {month}"],
        "time": [
            f"{hour} {random.choice(['am', 'pm', 'p.m.'])}",
            f"{hour + day % 12}:{random.choice(['00', 15, 30, 45])}",
        ],
        "month": MONTHS,
        "weekday": WEEKDAYS,
    }
    return str(random.choice(candidates[slot.rstrip("2")]))


def change_number(number: str, random: Random) -> str:
    """Return `number` with a small offset, one digit replaced, two digits transposed, or a factor applied."""
    while True:
        index, value = random.randrange(len(number)), int(number)
        changed = random.choice(
            [
                *(str(abs(value + random.choice([-1, 1]) * random.randint(1, step))) for step in (2, 10, 30)),
                number[:index] + str(random.randint(1, 9)) + number[index + 1 :],
                number[:index] + number[index : index + 2][::-1] + number[index + 2 :],
                str(value * random.choice([2, 3, 10])),
            ]
        )
        if int(changed) != value:
            return changed


def change_value(slot: str, value: str, random: Random) -> str:
    if (matches := list(re.finditer(r"\d+", value))) and random.random() < 0.8:
        match = random.choice(matches)
        return value[: match.start()] + change_number(match[0], random) + value[match.end() :]
    while True:
        changed = sample_value(slot, random)
        words = [set(re.findall(r"\w+", text)) for text in (changed, value)]
        digits = [{str(NUMBER_WORDS.index(word)) if word in NUMBER_WORDS else word for word in side} for side in words]
        if digits[0].isdisjoint(digits[1]):
            return changed


def format_sentence(text: str) -> str:
    return text[0].upper() + text[1:] + "." * (text[-1] != ".")


def inflect_verb(entry: str) -> tuple[str, str, str, str]:
    """Return (base form, third person, past tense, participle)."""
    base, *irregular = entry.split(",")
    past = irregular[0] if irregular else base.removesuffix("e") + "ed"
    third_person = re.sub(r"(?<=[^aeiou])y$", "ie", base) + ("es" if base.endswith(("s", "h")) else "s")
    return base, third_person, past, irregular[-1] if irregular else past


def sample_verb_phrases(entries: list[str], random: Random) -> tuple[str, str]:
    """Return the active and the passive voice of one verb in one tense."""
    base, third_person, past, participle = inflect_verb(random.choice(entries))
    modal = random.choice(["will", "must", "shall", "may", "should"])
    return random.choice(
        [
            *[(past, f"was {participle}")] * 5,
            (third_person, f"is {participle}"),
            (f"has {participle}", f"has been {participle}"),
            (f"{modal} {base}", f"{modal} be {participle}"),
        ]
    )


def sample_participant(random: Random) -> str:
    slot = random.choice(["role", "role", "role", "person", "person", "company"])
    return f"the {random.choice(WORDS['roles'])}" if slot == "role" else sample_value(slot, random)


def sample_relation(random: Random) -> tuple[list[str], list[str], bool]:
    """Return equivalent forms with the slots {a} and {b}, three participants, and whether the relation is symmetric."""
    participants = [sample_participant(random) for _ in range(3)]
    kind_weights = {"transitive": 42, "ditransitive": 14, "comparative": 5, "relations": 24}
    kind_weights |= {"symmetric_relations": 6, "place_relations": 4, "event_relations": 5}
    kind = random.choices(list(kind_weights), list(kind_weights.values()))[0]
    if kind == "transitive":
        active, passive = sample_verb_phrases(WORDS["transitive_verbs"], random)
        forms = [f"{{a}} {active} {{b}}"] * 3 + [f"{{b}} {passive} by {{a}}"]
    elif kind == "ditransitive":
        active, passive = sample_verb_phrases(WORDS["ditransitive_verbs"], random)
        forms = [f"{{a}} {active} {{b}} {{object}}", f"{{a}} {active} {{object}} to {{b}}"] * 2
        forms += [f"{{b}} {passive} {{object}} by {{a}}"]
    elif kind == "comparative":
        comparative, antonym = random.sample(random.choice(WORDS["comparatives"]).split(","), 2)
        forms = [f"{{a}} is {comparative} than {{b}}"] * 3 + [f"{{b}} is {antonym} than {{a}}"]
    else:
        forms = random.choice(TEMPLATES[kind]).split("/")
        forms += [random.choice(forms)] * 2
    if kind == "place_relations":
        participants = random.sample(WORDS["cities"], 3)
    elif kind == "event_relations":
        participants = [f"the {event}" for event in random.sample(WORDS["events"], 3)]
    return forms, participants, kind == "symmetric_relations"


def create_role_pair(random: Random) -> tuple[str, str, str]:
    forms, (agent, patient, distractor), is_symmetric = sample_relation(random)
    if len({agent, patient, distractor}) < 3:
        return create_role_pair(random)
    slots = {"object": random.choice(WORDS["objects"])}
    subject, adjunct = agent, f" {random.choice(WORDS['adjuncts'])}" * (random.random() < 0.7)
    if random.random() < 0.12:
        subject += f", who {inflect_verb(random.choice(WORDS['transitive_verbs']))[2]} {distractor},"
    premise = random.choice(forms).format(a=subject, b=patient, **slots).rstrip(",") + adjunct
    if random.random() < 0.2:
        premise = f"{random.choice(WORDS['openers'])} {premise}"
    if random.random() < 0.15:
        premise += f", {random.choice(['and', 'but', 'while'])} {sample_statement(random)[0]}"
    change = random.choices(["none", "swap", "replace"], [46, 44, 10])[0]
    replaced = random.choice([(agent, distractor), (distractor, patient)])
    agent, patient = {"none": (agent, patient), "swap": (patient, agent), "replace": replaced}[change]
    hypothesis = random.choice(forms).format(a=agent, b=patient, **slots) + adjunct * (random.random() < 0.4)
    is_entailed = change == "none" or (change == "swap" and is_symmetric)
    return format_sentence(premise), format_sentence(hypothesis), "entailment" if is_entailed else "not_entailment"


def sample_statement(random: Random) -> tuple[str, str, dict[str, str]]:
    """Return a statement, a form that it entails, and the values of the slots."""
    forms, values = random.choice(TEMPLATES["facts"]).split("/"), {}
    for slot in SLOT_PATTERN.findall(forms[0]):
        values[slot] = change_value(slot, values[slot[:-1]], random) if slot[-1] == "2" else sample_value(slot, random)
    premise_index, hypothesis_index = sorted(random.choices(range(len(forms)), k=2))
    return forms[premise_index].format(**values), forms[hypothesis_index], values


def create_statement_pair(random: Random) -> tuple[str, str, str]:
    premise, form, values = sample_statement(random)
    sentences, constraint = [format_sentence(premise)], "entailment"
    if (slots := SLOT_PATTERN.findall(form)) and random.random() < 0.55:
        slot, constraint = random.choice(slots), "not_entailment"
        values[slot] = change_value(slot, values[slot], random)
    if random.random() < 0.2:
        sentences.insert(random.randint(0, 1), format_sentence(sample_statement(random)[0]))
    return " ".join(sentences), format_sentence(form.format(**values)), constraint
