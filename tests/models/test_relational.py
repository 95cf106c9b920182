import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.linalg import block_diag
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score

from sklearn_evitram import (
    ApproximationCapacitySelector,
    CorrelationClustering,
    NormalizedCut,
    PairwiseClustering,
)

parametrize_costs = pytest.mark.parametrize(
    "Model", [PairwiseClustering, NormalizedCut, CorrelationClustering]
)


def compute_reference_cost(Model, S, labels):
    S = S - np.diag(S.diagonal())
    clusters = [labels == label for label in np.unique(labels)]
    if Model is NormalizedCut:
        return sum(S[c][:, ~c].sum() / S[c].sum() for c in clusters)
    sizes = [c.sum() if Model is PairwiseClustering else 1 for c in clusters]
    return -sum(S[c][:, c].sum() / n for c, n in zip(clusters, sizes, strict=True))


def make_profiles(seed=0, signal=1.5):
    rng = np.random.default_rng(seed)
    y = np.arange(160) % 4
    return signal * rng.normal(size=(4, 60))[y] + rng.normal(size=(160, 60)), y


def make_block_model():
    y = np.arange(450) % 3
    edges = np.random.default_rng(0).random((450, 450)) < np.where(
        y[:, None] == y, 0.2, 0.01
    )
    return (np.triu(edges, 1) | np.triu(edges, 1).T).astype(float), y


@parametrize_costs
@settings(max_examples=8)
@given(seed=st.integers(0, 1000))
def test_cost_matches_definition_and_is_locally_optimal(Model, seed):
    S = np.random.default_rng(seed).normal(size=(14, 14))
    S = np.abs(S + S.T) if Model is NormalizedCut else S + S.T
    model = Model(3, affinity="precomputed", random_state=0).fit(S)
    assert model.cost_ == pytest.approx(compute_reference_cost(Model, S, model.labels_))
    for row, label in np.ndindex(14, 3):
        moved = np.where(np.arange(14) == row, label, model.labels_)
        if len(set(moved)) == 3 or Model is CorrelationClustering:
            assert compute_reference_cost(Model, S, moved) >= model.cost_ - 1e-5


@parametrize_costs
@pytest.mark.parametrize(
    "container", [np.asarray, np.float32, sparse.csr_array, np.triu]
)
def test_block_model_recovery(Model, container):
    S, y = make_block_model()
    model = Model(3, affinity="precomputed", random_state=0).fit(container(S))
    assert adjusted_rand_score(y, model.labels_) == 1
    assert np.array_equal(model.predict(S), model.labels_)


@parametrize_costs
def test_correlation_equals_its_precomputed_matrix(Model):
    X, y = make_profiles()
    S = np.corrcoef(X) + (Model is NormalizedCut)
    model = Model(4, affinity="correlation", random_state=0).fit(X)
    dense = Model(4, affinity="precomputed", random_state=0).fit(S)
    assert adjusted_rand_score(y, model.labels_) == 1
    assert model.cost_ == pytest.approx(dense.cost_)
    assert_allclose(np.sort(model.potentials(X)), np.sort(dense.potentials(S)))


@parametrize_costs
@pytest.mark.filterwarnings("ignore:.*no structure")
def test_selector_finds_cluster_count(Model):
    select = partial(
        ApproximationCapacitySelector,
        param_grid={"n_clusters": range(1, 7)},
        n_splits=2,
        random_state=0,
    )
    search = select(Model(affinity="correlation"))
    assert search.fit(make_profiles()[0]).best_params_ == {"n_clusters": 4}
    noise = make_profiles(signal=0)[0]
    assert search.fit(noise).best_params_ == {"n_clusters": 1}
    search = select(Model(affinity="precomputed"))
    assert search.fit(np.corrcoef(noise) + 1).best_params_ == {"n_clusters": 1}
    search.fit(sparse.csr_array(make_block_model()[0]))
    assert search.best_params_ == {"n_clusters": 3}


@parametrize_costs
@pytest.mark.parametrize("affinity", ["nearest_neighbors", "correlation"])
@pytest.mark.parametrize(("scale", "offset"), [(1e-20, 0), (1e20, 0), (1, 1e9)])
def test_scale_and_offset_invariance(Model, affinity, scale, offset):
    X, y = make_profiles()
    model = Model(4, affinity=affinity, random_state=0).fit(X * scale + offset)
    assert adjusted_rand_score(y, model.labels_) == 1


@parametrize_costs
@pytest.mark.parametrize(
    "affinity", ["nearest_neighbors", "correlation", "precomputed"]
)
@pytest.mark.parametrize("X", [np.zeros((30, 30)), np.ones((30, 30)), np.eye(30)])
def test_degenerate_input_gives_finite_results(Model, affinity, X):
    model = Model(3, affinity=affinity, random_state=0).fit(X)
    assert np.isfinite(model.cost_)
    assert np.isfinite(model.potentials(X)).all()


def test_isolated_nodes_do_not_take_a_cluster():
    S, y = make_block_model()
    S[:5] = S[:, :5] = 0
    model = NormalizedCut(3, affinity="precomputed", random_state=0)
    assert adjusted_rand_score(y[5:], model.fit_predict(sparse.csr_array(S))[5:]) == 1


@pytest.mark.parametrize(
    ("model", "X", "message"),
    [
        (NormalizedCut(2, affinity="precomputed"), -np.ones((4, 4)), "Negative values"),
        (PairwiseClustering(2, affinity="precomputed"), np.ones((4, 3)), "square"),
        (PairwiseClustering(2, affinity="rbf"), np.ones((4, 3)), "affinity must be"),
        (PairwiseClustering(5), np.ones((4, 3)), "4 sample"),
    ],
)
def test_invalid_input_raises(model, X, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X)


def make_rounded_blobs(n_samples=900, scale=1.0, separation=10, seed=0):
    y = np.arange(n_samples) % 3
    centers = separation * np.array([[0.5, 0.5], [1.5, 0.5], [0.5, 1.5]])
    return np.random.default_rng(seed).normal(centers[y], scale).round(), y


@parametrize_costs
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("scale", "separation"), [(1, 10), (0.2, 11), (1, 6)])
def test_rounded_features(Model, container, scale, separation):
    X, y = make_rounded_blobs(scale=scale, separation=separation)
    model = Model(3, random_state=0).fit(container(X))
    assert adjusted_rand_score(y, model.labels_) > 0.95
    assert_array_equal(model.predict(X), model.labels_)
    X, y = make_rounded_blobs(scale=scale, separation=separation, seed=1)
    assert adjusted_rand_score(y, model.predict(container(X + 0.01))) > 0.95


@parametrize_costs
def test_distant_repeated_rows_form_separate_clusters(Model):
    blob = np.random.default_rng(0).normal(size=(200, 2))
    X = np.vstack([blob, np.repeat([[30, 0], [30, 10]], 200, axis=0)])
    labels = Model(3, random_state=0).fit_predict(X)
    assert adjusted_rand_score(np.arange(600) // 200, labels) == 1


@parametrize_costs
@pytest.mark.parametrize("affinity", ["nearest_neighbors", "correlation"])
@pytest.mark.parametrize("n_distinct", [1, 2, 3])
def test_identical_rows_share_label(Model, affinity, n_distinct):
    y = np.arange(90) % n_distinct
    X = np.eye(4)[y]
    assert (
        adjusted_rand_score(
            y, Model(5, affinity=affinity, random_state=0).fit_predict(X)
        )
        == 1
    )


@parametrize_costs
def test_distance_ties_do_not_favor_first_class(Model):
    y = np.arange(600) // 200
    rates = np.where(np.arange(24) // 8 == y[:, None], 0.6, 0.03)
    X = np.random.default_rng(0).random(rates.shape) < rates
    assert adjusted_rand_score(y, Model(3, random_state=0).fit_predict(X)) > 0.9


@parametrize_costs
def test_fewer_rows_than_neighbors(Model):
    X = np.array([[0, 1, 2, 3, 50, 51, 52, 53]]).T
    assert (
        adjusted_rand_score(X[:, 0] > 9, Model(2, random_state=0).fit_predict(X)) == 1
    )


@parametrize_costs
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("sizes", [[2, 2], [1, 3, 5], 20 * [2]])
def test_small_components_do_not_merge_communities(Model, container, sizes):
    S, y = make_block_model()
    S = block_diag(S, *(1 - np.eye(size) for size in sizes))
    labels = Model(3, affinity="precomputed", random_state=0).fit_predict(container(S))
    assert adjusted_rand_score(y, labels[: len(y)]) == 1


def test_pairwise_cost_is_not_spent_on_sparse_component():
    S, y = make_block_model()
    S = block_diag(S, np.eye(40, k=1) + np.eye(40, k=-1))
    labels = PairwiseClustering(3, affinity="precomputed", random_state=0).fit_predict(
        S
    )
    assert adjusted_rand_score(y, labels[: len(y)]) == 1


@parametrize_costs
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_surplus_components_merge_by_distance(Model, container):
    centers = np.repeat([0, 20, 200, 220, 400, 420], 40)[:, None]
    X = np.random.default_rng(0).normal(centers, size=(240, 10))
    labels = Model(3, random_state=0).fit_predict(container(X))
    assert adjusted_rand_score(centers[:, 0] // 200, labels) == 1


@parametrize_costs
@pytest.mark.parametrize(
    "affinity", ["nearest_neighbors", "correlation", "precomputed"]
)
def test_predict_assigns_new_rows(Model, affinity):
    X, y = make_profiles()
    if affinity == "precomputed":
        X = np.corrcoef(X)[:, :120] + 1
    model = Model(4, affinity=affinity, random_state=0).fit(X[:120])
    assert adjusted_rand_score(y, np.r_[model.labels_, model.predict(X[120:])]) == 1


def test_long_connected_graph_is_cut_at_its_bottleneck():
    X, y = make_moons(3_000, noise=0.09, random_state=0)
    assert (
        adjusted_rand_score(y, NormalizedCut(2, random_state=0).fit_predict(X)) > 0.98
    )


@pytest.mark.parametrize("n_features", [2, 10])
def test_threaded_fits_preserve_warning_filters(n_features):
    X = np.random.default_rng(0).normal(size=(150, n_features))
    expected = list(warnings.filters)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: NormalizedCut(3).fit(X), range(20)))
    assert warnings.filters == expected


@pytest.mark.parametrize("distance", [7, 50])
def test_correlation_clustering_keeps_a_dominant_cluster(distance):
    X, y = make_blobs([600, 40, 40], centers=distance * np.eye(3, 2), random_state=0)
    labels = CorrelationClustering(3, random_state=0).fit_predict(X)
    assert adjusted_rand_score(y, labels) > 0.9
