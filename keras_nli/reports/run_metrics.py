"""The report arguments that a run's `metrics.json` provides. Files of earlier versions lack some of the keys."""

import json
import warnings
from pathlib import Path

from keras_nli.utils.errors import DataWarning
from keras_nli.utils.types import Config, PathLike


def get_report_options(metrics: Config) -> Config:
    """Return the arguments of `write_report` that do not depend on the scored pairs."""
    settings = metrics.get("settings") or metrics["recipe"] | {"seed": metrics.get("seed")}
    return {
        "history": metrics.get("history"),
        "best_epoch": metrics.get("best_epoch"),
        "settings": {"model": metrics["model"], **settings},
    }


def read_report_options(model_path: PathLike) -> Config:
    """Return `get_report_options` for a completed run directory, and no options for any other path."""
    path = Path(model_path).expanduser() / "metrics.json"
    if not path.is_file():
        return {}
    try:
        return get_report_options(json.loads(path.read_bytes()))
    except (OSError, ValueError, AttributeError, KeyError, TypeError):
        message = f"{path} is unreadable or damaged, so the report omits the run's settings and learning curves."
        warnings.warn(message, DataWarning, stacklevel=2)
        return {}
