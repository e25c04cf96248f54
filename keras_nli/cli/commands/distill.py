from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from keras_nli.cli import loading, options, results
from keras_nli.utils.types import Config

Teacher = Annotated[
    str, Option(help="A zoo name, a model file, a run directory or a directory of Parquet shards.", show_default=False)
]
Unlabeled = Annotated[Path | None, Option("--unlabelled", help="Additional pairs, which the teacher labels.")]
MorePairs = Annotated[int | None, Option(min=0, help="The number of augmented pairs. By default 4 per training pair.")]
Schedule = Annotated[
    Literal["plateau", "linear"], Option(help="Early stopping, or all epochs with warm-up and linear decay.")
]


@options.add_read_options
def distill_model(
    model: options.Model,
    teacher: Teacher,
    data: options.Data,
    output_directory: options.OutputDirectory,
    unlabeled: Unlabeled = None,
    more_pairs: MorePairs = None,
    gold_weight: Annotated[float, Option(min=0, max=1, help="The weight of the gold label in a target.")] = 0.5,
    temperature: Annotated[float, Option(help="Divides the teacher's and the student's logits in training.")] = 1.0,
    schedule: Schedule = "plateau",
    weight_decay: Annotated[float | None, Option(min=0, help="The optimizer's decoupled weight decay.")] = None,
    epoch_size: Annotated[int | None, Option(min=1, help="The number of pairs in an epoch. By default all.")] = None,
    cache: Annotated[Path | None, Option(help="A cache directory for the teacher's predictions.")] = None,
    validation: options.Validation = None,
    test: options.Test = None,
    from_scratch: options.FromScratch = False,
    vectors: options.Vectors = None,
    epochs: options.Epochs = None,
    assignments: options.Settings = None,
    seed: options.Seed = 0,
    resume: options.Resume = False,
    group_by: options.GroupBy = None,
    report_text: options.ReportText = True,
    convention: options.Convention = None,
    imports: options.Imports = None,
    *,
    read_options: Config,
) -> None:
    """Train a student model on a teacher's probabilities for the training pairs and for augmented pairs."""
    settings = options.parse_settings(assignments, epochs=epochs)
    corpus = loading.load_training_corpus(data, validation, test, read_options | {"all_columns": bool(group_by)})
    loading.import_modules(imports)
    import keras_nli
    from keras_nli.training.distillation import shards

    assert corpus.train is not None
    unlabeled_options: Config = read_options | {"label": None}
    unlabeled_pairs = keras_nli.data.read(unlabeled, **unlabeled_options) if unlabeled else None
    teacher_source: Any = teacher
    if loading.is_model_path(teacher) and shards.list_shards(teacher) and not Path(teacher, "model.keras").exists():
        labels = shards.read_label_names(teacher)
    else:
        # --convention applies to each of the two models that is a zoo entry with packaged weights.
        teacher_convention = convention if loading.has_conventions(teacher) else None
        teacher_source = loading.load_predictor(teacher, convention=teacher_convention)
        labels = teacher_source.resolve_labels(corpus.train)
    if convention and not from_scratch and loading.has_conventions(model):
        settings["convention"] = convention
    student = loading.create_training_model(model, corpus.train, from_scratch, labels, vectors, settings, seed)
    with results.suggest_resume_on_interrupt():
        metrics = keras_nli.training.distill(
            student,
            teacher_source,
            corpus.train,
            output_directory,
            unlabelled=unlabeled_pairs,
            validation=corpus.validation,
            test=corpus.test,
            more_pairs=more_pairs,
            gold_weight=gold_weight,
            temperature=temperature,
            schedule=schedule,
            weight_decay=weight_decay,
            epoch_size=epoch_size,
            cache=cache,
            seed=seed,
            resume=resume,
            report_text=report_text,
            group_by=group_by or (),
        )
    if "teacher_accuracy" in metrics:
        print(f"Teacher's accuracy: {metrics['teacher_accuracy']:.1%}")
    elif metrics["validation_labels"] == "teacher":
        print("No held-out pair has a gold label, so accuracy means agreement with the teacher.")
    results.print_training_summary(metrics, output_directory, from_scratch)
