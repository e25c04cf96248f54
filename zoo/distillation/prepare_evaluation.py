"""Write the validation pairs, and the list of premises that no training pair may contain.

Usage: python prepare_evaluation.py WORK_DIRECTORY CORPORA_DIRECTORY

Writes validation.parquet (MultiNLI matched dev for the general head, SNLI dev for the SNLI head), and adds the premises
of every evaluation set to excluded.txt.
"""

import sys
from pathlib import Path

import pandas as pd

from keras_nli import data

work_directory, corpora_directory = map(Path, sys.argv[1:])
snli, sick, multinli = (
    data.load(name, corpora_directory / directory)
    for name, directory in (("snli", "snli"), ("sick", "sick"), ("mnli", "multinli"))
)
sample = data.load("sample")

validation_subsets = []
for prefix, pairs in (("", multinli.validation.dropna()), ("snli/", snli.validation.dropna())):
    targets = {f"{prefix}p_{label}": (pairs["label"] == label).astype("float32") for label in data.NLI_LABELS}
    validation_subsets.append(pairs[["premise", "hypothesis"]].assign(**targets))
pd.concat(validation_subsets).to_parquet(work_directory / "validation.parquet", index=False)

splits = [snli.validation, snli.test, sick.validation, sick.test, multinli.validation]
splits += [sample.train, sample.validation, sample.test]
splits += [pd.read_csv(path, sep="\t", quoting=3) for path in corpora_directory.glob("eval/*.tsv.gz")]
premises = {" ".join(text.split()) for split in splits if "premise" in split for text in split["premise"]}
excluded_path = work_directory / "excluded.txt"
premises |= set(excluded_path.read_text().splitlines() if excluded_path.exists() else ())
excluded_path.write_text("\n".join(sorted(premises)) + "\n")
