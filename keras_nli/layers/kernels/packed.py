"""The kernel for TensorFlow on a CPU. It computes only on unmasked tokens.

The sentences of all batches are sorted by descending length and packed in time-major order: all first tokens, then all
second tokens, and so on. Each time step is then one contiguous slice with a row for each unfinished sentence.
"""

from collections.abc import Callable, Sequence

import tensorflow as tf

from keras_nli.layers.base import Tensor
from keras_nli.layers.kernels.base import Kernel, RNNInputs
from keras_nli.layers.kernels.packed_loop import PackedLoop, gather_rows


def _remove_padding(batch: Tensor, mask: Tensor) -> Tensor:
    """Return the unmasked tokens of `batch`, (batch, length, width), as (token_count, width)."""
    return gather_rows(tf.reshape(batch, (-1, batch.shape[-1])), tf.where(tf.reshape(mask, (-1,)))[:, 0])


def _prepend_zero_row(*tables: Tensor) -> Tensor:
    """Concatenate a row of zeros and `tables`, so that index 0 can represent padding."""
    return tf.concat([tf.zeros((1, tables[0].shape[-1]), tables[0].dtype), *tables], axis=0)


def _find_unique_rows(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return the first indices and the inverse indices of the unique `rows`, like `np.unique`, but unsorted."""
    unique_rows, inverse = tf.raw_ops.UniqueV2(x=rows, axis=[0])
    return tf.math.unsorted_segment_min(tf.range(tf.size(inverse)), inverse, tf.shape(unique_rows)[0]), inverse


def _stack_token_ids(token_ids: Sequence[Tensor], masks: Sequence[Tensor]) -> Tensor:
    """Return the ids of all batches as one matrix, incremented by 1 so that 0 occurs only at padding."""
    max_length = tf.reduce_max([tf.shape(mask)[1] for mask in masks])
    masked_ids = [(tf.cast(ids, tf.int32) + 1) * mask for ids, mask in zip(token_ids, masks, strict=True)]
    return tf.concat([tf.pad(ids, [[0, 0], [0, max_length - tf.shape(ids)[1]]]) for ids in masked_ids], axis=0)


class PackedSequenceKernel(Kernel):
    def map_unpadded(self, function: Callable[..., Tensor], inputs: Sequence[Tensor], mask: Tensor) -> Tensor:
        # The extra axis adds reshapes that prevent the fusion of a matmul with its bias; see `packed_loop.apply_dense`.
        outputs = tf.squeeze(function(*(tf.expand_dims(_remove_padding(batch, mask), 1) for batch in inputs)), 1)
        mask = tf.cast(mask, tf.int32)
        row_indices = tf.reshape(tf.cumsum(tf.reshape(mask, (-1,))), tf.shape(mask)) * mask
        return gather_rows(_prepend_zero_row(outputs), row_indices)

    def run_rnn(self, inputs: RNNInputs) -> list[Tensor]:
        masks = [tf.cast(mask, tf.int32) for mask in inputs.masks]
        lengths_by_batch = [tf.reduce_sum(mask, axis=1) for mask in masks]
        lengths = tf.concat(lengths_by_batch, axis=0)
        sentence_offsets = tf.cumsum(lengths, exclusive=True)
        tokens = tf.concat([_remove_padding(*pair) for pair in zip(inputs.batches, inputs.masks, strict=True)], axis=0)
        initial_state = None if inputs.initial_states is None else tf.concat(inputs.initial_states, axis=0)

        # Deduplicate: project each unique token once, and encode each unique sentence once.
        token_inverse, sentence_inverse = None, tf.range(tf.size(lengths))
        if inputs.token_ids is not None and initial_state is None and not inputs.training:
            id_matrix = _stack_token_ids(inputs.token_ids, masks)
            first_indices, token_inverse = _find_unique_rows(tf.gather_nd(id_matrix, tf.where(id_matrix > 0)))
            tokens = gather_rows(tokens, first_indices)
            first_indices, sentence_inverse = _find_unique_rows(id_matrix)
            lengths, sentence_offsets = tf.gather(lengths, first_indices), tf.gather(sentence_offsets, first_indices)

        # Pack: compute the token index of each packed row, for the forward and the backward direction.
        lengths, sort_order = tf.math.top_k(lengths, tf.size(lengths))
        is_active = tf.range(tf.maximum(tf.reduce_max(lengths), 1))[:, None] < lengths
        step_sizes = tf.reduce_sum(tf.cast(is_active, tf.int32), axis=1)
        step_offsets = tf.cumsum(step_sizes, exclusive=True)
        row_steps, row_ranks = tf.unstack(tf.cast(tf.where(is_active), tf.int32), num=2, axis=1)
        row_offsets = tf.gather(tf.gather(sentence_offsets, sort_order), row_ranks)
        token_indices = [row_offsets + row_steps, row_offsets + tf.gather(lengths, row_ranks) - 1 - row_steps]

        loop = PackedLoop(inputs.cell, step_sizes, step_offsets)
        initial_state = None if initial_state is None else gather_rows(initial_state, sort_order[: step_sizes[0]])
        states = []
        for indices, weights in zip(token_indices, inputs.get_direction_weights(), strict=False):
            indices = indices if token_inverse is None else tf.gather(token_inverse, indices)
            states.append(loop.compute_outputs(tokens, indices, weights, initial_state, inputs.training))

        # Unpack: gather each token's state in each direction into the padded shape of its batch.
        state_table = _prepend_zero_row(*states)
        sentence_ranks = tf.gather(tf.math.invert_permutation(sort_order), sentence_inverse)
        ranks_by_batch = tf.split(sentence_ranks, [tf.size(batch_lengths) for batch_lengths in lengths_by_batch])
        outputs = []
        for mask, batch_lengths, ranks in zip(masks, lengths_by_batch, ranks_by_batch, strict=True):
            ordinals = tf.cumsum(mask, axis=1)
            steps_by_direction = [(ordinals - 1) * mask, (batch_lengths[:, None] - ordinals) * mask][: len(states)]
            row_indices = [
                (1 + direction * tf.size(row_steps) + tf.gather(step_offsets, steps) + ranks[:, None]) * mask
                for direction, steps in enumerate(steps_by_direction)
            ]
            output_shape = (tf.shape(mask)[0], tf.shape(mask)[1], len(states) * state_table.shape[-1])
            outputs.append(tf.reshape(gather_rows(state_table, tf.stack(row_indices, axis=-1)), output_shape))
        return outputs


KERNEL = PackedSequenceKernel()
