"""Write release.tar.xz with the code of release 0.1.0, Keras 3.15 and keras-hub. The committed archive never changes.

    mkdir released && git archive e6327cf | tar x -C released
    PYTHONPATH=released python tests/transformer/recorded/record_release.py

For BERT and RoBERTa it contains a checkpoint, and the files that the release wrote after fine-tuning that checkpoint.
"""

import contextlib
import json
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import keras
from record_checkpoints import DIRECTORY, PAIRS, draw_weights
from safetensors.numpy import save_file

from keras_nli import data, training, zoo

SMALLER_SIZES = {640: 12, 16: 8}


def write_checkpoint(model_type):
    recording = json.loads((DIRECTORY / "tiny.json").read_bytes())
    record, directory = recording["checkpoints"][model_type], Path("checkpoint")
    config = record["config"] | {"hidden_size": 8, "intermediate_size": 12}
    shapes = {name: [SMALLER_SIZES.get(size, size) for size in shape] for name, shape in record["shapes"].items()}
    directory.mkdir()
    (directory / "config.json").write_text(json.dumps(config))
    (directory / "tokenizer.json").write_text(json.dumps(recording["tokenizers"][record["tokenizer"]]))
    save_file(draw_weights(shapes), directory / "model.safetensors")


def write_fine_tuned_files():
    pairs = data.load("sample").train[:24]
    pairs[["premise", "hypothesis", "label"]].to_csv("pairs.csv", index=False)
    settings = {"checkpoint": "checkpoint", "learning_rate": 0.01, "truncate": True}
    keras.utils.set_random_seed(0)

    model = zoo.get("cross_encoder", **settings, epochs=2, batch_size=4)
    with mock.patch.object(type(model), "export"):  # the SavedModel is not archived
        metrics = training.train(model, "pairs.csv", "run", validation="pairs.csv")
    expected = {"history": metrics["history"], "run": model.predict(PAIRS).tolist()}
    for path in Path("run").iterdir():
        if path.is_file() and path.name not in ("run.json", "checkpoint.npz"):
            path.unlink()
    model.save_weights("model.weights.h5")

    model = zoo.get("cross_encoder", **settings, dropout=0.0)
    backbone = model.get_layer("encoder").backbone
    backbone.token_embedding.trainable = backbone.transformer_layers[0].trainable = False
    model.compile()
    model.fit("pairs.csv", epochs=3, verbose=0)
    model.save("model.keras")
    expected |= {"saved": model.predict(PAIRS).tolist(), "trainable": [weight.trainable for weight in model.weights]}
    model.fit("pairs.csv", epochs=1, verbose=0)
    Path("expected.json").write_text(json.dumps(expected | {"after_next_step": model.predict(PAIRS).tolist()}))


def clear_metadata(member):
    member.uid, member.gid, member.uname, member.gname, member.mtime, member.mode = 0, 0, "", "", 0, 0o644
    return member


if __name__ == "__main__":
    archive_path = DIRECTORY.resolve() / "release.tar.xz"
    with tempfile.TemporaryDirectory() as root, contextlib.chdir(root):
        for model_type in ("bert", "roberta"):
            Path(model_type).mkdir()
            with contextlib.chdir(model_type):
                write_checkpoint(model_type)
                write_fine_tuned_files()
        with tarfile.open(archive_path, "x:xz") as archive:
            for path in sorted(filter(Path.is_file, Path().rglob("*"))):
                archive.add(path, filter=clear_metadata)
