"""Rule-labelled pairs for the tasks: topics for zero-shot classification, and summary sentences for claim checking."""

import tomllib
from pathlib import Path
from random import Random

import numpy as np
import pandas as pd
from derive_pairs import TOPIC_TEMPLATES, TOPICS, PairDeriver, normalize_text, replace_phrases

from keras_nli.tasks.terms import TextEmbeddings
from keras_nli.training.distillation.augmentation import edits

TOPIC_KEYWORDS = tomllib.loads(Path(__file__).with_name("topics.toml").read_text())
LOGIT_COLUMNS = ["entailment", "neutral", "contradiction"]
# A topic's logits are interpolated between these, as its standardized similarity to the text crosses the range.
OFF_TOPIC_LOGITS, ON_TOPIC_LOGITS, SIMILARITY_RANGE = (-3.5, 1.0, 0.5), (4.0, 0.0, -2.5), (0.5, 3.2)
TOPIC_WINDOW_COUNT = 80_000
CLAIM_LOGITS = {
    "copied": (4.5, -1.0, -2.5),
    "shortened": (3.5, 0.0, -2.0),
    "spliced": (-2.0, 1.5, 0.5),
    "substituted": (-3.0, 0.5, 1.5),
    "swapped": (-2.5, 1.0, 1.0),
}
# The prefixes of the files in corpus/sentences/ whose lines are in document order, with their sampling weights.
DOCUMENT_WEIGHTS = {"wikinews": 8, "news": 4, "wikipedia_bio": 2, "wikivoyage": 1, "textbook": 0.4, "legal": 1}
DOCUMENT_WEIGHTS |= {"academic": 0.5, "software": 1, "medquad": 0.5}
TOPIC_WEIGHTS = DOCUMENT_WEIGHTS | {"wikipedia_leads": 4, "banking": 1, "clinc": 1, "schema": 0.5, "cebab": 0.5}


class TaskPairSampler:
    def __init__(self, work_directory: Path, deriver: PairDeriver, seed: int) -> None:
        self.deriver, self.random = deriver, Random(seed)
        self.lines_by_source = {
            path.stem: [
                line for line in path.read_text().splitlines() if normalize_text(line) not in deriver.excluded_keys
            ]
            for path in sorted(work_directory.glob("corpus/sentences/*.txt"))
        }

    def sample_window(self, weights: dict[str, float], sentence_count: int) -> list[str]:
        """Return consecutive lines of one source. A source that is not in document order gives one line."""
        sources = [
            (source, weight)
            for source in self.lines_by_source
            for prefix, weight in weights.items()
            if source.startswith(prefix)
        ]
        source = self.random.choices(*zip(*sources, strict=True))[0]
        lines = self.lines_by_source[source]
        start = self.random.randrange(len(lines) - sentence_count)
        return lines[start : start + (sentence_count if source.startswith(tuple(DOCUMENT_WEIGHTS)) else 1)]

    def sample_topic_pairs(self, text_count: int) -> pd.DataFrame:
        """Return three pairs for each text: with its topic, with one of the next most similar, and with any other.

        The similarity is the cosine between the word vectors of a text and of a topic's keywords, standardized for
        each subtopic. A topic's texts are drawn from the 1% of a sample that are most similar to it.
        """
        random = self.random
        windows = (self.sample_window(TOPIC_WEIGHTS, random.choice([1, 1, 2])) for _ in range(TOPIC_WINDOW_COUNT))
        texts = [text for text in dict.fromkeys(map(" ".join, windows)) if 6 <= text.count(" ") < 45]
        keywords_by_names = TOPIC_KEYWORDS | {word: word for word in TOPICS.split()}
        names, embeddings = [key.split("|") for key in keywords_by_names], TextEmbeddings(texts)
        subtopics = [keywords.split("|") for keywords in keywords_by_names.values()]
        topic_vectors = np.array([embeddings.embed_query(keywords) for groups in subtopics for keywords in groups])
        similarities = embeddings.vectors @ (topic_vectors - topic_vectors.mean(axis=0)).T
        similarities = (similarities - similarities.mean(axis=0)) / similarities.std(axis=0)
        similarities = np.maximum.reduceat(similarities, np.cumsum([0, *map(len, subtopics[:-1])]), axis=1)
        closest_rows = np.argsort(-similarities, axis=0)[: len(texts) // 100]
        # A topic with several names is drawn more often.
        weights = [len(names[topic]) * len(subtopics[topic]) if topic < len(TOPIC_KEYWORDS) else 0.3 for topic in range(len(names))]
        records = []
        for topic in random.choices(range(len(names)), weights, k=text_count):
            row, template = random.choice(closest_rows[:, topic]), random.choice(TOPIC_TEMPLATES)
            ranking = np.argsort(-similarities[row, : len(TOPIC_KEYWORDS)])
            for index in (topic, random.choice(ranking[2:12]), *random.choices(range(len(names)), weights)):
                fraction = np.interp(similarities[row, index], SIMILARITY_RANGE, (0, 1))
                logits = fraction * np.array(ON_TOPIC_LOGITS) + (1 - fraction) * np.array(OFF_TOPIC_LOGITS)
                records.append(("topic", texts[row], template.format(random.choice(names[index])), *logits))
        return pd.DataFrame(records, columns=["kind", "premise", "hypothesis", *LOGIT_COLUMNS])

    def write_claim(self, kind: str, sentence: str, neighbor: str) -> str | None:
        """Return a claim of `kind` about `sentence`, or None if the edit does not apply to it."""
        random, claim = self.random, sentence
        if kind == "shortened" or random.random() < 0.6 or sentence.count(" ") > 25:
            claim = edits.join_words(edits.delete_words(edits.split_words(sentence), random))
        if kind == "spliced":
            first_words, second_words = claim.split(), random.choice([neighbor, neighbor, sentence]).split()
            # Cutting at a word that both parts have keeps the result fluent, like the errors of a summarizer.
            cuts = [
                (first_index, second_index)
                for first_index, word in enumerate(first_words)
                for second_index, other_word in enumerate(second_words)
                if word == other_word and 2 <= first_index <= 18 and 3 <= len(second_words) - second_index <= 16
            ]
            first_index, second_index = random.choice(cuts) if cuts else (0, 0)
            tail = " ".join(second_words[second_index:])
            is_new = cuts and " ".join([*first_words[first_index - 2 : first_index], tail]) not in sentence
            is_deletion = tail in sentence and sentence.index(tail) >= len(" ".join(first_words[:first_index]))
            return " ".join([*first_words[:first_index], tail]) if is_new and not is_deletion else None
        if kind == "substituted":
            substitution = self.deriver.sample_substitution(claim, neighbor, random)
            is_valid = substitution and substitution[1] not in sentence
            return replace_phrases(claim, dict([substitution])) if is_valid else None
        if kind == "swapped":
            swapped, constraint = self.deriver.swap_roles(claim, random)
            return swapped if constraint else None
        return claim

    def sample_claim_pairs(self, pair_count: int) -> pd.DataFrame:
        """Return passages of one to three sentences, each with a correct or a faulty summary sentence."""
        records, random = [], self.random
        for kind in random.choices(list(CLAIM_LOGITS), [22, 28, 32, 13, 5], k=pair_count):
            claim = None
            while not claim or not 5 <= claim.count(" ") <= 30:
                window, index = self.sample_window(DOCUMENT_WEIGHTS, 3), random.randrange(2)
                sentence, neighbor = window[index], window[1 - index]
                claim = self.write_claim(kind, sentence, neighbor) if 10 <= sentence.count(" ") <= 45 else None
            passage = " ".join(random.choices([[sentence], window[:2], window], [35, 45, 20])[0])
            records.append((kind, passage, claim.capitalize() if random.random() < 0.3 else claim, *CLAIM_LOGITS[kind]))
        return pd.DataFrame(records, columns=["kind", "premise", "hypothesis", *LOGIT_COLUMNS])

    def add_context(self, premise: str) -> str:
        """Return `premise` among one to three unrelated sentences."""
        window = self.sample_window(DOCUMENT_WEIGHTS, self.random.choice([1, 2, 2, 3]))
        window.insert(self.random.randint(0, len(window)), premise)
        return " ".join(window)
