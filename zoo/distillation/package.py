"""Copy trained students into the package, with calibrated heads.

Usage: python package.py WORK_DIRECTORY NAME...

A scale and per-label biases are fitted for each head: on MultiNLI matched dev for the general head, and on SNLI dev
for the SNLI head. Both use the first `CALIBRATION_PAIR_COUNT` pairs and the quantized weights.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np

from keras_nli import zoo
from keras_nli.data import NLI_LABELS
from keras_nli.training.distillation.calibration import fit_calibration
from keras_nli.training.distillation.shards import read_shard
from keras_nli.utils.package_data import get_weights_path
from keras_nli.zoo.pretrained_weights import CONVENTION_HEADS, list_weight_names

CALIBRATION_PAIR_COUNT = 2000

work_directory, names = Path(sys.argv[1]), sys.argv[2:]
validation = read_shard(work_directory / "validation.parquet", NLI_LABELS)
for name in names:
    path = get_weights_path(name)
    shutil.copy(work_directory / f"students/{name}.npz", path)
    list_weight_names.cache_clear()
    if name == "deberta_xsmall":
        definition = {
            key: json.loads((work_directory / f"pruned/{key}.json").read_text()) for key in ("config", "tokenizer")
        }
        path.with_suffix(".json").write_text(json.dumps(definition, ensure_ascii=False, separators=(",", ":")), "utf-8")
    arrays, record = dict(np.load(path)), json.loads((work_directory / f"students/{name}.json").read_text())
    for head_index, (convention, head_name) in enumerate(CONVENTION_HEADS.items()):
        rows = np.flatnonzero(validation.probabilities[:, head_index].any(axis=1))[:CALIBRATION_PAIR_COUNT]
        model = zoo.get(name, convention=convention)
        logits = np.log(model.predict(validation.pairs.iloc[rows], verbose=0), dtype=float)
        gold = validation.probabilities[rows, head_index].argmax(axis=1)
        scale, biases = fit_calibration(logits, gold)
        arrays[f"{head_name}/kernel"] = (arrays[f"{head_name}/kernel"] * scale).astype(np.float32)
        arrays[f"{head_name}/bias"] = (arrays[f"{head_name}/bias"] * scale + biases).astype(np.float32)
        record[f"calibration_{convention}"] = {"scale": round(scale, 4), "biases": biases.round(4).tolist()}
    np.savez_compressed(path, **arrays)
    recipe_path = Path(__file__).parents[1] / name / "recipe.json"
    recipe_path.parent.mkdir(exist_ok=True)
    recipe_path.write_text(json.dumps(record) + "\n")
