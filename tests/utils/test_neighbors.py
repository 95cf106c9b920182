import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

from sklearn_evitram._utils.neighbors import make_neighbor_graph


@pytest.mark.parametrize("n_features", [2, 20])
@pytest.mark.parametrize(
    "convert", [np.asarray, sparse.csr_array, lambda X: X + 1e9, np.float32]
)
def test_neighbor_graph_matches_brute_force(n_features, convert):
    X, queries = np.random.default_rng(0).normal(size=(2, 40, n_features))
    graph = make_neighbor_graph(convert(X), 3)
    assert_array_equal(graph.indices.reshape(40, 3), cdist(X, X).argsort()[:, 1:4])
    graph = make_neighbor_graph(convert(X), 3, convert(queries))
    assert_array_equal(graph.indices.reshape(40, 3), cdist(queries, X).argsort()[:, :3])


def test_neighbor_graph_accepts_sparse_queries_for_dense_rows():
    graph = make_neighbor_graph(np.eye(3), 1, sparse.csr_array(np.eye(3)))
    assert_array_equal(graph.toarray(), np.eye(3))


@pytest.mark.parametrize("n_samples", [1, 3])
def test_neighbor_count_is_limited_to_candidates(n_samples):
    X = np.eye(n_samples)
    assert_array_equal(make_neighbor_graph(X, 10).toarray(), 1 - X)
    assert make_neighbor_graph(X, 10, X).toarray().all()
