"""Layers that map token ids to a padding mask and to embeddings."""

import hashlib
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_nli.layers.base import Shape, Tensor, VariableStore, register_serializable
from keras_nli.utils.errors import StorageError
from keras_nli.utils.packed_rows import PackedRows, pack_rows, unpack_rows
from keras_nli.utils.types import Config


@register_serializable
class PaddingMask(keras.layers.Layer):
    """Computes the mask that the other layers take: mask_i = (id_i ≠ 0).

    Call arguments:
        ids: Token ids, (batch, length). Id 0 is padding.

    Returns:
        A boolean mask, (batch, length).

    Example:
        >>> import numpy as np
        >>> from keras_nli.layers import PaddingMask
        >>> np.array(PaddingMask()(np.array([[4, 7, 0]]))).tolist()
        [[True, True, False]]
    """

    def call(self, ids: Tensor) -> Tensor:
        return ops.not_equal(ids, 0)


@register_serializable
class WordEmbedding(keras.layers.Layer):
    """An embedding table with optional trainable rows appended. Both are zero until the caller assigns them.

        x_i = vectors[id_i] if id_i < size, else added_vectors[id_i − size]

    Saving is lossless. Rows of `vectors` that are exactly int8 codes times a scale, like the packaged ones, are stored
    in that form.

    Args:
        size: The number of rows of `vectors`.
        width: The embedding dimension.
        added: The number of rows of `added_vectors`, which is always trainable.
        train_vectors: Whether `vectors` is trainable.

    Call arguments:
        ids: Token ids, (batch, length). The layer creates no mask; use `PaddingMask`.

    Returns:
        Embeddings, (batch, length, width).

    Example:
        >>> import numpy as np
        >>> from keras_nli.layers import WordEmbedding
        >>> tuple(WordEmbedding(10, 8, added=2)(np.array([[4, 11, 0]])).shape)
        (1, 3, 8)
    """

    def __init__(self, size: int, width: int, added: int = 0, train_vectors: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size, self.width, self.added, self.train_vectors = size, width, added, train_vectors
        self.save_hash_only = False  # the model sets this to store a hash instead of `vectors` in a checkpoint

    def build(self, input_shape: Shape) -> None:
        # With autocast, mixed precision would cast the whole table at every step.
        options = {"initializer": "zeros", "autocast": False}
        self.vectors = self.add_weight((self.size, self.width), name="vectors", trainable=self.train_vectors, **options)
        if self.added:
            self.added_vectors = self.add_weight((self.added, self.width), name="added_vectors", **options)

    def call(self, ids: Tensor) -> Tensor:
        if not self.added:
            return ops.cast(ops.take(self.vectors, ids, axis=0), self.compute_dtype)
        base_rows = ops.take(self.vectors, ops.minimum(ids, self.size - 1), axis=0)
        added_rows = ops.take(self.added_vectors, ops.maximum(ids - self.size, 0), axis=0)
        return ops.cast(ops.where((ids < self.size)[..., None], base_rows, added_rows), self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape, self.width)

    def compute_table_hash(self) -> bytes:
        return hashlib.sha256(np.ascontiguousarray(self.vectors.numpy()).data).digest()

    def save_own_variables(self, store: VariableStore) -> None:
        if self.save_hash_only:
            arrays = {"table_hash": np.frombuffer(self.compute_table_hash(), np.uint8)}
        elif packed_table := pack_rows(self.vectors.numpy()):
            arrays = packed_table._asdict()
        else:
            super().save_own_variables(store)
            return
        for name, array in arrays.items():
            store[name] = array
        if self.added:
            store["added_vectors"] = self.added_vectors

    def load_own_variables(self, store: VariableStore) -> None:
        stored_keys = set(store.keys())
        if stored_keys.isdisjoint(("table_hash", *PackedRows._fields)):
            super().load_own_variables(store)
            return
        is_hash = "table_hash" in stored_keys
        is_other_table = is_hash and np.asarray(store["table_hash"]).tobytes() != self.compute_table_hash()
        if is_other_table or ("added_vectors" in stored_keys) != bool(self.added):
            raise StorageError(
                f"The weights of layer {self.name!r} were saved with other word vectors. Create the model with the "
                "same `vectors`, and adapt it to the same pairs."
            )
        if not is_hash:
            self.vectors.assign(unpack_rows(PackedRows(*(np.asarray(store[name]) for name in PackedRows._fields))))
        if self.added:
            self.added_vectors.assign(store["added_vectors"])

    def get_config(self) -> Config:
        sizes = {"size": self.size, "width": self.width, "added": self.added}
        return super().get_config() | sizes | {"train_vectors": self.train_vectors}
