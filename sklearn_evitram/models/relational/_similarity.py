"""Similarity matrices from neighbor graphs, correlations or precomputed values."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import row_norms

from ..._utils.neighbors import make_neighbor_graph

# At this many bandwidths the Gaussian kernel is 1e-4, and the edge is removed.
_KERNEL_CUTOFF = 3


@dataclass(frozen=True)
class Similarity:
    """Total similarities between nodes, each of which represents `counts` objects.

    The matrix is `base`, or `base @ base.T` if `is_factored`, with `shift` added for
    each pair of objects. The diagonal of `base` is ignored; `loops` holds the total
    similarity between different objects of one node.
    """

    base: Any
    counts: NDArray
    loops: NDArray | float = 0.0
    is_factored: bool = False
    shift: float = 0.0

    def __len__(self) -> int:
        return len(self.counts)

    def __matmul__(self, columns: NDArray) -> NDArray:
        # Without the cast, every product would copy a float32 matrix to float64.
        product = columns.astype(self.base.dtype, copy=False)
        product = self.base @ (self.base.T @ product if self.is_factored else product)
        product = product + self._diagonal_correction[:, None] * columns
        if self.shift:
            product += self.shift * np.outer(self.counts, self.counts @ columns)
        return product

    @cached_property
    def _diagonal_correction(self) -> NDArray:
        if self.is_factored:
            stored = row_norms(self.base, squared=True)
        else:
            stored = self.base.diagonal()
        return self.loops - self.shift * self.counts - stored

    @cached_property
    def diagonal(self) -> NDArray:
        """The total similarity within each node."""
        return self.loops + self.shift * self.counts * (self.counts - 1)

    @cached_property
    def degrees(self) -> NDArray:
        """The row sums."""
        return (self @ np.ones((len(self), 1)))[:, 0]


def make_neighbor_similarity(
    rows: Any, counts: NDArray, n_neighbors: int
) -> tuple[Similarity, float]:
    """Return the symmetric graph of distinct `rows`, and its kernel bandwidth."""
    graph = make_neighbor_graph(rows, n_neighbors)
    bandwidth, loops = np.inf, np.zeros(len(counts))
    if counts.max() > 1 and graph.nnz:
        distances = compute_neighbor_distances(graph, rows, rows)
        bandwidth = float(np.median(distances[:, -1])) or np.inf
        graph, loops = weight_neighbors(
            graph, distances / bandwidth, counts, counts - 1
        )
        graph, loops = sparse.diags_array(counts) @ graph, counts * loops
    return Similarity(symmetrize(graph), counts, loops), bandwidth


def compute_neighbor_distances(
    graph: sparse.csr_array, rows: Any, queries: Any, limit: int | None = None
) -> NDArray:
    """Return the exact distance from each query to its first `limit` neighbors."""
    if sparse.issparse(rows) or sparse.issparse(queries):
        rows, queries = sparse.csr_array(rows), sparse.csr_array(queries)
    neighbors = graph.indices.reshape(graph.shape[0], -1)[:, :limit]
    return np.column_stack([row_norms(rows[each] - queries) for each in neighbors.T])


def weight_neighbors(
    graph: sparse.csr_array, distances: NDArray, counts: NDArray, copy_counts: NDArray
) -> tuple[sparse.csr_array, NDArray]:
    """Distribute each query's out-degree over its own copies and its neighbors' copies.

    If copies counted as neighbors, each frequent row would be its own component.
    The graph therefore links distinct rows, and those beyond the `n_neighbors`
    nearest copies are weighted by a Gaussian kernel of `distances`, given in
    bandwidths. Return the weighted graph and the weight of the query's own copies.
    """
    n_neighbors = distances.shape[1]
    weights = counts[graph.indices].reshape(distances.shape)
    closer_counts = copy_counts[:, None] + weights.cumsum(axis=1) - weights
    kernel = np.exp(-(distances**2)) * (distances < _KERNEL_CUTOFF)
    weights *= np.where(closer_counts < n_neighbors, 1, kernel)
    scale = n_neighbors / (copy_counts + weights.sum(axis=1))
    entries = ((scale[:, None] * weights).ravel(), graph.indices, graph.indptr)
    return sparse.csr_array(entries, graph.shape), scale * copy_counts


def standardize_rows(X: NDArray) -> NDArray:
    """Scale rows so that dot products are correlations; a constant row becomes 0."""
    ranges = np.ptp(X, axis=1, keepdims=True)
    centered = X - X.mean(axis=1, keepdims=True)
    return normalize(centered / np.where(ranges > 0, ranges, np.inf), copy=False)


def symmetrize(matrix: Any) -> Any:
    """Average `matrix` with its transpose."""
    if sparse.issparse(matrix):
        return sparse.csr_array(matrix + matrix.T) / 2
    return matrix if linalg.issymmetric(matrix) else matrix / 2 + matrix.T / 2
