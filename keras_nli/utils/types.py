"""Type aliases that several packages share."""

import os
from typing import Any, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]
# A JSON-serializable mapping: a Keras config, a run's metadata, or hyperparameters.
Config: TypeAlias = dict[str, Any]
