"""Nearest-neighbor search by cosine similarity."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
from scipy import sparse

LEAF_SIZE, QUERY_BATCH_SIZE = 8192, 512


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)


def embed_sentences(sentences: Sequence[Sequence[int]], table: np.ndarray) -> np.ndarray:
    """Return centered, unit-norm sums of word vectors with smooth inverse frequency weights (Arora et al. 2017)."""
    ids = np.concatenate(sentences)
    weights = (1e-2 / (1e-2 + np.bincount(ids) / len(ids)))[ids].astype(np.float32)
    offsets = np.cumsum([0, *map(len, sentences)])
    sums = normalize_rows(sparse.csr_array((weights, ids, offsets), shape=(len(sentences), len(table))) @ table)
    return normalize_rows(sums - sums.mean(axis=0))


def find_neighbors(queries: np.ndarray, candidates: np.ndarray, neighbor_count: int) -> np.ndarray:
    """Return the indices of each query's `neighbor_count` nearest candidates, nearest first. Rows must be unit-norm.

    scikit-learn's `NearestNeighbors` orders ties differently, and repeated premises always tie. It would change the
    augmented pairs, whose hash must match for a stored `distill` run to resume.
    """
    neighbor_count = min(neighbor_count, len(candidates))

    def search_batch(start: int) -> np.ndarray:
        distances = -queries[start : start + QUERY_BATCH_SIZE] @ candidates.T
        indices = np.argpartition(distances, neighbor_count - 1)[:, :neighbor_count]
        return np.take_along_axis(indices, np.take_along_axis(distances, indices, 1).argsort(), 1)

    with ThreadPoolExecutor(joblib.cpu_count()) as executor:
        return np.concatenate(list(executor.map(search_batch, range(0, len(queries) or 1, QUERY_BATCH_SIZE))))


def build_neighbor_graph(vectors: np.ndarray, neighbor_count: int) -> np.ndarray:
    """Return the indices of each row's approximate nearest rows, including the row itself.

    More than `LEAF_SIZE` rows are split recursively at the median of the first principal component.
    """
    if len(vectors) <= LEAF_SIZE:
        return find_neighbors(vectors, vectors, neighbor_count)
    covariance = np.cov(vectors[:: len(vectors) // LEAF_SIZE], rowvar=False)
    principal_axis = np.linalg.eigh(covariance)[1][:, -1].astype(np.float32)
    indices = np.empty((len(vectors), neighbor_count), np.int64)
    for rows in np.array_split(np.argsort(vectors @ principal_axis), 2):
        indices[rows] = rows[build_neighbor_graph(vectors[rows], neighbor_count)]
    return indices
