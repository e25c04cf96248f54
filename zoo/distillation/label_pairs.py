"""Label the derived pairs with both teachers, in the shard format that `distill` reads.

Usage: KERAS_BACKEND=jax python label_pairs.py WORK_DIRECTORY

Reads unlabelled/*.parquet and the checkpoints general/ and snli/, and writes shards/*.parquet.
Existing shards are kept.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import keras
import numpy as np
import pandas as pd
from safetensors.numpy import load_file
from scipy.special import softmax
from tokenizers import Tokenizer

from keras_nli.data import NLI_LABELS
from keras_nli.transformer.deberta import assign_checkpoint_weights, build_deberta_network
from keras_nli.transformer.joining import JoinPair

PADDED_LENGTHS = (20, 26, 32, 40, 48, 56, 64, 80, 96, 128)
MAX_PREMISE_TOKENS, MAX_HYPOTHESIS_TOKENS = 100, 48
TOKENS_PER_BATCH = 65_536 if jax.default_backend() == "gpu" else 256
UNRELATED_LOGITS, CONSTRAINT_MARGIN = (-2.5, 4.0, -1.5), 4.0
# The fraction of the captions that the general teacher labels, and of the other pairs that the SNLI teacher labels.
GENERAL_CAPTION_FRACTION, SNLI_NON_CAPTION_FRACTION = 0.4, 0.06
UPPERCASE_FRACTION = 0.012


def load_teacher(directory: Path) -> tuple[keras.Model, list[int]]:
    """Return a model from joined token ids to logits, and the logit index of each of `NLI_LABELS`."""
    config = json.loads((directory / "config.json").read_text())
    network = build_deberta_network(config, JoinPair(1, [2], 2, 512), len(NLI_LABELS), 0.0, directory.name)
    assign_checkpoint_weights(network, load_file(directory / "model.safetensors").__getitem__)
    ids = keras.Input((None,), dtype="int32")
    features = network.get_layer("hidden")(network.get_layer("encoder")(ids, ids * 0, ids > 0))
    return keras.Model(ids, network.get_layer("head")(features)), [config["label2id"][label] for label in NLI_LABELS]


class Labeler:
    """Both teachers have one architecture and one tokenizer, so they share the compiled functions."""

    def __init__(self, work_directory: Path) -> None:
        keras.mixed_precision.set_global_policy("mixed_float16" if jax.default_backend() == "gpu" else "float32")
        self.tokenizer = Tokenizer.from_file(str(work_directory / "general/tokenizer.json"))
        self.weights, self.label_orders = {}, {}
        for name in ("general", "snli"):
            model, self.label_orders[name] = load_teacher(work_directory / name)
            self.weights[name] = [variable.value for variable in model.trainable_variables]
        forward = jax.jit(lambda weights, ids: model.stateless_call(weights, [], ids)[0])
        shapes = [jax.ShapeDtypeStruct((TOKENS_PER_BATCH // length, length), np.int32) for length in PADDED_LENGTHS]
        lowered = [forward.lower(self.weights["general"], shape) for shape in shapes]
        with ThreadPoolExecutor() as executor:
            self.functions = list(executor.map(lambda function: function.compile(), lowered))

    def tokenize_pairs(self, pairs: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
        """Return the pairs that are within the length limits, and their right-padded token ids."""
        encodings = self.tokenizer.encode_batch_fast(list(zip(pairs["premise"], pairs["hypothesis"], strict=True)))
        token_ids = np.zeros((len(pairs), PADDED_LENGTHS[-1]), np.int32)
        for row, encoding in zip(token_ids, encodings, strict=True):
            ids = encoding.ids
            premise_length = ids.index(2) - 1
            max_length = min(len(row), premise_length + 3 + MAX_HYPOTHESIS_TOKENS)
            if len(ids) <= max_length and premise_length <= MAX_PREMISE_TOKENS:
                row[: len(ids)] = ids
        return pairs[token_ids[:, 0] > 0], token_ids[token_ids[:, 0] > 0]

    def compute_logits(self, name: str, token_ids: np.ndarray, is_selected: np.ndarray) -> np.ndarray:
        """Return the logits of the teacher `name` for the selected rows, and NaN for the others."""
        bucket_indices, results = np.searchsorted(PADDED_LENGTHS, (token_ids > 0).sum(1)), []
        for index, (length, function) in enumerate(zip(PADDED_LENGTHS, self.functions, strict=True)):
            bucket, batch_size = np.flatnonzero(is_selected & (bucket_indices == index)), TOKENS_PER_BATCH // length
            for start in range(0, len(bucket), batch_size):
                rows = bucket[start : start + batch_size]
                results.append((rows, function(self.weights[name], token_ids[np.resize(rows, batch_size), :length])))
        logits = np.full((len(token_ids), len(NLI_LABELS)), np.nan, np.float32)
        for rows, batch_logits in results:
            logits[rows] = np.asarray(batch_logits)[: len(rows), self.label_orders[name]]
        if not np.isfinite(logits[is_selected]).all():
            raise FloatingPointError(f"The {name} teacher returned logits that are not finite.")
        return logits

    def label_pairs(self, pairs: pd.DataFrame, token_ids: np.ndarray) -> pd.DataFrame:
        random_values, constraints = (
            np.random.default_rng(len(pairs)).random(len(pairs)),
            pairs["constraint"].to_numpy(),
        )
        is_caption, is_unrelated = (pairs["source"] == "snli").to_numpy(), constraints == "neutral"
        needs_general = (~is_caption | (random_values < GENERAL_CAPTION_FRACTION)) & ~is_unrelated
        general_logits = self.compute_logits("general", token_ids, needs_general)
        general_logits[is_unrelated] = UNRELATED_LOGITS
        for constraint, clamp, sign in (("entailment", np.maximum, 1), ("not_entailment", np.minimum, -1)):
            rows = constraints == constraint
            bound = general_logits[rows, 1:].max(1) + sign * CONSTRAINT_MARGIN
            general_logits[rows, 0] = clamp(general_logits[rows, 0], bound)
        snli_logits = self.compute_logits("snli", token_ids, is_caption | (random_values < SNLI_NON_CAPTION_FRACTION))
        columns = {
            f"{prefix}p_{label}": probabilities
            for prefix, logits in (("", general_logits), ("snli/", snli_logits))
            for label, probabilities in zip(NLI_LABELS, softmax(logits, axis=1).astype(np.float16).T, strict=True)
        }
        # The teachers are less accurate on uppercase text, so the text is uppercased after labeling.
        premises = pairs["premise"].where(random_values < 1 - UPPERCASE_FRACTION, pairs["premise"].str.upper())
        hypotheses = pairs["hypothesis"].where(
            random_values < 1 - UPPERCASE_FRACTION / 2, pairs["hypothesis"].str.upper()
        )
        return pairs.assign(premise=premises, hypothesis=hypotheses, **columns)


if __name__ == "__main__":
    work_directory = Path(sys.argv[1])
    (work_directory / "shards").mkdir(exist_ok=True)
    labeler = Labeler(work_directory)
    for path in sorted(work_directory.glob("unlabelled/*.parquet")):
        if not (output_path := work_directory / "shards" / path.name).exists():
            labeled_pairs = labeler.label_pairs(*labeler.tokenize_pairs(pd.read_parquet(path)))
            labeled_pairs.to_parquet(output_path, index=False, compression="zstd")
