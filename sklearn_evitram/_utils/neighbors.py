"""The exact nearest-neighbor graph."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.neighbors import KDTree, NearestNeighbors

# Above this dimension a k-d tree visits most leaves and brute force is faster.
_MAX_TREE_FEATURES = 8


def make_neighbor_graph(
    X: Any, n_neighbors: int, queries: Any = None
) -> sparse.csr_array:
    """Return the directed (n_queries, n_samples) graph with 1 for each neighbor.

    Without `queries`, the rows of `X` are the queries and none is its own neighbor.
    `n_neighbors` is limited to the number of candidates. Each row of the graph stores
    its neighbors by increasing distance, so `graph.indices.reshape(n_queries, -1)`
    is the index table.
    """
    n_samples = X.shape[0]
    n_neighbors = min(n_neighbors, n_samples - (queries is None))
    if n_neighbors == 0:
        return sparse.csr_array(
            ((X if queries is None else queries).shape[0], n_samples)
        )
    if not sparse.issparse(X):
        # Brute force expands squared distances, which cancel under a large offset.
        origin = X.mean(axis=0, dtype=np.float64)
        X = X - origin
        queries = None if queries is None else np.asarray(queries - origin)
        if X.shape[1] <= _MAX_TREE_FEATURES:
            return _query_tree(X, n_neighbors, queries)
    search = NearestNeighbors(n_neighbors=n_neighbors, algorithm="brute").fit(X)
    return sparse.csr_array(search.kneighbors_graph(queries))


def _query_tree(X: np.ndarray, n_neighbors: int, queries: Any) -> sparse.csr_array:
    # NearestNeighbors would query the tree inside `warnings.catch_warnings`, which
    # corrupts the filters when two threads overlap.
    tree = KDTree(X)
    if queries is None:
        indices = tree.query(X, n_neighbors + 1, return_distance=False)
        is_self = indices == np.arange(len(X))[:, None]
        is_self[:, -1] |= ~is_self.any(axis=1)  # Copies can displace the row itself.
        indices = indices[~is_self]
    else:
        indices = tree.query(queries, n_neighbors, return_distance=False).ravel()
    indptr = np.arange(0, len(indices) + 1, n_neighbors)
    entries = (np.ones(len(indices)), indices, indptr)
    return sparse.csr_array(entries, shape=(len(indptr) - 1, len(X)))
