"""Initial labels for the relational costs: k-means on a spectral embedding."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra, reverse_cuthill_mckee
from sklearn.cluster import KMeans

from ..._utils.arrays import make_indicator_matrix, to_dense
from ._similarity import Similarity

# A dense eigendecomposition of this size takes a few milliseconds.
_COARSE_NODE_COUNT = 200
# Additional eigenvectors, because contraction can reorder close eigenvalues.
_OVERSAMPLE_COUNT = 6
# Degrees of successive Chebyshev filters; only graphs with long paths need them all.
_FILTER_DEGREES = (6, 12, 24, 48)
# A filter that grows by more than exp(10) would round off eigenvectors in float32.
_MAX_LOG_GROWTH = 10
# Iteration ends at this ratio of residual to spectral gap; node moves do the rest.
_EIGEN_TOLERANCE = 0.05
# Power iteration underestimates the spectral radius, but by less than the margin.
_POWER_ITERATION_COUNT, _RADIUS_MARGIN = 8, 1.3
# Relative noise that restores the full rank of the coarse eigenvectors.
_START_NOISE = 1e-3
# Relative noise that separates coincident points, on which KMeans would warn.
_POINT_NOISE = 1e-6


def label_components(matrix: Any) -> NDArray:
    """Return the connected component of each node of a symmetric matrix."""
    edges = matrix != 0
    if not sparse.issparse(edges) and edges.sum(axis=1).min() > len(edges) / 2:
        # Any two nodes share a neighbor, so no conversion to sparse is needed.
        return np.zeros(len(edges), np.intp)
    return connected_components(sparse.csr_array(edges), directed=False)[1]


def mask_small_components(components: NDArray, n_clusters: int) -> NDArray:
    """Return False for the nodes of components too small to initialize a cluster.

    Every component has a leading eigenvector of its own, however few its nodes. The
    threshold is the geometric mean of one node and the mean cluster size.
    """
    is_large = np.bincount(components)[components] ** 2 >= len(components) / n_clusters
    return is_large | (is_large.sum() < max(n_clusters, len(components) / 2))


def compute_spectral_embedding(
    similarity: Similarity,
    mask: NDArray,
    n_components: int,
    rng: np.random.RandomState,
    *,
    normalize: bool,
) -> NDArray:
    """Embed the nodes in `mask` by leading eigenvectors; the others map to 0."""
    if normalize:
        degrees = similarity.degrees
        mass = np.where(degrees > 0, degrees, degrees.max() or 1)
    else:
        probe = rng.standard_normal((len(similarity), 1))
        for _ in range(_POWER_ITERATION_COUNT):
            probe = similarity @ (probe / (np.linalg.norm(probe) or 1))
        mass = np.full(len(similarity), _RADIUS_MARGIN * np.linalg.norm(probe) or 1)
    scale = (mask / np.sqrt(mass))[:, None]
    n_vectors = min(n_components + _OVERSAMPLE_COUNT, len(similarity))
    start = rng.standard_normal((len(similarity), n_vectors))
    if sparse.issparse(similarity.base):
        loops = similarity.diagonal - similarity.base.diagonal()
        graph = similarity.base + sparse.diags_array(loops)
        coarse = _compute_coarse_eigenvectors(graph, mass, mask, n_vectors, rng)
        start *= _START_NOISE * (coarse.std() or 1)
        start[:, : coarse.shape[1]] += coarse
        # The products are bound by memory access, which ordering and float32 reduce.
        order = reverse_cuthill_mckee(graph, symmetric_mode=True)
        scaling = sparse.diags_array(scale[:, 0])
        graph = (scaling @ graph @ scaling)[order][:, order].astype(np.float32)
        start = (start[order] / np.abs(start).max()).astype(np.float32)
        values, vectors = _compute_leading_eigenpairs(graph.dot, start, n_components)
        vectors = vectors[np.argsort(order)]
    else:
        values, vectors = _compute_leading_eigenpairs(
            lambda block: scale * (similarity @ (scale * block)), start, n_components
        )
    return scale * vectors * np.sqrt(np.maximum(values, 0))


def _compute_leading_eigenpairs(
    multiply: Callable[[NDArray], NDArray], vectors: NDArray, count: int
) -> tuple[NDArray, NDArray]:
    """Run Chebyshev-filtered subspace iteration on a spectrum within [-1, 1].

    SciPy's LOBPCG warns at its iteration limit, and suppressing that warning would
    modify the process-wide filters.
    """
    for degree in (*_FILTER_DEGREES, 0):
        vectors = np.linalg.qr(vectors)[0]
        products = multiply(vectors)
        values, rotation = np.linalg.eigh(vectors.T @ products)
        vectors, products = vectors @ rotation, products @ rotation
        residual = np.linalg.norm(
            (products - vectors * values)[:, -count:], axis=0
        ).max()
        if not degree or residual <= _EIGEN_TOLERANCE * (values[-count] - values[0]):
            break
        # The polynomial is bounded on [-1, cutoff] and grows above it.
        cutoff = float(np.clip(values[0], 0, 1))
        degree = int(
            min(
                degree, _MAX_LOG_GROWTH / np.arccosh((3 - cutoff) / (1 + cutoff) + 1e-9)
            )
        )
        center, radius = (cutoff - 1) / 2, (cutoff + 1) / 2
        previous, vectors = vectors, (products - center * vectors) / radius
        for _ in range(degree - 1):
            following = multiply(vectors)
            following -= center * vectors
            following *= 2 / radius
            following -= previous
            previous, vectors = vectors, following
    return values[-count:], vectors[:, -count:]


def _compute_coarse_eigenvectors(
    graph: sparse.csr_array,
    mass: NDArray,
    mask: NDArray,
    n_components: int,
    rng: np.random.RandomState,
) -> NDArray:
    """Solve a contracted graph, since the iteration is slow on long paths."""
    nodes = np.flatnonzero(mask)
    n_seeds = min(max(_COARSE_NODE_COUNT, 2 * n_components), len(nodes))
    _, first_nodes, sizes = np.unique(
        label_components(graph), return_index=True, return_counts=True
    )
    largest = first_nodes[np.argsort(-sizes)[:n_components]]
    seeds = np.union1d(largest, rng.choice(nodes, n_seeds, replace=False))
    nearest = dijkstra(
        abs(graph),
        indices=seeds,
        unweighted=True,
        min_only=True,
        return_predecessors=True,
    )[2]
    groups = np.unique(nearest, return_inverse=True)[1]
    members = make_indicator_matrix(np.where(mask, groups, -1), int(groups.max()) + 1)
    coarse = (members.T @ graph @ members).toarray()
    scale = np.bincount(groups, mass)[:, None] ** -0.5
    vectors = np.linalg.eigh(scale * coarse * scale.T)[1][:, -n_components:]
    return members @ (scale * vectors) * np.sqrt(mass)[:, None]


def run_kmeans(
    points: Any,
    weights: NDArray,
    n_clusters: int,
    rng: np.random.RandomState,
    n_init: int = 1,
) -> NDArray:
    """Return the labels of the best of `n_init` weighted k-means runs."""
    points = to_dense(points)
    points = points - points.mean(axis=0)
    points /= np.abs(points).max() or 1
    points += _POINT_NOISE * rng.random_sample(points.shape)
    kmeans = KMeans(n_clusters, n_init=n_init, random_state=rng, copy_x=False)
    return kmeans.fit_predict(points, sample_weight=weights)
