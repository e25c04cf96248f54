"""Training jobs: early stopping, checkpoints, and the output files of a run.

The names are imported on first use, so that `distillation.student` can be imported without TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from keras_nli.training.distillation.run import distill
    from keras_nli.training.distribution import default_strategy, is_chief
    from keras_nli.training.loop import fit_best
    from keras_nli.training.run import train

__all__ = ["default_strategy", "distill", "fit_best", "is_chief", "train"]

_MODULES = {
    "default_strategy": "distribution",
    "distill": "distillation.run",
    "fit_best": "loop",
    "is_chief": "distribution",
    "train": "run",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
