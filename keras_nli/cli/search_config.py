"""The options that define a search. The chief passes them to its workers as JSON."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

from keras_nli.cli import loading, options
from keras_nli.utils.types import Config

if TYPE_CHECKING:
    from keras_nli.tuning import Search


@dataclass(frozen=True, kw_only=True)
class SearchConfig:
    names: list[str]
    data: str
    output_directory: str
    validation: str | None
    test: str | None
    read_options: Config
    labels: str | None
    imports: list[str]
    from_scratch: bool
    vectors: list[str] | None
    fixed_settings: Config
    search_assignments: list[str] | None
    algorithm: str
    seed: int
    mixed_precision: bool
    group_by: list[str]

    def create_search(self) -> "Search":
        read_options = self.read_options | {"all_columns": bool(self.group_by)}
        corpus = loading.load_training_corpus(self.data, self.validation, self.test, read_options)
        assert corpus.train is not None
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # otherwise a chief allocates all GPU memory
        loading.import_modules(self.imports)
        from keras_nli.data import NLI_LABELS
        from keras_nli.tuning import Search, ZooHyperModel

        options.reject_reserved_settings(self.fixed_settings, Search, ZooHyperModel)
        return Search(
            self.names,
            corpus.train,
            self.output_directory,
            validation=corpus.validation,
            test=corpus.test,  # also for a worker, which must drop the same leaked training pairs as the chief
            algorithm=self.algorithm,
            seed=self.seed,
            mixed_precision=self.mixed_precision,
            group_by=self.group_by,
            labels=loading.resolve_labels(corpus.train, self.labels, None if self.from_scratch else NLI_LABELS),
            pretrained=not self.from_scratch,
            vectors=self.vectors,
            space=options.parse_search_space(self.search_assignments),
            **self.fixed_settings,
        )

    def format_train_options(self) -> list[str]:
        """Return the data options of the `keras-nli train` command that reproduces a trial."""
        values = {"--data": self.data, "--validation": self.validation, "--test": self.test, "--labels": self.labels}
        option_values = [*values.items(), *(("--import", module) for module in self.imports)]
        arguments = [argument for option, value in option_values if value for argument in (option, value)]
        return arguments + options.format_read_options(self.read_options)
