"""Write reduced shards, without generated pairs, for training the word-level entries on two CPU cores.

Usage: python small_word_recipe.py WORK_DIRECTORY

Reads corpus/ and excluded.txt, and writes shards/. Most targets are gold labels or rules, since a transformer labels
only about 70 pairs per second. The packaged `deberta_xsmall` and `esim_bilinear` are the teachers for the rest.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from derive_pairs import PairDeriver, has_shared_stem
from small_recipe import SIDES, get_rule_logits, read_corpus, select_pairs, write_shard

from keras_nli import zoo
from keras_nli.data import NLI_LABELS

SETTINGS = json.loads(Path(__file__).with_name("settings.json").read_text())["small_word_recipe"]
GOLD_LOGIT, SNLI_GOLD_BONUS, GENERAL_CAPTION_FRACTION = 5.0, 2.0, 0.25


def encode_gold(pairs: pd.DataFrame) -> np.ndarray:
    return pairs["label"].to_numpy()[:, None] == np.array(NLI_LABELS)


def write_caption_shard(captions: pd.DataFrame, path: Path) -> None:
    """Write SNLI targets for all `captions`, and general targets, with unrelated pairs neutral, for a fraction."""
    probabilities = zoo.get("esim_bilinear", convention="snli").predict(captions[SIDES], verbose=0)
    snli_logits = np.log(probabilities + 1e-9) + SNLI_GOLD_BONUS * encode_gold(captions)
    is_unrelated = np.array([not has_shared_stem(*pair) for pair in captions[SIDES].to_numpy()])
    is_relabeled = is_unrelated & (captions["label"] == "contradiction").to_numpy()
    general_logits = np.where(is_relabeled[:, None], (-2, 2, 0), snli_logits)
    general_logits[np.random.default_rng(0).random(len(captions)) > GENERAL_CAPTION_FRACTION] = np.nan
    write_shard(captions, general_logits, snli_logits, path)


def write_shards(work_directory: Path) -> None:
    public_pairs, sentences = read_corpus(work_directory, SETTINGS["sentences_per_source"])
    deriver, directory = PairDeriver(work_directory / "excluded.txt"), work_directory / "shards"
    directory.mkdir(exist_ok=True)
    public_pairs = deriver.drop_excluded(public_pairs[public_pairs["label"].isin(NLI_LABELS)])
    # Only entailed pairs are edited, so that a pair stays entailed when both sides are renamed.
    entailed_pairs = pd.concat([public_pairs[public_pairs["label"] == "entailment"], sentences])
    derived_pairs = pd.concat(
        [deriver.derive_shard(entailed_pairs, 1), deriver.create_template_shard(SETTINGS["template_pairs"], 0)]
    )
    derived_pairs.loc[derived_pairs["kind"] == "renamed", "constraint"] = "entailment"

    rule_pairs = select_pairs(derived_pairs, SETTINGS["rules"])
    write_shard(rule_pairs, *get_rule_logits(rule_pairs), directory / "rules.parquet")
    teacher_pairs = select_pairs(derived_pairs, SETTINGS["teacher"])
    gold_pairs = select_pairs(public_pairs, SETTINGS["gold"])
    teacher_logits = np.log(zoo.get("deberta_xsmall", truncate=True).predict(teacher_pairs[SIDES], verbose=0) + 1e-9)
    for repeat_index in range(SETTINGS["repeats"]):
        write_shard(
            teacher_pairs,
            teacher_logits / SETTINGS["teacher_scale"],
            None,
            directory / f"teacher-{repeat_index}.parquet",
        )
        write_shard(gold_pairs, GOLD_LOGIT * encode_gold(gold_pairs), None, directory / f"gold-{repeat_index}.parquet")
    write_caption_shard(select_pairs(public_pairs, SETTINGS["captions"]), directory / "captions.parquet")


if __name__ == "__main__":
    write_shards(Path(sys.argv[1]))
