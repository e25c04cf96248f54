"""Length bucketing in NumPy: batches of sequences of similar length, which minimize padding."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

# Tokens per inference batch: enough for efficient matrix multiplication, and few enough to fit in the CPU cache.
BATCH_TOKEN_COUNT = 3072
_MIN_ROW_TOKEN_COUNT = 4  # bounds the batch size for very short sequences
_INFERENCE_BUCKET_RATIO = 1.15

# Training depends on these values, so a change would prevent stored runs from resuming to the same result.
_TRAINING_BUCKET_RATIO = 1.25
_MIN_BUCKET_LENGTH = 10
# Sequences above this length are always bucketed, and batched only with those that are at least half as long.
_LONG_SEQUENCE_LENGTH = 100
_BUCKETS_PER_DOUBLING = 3
# Above this length, the batch size is inversely proportional to the squared length, as attention is quadratic.
_MAX_FULL_BATCH_LENGTH = 256


def batch_by_length(
    lengths: np.ndarray, paired_lengths: np.ndarray | None = None, max_tokens: int = BATCH_TOKEN_COUNT
) -> list[np.ndarray]:
    """Return inference batches of int32 row indices, each with one row or at most `max_tokens` padded tokens.

    Args:
        lengths: the length of each row's sequence.
        paired_lengths: the length of each row's second sequence, if there is one that is padded separately.
    """
    if len(lengths) == 1 or not max_tokens:
        return list(np.arange(len(lengths), dtype=np.int32)[:, None])
    if paired_lengths is None:
        order = np.argsort(-lengths, kind="stable").astype(np.int32)
        sorted_lengths = lengths[order, None]
    else:
        buckets = _assign_buckets(lengths, _INFERENCE_BUCKET_RATIO)
        # The sort direction alternates, so that a batch that spans two buckets also has similar `paired_lengths`.
        order = np.lexsort((lengths, np.where(buckets % 2, paired_lengths, -paired_lengths), buckets)).astype(np.int32)
        sorted_lengths = np.column_stack([lengths, paired_lengths])[order]

    def get_batch_size(start: int) -> int:
        candidates = sorted_lengths[start:][: max_tokens // max(_MIN_ROW_TOKEN_COUNT, sorted_lengths[start].sum())]
        token_counts = np.maximum.accumulate(candidates).sum(axis=1) * np.arange(1, len(candidates) + 1)
        return int(np.count_nonzero(token_counts <= max_tokens))

    return [order[start:end] for start, end in pairwise(_find_boundaries(len(order), get_batch_size))]


def plan_training_batches(lengths: np.ndarray, batch_size: int, group_by_length: bool) -> tuple[np.ndarray, list[int]]:
    """Return each row's bucket, and the batch boundaries for any order of the rows by descending bucket."""
    buckets = _assign_buckets(np.maximum(lengths, _MIN_BUCKET_LENGTH), _TRAINING_BUCKET_RATIO)
    buckets *= group_by_length | (lengths > _LONG_SEQUENCE_LENGTH)
    negated_buckets = np.sort(-buckets)  # `searchsorted` requires ascending order

    def get_batch_size(start: int) -> int:
        bucket = -int(negated_buckets[start])
        max_length = _TRAINING_BUCKET_RATIO**bucket
        if max_length <= _LONG_SEQUENCE_LENGTH:
            return batch_size
        end = np.searchsorted(negated_buckets, np.int32(_BUCKETS_PER_DOUBLING - bucket), "right")
        return min(int(batch_size * min(1, _MAX_FULL_BATCH_LENGTH / max_length) ** 2), int(end) - start)

    return buckets, _find_boundaries(len(lengths), get_batch_size)


def _assign_buckets(lengths: np.ndarray, ratio: float) -> np.ndarray:
    """Return the bucket of each length. Bucket n contains the lengths in (`ratio` ** (n - 1), `ratio` ** n]."""
    return np.ceil(np.log(lengths) / np.log(ratio)).astype(np.int32)


def _find_boundaries(row_count: int, get_batch_size: Callable[[int], int]) -> list[int]:
    """Return the start index of each batch, followed by `row_count`. A batch has at least one row."""
    boundaries = [0]
    while (start := boundaries[-1]) < row_count:
        boundaries.append(min(start + max(1, get_batch_size(start)), row_count))
    return boundaries
