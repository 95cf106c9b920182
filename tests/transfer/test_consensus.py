"""Candidate partitions and their consensus, against scikit-learn and closed forms."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from sklearn_evitram.transfer.encoding import compute_whitening
from sklearn_evitram.transfer.partition import _search, build_sample_graph
from sklearn_evitram.transfer.partition._consensus import (
    Candidates,
    compute_agreements,
    compute_consensus,
    compute_stability,
)
from sklearn_evitram.transfer.partition._mixture import GaussianModel, refine_kmeans

seeds = st.integers(0, 1000)


def make_candidates(labels):
    return Candidates(labels, compute_agreements(labels), {}, np.zeros(len(labels)))


@given(seeds)
def test_compute_agreements_matches_adjusted_rand_score(seed):
    labels = np.random.default_rng(seed).integers([[1], [2], [5], [30]], size=(4, 30))
    expected = [[adjusted_rand_score(a, b) for b in labels] for a in labels]
    assert_allclose(compute_agreements(labels), expected, atol=1e-12)


def test_consensus_corrects_independent_errors():
    rng, y = np.random.default_rng(0), np.arange(600) % 4
    noisy = np.where(rng.random((15, 600)) < 0.2, rng.integers(4, size=(15, 600)), y)
    labels = np.array([rng.permutation(4)[each] for each in noisy])
    consensus = compute_consensus(make_candidates(labels), np.full(15, 1 / 15))
    assert adjusted_rand_score(y, consensus) == 1


def test_consensus_follows_weights():
    rows = np.arange(40)
    candidates = make_candidates(np.array([rows % 2, rows % 2, rows // 20]))
    assert_array_equal(compute_consensus(candidates, np.r_[0.1, 0.1, 0.8]), rows // 20)


def test_compute_stability_is_mean_jaccard_overlap():
    labels = np.repeat([0, 1, 2], 4)
    replicates = np.array([2 - labels, np.minimum(labels, 1)])
    assert_allclose(compute_stability(labels, replicates, 3), [1, 0.75, 0.75])


@pytest.mark.parametrize("covariance_type", ["tied", "full"])
def test_refine_labels_matches_gaussian_mixture(covariance_type):
    X, y = make_blobs(900, centers=[[0, 0], [5, 0], [0, 5]], random_state=0)
    X = X @ [[1, 0.6], [0, 0.5]]
    start = KMeans(3, random_state=0).fit_predict(X)
    model = GaussianModel(X, is_tied=covariance_type == "tied")
    expected = GaussianMixture(3, covariance_type=covariance_type, random_state=0)
    assert (
        adjusted_rand_score(expected.fit_predict(X), model.refine_labels(start)) > 0.97
    )
    assert adjusted_rand_score(y, start) < 0.95


def test_log_likelihood_gain_has_closed_form():
    """Unit Gaussians 10 apart: log(sqrt(1 + 25)) less the log(2) of the label."""
    y = np.arange(20_000) % 2
    model = GaussianModel(
        np.random.default_rng(0).normal(10 * y)[:, None], is_tied=False
    )
    gain = model.compute_log_likelihood(y) - model.compute_log_likelihood(0 * y)
    assert gain == pytest.approx(np.log(26) / 2 - np.log(2), abs=0.03)


def test_refine_kmeans_matches_scikit_learn():
    X, y = make_blobs(300, centers=3, cluster_std=3, random_state=0)
    centers = [X[y == label].mean(axis=0) for label in range(3)]
    expected = KMeans(3, init=centers, tol=0).fit_predict(X)
    assert_array_equal(refine_kmeans(X, y), expected)


@given(seeds)
def test_compute_whitening_makes_differences_isotropic(seed):
    rng = np.random.default_rng(seed)
    points, differences = rng.normal(size=(2, 50, 4)) * [1, 2, 5, 9]
    matrix = compute_whitening(points, differences, shrinkage=0)
    scatter = matrix.T @ differences.T @ differences @ matrix
    assert_allclose(scatter / scatter[0, 0], np.eye(4), atol=1e-9)
    assert (points @ matrix).var(axis=0).sum() == pytest.approx(1)


def test_merges_in_blocks_recover_clusters(monkeypatch):
    monkeypatch.setattr(_search, "MERGE_BLOCK_SIZE", 30)
    X, y = make_blobs(300, 8, centers=50, cluster_std=0.2, random_state=0)
    graph = build_sample_graph(torch.from_numpy(X).float(), 50).graph.with_features(X)
    merges = _search.compute_merges(graph, np.zeros(300, int), _search.KMEANS, 50)
    assert adjusted_rand_score(y, _search.apply_merges(merges, 300)) == 1
