"""Add edited, unrelated, multi-sentence and templated pairs to the generated ones, and split them into shards.

Usage: python derive_pairs.py WORK_DIRECTORY

Reads generated.parquet and excluded.txt (the premises of every evaluation set), and writes unlabelled/NN.parquet.
"""

import json
import re
import sys
from collections.abc import Iterator
from multiprocessing import Pool
from pathlib import Path
from random import Random

import numpy as np
import pandas as pd
import template_pairs
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
from template_pairs import MONTHS, NUMBER_WORDS, WEEKDAYS, change_number

from keras_nli.text import embedding_table
from keras_nli.text.vocabulary import Vocabulary
from keras_nli.training.distillation.augmentation import edits
from keras_nli.training.distillation.augmentation.neighbors import find_neighbors, normalize_rows

SETTINGS = json.loads(Path(__file__).with_name("settings.json").read_text())["data"]
TOPICS = """politics government elections law crime war military history religion philosophy education science physics
chemistry biology astronomy space mathematics medicine health disease nutrition psychology technology computers software
internet phones security business economics finance money banking taxes insurance shopping advertising work jobs sports
football racing games music movies television theatre books literature art architecture fashion entertainment
celebrities travel tourism hotels transport cars aviation railways ships geography cities weather climate environment
energy nature animals plants farming food cooking restaurants drinks family children relationships friendship housing
language culture billing payments refunds delivery bookings appointments accounts privacy contracts"""
COMPOUND_TOPICS = ["world news", "international affairs", "science and technology", "customer service", "local news"]
EMOTIONS = "happy sad angry afraid surprised satisfied disappointed grateful"
REVIEW_SOURCES, NEWS_SOURCES = ("cebab_reviews", "goemotions"), ("wikinews", "news_onestop")
TOPIC_TEMPLATES = ("This example is {}.", "This text is about {}.", "This is about {}.", "The topic is {}.")
SENTIMENT_TEMPLATES = ("This example is {}.", "This review is {}.", "The sentiment is {}.", "The opinion is {}.")
EMOTION_TEMPLATES = ("The writer is {}.", "The speaker feels {}.")
NUMBER_PATTERN, NAME_PATTERN = re.compile(r"\d{1,9}"), re.compile(r"\b[A-Z][a-z]{2,}(?: [A-Z][a-z]+)*")
NOUN_PHRASE_PATTERN = re.compile(r"\b(?:[Tt]he|[Aa]n?|[Hh]is|[Hh]er|[Mm]y|[Yy]our|[Oo]ur|[Tt]heir) [a-z]{3,}\b")
CLOSED_CLASSES = {word: words for words in (MONTHS, WEEKDAYS, NUMBER_WORDS[2:]) for word in words if word != "May"}
# If these patterns match, a changed number or two swapped names may still be entailed, so the pair has no constraint.
BOUND_PATTERN = re.compile(
    r"\b(than|over|under|least|most|about|around|nearly|almost|up|before|after|since|by|within|between|or|not|no)\b|n't",
    re.IGNORECASE,
)
SYMMETRY_PATTERN = re.compile(r",|\(|\b(and|or|nor|with|is|was|are|were|as|met|meets?|married|near|next|like)\b")

Pair = tuple[str, str, str, str]  # kind, premise, hypothesis, constraint


def normalize_text(text: str) -> str:
    return re.sub(r"[^a-z0-9]", "", text.lower())


def get_content_stems(text: str) -> set[str]:
    return {word[:4] for word in re.findall(r"[a-z]{3,}", text.lower()) if word not in ENGLISH_STOP_WORDS}


def has_shared_stem(premise: str, hypothesis: str) -> bool:
    return not get_content_stems(premise).isdisjoint(get_content_stems(hypothesis))


def replace_phrases(text: str, replacements: dict[str, str]) -> str:
    pattern = "|".join(map(re.escape, sorted(replacements, key=len, reverse=True)))
    text = re.sub(rf"(?<!\w)(?:{pattern})(?!\w)", lambda match: replacements[match[0]], text)
    return text[:1].upper() + text[1:]


class PairDeriver:
    def __init__(self, excluded_path: Path) -> None:
        self.excluded_keys = set(map(normalize_text, excluded_path.read_text().splitlines()))
        self.vocabulary, table = embedding_table.load_embedding_table(Vocabulary(()))
        self.word_vectors, self.topics = normalize_rows(table), TOPICS.split() + COMPOUND_TOPICS
        words, vectors = self.vocabulary.words[:25_000], self.word_vectors[self.vocabulary.first_word_id :][:25_000]
        topic_vectors = [self.word_vectors[self.vocabulary.encode(topic)[1:]].mean(0) for topic in self.topics]
        self.topic_vectors = normalize_rows(np.array(topic_vectors) - vectors[:5000].mean(0))
        self.similar_words = {
            word: [words[index] for index in indices[1:] if words[index][:4] != word[:4]]
            for word, indices in zip(words, find_neighbors(vectors, vectors, 14), strict=True)
        }
        self.frequent_words = set(words[:6000])

    def find_names(self, text: str) -> list[str]:
        """Return the capitalized phrases of `text`, except a single frequent word at its start."""
        return [
            match[0]
            for match in NAME_PATTERN.finditer(text)
            if match[0].split()[0].lower() not in ENGLISH_STOP_WORDS
            and (match.start() or match[0].lower() not in self.frequent_words)
        ]

    def sample_substitution(self, sentence: str, other_sentence: str, random: Random) -> tuple[str, str] | None:
        """Return a number, date word or name in `sentence`, and a different one of the same type."""
        options = [(number, change_number(number, random)) for number in NUMBER_PATTERN.findall(sentence)] * 2
        for word in re.findall(r"\w+", sentence):
            if word in CLOSED_CLASSES:
                options.append((word, random.choice([other for other in CLOSED_CLASSES[word] if other != word])))
        for name in self.find_names(sentence):
            neighbors = [word.capitalize() for word in self.similar_words.get(name.lower(), [])[3:]]
            new_names = [template_pairs.sample_value("person", random), *self.find_names(other_sentence)[:2]]
            options.append((name, random.choice(new_names + neighbors[:1])))
        return random.choice(options) if options else None

    def swap_roles(self, sentence: str, random: Random) -> tuple[str, str]:
        """Return `sentence` with two names or noun phrases exchanged, and the constraint on its label."""
        names = list(dict.fromkeys(self.find_names(sentence)))
        phrases = names if len(names) > 1 else list(dict.fromkeys(names + NOUN_PHRASE_PATTERN.findall(sentence)))
        if len(phrases) < 2:
            return sentence, ""
        index = random.randrange(len(phrases) - 1)
        first, second = sorted(phrases[index : index + 2], key=sentence.index)
        infix = sentence[sentence.index(first) + len(first) : sentence.index(second)]
        moved_phrase = first if first in names else first[0].lower() + first[1:]
        is_asymmetric = len(names) > 1 and infix.strip() and not SYMMETRY_PATTERN.search(infix)
        swapped = replace_phrases(sentence, {first: second, second: moved_phrase})
        return swapped, "not_entailment" if is_asymmetric else ""

    def edit_words(self, sentence: str, other_sentence: str, random: Random) -> str:
        """Replace a word, toggle a negation, or insert, delete or move a phrase."""
        words, random_value = edits.split_words(sentence), random.random()
        if random_value < 0.42:
            return edits.join_words(edits.replace_word(words, self.similar_words, random))
        if random_value < 0.56:
            return edits.join_words(edits.insert_words(words, edits.split_words(other_sentence), random))
        edit = random.choice(
            [edits.toggle_negation, edits.toggle_negation, edits.delete_words, edits.delete_words, edits.reorder_words]
        )
        return edits.join_words(edit(words, random))

    def sample_topic_hypothesis(self, premise: str, random: Random) -> str:
        words = [word for word in self.vocabulary.tokenize(premise) if word not in ENGLISH_STOP_WORDS]
        vector = self.word_vectors[[self.vocabulary.word_ids.get(word, 0) for word in words]].sum(0)
        ranking = np.argsort(-self.topic_vectors @ vector)[: random.choice([1, 3, 10, len(self.topics)])]
        return random.choice(TOPIC_TEMPLATES).format(self.topics[random.choice(ranking)])

    def derive_edits(
        self, premise: str, entailed_texts: list[str], other_premise: str, random: Random
    ) -> Iterator[Pair]:
        def sample_original() -> str:
            return premise if premise.count(" ") < 22 and random.random() < 0.45 else random.choice(entailed_texts)

        if random.random() < 0.55 and (edited := self.edit_words(original := sample_original(), other_premise, random)):
            if random.random() < 0.2:
                yield "edited", *random.sample([original, edited], 2), ""
            elif edited != original:
                yield "edited", premise, edited, ""
        original = sample_original()
        if random.random() < 0.6 and (substitution := self.sample_substitution(original, other_premise, random)):
            old_value, new_value = substitution
            edited = replace_phrases(original, {old_value: new_value})
            if edited != original and old_value in premise and new_value not in premise:
                is_constrained = old_value.isdigit() and not BOUND_PATTERN.search(original)
                yield "substituted", premise, edited, "not_entailment" if is_constrained else ""
                if random.random() < 0.4:  # the same new value on both sides
                    yield "renamed", replace_phrases(premise, {old_value: new_value}), edited, ""
                if old_value in NUMBER_WORDS and random.random() < 0.5:
                    digits = str(NUMBER_WORDS.index(old_value))
                    yield "renamed", premise, replace_phrases(original, {old_value: digits}), ""
        if random.random() < 0.3:
            swapped, constraint = self.swap_roles(original := sample_original(), random)
            if swapped != original:
                yield "swapped", premise, swapped, constraint

    def derive_group(self, rows: list, other_rows: list, random: Random) -> Iterator[Pair]:
        """Yield one premise's `rows`, and pairs derived from them and from another premise's `other_rows`."""
        premise, hypotheses = rows[0].premise, [row.hypothesis for row in rows]
        entailed_texts = [row.hypothesis for row in rows if row.label == "entailment"] or hypotheses
        other_premise, other_hypothesis = other_rows[0].premise, random.choice(other_rows).hypothesis
        is_caption, is_short = rows[0].source == "snli", premise.count(" ") < 22
        yield from ((row.kind, premise, row.hypothesis, "") for row in rows)
        if not is_caption or random.random() < 0.5:
            yield from self.derive_edits(premise, entailed_texts, other_premise, random)
        if random.random() < 0.36:
            second = random.choice([other_hypothesis, other_hypothesis, other_premise])
            first = random.choice([premise, premise, random.choice(hypotheses)])
            yield "unrelated", first, second, "" if has_shared_stem(first, second) else "neutral"
        if random.random() < 0.02 and is_short:
            yield "identical", premise, premise, "entailment"
        if random.random() < (0.7 if rows[0].source in NEWS_SOURCES else 0.12) and not is_caption:
            yield "topic", premise, self.sample_topic_hypothesis(premise, random), ""
        if random.random() < (0.9 if rows[0].source in REVIEW_SOURCES else 0.02):
            templates, words = random.choice(
                [*[(SENTIMENT_TEMPLATES, "positive negative")] * 3, (EMOTION_TEMPLATES, EMOTIONS)]
            )
            yield "sentiment", premise, random.choice(templates).format(random.choice(words.split())), ""
        if random.random() < 0.2 and not is_caption:
            sentences = [premise, other_premise, other_hypothesis][: random.randint(2, 3)]
            yield "passage", " ".join(random.sample(sentences, len(sentences))), random.choice(hypotheses), ""
        if random.random() < 0.25:
            first, second = random.sample([*hypotheses, *[premise] * is_short, random.choice(entailed_texts)], 2)
            if first not in (second, premise):
                yield "recombined", first, second, ""

    def derive_shard(self, generated: pd.DataFrame, seed: int) -> pd.DataFrame:
        random, groups_by_premise = Random(seed), {}
        for row in generated.itertuples():
            if self.excluded_keys.isdisjoint(map(normalize_text, (row.premise, row.hypothesis))):
                groups_by_premise.setdefault(row.premise, []).append(row)
        groups = random.sample(list(groups_by_premise.values()), len(groups_by_premise))
        groups.sort(key=lambda rows: rows[0].source)
        records = []
        for index, rows in enumerate(groups):
            is_same_source = random.random() < 0.65 and index > 200
            other_rows = groups[index - random.randint(1, 200)] if is_same_source else random.choice(groups)
            records += [(rows[0].source, *pair) for pair in self.derive_group(rows, other_rows, random)]
        return self.filter_records(records, random)

    def create_template_shard(self, pair_count: int, seed: int) -> pd.DataFrame:
        random = Random(seed)
        creators = {"roles": template_pairs.create_role_pair, "facts": template_pairs.create_statement_pair}
        kinds = random.choices(list(creators), [0.6, 0.4], k=pair_count)
        return self.filter_records([("templates", kind, *creators[kind](random)) for kind in kinds], random)

    def drop_excluded(self, pairs: pd.DataFrame) -> pd.DataFrame:
        """Drop the `pairs` in which a sentence is blank or is an evaluation premise."""
        for side in ("premise", "hypothesis"):
            keys = map(normalize_text, pairs[side])
            pairs = pairs[np.array([bool(key) and key not in self.excluded_keys for key in keys])]
        return pairs

    def filter_records(self, records: list[tuple[str, ...]], random: Random) -> pd.DataFrame:
        """Drop duplicate and excluded pairs. 4% of the hypotheses are lowercased and have no final period."""
        pairs = pd.DataFrame(records, columns=["source", "kind", "premise", "hypothesis", "constraint"])
        pairs = self.drop_excluded(pairs.drop_duplicates(["premise", "hypothesis"]))
        is_informal = np.array([random.random() < 0.04 for _ in range(len(pairs))])
        pairs.loc[is_informal, "hypothesis"] = pairs.loc[is_informal, "hypothesis"].str.rstrip(".").str.lower()
        return pairs.reset_index(drop=True)


def write_shard(index: int) -> None:
    """The first `template_shards` shards are from the templates. Worker processes inherit the globals."""
    if index < SETTINGS["template_shards"]:
        pairs = deriver.create_template_shard(SETTINGS["template_pairs"] // SETTINGS["template_shards"], index)
    else:
        pairs = deriver.derive_shard(generated[shard_indices == index], index)
    pairs.to_parquet(work_directory / f"unlabelled/{index:02}.parquet")


if __name__ == "__main__":
    work_directory = Path(sys.argv[1])
    (work_directory / "unlabelled").mkdir(exist_ok=True)
    deriver = PairDeriver(work_directory / "excluded.txt")
    generated = pd.read_parquet(work_directory / "generated.parquet")
    shard_indices = SETTINGS["template_shards"] + pd.factorize(generated["premise"])[0] % SETTINGS["generated_shards"]
    with Pool() as pool:
        pool.map(write_shard, range(SETTINGS["template_shards"] + SETTINGS["generated_shards"]), chunksize=1)
