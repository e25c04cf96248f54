import json
from pathlib import Path
from typing import Annotated

from typer import Option

from keras_nli.cli import devices, loading, options, results

Corpus = Annotated[list[Path], Option(help="A text file or a directory of .txt files. Repeatable.", show_default=False)]
Vectors = Annotated[Path | None, Option(help="GloVe, word2vec or fastText vectors, instead of the packaged ones.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="A setting: units, kind, words, word_width, documents, batch_size, ..."),
]


def pretrain_encoder(
    corpus: Corpus,
    output_directory: options.OutputDirectory,
    vectors: Vectors = None,
    epochs: Annotated[int | None, Option(min=1, help="The number of epochs.")] = None,
    assignments: Settings = None,
    encoding: Annotated[str | None, Option(help="The files' encoding, such as cp1251.")] = None,
    seed: options.Seed = 0,
    resume: options.Resume = False,
) -> None:
    """Pre-train a skip-thought model on plain text, for the encoder setting of the skipthought entries."""
    settings = options.parse_settings(assignments, epochs=epochs)
    loading.import_modules()
    from keras_nli.skipthoughts.pretraining import FILE_NAME, pretrain

    options.reject_reserved_settings(settings, pretrain)
    devices.report_device()
    with results.suggest_resume_on_interrupt():
        pretrain(corpus, output_directory, vectors=vectors, encoding=encoding, seed=seed, resume=resume, **settings)
    metrics = json.loads((output_directory.expanduser() / "metrics.json").read_bytes())
    print(f"Held-out perplexity: {metrics['perplexity']:.1f}")
    print(f"Conditioned on another sentence's vector: {metrics['perplexity_given_another']:.1f}")
    print(f"Model: {output_directory / FILE_NAME}")
