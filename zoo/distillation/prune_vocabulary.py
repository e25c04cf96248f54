"""Prune the vocabulary of the DeBERTa student's checkpoint.

Usage: python prune_vocabulary.py WORK_DIRECTORY

Reads the checkpoint xsmall/ and corpus/, and writes the checkpoint pruned/. It keeps the special tokens, every single
character below U+2200, and the pieces with the highest sum of unigram probability and relative corpus frequency.
"""

import json
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

PIECE_COUNT, SPECIAL_TOKEN_COUNT, EMBEDDING_KEY = 42_000, 4, "deberta.embeddings.word_embeddings.weight"

work_directory = Path(sys.argv[1])
source_directory, output_directory = work_directory / "xsmall", work_directory / "pruned"
tokenizer = Tokenizer.from_file(str(source_directory / "tokenizer.json"))
definition = json.loads(tokenizer.to_str())
pieces = definition["model"]["vocab"]

counts = np.zeros(tokenizer.get_vocab_size())
for path in sorted(work_directory.glob("corpus/*/*")):
    texts = {text for line in path.read_text().splitlines() for text in line.split("\t")[:2]}
    ids = np.concatenate([encoding.ids for encoding in tokenizer.encode_batch_fast(list(texts))])
    counts += np.bincount(ids, minlength=len(counts))
priorities = np.array([np.exp(score) if score else 0 for _, score in pieces]) + counts[: len(pieces)] / counts.sum()
priorities[:SPECIAL_TOKEN_COUNT] = np.inf
priorities[[len(piece) == 1 and piece < "\u2200" or piece == "▁" for piece, _ in pieces]] = np.inf  # noqa: RUF021
kept_ids = np.sort(np.argsort(-priorities, kind="stable")[:PIECE_COUNT])
print(f"The kept pieces cover {counts[kept_ids].sum() / counts.sum():.2%} of the corpus's tokens.")

definition["model"]["vocab"] = [pieces[index] for index in kept_ids]
definition |= {"added_tokens": [], "post_processor": None}
weights = load_file(source_directory / "model.safetensors")
weights[EMBEDDING_KEY] = weights[EMBEDDING_KEY][kept_ids]
config = json.loads((source_directory / "config.json").read_text()) | {"vocab_size": PIECE_COUNT}
output_directory.mkdir(exist_ok=True)
save_file(weights, output_directory / "model.safetensors")
(output_directory / "config.json").write_text(json.dumps(config))
(output_directory / "tokenizer.json").write_text(json.dumps(definition))
