"""The descriptions that `keras-nli list` prints. Reading them from the registry requires importing TensorFlow.

`catalog.json` therefore stores those of the built-in entries. To regenerate it: python -m keras_nli.cli.catalog
"""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

if TYPE_CHECKING:
    from keras_nli.zoo import Entry

CATALOG_PATH = Path(__file__).with_suffix(".json")


class EntryDescription(TypedDict):
    summary: str
    trained: bool
    defaults: dict[str, list[str]]  # for each hyperparameter: from scratch and, if `trained`, for fine-tuning


def load_catalog() -> dict[str, EntryDescription]:
    """Return each entry's description by name. No custom entry exists unless `keras_nli.zoo` has been imported."""
    return build_catalog() if "keras_nli.zoo" in sys.modules else json.loads(CATALOG_PATH.read_bytes())


def build_catalog() -> dict[str, EntryDescription]:
    from keras_nli import zoo

    return {name: _describe_entry(zoo.entry(name)) for name in zoo.names()}


def _describe_entry(entry: "Entry") -> EntryDescription:
    columns = [entry.resolve_settings(False, {})]
    if entry.trained:
        columns.append(entry.resolve_settings(True, {}) | dict.fromkeys(entry.fixed_hyperparameters, "(fixed)"))
    defaults = {name: [str(column[name]) for column in columns] for name in columns[0]}
    return {"summary": entry.summary, "trained": entry.trained, "defaults": defaults}


if __name__ == "__main__":
    entry_lines = (f"{json.dumps(name)}: {json.dumps(description)}" for name, description in build_catalog().items())
    CATALOG_PATH.write_text("{\n" + ",\n".join(entry_lines) + "\n}\n", encoding="utf-8")
