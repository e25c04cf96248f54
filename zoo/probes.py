"""Model-labelled probe pairs, generated from `probe_templates.toml`. `python zoo/probes.py` prints them as TSV."""

import itertools
import random
import re
import sys
import tomllib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from keras_nli.utils.types import Config

TEMPLATE_PATH = Path(__file__).with_name("probe_templates.toml")
PAIRS_PER_KIND = 200
VALUE_KINDS = ("changed_number", "changed_year", "changed_name")
PLACEHOLDER_PATTERN = re.compile(r"\{([a-z]+)(\d?)\}")

Pair = tuple[str, str]
Pools = Mapping[str, Sequence[str]]


def generate_probes(seed: int = 0) -> pd.DataFrame:
    """Return 200 distinct pairs of each kind, with the columns `kind`, `premise`, `hypothesis` and `label`.

    | kind | label | The hypothesis |
    |---|---|---|
    | `unrelated` | neutral | is from another domain |
    | `changed_number`, `changed_year`, `changed_name` | not_entailment | differs in one value |
    | `swapped_roles` | not_entailment | exchanges the arguments of an asymmetric relation |
    | `same_value`, `same_roles` | entailment | is the control: the same templates without the change |

    A changed hypothesis is a copy, a shortened form or a reworded form of the premise, a third each. A control is
    shortened or reworded.
    """
    config = tomllib.loads(TEMPLATE_PATH.read_text(encoding="utf-8"))
    pools, templates, rng = _build_pools(config), config["templates"], random.Random(seed)
    value_templates = [template for kind in VALUE_KINDS for template in templates[kind]]
    change_value = partial(_change_value, pools=pools, rng=rng)
    specifications = [
        ("unrelated", "neutral", _build_cross_domain_pairs(config["unrelated"]), dict),
        *((kind, "not_entailment", _build_form_pairs(templates[kind]), change_value) for kind in VALUE_KINDS),
        ("swapped_roles", "not_entailment", _build_form_pairs(templates["swapped_roles"]), _swap_roles),
        ("same_value", "entailment", _build_form_pairs(value_templates, include_copy=False), dict),
        ("same_roles", "entailment", _build_form_pairs(templates["swapped_roles"], include_copy=False), dict),
    ]
    rows = [
        (kind, premise, hypothesis, label)
        for kind, label, template_pairs, edit_values in specifications
        for premise, hypothesis in _sample_pairs(template_pairs, edit_values, pools, rng)
    ]
    return pd.DataFrame(rows, columns=["kind", "premise", "hypothesis", "label"])


def _build_pools(config: Config) -> Pools:
    pools = dict(config["pools"])
    for name, (low, high) in config["ranges"].items():
        pools[name] = [f"{number:,}" if name == "large" else str(number) for number in range(low, high + 1)]
    return pools


def _build_form_pairs(templates: Sequence[Sequence[str]], include_copy: bool = True) -> list[Pair]:
    return [(forms[0], hypothesis) for forms in templates for hypothesis in (forms if include_copy else forms[1:])]


def _build_cross_domain_pairs(statements: Mapping[str, Sequence[str]]) -> list[Pair]:
    """Suffix the hypothesis's placeholders with 2, so that it shares no name or number with the premise."""
    return [
        (premise, PLACEHOLDER_PATTERN.sub(r"{\g<1>2}", hypothesis))
        for premises, hypotheses in itertools.permutations(statements.values(), 2)
        for premise, hypothesis in itertools.product(premises, hypotheses)
    ]


def _sample_pairs(
    template_pairs: Sequence[Pair],
    edit_values: Callable[[dict[str, str]], dict[str, str]],
    pools: Pools,
    rng: random.Random,
) -> list[Pair]:
    """Cycle through the shuffled `template_pairs`. `edit_values` maps the premise's values to the hypothesis's."""
    pairs: dict[Pair, None] = {}
    template_cycle = itertools.cycle(rng.sample(template_pairs, len(template_pairs)))
    while len(pairs) < PAIRS_PER_KIND:
        premise, hypothesis = next(template_cycle)
        values: dict[str, str] = {}
        for pool_name, digit in dict.fromkeys(PLACEHOLDER_PATTERN.findall(premise + hypothesis)):
            values[pool_name + digit] = _sample_unused_value(pools[pool_name], values, rng)
        pairs[premise.format_map(values), hypothesis.format_map(edit_values(values))] = None
    return list(pairs)


def _sample_unused_value(pool: Sequence[str], values: Mapping[str, str], rng: random.Random) -> str:
    candidates = rng.sample(pool, min(len(pool), len(values) + 1))
    return next(candidate for candidate in candidates if candidate not in values.values())


def _change_value(values: dict[str, str], pools: Pools, rng: random.Random) -> dict[str, str]:
    (placeholder,) = (name for name in values if name.endswith("1"))
    return values | {placeholder: _sample_unused_value(pools[placeholder[:-1]], values, rng)}


def _swap_roles(values: dict[str, str]) -> dict[str, str]:
    return {name.translate(str.maketrans("12", "21")): value for name, value in values.items()}


if __name__ == "__main__":
    generate_probes().to_csv(sys.stdout, sep="\t", index=False)
