"""Write default_runs.tar.xz with the code of release 0.1.0, as record_release.py does. The archive never changes.

It contains a run, a search and a distillation that used the release's default checkpoint. That name denotes a directory
with a tiny RoBERTa, so nothing is downloaded.
"""

import contextlib
import json
import tarfile
import tempfile
from pathlib import Path

from record_checkpoints import DIRECTORY
from record_release import clear_metadata, write_checkpoint

from keras_nli import cli, data

CHECKPOINT_DIRECTORY = Path("cross-encoder/nli-MiniLM2-L6-H768")
COMMANDS = {
    "train": "cross_encoder --validation pairs.csv --set learning_rate=0.01 --set truncate=true",
    "tune": "cross_encoder --trials 1 --set truncate=true",
    "distill": "sum_of_words --teacher cross_encoder --from-scratch --vectors vectors.txt --set units=4 --more-pairs 0",
}
OMITTED_NAMES = {"saved_model", "model.keras", "report.html", "retrain.sh", ".lock"}


def write_runs():
    write_checkpoint("roberta")
    CHECKPOINT_DIRECTORY.parent.mkdir()
    Path("checkpoint").rename(CHECKPOINT_DIRECTORY)
    pairs = data.load("sample").train[["premise", "hypothesis", "label"]]
    pairs[(pairs["premise"] + pairs["hypothesis"]).str.len() < 75].to_csv("pairs.csv", index=False)
    Path("vectors.txt").write_text("the 0.1 0.9\nis -0.7 0.3\nnot 0.5 -0.4\n")
    commands = {
        name: f"{name} {arguments} --data pairs.csv --epochs 1 --out {name}".split()
        for name, arguments in COMMANDS.items()
    }
    Path("commands.json").write_text(json.dumps(commands))
    for arguments in commands.values():
        try:
            cli.main(arguments)
        except SystemExit as error:
            if error.code:
                raise
    metrics_path = Path("tune/metrics.json")
    metrics_path.write_text(metrics_path.read_text().replace(f"{Path.cwd()}/", ""))


if __name__ == "__main__":
    archive_path = DIRECTORY.resolve() / "default_runs.tar.xz"
    with tempfile.TemporaryDirectory() as root, contextlib.chdir(root):
        write_runs()
        with tarfile.open(archive_path, "x:xz") as archive:
            for path in sorted(filter(Path.is_file, Path().rglob("*"))):
                if OMITTED_NAMES.isdisjoint(path.parts):
                    archive.add(path, filter=clear_metadata)
