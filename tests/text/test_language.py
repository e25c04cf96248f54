import json

import pytest

from keras_nli import data
from keras_nli.text import embedding_table
from keras_nli.text.language import find_foreign_scripts
from keras_nli.text.subwords import SubwordVocabulary
from keras_nli.text.vocabulary import Vocabulary

GERMAN_PAIR = ("Ein Mann spielt Gitarre.", "Jemand macht Musik.")
ENGLISH_PAIR = ("A man plays guitar.", "Someone makes music.")


@pytest.fixture(scope="module")
def has_word():
    return embedding_table.load_embedding_table(Vocabulary(()))[0].has_word


def detect_scripts(pairs, has_word):
    return find_foreign_scripts(*map(list, zip(*pairs, strict=True)), has_word)


@pytest.mark.parametrize(
    ("premise", "hypothesis", "script"),
    [
        (*GERMAN_PAIR, "LATIN"),
        ("DER KUNDE HAT DIE PAKETE ZURÜCKGESCHICKT.", "ALLES WAR UNVERSEHRT.", "LATIN"),
        ("Der Kunde hat die beschädigten Pakete zurückgeschickt.", "The parcels were damaged.", "LATIN"),
        ("Un homme joue de la guitare.", "Quelqu'un fait de la musique.", "LATIN"),
        ("Un hombre toca la guitarra.", "Alguien hace música.", "LATIN"),
        ("Mies soittaa kitaraa puistossa.", "Joku tekee musiikkia ulkona.", "LATIN"),
        ("Мужчина играет на гитаре.", "Кто-то играет музыку.", "CYRILLIC"),
        ("顾客退回了3个包裹。", "货物完好。", "CJK"),
        ("ねこがねている。", "ねこはおきている。", "CJK"),
        ("رجل يعزف على الجيتار", "شخص ما يعزف الموسيقى", "ARABIC"),
    ],
)
def test_non_english_pair_is_detected(has_word, premise, hypothesis, script):
    assert detect_scripts([(premise, hypothesis)], has_word) == {script}


@pytest.mark.parametrize(
    "pair",
    [
        ("Zorblax Quenneville shipped XK-200 to Müller GmbH.", "Order 8841-ZZ shipped."),
        ("Jan van der Berg de la Cruz visited São Paulo.", "Cruz travelled."),
        ("Li Wei (李伟) signed.", "Li Wei signed."),
        ("kubectl restarted nginx pods.", "nginx restarted."),
        ("metformin reduces hepatic gluconeogenesis.", "metformin lowers glycemia."),
        ("see qzx.example/ab/cd, xyz_abc, foo@bar.example, 0xdeadbeef, v2.3.1", "ERR-77 qzxv"),
    ],
)
def test_english_with_names_codes_and_jargon_is_not_reported(has_word, pair):
    assert detect_scripts([pair], has_word) == set()


@pytest.mark.parametrize(("german_count", "expected"), [(2, set()), (200, {"LATIN"})])
def test_minority_language_is_reported_unless_rare(has_word, german_count, expected):
    assert detect_scripts([ENGLISH_PAIR] * 1000 + [GERMAN_PAIR] * german_count, has_word) == expected


def test_language_covered_by_vocabulary_is_not_reported():
    assert detect_scripts([GERMAN_PAIR], Vocabulary(("spielt", "macht")).has_word) == set()


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ({"Ġplays": 0, "Ġsp": 1, "ielt": 2}, {"LATIN"}),
        ([["▁plays", -1.0], ["▁sp", -2.0]], {"LATIN"}),
        ({"spielt": 0, "macht": 1, "##en": 2}, set()),
        ([["▁plays", -1.0], ["▁играет", -2.0]], set()),
    ],
    ids=["english_bpe", "english_unigram", "german_wordpiece", "multilingual"],
)
def test_subword_vocabulary_determines_whether_german_is_reported(entries, expected):
    vocabulary = SubwordVocabulary(json.dumps({"model": {"vocab": entries}}), 3, 512, False)
    assert detect_scripts([GERMAN_PAIR], vocabulary.has_word) == expected


@pytest.mark.parametrize(
    ("file_name", "expected"),
    [("multinli/multinli_1.0_dev_matched.csv", set()), ("rte/rte3_dev.xml", set()), ("ocnli/dev.json", {"CJK"})],
)
def test_every_batch_of_corpus_is_classified_correctly(corpora_directory, has_word, file_name, expected):
    pairs = data.read(corpora_directory / file_name)
    for start in range(0, len(pairs), 32):
        batch = pairs.iloc[start : start + 32]
        assert find_foreign_scripts(batch.premise, batch.hypothesis, has_word) == expected
