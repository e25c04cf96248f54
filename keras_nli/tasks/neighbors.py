"""The candidate index: the most similar pairs among many texts, by shared stems and by word vectors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from keras_nli.tasks import terms

# The search is exact up to this many texts. Above it, it is exact within each leaf of several random projection trees.
MAX_LEAF_SIZE = 16_384
_TREE_COUNT = 8
_BLOCK_SIZE = 512
_NEIGHBOR_COUNT = 8
_EMBEDDING_WEIGHT = 0.4


@dataclass(frozen=True)
class _Features:
    stems: sparse.csr_array
    vectors: np.ndarray

    def select_rows(self, rows: np.ndarray | slice) -> "_Features":
        return _Features(self.stems[rows], self.vectors[rows])

    def compute_similarities(self, other: "_Features") -> np.ndarray:
        lexical_similarities = (self.stems @ other.stems.T).toarray()
        return (1 - _EMBEDDING_WEIGHT) * lexical_similarities + _EMBEDDING_WEIGHT * self.vectors @ other.vectors.T


def find_similar_pairs(texts: Sequence[str], pair_count: int) -> np.ndarray:
    """Return at most `pair_count` rows (i, j) with i < j, in descending order of similarity."""
    text_count = len(texts)
    if text_count < 2:
        return np.zeros((0, 2), np.int64)
    stems = terms.normalize_rows(terms.build_term_matrix(texts, terms.extract_stems)[0])
    features, generator = _Features(stems, terms.TextEmbeddings(texts).vectors), np.random.default_rng(0)
    neighbor_count = max(_NEIGHBOR_COUNT, 2 * pair_count // text_count + 1)
    blocks = [
        block
        for _ in range(1 if text_count <= MAX_LEAF_SIZE else _TREE_COUNT)
        for rows in _partition_rows(features, np.arange(text_count), generator)
        for block in _search_leaf(features.select_rows(rows), rows, neighbor_count)
    ]
    pairs, similarities = (np.concatenate(arrays) for arrays in zip(*blocks, strict=True))
    # A text that is similar to many others would fill the result, so its mean neighbor similarity is subtracted.
    densities = np.bincount(pairs[:, 0], similarities) / np.bincount(pairs[:, 0])
    pairs.sort(axis=1)
    indices = np.unique(pairs[:, 0] * text_count + pairs[:, 1], return_index=True)[1]
    margins = similarities[indices] - densities[pairs[indices]].mean(axis=1)
    return pairs[indices[np.argsort(-margins, kind="stable")[:pair_count]]]


def _partition_rows(features: _Features, rows: np.ndarray, generator: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield the leaves of a tree that splits `rows` at the median of their projection on a random direction."""
    if len(rows) <= MAX_LEAF_SIZE:
        yield rows
        return
    node = features.select_rows(rows)
    projections = node.stems @ generator.standard_normal(node.stems.shape[1], np.float32)
    projections += node.vectors @ generator.standard_normal(node.vectors.shape[1], np.float32)
    for half in np.array_split(rows[np.argsort(projections, kind="stable")], 2):
        yield from _partition_rows(features, half, generator)


def _search_leaf(leaf: _Features, rows: np.ndarray, neighbor_count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the (row, neighbor) pairs of each block of `rows`, and their similarities."""
    neighbor_count = min(neighbor_count, len(rows) - 1)
    for start in range(0, len(rows), _BLOCK_SIZE):
        block = slice(start, start + _BLOCK_SIZE)
        similarities = leaf.select_rows(block).compute_similarities(leaf)
        np.fill_diagonal(similarities[:, block], -np.inf)
        neighbors = np.argpartition(similarities, -neighbor_count, axis=1)[:, -neighbor_count:]
        pairs = np.stack([np.repeat(rows[block], neighbor_count), rows[neighbors].ravel()], axis=1)
        yield pairs, np.take_along_axis(similarities, neighbors, axis=1).ravel()
