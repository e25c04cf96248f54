import json
import re
from functools import partial
from typing import TYPE_CHECKING, Annotated

import rich
from typer import Argument, Option

from keras_nli.cli import devices, loading, options
from keras_nli.utils.errors import ConfigurationError, DataError
from keras_nli.utils.types import Config

if TYPE_CHECKING:
    from keras_nli.data import Corpus

Models = Annotated[
    list[str],
    Argument(
        metavar="MODEL...",
        help="Zoo names, .keras or .onnx files, or run directories. With --train, also NAME:KEY=VALUE,KEY=VALUE.",
        show_default=False,
    ),
]


@options.add_read_options
def compare_models(
    models: Models,
    data: options.Data,
    split: options.Split = None,
    train: Annotated[bool, Option("--train", help="First train each model on the training split.")] = False,
    from_scratch: options.FromScratch = False,
    seeds: Annotated[int | None, Option(min=1, help="The number of runs per model, with seeds 0, 1, ...")] = None,
    validation: options.Validation = None,
    test: options.Test = None,
    vectors: options.Vectors = None,
    epochs: options.Epochs = None,
    labels: options.Labels = None,
    assignments: options.Settings = None,
    as_json: options.Json = False,
    convention: options.Convention = None,
    imports: options.Imports = None,
    *,
    read_options: Config,
) -> None:
    """Compare the accuracy, throughput and size of models, with a significance test against the best."""
    for model in models:
        if models.count(model) > 1:
            raise ConfigurationError(f"Each MODEL must be unique. Received {model} more than once.")
    variants = {model: _parse_variant(model) for model in models}
    if train:
        settings = options.parse_settings(assignments, epochs=epochs, convention=convention)
        corpus = loading.load_training_corpus(data, validation, test, read_options)
        title, splits = _select_splits(corpus, split, has_validation_file=bool(validation), has_test_file=bool(test))
        loading.import_modules(imports)
        from keras_nli.training.comparison import train_and_compare

        assert corpus.train is not None
        common_arguments = corpus.train, from_scratch, labels, vectors
        create_model = partial(loading.create_training_model, report_device=False)
        factories = {
            model: partial(create_model, name, *common_arguments, settings | overrides)
            for model, (name, overrides) in variants.items()
        }
        devices.report_device()
        comparison = train_and_compare(factories, corpus.train, **splits, seeds=range(seeds or 1))
    else:
        training_options: Config = {"--from-scratch": from_scratch, "--seeds": seeds, "--validation": validation}
        training_options |= {"--test": test, "--vectors": vectors, "--epochs": epochs, "--labels": labels}
        variant_overrides = {model: overrides for model, (_, overrides) in variants.items()}
        for name, value in {**training_options, "--set": assignments, **variant_overrides}.items():
            if value:
                raise ConfigurationError(f"{name} requires --train.")
        title, pairs = loading.load_evaluation_pairs(data, split, read_options)
        loading.import_modules(imports)
        from keras_nli.training.comparison import compare

        predictors = {model: loading.load_predictor(model, convention=convention) for model in models}
        if not all(model.endswith(".onnx") for model in models):  # an ONNX file always runs on the CPU
            devices.report_device()
        comparison = compare(predictors, pairs)
    if as_json:
        print(json.dumps({"data": title} | comparison.to_dict(), indent=2))
    else:
        print(f"On {title}")
        rich.print(comparison)


def _parse_variant(model: str) -> tuple[str, Config]:
    """Parse NAME:KEY=VALUE,KEY=VALUE into the name and the settings."""
    match = re.fullmatch(r"(.+):(\w+=[^/\\]*)", model)
    return (match[1], options.parse_settings(match[2].split(","))) if match else (model, {})


def _select_splits(
    corpus: "Corpus", split: str | None, has_validation_file: bool, has_test_file: bool
) -> tuple[str, Config]:
    """Return a title, and the validation and test pairs. The test pairs are never used for early stopping."""
    from keras_nli.data import labels_of

    if split == "train":
        raise ConfigurationError("--part train cannot be combined with --train, which trains on that split.")
    for name in [split] if split else ["test"] if has_validation_file else ["test", "validation"]:
        pairs = getattr(corpus, name)
        if pairs is not None and labels_of(pairs):
            validation = corpus.validation if name == "test" else None
            return f"{corpus.name} ({name})", {"validation": validation, "test": pairs}
        if split or has_test_file:
            raise DataError(f"{corpus.name} has no {name} pairs with gold labels.")
    return f"a held-out 20% of {corpus.name}", {"validation": corpus.validation}
