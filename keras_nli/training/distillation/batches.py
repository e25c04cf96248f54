"""Token ids and soft targets in NumPy, in batches of similar lengths."""

from dataclasses import dataclass
from typing import NamedTuple

import keras
import numpy as np

from keras_nli.text.vocabulary import START_ID

# Up to this many tokens in a pair, a batch has `batch_size` pairs. Longer pairs get proportionally smaller batches.
FULL_BATCH_LENGTH = 64
# Above this length, attention dominates the memory, so the batch size is inversely proportional to the squared length.
QUADRATIC_LENGTH = 256
# A bucket contains premises up to its length, and hypotheses up to that length divided by this ratio.
PREMISE_TO_HYPOTHESIS_RATIO = 1.5


class TokenIds(NamedTuple):
    """Sentence n is `ids[starts[n] : starts[n] + lengths[n]]`."""

    ids: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray

    def pad_rows(self, rows: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        """Return the sentences at `rows` in an array of `shape`. Padding rows contain only the start token."""
        offsets, padded = np.arange(shape[1]), np.zeros(shape, np.int32)
        mask = offsets < self.lengths[rows, None]
        padded[: len(rows)] = self.ids.take(self.starts[rows, None] + offsets, mode="clip") * mask
        padded[len(rows) :, 0] = START_ID
        return padded


@dataclass(frozen=True)
class SoftExamples:
    """The selected `rows` of tokenized pairs. `targets` is (pairs, heads, classes), and zero where a head has none."""

    premise: TokenIds
    hypothesis: TokenIds
    targets: np.ndarray
    rows: np.ndarray
    accepts_class_weights = False  # weights would bias the student away from its teacher

    def get_targets(self) -> np.ndarray:
        """Return the first head's targets for `rows`."""
        return self.targets[self.rows, 0]


class _Bucket(NamedTuple):
    rows: np.ndarray
    batch_size: int


class BucketedBatches:
    """An infinite sequence of batches, in which each pass covers every row once and depends on `seed` alone.

    Bucket lengths start at `min_length` and grow by `growth_factor`. With `static_shapes`, all batches of a bucket
    have one shape, so XLA compiles once for each bucket; the padding rows of the last batch have zero targets.
    """

    def __init__(
        self,
        examples: SoftExamples,
        batch_size: int,
        seed: int,
        static_shapes: bool,
        min_length: int = 16,
        growth_factor: float = 1.5,
    ) -> None:
        self._examples, self._seed, self._static_shapes = examples, seed, static_shapes
        premise_lengths, hypothesis_lengths = examples.premise.lengths, examples.hypothesis.lengths
        lengths = np.maximum(premise_lengths, hypothesis_lengths * PREMISE_TO_HYPOTHESIS_RATIO)[examples.rows]
        bucket_indices = np.ceil(np.log(np.maximum(lengths / min_length, 1)) / np.log(growth_factor) - 1e-9)
        self._buckets, self._bucket_lengths = [], []
        for index in np.unique(bucket_indices):
            rows = examples.rows[bucket_indices == index]
            self._bucket_lengths.append(self._get_max_lengths(rows))
            length = sum(self._bucket_lengths[-1])
            fraction = min(1, FULL_BATCH_LENGTH / length) * min(1, QUADRATIC_LENGTH / length)
            self._buckets.append(_Bucket(rows, max(1, int(batch_size * fraction))))
        self.batches_per_pass = sum(-(-len(rows) // size) for rows, size in self._buckets)
        self._pass_index = -1
        self._pass_batches: list[tuple[int, np.ndarray]] = []

    def _get_max_lengths(self, rows: np.ndarray) -> tuple[int, ...]:
        return tuple(int(side.lengths[rows].max()) for side in (self._examples.premise, self._examples.hypothesis))

    def _shuffle_batches(self, pass_index: int) -> list[tuple[int, np.ndarray]]:
        generator, batches = np.random.default_rng([self._seed, pass_index]), []
        for index, (rows, size) in enumerate(self._buckets):
            batches += [(index, batch) for batch in np.split(generator.permutation(rows), range(size, len(rows), size))]
        return [batches[index] for index in generator.permutation(len(batches))]

    def get_batch(self, step: int) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
        """Return ((premise ids, hypothesis ids), targets) for the batch at index `step`, counted over all passes."""
        pass_index, batch_index = divmod(step, self.batches_per_pass)
        if pass_index != self._pass_index:
            self._pass_index, self._pass_batches = pass_index, self._shuffle_batches(pass_index)
        bucket_index, rows = self._pass_batches[batch_index]
        if self._static_shapes:
            row_count, lengths = self._buckets[bucket_index].batch_size, self._bucket_lengths[bucket_index]
        else:
            row_count, lengths = len(rows), self._get_max_lengths(rows)
        sides = (self._examples.premise, self._examples.hypothesis)
        ids = tuple(side.pad_rows(rows, (row_count, length)) for side, length in zip(sides, lengths, strict=True))
        return ids, np.pad(self._examples.targets[rows], [(0, row_count - len(rows)), (0, 0), (0, 0)])

    def create_dataset(self, steps: range) -> object:
        """Return the batches of `steps`, in the form that `fit` accepts on the current backend."""
        if keras.backend.backend() != "tensorflow":
            return _BatchRange(self, steps)
        import tensorflow as tf

        def read_batch(step: tf.Tensor) -> tuple[tuple[tf.Tensor, ...], tf.Tensor]:
            def get_arrays(index: np.ndarray) -> list[np.ndarray]:
                ids, targets = self.get_batch(int(index))
                return [*ids, targets.astype(np.float32)]

            *ids, targets = tf.numpy_function(get_arrays, [step], [tf.int32, tf.int32, tf.float32])
            targets.set_shape((None, *self._examples.targets.shape[1:]))
            return tuple(tf.ensure_shape(side, (None, None)) for side in ids), targets

        # `from_generator` sets malloc's trim threshold to 128 kB, after which a third of training time is page faults.
        dataset = tf.data.Dataset.range(steps.start, steps.stop).map(read_batch)
        options = tf.data.Options()
        options.autotune.enabled = False
        return dataset.prefetch(2).with_options(options)


class _BatchRange(keras.utils.PyDataset):
    def __init__(self, batches: BucketedBatches, steps: range) -> None:
        super().__init__()
        self._batches, self._steps = batches, steps

    def __len__(self) -> int:
        return len(self._steps)

    def __getitem__(self, index: int) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
        return self._batches.get_batch(self._steps[index])
