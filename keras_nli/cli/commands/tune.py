from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import rich
from typer import Argument, Option

from keras_nli.cli import devices, options, results
from keras_nli.cli.search_config import SearchConfig
from keras_nli.utils.types import Config

ClusterOption = partial(Option, rich_help_panel="Several workers")

Names = Annotated[list[str], Argument(metavar="NAME...", help="A zoo name, or several to search the architecture.")]
Trials = Annotated[int | None, Option(min=1, help="The maximum number of trials. By default 20, without --minutes.")]
Minutes = Annotated[float | None, Option(min=0, help="The time budget. The trial of the defaults always completes.")]
Algorithm = Annotated[Literal["bayesian", "random", "hyperband"], Option(help="The search algorithm.")]
Vectors = Annotated[list[Path] | None, Option(help="Word vectors, with --from-scratch. Repeat to search over files.")]
SearchAssignments = Annotated[
    list[str] | None, Option("--search", metavar="KEY=A,B|LOW..HIGH", help="The values to search for a hyperparameter.")
]
Workers = Annotated[int | None, ClusterOption(min=1, help="The worker count. By default one per GPU, with several.")]
Listen = Annotated[str | None, ClusterOption(metavar="HOST:PORT", help="Accept remote workers at this address.")]
Join = Annotated[str | None, ClusterOption(metavar="HOST:PORT", help="Join this chief. --out must be shared with it.")]


@options.add_read_options
def tune_hyperparameters(
    names: Names,
    data: options.Data,
    output_directory: options.OutputDirectory,
    trials: Trials = None,
    minutes: Minutes = None,
    algorithm: Algorithm = "bayesian",
    validation: options.Validation = None,
    test: options.Test = None,
    from_scratch: options.FromScratch = False,
    vectors: Vectors = None,
    epochs: options.Epochs = None,
    labels: options.Labels = None,
    assignments: options.Settings = None,
    search_assignments: SearchAssignments = None,
    seed: options.Seed = 0,
    resume: options.Resume = False,
    mixed_precision: options.MixedPrecision = False,
    group_by: options.GroupBy = None,
    report_text: options.ReportText = True,
    convention: options.Convention = None,
    imports: options.Imports = None,
    workers: Workers = None,
    listen: Listen = None,
    join: Join = None,
    *,
    read_options: Config,
) -> None:
    """Search for hyperparameters, starting with the defaults, and save the best model. --set fixes a value."""
    config = SearchConfig(
        names=names,
        data=data,
        output_directory=str(output_directory),
        validation=str(validation) if validation else None,
        test=str(test) if test else None,
        read_options=read_options,
        labels=labels,
        imports=imports or [],
        from_scratch=from_scratch,
        vectors=list(map(str, vectors)) if vectors else None,
        fixed_settings=options.parse_settings(assignments, epochs=epochs, convention=convention),
        search_assignments=search_assignments,
        algorithm=algorithm,
        seed=seed,
        mixed_precision=mixed_precision,
        group_by=group_by or [],
    )
    search = config.create_search()
    from keras_nli.tuning import cluster, summary, tuner, worker_pool

    for address in filter(None, (listen, join)):
        cluster.parse_address(address)
    devices.report_device()
    if workers is None:
        gpu_count = worker_pool.count_gpus()
        workers = gpu_count if gpu_count > 1 else int(bool(listen and not join))
    worker_spec = worker_pool.WorkerSpec(workers, "keras_nli.cli.worker", asdict(config)) if workers else None

    if join and worker_spec:
        search.check_joinable()
        with worker_pool.WorkerPool(worker_spec, join, search.output_directory / tuner.PROJECT_NAME) as pool:
            pool.wait_for_workers()
    elif join:
        search.join(join)
    else:
        with results.suggest_resume_on_interrupt():
            metrics = search.run(
                trials,
                minutes,
                resume=resume,
                report_text=report_text,
                train_options=config.format_train_options(),
                workers=worker_spec,
                listen=listen,
            )
        rich.print(summary.render_leaderboard(search.trials, metrics["objective"]))
        results.print_search_summary(metrics, output_directory)
