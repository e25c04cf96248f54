"""An RNN kernel with static shapes, for XLA. Each step is one batched matmul for both directions and all sentences."""

from collections.abc import Sequence

from keras import ops

from keras_nli.layers.base import Tensor, zero_padding
from keras_nli.layers.kernels.base import Kernel, RNNInputs


def _concatenate_time_major(batches: Sequence[Tensor], step_count: Tensor | int) -> Tensor:
    """Pad and concatenate `batches`, each (batch, length, width), into (step_count, sentence_count, width)."""
    padded_batches = [ops.pad(batch, [[0, 0], [0, step_count - ops.shape(batch)[1]], [0, 0]]) for batch in batches]
    return ops.transpose(ops.concatenate(padded_batches), (1, 0, 2))


def _reverse_if_backward(sequence: Tensor, direction: int) -> Tensor:
    return ops.flip(sequence, axis=0) if direction else sequence


class ScanKernel(Kernel):
    def run_rnn(self, inputs: RNNInputs) -> list[Tensor]:
        lengths = [ops.shape(batch)[1] for batch in inputs.batches]
        step_count = max(lengths) if all(isinstance(length, int) for length in lengths) else ops.max(ops.stack(lengths))
        tokens = _concatenate_time_major(inputs.batches, step_count)
        token_mask = _concatenate_time_major([mask[:, :, None] for mask in inputs.masks], step_count)
        kernels, biases, recurrent_kernels, recurrent_biases = zip(*inputs.get_direction_weights(), strict=True)
        directions = range(len(kernels))
        projections = ops.stack(
            [ops.matmul(_reverse_if_backward(tokens, index), kernels[index]) + biases[index] for index in directions],
            axis=1,
        )
        masks = ops.stack([_reverse_if_backward(token_mask, index) for index in directions], axis=1)
        recurrent_kernel = ops.stack(recurrent_kernels)
        recurrent_bias = 0 if recurrent_biases[0] is None else ops.stack(recurrent_biases)[:, None, :]

        def run_step(state: list[Tensor], step_inputs: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            input_projection, step_mask = step_inputs
            recurrent_projection = ops.matmul(state[0], recurrent_kernel) + recurrent_bias
            next_state, _ = inputs.cell.compute_step(input_projection, recurrent_projection, state)
            state = [ops.where(step_mask, new, old) for new, old in zip(next_state, state, strict=True)]
            return state, state

        initial_state = [ops.zeros_like(projections[0, :, :, : recurrent_kernel.shape[1]])] * inputs.cell.state_count
        if inputs.initial_states is not None:
            initial_state[0] = ops.concatenate(list(inputs.initial_states))[None]
        states = ops.scan(run_step, initial_state, [projections, masks])[1][0]
        states = ops.concatenate([_reverse_if_backward(states[:, index], index) for index in directions], axis=-1)
        states = ops.transpose(states, (1, 0, 2))
        outputs, start_row = [], 0
        for mask, length in zip(inputs.masks, lengths, strict=True):
            end_row = start_row + ops.shape(mask)[0]
            outputs.append(zero_padding(states[start_row:end_row, :length], mask))
            start_row = end_row
        return outputs


KERNEL = ScanKernel()
