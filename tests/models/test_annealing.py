import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs

from sklearn_evitram import DeterministicAnnealing


def test_first_split_matches_critical_beta():
    X = np.random.default_rng(0).normal(size=(500, 3)) * [3, 2, 1] + 50
    model = DeterministicAnnealing(2, cooling=1.02, random_state=0).fit(X)
    critical = 1 / (2 * np.linalg.eigvalsh(np.cov(X.T, ddof=0))[-1])
    split = np.argmax(model.n_clusters_path_ == 2)
    assert model.betas_[split - 1] <= critical < model.betas_[split]
    assert_allclose(model.centers_path_[split - 1], [X.mean(axis=0)] * 2)


@pytest.mark.parametrize("seed", range(3))
def test_inertia_matches_restarted_kmeans(seed):
    X, _ = make_blobs(400, n_features=4, centers=8, random_state=seed)
    best = KMeans(8, n_init=20, random_state=0).fit(X)
    model = DeterministicAnnealing(8, random_state=0).fit(X)
    assert model.inertia_ == pytest.approx(best.inertia_, rel=1e-3)


def test_information_path_peaks_at_true_cluster_count():
    centers = np.repeat([[0, 0], [4, 4], [4, -4], [-4, 4], [-4, -4]], 300, axis=0)
    X, replicate = centers + np.random.default_rng(0).normal(size=(2, 1500, 2))
    model = DeterministicAnnealing(10, random_state=0).fit(X)
    bits = model.information_path(X, replicate)
    assert bits[0] == pytest.approx(0, abs=1e-9)
    assert model.n_clusters_path_[bits.argmax()] == 5
    assert bits.max() == pytest.approx(np.log2(5), abs=0.1)
    assert bits[-1] < bits.max() - 0.5
    with pytest.raises(ValueError, match="same 1500 objects"):
        model.information_path(X, replicate[:10])


@pytest.mark.parametrize("n_distinct", [1, 3])
def test_fewer_distinct_rows_than_clusters(n_distinct):
    X = np.random.default_rng(0).normal(size=(n_distinct, 2)).repeat(10, axis=0)
    model = DeterministicAnnealing(5, random_state=0).fit(X)
    assert len(model.cluster_centers_) == n_distinct
    assert model.inertia_ == pytest.approx(0, abs=1e-12)
