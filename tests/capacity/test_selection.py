"""The selected candidate is correct, or a warning gives the reason."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import cluster
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.datasets import (
    load_digits,
    load_wine,
    make_blobs,
    make_circles,
    make_moons,
)
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics import adjusted_rand_score, pairwise_distances
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_evitram import DeterministicAnnealing, NormalizedCut, PairwiseClustering

KS = {"n_clusters": range(1, 6)}
STRUCTURELESS = {
    "uniform square": lambda rng: rng.random((600, 2)),
    "uniform line": lambda rng: rng.random((400, 1)),
    "long box": lambda rng: rng.random((400, 3)) * [10, 1, 1],
    "gaussian": lambda rng: rng.normal(size=(300, 100)),
    "many gaussian rows": lambda rng: rng.normal(size=(5000, 20)),
    "many rows in a cube": lambda rng: rng.random((5000, 8)),
    "heavy tails": lambda rng: rng.standard_t(2, size=(400, 4)),
    "skewed": lambda rng: rng.exponential(size=(400, 2)),
    "ratings": lambda rng: rng.integers(1, 6, size=(400, 2)),
    "each row five times": lambda rng: rng.normal(size=(80, 3)).repeat(5, axis=0),
    "independent bits": lambda rng: rng.random((800, 8)) < 0.2,
    "sparse bits": lambda rng: sparse.csr_array(rng.random((400, 300)) < 0.02),
    "rare bits": lambda rng: rng.random((600, 4)) < 0.03,
    "counts": lambda rng: rng.poisson(1.0, size=(500, 3)),
    "cauchy": lambda rng: rng.standard_cauchy(size=(1000, 1)),
    "constant": lambda rng: np.full((40, 3), 0.1),
}


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
@pytest.mark.parametrize("name", STRUCTURELESS)
def test_structureless_data_selects_one_cluster(make_selector, name):
    search = make_selector().fit(STRUCTURELESS[name](np.random.default_rng(0)))
    assert search.best_params_ == {"n_clusters": 1}
    assert search.best_capacity_ == 0


def test_digits(make_selector):
    search = make_selector(grid={"n_clusters": range(1, 17)}).fit(load_digits().data)
    assert 8 <= search.best_params_["n_clusters"] <= 14


@pytest.mark.parametrize("seed", range(3))
def test_five_gaussians(make_selector, seed):
    centers = [[0, 0], [4, 4], [4, -4], [-4, 4], [-4, -4]]
    X, _ = make_blobs(10_000, centers=centers, random_state=seed)
    search = make_selector(grid={"n_clusters": range(1, 11)}, random_state=seed).fit(X)
    assert search.best_params_ == {"n_clusters": 5}


@pytest.mark.parametrize("with_replicate", [False, True])
@pytest.mark.parametrize(
    ("estimator", "grid"),
    [
        (cluster.KMeans(), KS),
        (cluster.MiniBatchKMeans(n_init=3), KS),
        (GaussianMixture(), {"n_components": range(1, 6)}),
        (cluster.AgglomerativeClustering(), KS),
        (cluster.DBSCAN(), {"eps": [0.01, 0.3, 2, 20]}),
        (cluster.MeanShift(bin_seeding=True), {"bandwidth": [0.7, 3, 30]}),
        (PairwiseClustering(), KS),
        (DeterministicAnnealing(), KS),
        (
            make_pipeline(StandardScaler(), cluster.KMeans()),
            {"kmeans__n_clusters": range(1, 6)},
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_supported_clusterers(make_selector, blobs, estimator, grid, with_replicate):
    X, y = blobs
    again = make_blobs(180, centers=[[0, 0], [9, 0], [0, 9]], random_state=1)
    replicate = np.empty_like(X)
    replicate[np.argsort(y)] = again[0][np.argsort(again[1])]
    search = make_selector(estimator, grid).fit(
        X, replicate=replicate if with_replicate else None
    )
    assert adjusted_rand_score(y, search.labels_) > 0.98
    assert search.best_capacity_ == pytest.approx(np.log2(3), abs=0.05)


def test_precomputed_distances(make_selector, blobs):
    X, y = blobs
    model = cluster.DBSCAN(metric="precomputed")
    search = make_selector(model, {"eps": [0.1, 2, 20]}).fit(pairwise_distances(X))
    assert adjusted_rand_score(y, search.labels_) > 0.98


def test_precomputed_distances_without_the_pairwise_tag(make_selector, blobs):
    model = cluster.AgglomerativeClustering(metric="precomputed", linkage="average")
    search = make_selector(model, KS).fit(pairwise_distances(blobs[0]))
    assert search.best_params_ == {"n_clusters": 3}


def test_one_cluster_outranks_all_noise(make_selector):
    X = np.random.default_rng(0).random((300, 2))
    search = make_selector(cluster.DBSCAN(), {"eps": [0.001, 0.3, 0.05]}).fit(X)
    assert not search.labels_.any()


def make_sheared_blobs():
    X, y = make_blobs(900, centers=[[-9, -5], [-4.5, 0], [2, 0.5]], random_state=0)
    return X @ [[0.6, -0.6], [-0.4, 0.8]], y


@pytest.mark.parametrize(
    ("data", "expected_type"),
    [
        (make_sheared_blobs(), GaussianMixture),
        (make_moons(500, noise=0.06, random_state=0), NormalizedCut),
        (make_circles(500, noise=0.05, factor=0.5, random_state=0), NormalizedCut),
    ],
    ids=["sheared", "moons", "rings"],
)
def test_cost_selection(make_selector, data, expected_type):
    X, y = data
    costs = [cluster.KMeans(), GaussianMixture(), NormalizedCut()]
    search = make_selector(costs, [KS, {"n_components": range(1, 6)}, KS]).fit(X)
    assert isinstance(search.best_estimator_, expected_type)
    assert adjusted_rand_score(y, search.labels_) > 0.9


def test_unsuitable_cost_warns(make_selector):
    X, _ = make_circles(400, noise=0.04, factor=0.4, random_state=0)
    with pytest.warns(UserWarning, match="holds 2 groups.*may not suit"):
        make_selector().fit(X)


def test_structureless_data_warns_without_size_one(make_selector):
    X = np.random.default_rng(0).random((200, 2))
    with pytest.warns(UserWarning, match="no structure.*Add 1"):
        search = make_selector(grid={"n_clusters": [4, 2, 3]}).fit(X)
    assert search.best_params_ == {"n_clusters": 2}


def test_upper_grid_edge_warns(make_selector, blobs):
    with pytest.warns(UserWarning, match="n_clusters=2, on the upper edge"):
        search = make_selector(grid={"n_clusters": [1, 2]}).fit(blobs[0])
    assert set(search.predict(blobs[0])) == {0, 1}


def test_failed_candidates_are_skipped(make_selector, blobs):
    with pytest.warns(FitFailedWarning, match="2 of 4 candidates failed"):
        search = make_selector(grid={"n_clusters": [0, 3, 4, 500]}).fit(blobs[0])
    assert search.best_params_ == {"n_clusters": 3}
    assert search.cv_results_["rank_capacity"].tolist() == [3, 1, 2, 3]


def test_independent_replicate_selects_one_cluster(make_selector):
    X, replicate = np.random.default_rng(0).random((2, 300, 2))
    assert make_selector().fit(X, replicate=replicate).best_params_ == {"n_clusters": 1}


@settings(max_examples=12)
@given(
    scale=st.sampled_from([1e-20, 1, 1e20]),
    offset=st.sampled_from([0, 1e8]),
    copies=st.sampled_from([1, 3]),
    n_constant=st.sampled_from([0, 30]),
)
def test_scale_offset_and_duplicate_invariance(
    make_selector, blobs, scale, offset, copies, n_constant
):
    X = np.pad(blobs[0], ((0, 0), (0, n_constant))).repeat(copies, axis=0)
    search = make_selector(DeterministicAnnealing(), KS).fit((X + offset) * scale)
    assert search.best_params_ == {"n_clusters": 3}


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
def test_fewer_distinct_rows_than_clusters(make_selector):
    X = np.repeat([[0.0, 1], [5, 2], [3, 9]], 20, axis=0)
    assert make_selector().fit(X).best_params_ == {"n_clusters": 3}


def test_small_distant_cluster(make_selector):
    X, _ = make_blobs([990, 10], centers=[[0, 0], [40, 0]], random_state=0)
    assert make_selector().fit(X).best_params_ == {"n_clusters": 2}


def test_extreme_outliers(make_selector, blobs):
    X, y = blobs
    search = make_selector(grid={"n_clusters": range(1, 8)}, n_splits=5)
    search.fit(np.vstack([X, [[1e6, 0], [0, -1e7]]]))
    assert adjusted_rand_score(y, search.labels_[:-2]) > 0.98


@pytest.mark.parametrize("container", [np.float32, sparse.csr_array, sparse.coo_matrix])
def test_wide_sparse_and_float32_input(make_selector, container):
    X, _ = make_blobs(150, n_features=40, centers=3, random_state=0)
    assert make_selector().fit(container(X)).best_params_ == {"n_clusters": 3}


def make_simplex_blobs(sizes, distance, n_features=10, seed=0):
    y = np.repeat(np.arange(len(sizes)), sizes)
    centers = np.eye(len(sizes), n_features) * distance / np.sqrt(2)
    return np.random.default_rng(seed).normal(centers[y]), y


@pytest.mark.parametrize(
    ("sizes", "distance"),
    [([2000, 60, 60], 15), ([800, 200, 100, 50, 20], 15), ([250] * 4, 2.8)],
    ids=["two small", "geometric sizes", "overlapping"],
)
def test_unequal_and_overlapping_clusters(make_selector, sizes, distance):
    search = make_selector(grid={"n_clusters": range(1, 8)}, n_splits=5)
    search.fit(make_simplex_blobs(sizes, distance)[0])
    assert search.best_params_ == {"n_clusters": len(sizes)}
    assert search.best_index_ == search.cv_results_["mean_capacity"].argmax()


def test_capacity_overrules_basin_count(make_selector):
    X, y = load_wine(return_X_y=True)
    search = make_selector(grid={"n_clusters": range(1, 9)}, n_splits=5)
    search.fit(StandardScaler().fit_transform(X))
    assert search.n_basins_ > 3
    assert search.best_params_ == {"n_clusters": 3}
    assert adjusted_rand_score(y, search.labels_) > 0.8


@pytest.mark.parametrize("seed", range(3))
def test_local_optima_do_not_inflate_size(make_selector, seed):
    centers = 6 * np.indices((5, 4)).reshape(2, -1).T
    X, y = make_blobs(1000, centers=centers, random_state=seed)
    search = make_selector(grid={"n_clusters": range(18, 25)}, random_state=seed).fit(X)
    assert search.best_params_ == {"n_clusters": 20}
    assert adjusted_rand_score(y, search.labels_) > 0.98
    assert search.best_estimator_.init == "k-means++"


@pytest.mark.parametrize("covariance_type", ["full", "tied"])
def test_low_variance_signal(make_selector, covariance_type):
    X, y = make_simplex_blobs([200] * 3, 0, n_features=6)
    X = X * [1, 20, 20, 20, 20, 20] + np.outer(y, [7, 0, 0, 0, 0, 0])
    model = GaussianMixture(covariance_type=covariance_type)
    search = make_selector(model, {"n_components": range(1, 6)}).fit(X)
    assert adjusted_rand_score(y, search.labels_) > 0.98


@pytest.mark.parametrize("covariance_type", ["diag", "spherical"])
def test_diagonal_mixtures(make_selector, blobs, covariance_type):
    model = GaussianMixture(covariance_type=covariance_type)
    search = make_selector(model, {"n_components": range(1, 6)}).fit(blobs[0])
    assert search.best_params_ == {"n_components": 3}
    assert search.best_estimator_.means_init is None


@pytest.mark.parametrize("pile_size", [20, 100, 1000])
def test_identical_rows_are_a_cluster(make_selector, blobs, pile_size):
    X = np.vstack([blobs[0], np.full((pile_size, 2), 9.0)])
    search = make_selector(grid={"n_clusters": range(1, 8)}).fit(X)
    assert search.best_params_ == {"n_clusters": 4}


def test_binary_prototypes(make_selector):
    rng = np.random.default_rng(0)
    X = (rng.random((3, 30)) < 0.5)[np.arange(450) % 3] ^ (rng.random((450, 30)) < 0.15)
    assert make_selector().fit(X).best_params_ == {"n_clusters": 3}


@pytest.mark.parametrize(("dtype", "offset"), [(np.float64, 1e10), (np.float32, 1e5)])
def test_capacity_is_invariant_to_offset(make_selector, blobs, dtype, offset):
    expected = make_selector().fit(blobs[0])
    actual = make_selector().fit((blobs[0] + offset).astype(dtype))
    assert actual.best_params_ == expected.best_params_
    assert actual.best_capacity_ == pytest.approx(expected.best_capacity_, abs=0.01)


def test_noise_label_carries_no_bits(make_selector, blobs):
    X, y = blobs

    class PartialClusterer(ClusterMixin, BaseEstimator):
        def fit(self, X, y=None):
            self.labels_ = (X[:, 0] > 4.5) + 2 * (X[:, 1] > 4.5) - 1
            return self

    table = make_selector(PartialClusterer(), n_splits=5).fit(X).cv_results_
    unpenalized = table["mean_capacity"] + table["mean_penalty"]
    assert unpenalized == pytest.approx(np.mean(y > 0), abs=0.05)
