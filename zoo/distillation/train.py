"""Train one entry on the shards with the trainer of `keras_nli.training.distill`, and write its quantized weights.

Usage: python train.py WORK_DIRECTORY {small_word_recipe,task_recipe,full_recipe} NAME

Reads shards/ and validation.parquet (gold labels, in the shard format), and writes students/NAME.npz and .json. The
same command resumes an interrupted run. This calls `Student` directly so that it also runs with KERAS_BACKEND=jax.
"""

import json
import logging
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import keras
import numpy as np
from safetensors.numpy import load_file

from keras_nli import zoo
from keras_nli.data import NLI_LABELS
from keras_nli.text import embedding_table
from keras_nli.text.subwords import SubwordVocabulary
from keras_nli.text.vocabulary import Vocabulary
from keras_nli.training.distillation.batches import SoftExamples, TokenIds
from keras_nli.training.distillation.shards import list_shards, read_shard
from keras_nli.training.distillation.student import DistillationSettings, Student
from keras_nli.transformer.deberta import assign_checkpoint_weights, build_deberta_network
from keras_nli.transformer.joining import JoinPair
from keras_nli.utils.atomic import atomic_write
from keras_nli.zoo import pretrained_weights

SETTINGS = json.loads(Path(__file__).with_name("settings.json").read_text())


@cache
def load_vocabulary(work_directory: Path, is_subword: bool) -> Vocabulary | SubwordVocabulary:
    if is_subword:
        return SubwordVocabulary((work_directory / "pruned/tokenizer.json").read_text(), 3, 512, False)
    return embedding_table.load_embedding_table(Vocabulary(()))[0]


def encode_shard(work_directory: Path, path: Path, is_subword: bool) -> Path:
    """Cache the shard's token ids, lengths and probabilities, once per tokenizer, and return the file's path."""
    output_path = work_directory / "encoded" / f"{path.stem}-{'subwords' if is_subword else 'words'}.npz"
    if not output_path.exists():
        shard, encode = read_shard(path, NLI_LABELS), cache(load_vocabulary(work_directory, is_subword).encode)
        sentences = list(map(encode, shard.pairs.to_numpy().ravel()))
        ids = np.array([token_id for sentence in sentences for token_id in sentence], np.uint16)
        with atomic_write(output_path) as temporary_path:
            np.savez(temporary_path, ids=ids, lengths=list(map(len, sentences)), targets=shard.probabilities)
    return output_path


def load_examples(paths: list[Path], settings: DistillationSettings, max_lengths: list[int]) -> SoftExamples:
    shards = [np.load(path) for path in paths]
    ids, lengths, targets = (np.concatenate([shard[key] for shard in shards]) for key in ("ids", "lengths", "targets"))
    starts = np.cumsum(lengths) - lengths
    premise, hypothesis = (TokenIds(ids, starts[side::2], lengths[side::2]) for side in (0, 1))
    rows = np.flatnonzero((premise.lengths <= max_lengths[0]) & (hypothesis.lengths <= max_lengths[1]))
    return SoftExamples(premise, hypothesis, settings.soften_probabilities(targets), rows)


def load_student_checkpoint(network: keras.Model, directory: Path) -> None:
    """Copy the checkpoint's weights into `network`, with the head's columns in the order of `NLI_LABELS`."""
    assign_checkpoint_weights(network, load_file(directory / "model.safetensors").__getitem__)
    label_ids, head = json.loads((directory / "config.json").read_text())["label2id"], network.get_layer("head")
    head.set_weights([weight[..., [label_ids[label] for label in NLI_LABELS]] for weight in head.get_weights()])


def build_network(work_directory: Path, name: str, dropout: float) -> keras.Model:
    if name != "deberta_xsmall":
        _, table = embedding_table.load_embedding_table(Vocabulary(()))
        return zoo.entry(name).network(table, dropout=dropout, exact_match=True)
    config = json.loads((work_directory / "pruned/config.json").read_text())
    network = build_deberta_network(config, JoinPair(1, [2], 2, 512, name="join"), len(NLI_LABELS), dropout, name)
    load_student_checkpoint(network, work_directory / "pruned")
    return network


def load_starting_weights(network: keras.Model, paths: list[Path]) -> None:
    """Assign each weight from the first file that has its name. The SNLI head replaces a missing general one."""
    files = list(map(pretrained_weights.read_arrays, paths))
    for name, weight in pretrained_weights.get_named_weights(network).items():
        keys = (name, name.replace("head/", "head_snli/"))
        if matches := [arrays[key] for arrays in files for key in keys if key in arrays]:
            weight.assign(matches[0])


def train_entry(work_directory: Path, recipe_name: str, name: str) -> None:
    options = SETTINGS[recipe_name]["defaults"] | SETTINGS[recipe_name]["entries"][name]
    recipe_keys = ("optimizer", "learning_rate", "clipnorm", "batch_size", "epochs")
    output_directory = work_directory / "students"
    recipe = zoo.Recipe(**{key: options[key] for key in recipe_keys})
    settings = DistillationSettings(**{key: options[key] for key in DistillationSettings.__dataclass_fields__})
    keras.mixed_precision.set_global_policy(options["dtype_policy"])
    keras.utils.set_random_seed(0)
    optimizer = keras.optimizers.get(recipe.get_optimizer_config())
    optimizer.adam_lr_ratio = options["adam_lr_ratio"]
    network, is_subword = build_network(work_directory, name, options["dropout"]), name == "deberta_xsmall"
    if "frozen_blocks" in options:
        network.get_layer("encoder").freeze_layers(options["frozen_blocks"])
    student = Student(network, recipe, settings, ["snli"], optimizer)
    max_lengths = options.get("max_lengths", SETTINGS["data"]["max_lengths"])
    examples, validation = (
        load_examples([encode_shard(work_directory, path, is_subword) for path in paths], settings, max_lengths)
        for paths in (
            list_shards(work_directory / options.get("shards", "shards")),
            [work_directory / "validation.parquet"],
        )
    )
    validation = replace(validation, rows=validation.rows[:: options["validation_stride"]])
    load_starting_weights(student.network, [work_directory / f"{path}.npz" for path in options["start_from"]])
    checkpoint_path = output_directory / f"{name}-checkpoint.npz"
    initial_values = [weight.numpy() for weight in student.network.trainable_weights]
    progress = student.distill_examples(examples, validation, checkpoint_path=checkpoint_path)
    if "update_fraction" in options:  # interpolating with the starting weights limits forgetting (Wortsman et al. 2022)
        for weight, initial in zip(student.network.trainable_weights, initial_values, strict=True):
            weight.assign(initial + options["update_fraction"] * (weight.numpy() - initial))
    weights = pretrained_weights.get_named_weights(student.network)
    pretrained_weights.save_weights(weights, output_directory / f"{name}.npz")
    history = {key: np.round(series, 4).tolist() for key, series in progress.history.items()}
    record = options | {"distinct_pairs": len(examples.rows), "history": history}
    (output_directory / f"{name}.json").write_text(json.dumps(record) + "\n")


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("keras_nli").setLevel(logging.INFO)
    train_entry(Path(sys.argv[1]), *sys.argv[2:])
