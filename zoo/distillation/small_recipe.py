"""A reduced recipe for `deberta_xsmall` that takes about an hour on two CPU cores, without generated pairs.

Usage: python small_recipe.py WORK_DIRECTORY {label,train}

`label` writes small_shards/ from corpus/, excluded.txt and the checkpoints general/ and xsmall/. `train` distills those
shards into the checkpoint pruned/, and writes students/deberta_xsmall.npz and .json. Both resume when repeated.
"""

import json
import logging
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from derive_pairs import PairDeriver
from scipy.special import softmax
from train import load_student_checkpoint

import keras_nli
from keras_nli import onnx, training, zoo
from keras_nli.data import NLI_LABELS
from keras_nli.training.distillation.shards import read_shard
from keras_nli.training.distillation.teacher import Teacher
from keras_nli.zoo import pretrained_weights

SETTINGS = json.loads(Path(__file__).with_name("settings.json").read_text())["small_recipe"]
SIDES = ["premise", "hypothesis"]
CONSTRAINT_LOGITS = {"neutral": (-2.5, 4, -1.5), "entailment": (4, -1, -2.5), "not_entailment": (-3, 0, 2)}
SWAPPED_ROLE_LOGITS, SNLI_UNRELATED_LOGITS = (-3, 1.5, 1.5), (-3, -2, 5)


def read_corpus(work_directory: Path, sentences_per_source: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the public pairs, and a sample of the sentences, each paired with a copy of itself."""
    public_pairs = pd.concat(
        pd.read_csv(path, sep="\t", quoting=3, keep_default_na=False).assign(source=path.stem, kind="public")
        for path in sorted(work_directory.glob("corpus/pairs/*"))
    )
    sentences = pd.concat(
        pd.DataFrame({"premise": path.read_text().splitlines(), "source": path.stem})
        .sample(frac=1, random_state=0)
        .head(sentences_per_source)
        for path in sorted(work_directory.glob("corpus/sentences/*"))
    )
    return public_pairs, sentences.assign(hypothesis=sentences["premise"], label="entailment", kind="copy")


def derive_candidates(work_directory: Path) -> pd.DataFrame:
    """Return half of the public pairs, and pairs derived from them, 2,500 sentences per source and templates."""
    public_pairs, copies = read_corpus(work_directory, 2500)
    is_kept = (pd.factorize(public_pairs["premise"])[0] % 2 == 0) | (public_pairs["source"] == "wanli").to_numpy()
    deriver = PairDeriver(work_directory / "excluded.txt")
    derived_shards = [
        deriver.derive_shard(pd.concat([public_pairs[is_kept], copies]), 1),
        deriver.create_template_shard(8000, 0),
    ]
    gold_labels = public_pairs[[*SIDES, "label"]].drop_duplicates(SIDES)
    pairs = pd.concat(derived_shards).query("kind != 'copy'").merge(gold_labels, how="left")
    return pairs.assign(is_public_source=pairs["source"].isin(public_pairs["source"]))


def select_pairs(candidates: pd.DataFrame, selections: list[tuple[str, int, int]]) -> pd.DataFrame:
    """Sample the matching `candidates` for each (query, count, maximum word count) in `selections`."""
    candidates = candidates.reset_index(drop=True)
    candidates["word_count"] = sum(candidates[side].str.count(" ") + 1 for side in SIDES)
    matches = [(candidates.query(f"({query}) and word_count <= {limit}"), count) for query, count, limit in selections]
    return pd.concat([rows.sample(min(count, len(rows)), random_state=0) for rows, count in matches])


def get_rule_logits(pairs: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the general and the SNLI head's logits for each pair's constraint. NaN means no target."""
    sources, constraints = (pairs[column].to_numpy()[:, None] for column in ("source", "constraint"))
    is_swap = pairs["kind"].isin(["roles", "swapped"]).to_numpy()[:, None] & (constraints == "not_entailment")
    general_logits = np.where(is_swap, SWAPPED_ROLE_LOGITS, [CONSTRAINT_LOGITS[name] for name in constraints[:, 0]])
    return general_logits, np.where((sources == "snli") & (constraints == "neutral"), SNLI_UNRELATED_LOGITS, np.nan)


def write_shard(pairs: pd.DataFrame, general_logits: np.ndarray, snli_logits: np.ndarray | None, path: Path) -> None:
    """Write `pairs` with the softmax of each head's logits."""
    if snli_logits is None:
        snli_logits = general_logits * np.nan
    columns = {
        f"{prefix}p_{label}": probabilities
        for prefix, logits in (("", general_logits), ("snli/", snli_logits))
        for label, probabilities in zip(NLI_LABELS, softmax(logits, axis=1).T, strict=True)
    }
    pairs[SIDES].assign(**columns).to_parquet(path, index=False)


def compute_logits(work_directory: Path, checkpoint_name: str, pairs: pd.DataFrame) -> np.ndarray:
    path = work_directory / f"{checkpoint_name}.onnx"
    if not path.exists():
        zoo.get("cross_encoder", checkpoint=work_directory / checkpoint_name).export(path, quantize=True)
    teacher = Teacher(onnx.load(path), NLI_LABELS, work_directory / "cache")
    return np.log(teacher.predict_probabilities(pairs[SIDES]) + 1e-9)


def write_shards(work_directory: Path) -> None:
    """Write one shard per labeler. A gold label adds 1 to its logit. Self-distillation limits forgetting."""
    candidates = derive_candidates(work_directory)
    (work_directory / "small_shards").mkdir(exist_ok=True)
    for labeler, selections in SETTINGS["selections"].items():
        pairs = select_pairs(candidates, selections)
        gold, sources = pairs["label"].to_numpy()[:, None] == np.array(NLI_LABELS), pairs[["source"]].to_numpy()
        if labeler == "general":
            general_logits = compute_logits(work_directory, labeler, pairs) + gold * (sources == "wanli")
            snli_logits = None
        elif labeler == "xsmall":
            snli_logits = compute_logits(work_directory, labeler, pairs)
            general_logits = np.where(sources == "snli", np.nan, snli_logits + gold)
        else:
            general_logits, snli_logits = get_rule_logits(pairs)
        write_shard(pairs, general_logits, snli_logits, work_directory / f"small_shards/{labeler}.parquet")


def train_student(work_directory: Path) -> None:
    model = zoo.get("deberta_xsmall", pretrained=False, **SETTINGS["hyperparameters"])
    load_student_checkpoint(model.network, work_directory / "pruned")
    encoder = model.get_layer("encoder")
    embeddings = (encoder.token_embedding, encoder.embedding_norm, encoder.relative_embedding, encoder.relative_norm)
    for layer in (*embeddings, *encoder.blocks[: SETTINGS["frozen_blocks"]]):
        layer.trainable = False
    shard = read_shard(work_directory / "validation.parquet", NLI_LABELS)
    validation = shard.pairs.assign(label=np.array(NLI_LABELS)[shard.probabilities[:, 0].argmax(axis=1)])
    run_directory, output_path = work_directory / "small_run", work_directory / "students/deberta_xsmall.npz"
    metrics = training.distill(
        model,
        work_directory / "small_shards",
        None,
        run_directory,
        validation=validation[: SETTINGS["validation_pairs"]],
        resume=True,
        **SETTINGS["distill"],
    )
    snli_head = keras_nli.load(run_directory / "model_snli.keras").get_layer("head")
    weights = pretrained_weights.get_named_weights(model.network)
    weights |= {f"head_snli/{weight.name}": weight for weight in snli_head.weights}
    pretrained_weights.save_weights(weights, output_path)
    history = {name: np.round(series, 4).tolist() for name, series in metrics["history"].items()}
    record = SETTINGS["hyperparameters"] | SETTINGS["distill"] | {"frozen_blocks": SETTINGS["frozen_blocks"]}
    record |= {"distinct_pairs": metrics["pairs"]["sharded"], "history": history}
    output_path.with_suffix(".json").write_text(json.dumps(record) + "\n")


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("keras_nli").setLevel(logging.INFO)
    {"label": write_shards, "train": train_student}[sys.argv[2]](Path(sys.argv[1]))
