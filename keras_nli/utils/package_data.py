"""The location of the weights files in the package."""

from pathlib import Path

WEIGHTS_DIRECTORY = Path(__file__).parents[1] / "zoo" / "weights"


def get_weights_path(name: str) -> Path:
    return WEIGHTS_DIRECTORY / f"{name}.npz"
