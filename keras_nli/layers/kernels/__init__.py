"""Implementations of the masked computations for each backend and device. All kernels use the same weights.

| Kernel | Used for | Method |
|---|---|---|
| `packed` | TensorFlow, CPU | Packed sequences without padding. Incompatible with XLA, which requires static shapes |
| `single_pair` | TensorFlow, CPU, `classify` | Each RNN is a loop compiled by XLA |
| `keras_rnn` | TensorFlow, GPU | Keras's recurrent layers, which call cuDNN |
| `scanned` | Other backends | One `ops.scan` for both directions and both sentences |
| `onnx_ops` | ONNX export | Placeholders for ONNX's LSTM, GRU, RNN and LayerNormalization operators |
"""

import importlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import keras

from keras_nli.layers.base import Tensor
from keras_nli.layers.kernels.base import Kernel
from keras_nli.utils.tensorflow_logs import initialize_xla

_kernel_override: ContextVar[Kernel | str | None] = ContextVar("kernel_override", default=None)


@contextmanager
def use_kernel(kernel: Kernel | str) -> Iterator[None]:
    """Run or trace layers with `kernel`, an instance or a module name, regardless of the device."""
    token = _kernel_override.set(kernel)
    try:
        yield
    finally:
        _kernel_override.reset(token)


def get_kernel(single_pair: bool = False) -> Kernel:
    """Return the kernel set by `use_kernel`, or else the fastest one. `single_pair=True` optimizes for batch size 1."""
    kernel = _kernel_override.get() or _select_kernel_name(single_pair)
    return importlib.import_module(f"{__name__}.{kernel}").KERNEL if isinstance(kernel, str) else kernel


def apply_to_tokens(function: Callable[..., Tensor], inputs: Sequence[Tensor], mask: Tensor | None) -> Tensor:
    """Return `function(*inputs)` for a token-wise `function`, with zeros at padding if there is a `mask`."""
    if mask is None:
        return function(*inputs)
    return get_kernel().map_unpadded(function, inputs, keras.ops.cast(mask, "bool"))


def _select_kernel_name(single_pair: bool) -> str:
    if keras.backend.backend() != "tensorflow":
        return "scanned"
    import tensorflow as tf

    if tf.config.list_logical_devices("GPU"):
        return "keras_rnn"
    if single_pair:
        initialize_xla()
        return "single_pair"
    return "packed"
