"""The memory layouts of a batch's hidden states, and their conversion to and from attention heads."""

from collections.abc import Callable

import keras
from keras import ops
from keras.layers import Dense

from keras_nli.layers import kernels
from keras_nli.layers.base import Tensor


class PaddedLayout:
    """States of shape (batch, tokens, width). States at padding are arbitrary finite values.

    Args:
        mask: (batch, tokens), false at the padding on the right. Each sequence has at least one token.
    """

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask
        self.batch_size, self.length = ops.shape(mask)
        self.padding_penalty = (ops.cast(mask, "float32")[None, :, None, :] - 1) * 1e30  # added to attention scores

    def pack_states(self, padded_states: Tensor) -> Tensor:
        """Convert (batch, tokens, width) to this layout."""
        return padded_states

    def unpack_states(self, states: Tensor) -> Tensor:
        """Convert this layout to (batch, `length`, width)."""
        return states

    def split_heads(self, states: Tensor, head_count: int) -> Tensor:
        """Convert this layout to (heads, batch, `length`, head width)."""
        heads = ops.reshape(states, (self.batch_size, self.length, head_count, states.shape[-1] // head_count))
        return ops.transpose(heads, (2, 0, 1, 3))

    def merge_heads(self, heads: Tensor, width: int) -> Tensor:
        """Invert `split_heads`."""
        return ops.reshape(ops.transpose(heads, (1, 2, 0, 3)), (self.batch_size, self.length, width))

    def select_first_tokens(self, states: Tensor) -> Tensor:
        return states[:, 0]

    def select_last_tokens(self, states: Tensor) -> Tensor:
        is_token = ops.cast(self.mask, states.dtype)
        is_last = is_token - ops.pad(is_token[:, 1:], [[0, 0], [0, 1]])
        return ops.sum(states * is_last[:, :, None], axis=1)

    @staticmethod
    def select_odd_rows(scores: Tensor) -> Tensor:
        return scores[:, :, 1::2]

    def apply_feedforward(
        self, first: Dense, activation: Callable[[Tensor], Tensor], second: Dense, states: Tensor
    ) -> Tensor:
        """Return `second(activation(first(states)))` for an elementwise `activation`."""
        return second(activation(first(states)))


class PooledLayout(PaddedLayout):
    """States of shape (batch, width): one token of each sequence."""

    def __init__(self, batch_size: Tensor) -> None:
        self.batch_size, self.length = batch_size, 1

    def merge_heads(self, heads: Tensor, width: int) -> Tensor:
        return super().merge_heads(heads, width)[:, 0]


def create_layout(mask: Tensor) -> PaddedLayout:
    """Return the fastest layout for the current kernel."""
    return _get_layout_class()(mask)


def select_odd_rows(scores: Tensor) -> Tensor:
    """Return `scores[:, :, 1::2]`."""
    return _get_layout_class().select_odd_rows(scores)


def _get_layout_class() -> type[PaddedLayout]:
    if keras.backend.backend() == "tensorflow":
        from keras_nli.layers.kernels.packed import PackedSequenceKernel
        from keras_nli.transformer.packed_layout import PackedLayout

        if isinstance(kernels.get_kernel(), PackedSequenceKernel):
            return PackedLayout
    return PaddedLayout
