"""Continue the packaged `deberta_xsmall` on topics, summary sentences and long premises.

Usage: python task_recipe.py WORK_DIRECTORY {label,train}

`label` writes task_shards/ from corpus/ and excluded.txt. `train` continues from the weights and recipe.json in
initial_tasks/, writes students/deberta_xsmall.npz and .json, and resumes when repeated.
"""

import json
import logging
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from derive_pairs import PairDeriver
from refit_head import compute_features
from small_recipe import derive_candidates, get_rule_logits, select_pairs, write_shard
from task_pairs import LOGIT_COLUMNS, TaskPairSampler
from train import train_entry

from keras_nli import zoo
from keras_nli.data import NLI_LABELS
from keras_nli.utils.package_data import get_weights_path
from keras_nli.zoo import pretrained_weights

ENTRY_NAME = "deberta_xsmall"
SETTINGS = json.loads(Path(__file__).with_name("settings.json").read_text())["task_recipe"]


def compute_head_logits(pairs: pd.DataFrame) -> list[np.ndarray]:
    """Return the logits of the packaged general head and of the SNLI head."""
    arrays = pretrained_weights.read_arrays(get_weights_path(ENTRY_NAME))
    features = compute_features(zoo.get(ENTRY_NAME, truncate=True), pairs)
    heads = pretrained_weights.CONVENTION_HEADS.values()
    return [features @ arrays[f"{head}/kernel"] + arrays[f"{head}/bias"] for head in heads]


def write_shards(work_directory: Path) -> None:
    """Write the rule-labelled pairs, and pairs that the model labels itself, which limit forgetting."""
    (output_directory := work_directory / "task_shards").mkdir(exist_ok=True)
    deriver = PairDeriver(work_directory / "excluded.txt")
    sampler = TaskPairSampler(work_directory, deriver, seed=0)
    topics, claims = sampler.sample_topic_pairs(SETTINGS["topic_texts"]), sampler.sample_claim_pairs(SETTINGS["claims"])
    pairs = deriver.drop_excluded(pd.concat([topics, claims]))
    write_shard(pairs, pairs[LOGIT_COLUMNS].to_numpy(), None, output_directory / "task-rules.parquet")

    candidates = derive_candidates(work_directory)
    pairs = select_pairs(candidates, SETTINGS["rules"])
    write_shard(pairs, *get_rule_logits(pairs), output_directory / "task-constraints.parquet")

    pairs = select_pairs(candidates, SETTINGS["self_labelled"]).sample(frac=1, random_state=0)
    general_logits, snli_logits = compute_head_logits(pairs)
    gold, is_caption = (
        pairs["label"].to_numpy()[:, None] == np.array(NLI_LABELS),
        (pairs["source"] == "snli").to_numpy(),
    )
    general_logits += gold * ~is_caption[:, None]
    snli_logits = np.where(is_caption[:, None], snli_logits + gold, np.nan)
    has_context = ~is_caption & (np.cumsum(~is_caption) <= SETTINGS["context_pairs"])
    pairs.loc[has_context, "premise"] = pairs.loc[has_context, "premise"].map(sampler.add_context)
    write_shard(pairs, general_logits, snli_logits, output_directory / "task-self.parquet")


def train_student(work_directory: Path) -> None:
    train_entry(work_directory, "task_recipe", ENTRY_NAME)
    record_path, previous_path = (
        work_directory / f"students/{ENTRY_NAME}.json",
        work_directory / "initial_tasks/recipe.json",
    )
    record = json.loads(record_path.read_text()) | {"previous_stage": json.loads(previous_path.read_text())}
    record_path.write_text(json.dumps(record) + "\n")


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("keras_nli").setLevel(logging.INFO)
    {"label": write_shards, "train": train_student}[sys.argv[2]](Path(sys.argv[1]))
