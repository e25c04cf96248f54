from dataclasses import replace
from typing import Annotated

from typer import Option

from keras_nli.cli import loading, options, results
from keras_nli.utils.types import Config

MultiWorker = Annotated[
    bool,
    Option("--multi-worker", help="Join the cluster in TF_CONFIG. Opens an unauthenticated port on all interfaces."),
]


@options.add_read_options
def train_model(
    model: options.Model,
    data: options.Data,
    output_directory: options.OutputDirectory,
    validation: options.Validation = None,
    test: options.Test = None,
    from_scratch: options.FromScratch = False,
    vectors: options.Vectors = None,
    epochs: options.Epochs = None,
    labels: options.Labels = None,
    assignments: options.Settings = None,
    seed: options.Seed = 0,
    resume: options.Resume = False,
    mixed_precision: options.MixedPrecision = False,
    group_by: options.GroupBy = None,
    report_text: options.ReportText = True,
    multi_worker: MultiWorker = False,
    convention: options.Convention = None,
    imports: options.Imports = None,
    *,
    read_options: Config,
) -> None:
    """Fine-tune a model or train it from scratch, and write the best epoch's model, a SavedModel and a report."""
    settings = options.parse_settings(assignments, epochs=epochs, convention=convention)
    corpus = loading.load_training_corpus(data, validation, test, read_options | {"all_columns": bool(group_by)})
    if not multi_worker:  # a cluster must be joined before TensorFlow initializes its devices
        loading.import_modules()
    from keras_nli import training
    from keras_nli.training import migration

    strategy = training.default_strategy(multi_worker)
    loading.import_modules(imports)
    assert corpus.train is not None
    # `train` would apply these too, but only after the current default checkpoint has been downloaded.
    settings = migration.get_replaced_defaults(model, output_directory) | settings
    initial_model = loading.create_training_model(model, corpus.train, from_scratch, labels, vectors, settings, seed)
    # `train` must receive the only reference to the training text, so that it can free it after tokenization.
    pairs_holder, corpus = [corpus.train], replace(corpus, train=None)
    with results.suggest_resume_on_interrupt():
        metrics = training.train(
            initial_model,
            pairs_holder.pop(),
            output_directory,
            validation=corpus.validation,
            test=corpus.test,
            seed=seed,
            resume=resume,
            report_text=report_text,
            group_by=group_by or (),
            mixed_precision=mixed_precision,
        )
    if training.is_chief(strategy):
        results.print_training_summary(metrics, output_directory, from_scratch)
