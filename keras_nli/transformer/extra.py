"""The optional dependencies for reading a Hugging Face checkpoint."""

import importlib.util

from keras_nli.utils.optional_imports import import_optional

_MODULE_NAMES = ("huggingface_hub", "safetensors", "sentencepiece", "tokenizers")


def is_installed() -> bool:
    return all(map(importlib.util.find_spec, _MODULE_NAMES))


def check_installed() -> None:
    for module_name in _MODULE_NAMES:
        import_optional(module_name, "transformer")
