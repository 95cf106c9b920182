"""The clusters of X alone: their sizes and number, probabilities and warm starts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score, roc_auc_score

from sklearn_evitram.plotting import CapacityDisplay
from sklearn_evitram.transfer.fit import _context


def assert_nested(levels):
    for coarse, fine in zip(levels.T, levels.T[1:], strict=False):
        assert (
            len(set(zip(coarse, fine, strict=True)))
            == len(set(fine))
            > len(set(coarse))
        )


@pytest.mark.parametrize(
    ("sizes", "n_features"),
    [([1500, 15], 2), ([1500, 15], 50), ([6000, 6], 5), ([800, 200, 50, 12], 10)],
)
@pytest.mark.parametrize("is_automatic", [False, True])
def test_unequal_sizes(make_model, make_clusters, sizes, n_features, is_automatic):
    X, y = make_clusters(sizes, n_features)
    model = make_model(n_clusters="auto" if is_automatic else len(sizes))
    assert adjusted_rand_score(y, model.fit_predict(X)) > 0.98


@pytest.mark.parametrize("distance", [100, 1e5])
def test_small_clusters_on_one_ray_stay_apart(make_model, distance):
    y = np.repeat(np.arange(3), [1000, 20, 20])
    X = np.random.default_rng(0).normal(np.outer(y, [distance, 0, 0]))
    assert adjusted_rand_score(y, make_model(n_clusters=3).fit_predict(X)) == 1


def test_sample_keeps_rare_cluster(make_model, make_clusters, monkeypatch):
    monkeypatch.setattr(_context, "MAX_GRAPH_ROW_COUNT", 500)
    monkeypatch.setattr(_context, "MAX_TRAINING_ROW_COUNT", 500)
    X, y = make_clusters([10_000, 10_000, 12])
    assert adjusted_rand_score(y, make_model(n_clusters=3).fit_predict(X)) == 1


@pytest.mark.parametrize("n_clusters", [2, "auto"])
@pytest.mark.parametrize(
    "data",
    [
        make_moons(400, noise=0.05, random_state=0),
        make_circles(600, noise=0.04, factor=0.5, random_state=0),
    ],
    ids=["moons", "circles"],
)
def test_curved_clusters(make_model, data, n_clusters):
    assert (
        adjusted_rand_score(
            data[1], make_model(n_clusters=n_clusters).fit_predict(data[0])
        )
        == 1
    )


@pytest.mark.parametrize("kind", ["heavy tails", "counts", "ties"])
def test_irregular_distributions(make_model, kind):
    rng, y = np.random.default_rng(0), np.arange(900) % 3
    centers = np.eye(3, 6)[y]
    X = {
        "heavy tails": 12 * centers + rng.standard_t(2, centers.shape),
        "counts": rng.poisson((1 + 25 * centers) * rng.lognormal(0, 0.4, (900, 1))),
        "ties": rng.normal(6 * centers[:, :2], 0.8).round(),
    }[kind]
    assert adjusted_rand_score(y, make_model(n_clusters=3).fit_predict(X)) > 0.92


@pytest.mark.parametrize("seed", range(4))
def test_one_feature_gives_intervals(make_model, seed):
    X = np.random.default_rng(seed).lognormal(size=(300, 1)).round(seed + 1)
    model = make_model(n_clusters=5).fit(X)
    labels = model.predict(np.sort(np.r_[X[:, 0], np.linspace(-50, 90, 999)])[:, None])
    assert np.count_nonzero(np.diff(labels)) == 4


@pytest.mark.parametrize(("n_clusters", "n_samples"), [(2, 60), (7, 700), (120, 2400)])
def test_auto_finds_cluster_count(make_model, n_clusters, n_samples):
    X, y = make_blobs(n_samples, 16, centers=n_clusters, random_state=0)
    model = make_model(n_clusters="auto").fit(X)
    assert model.n_clusters_ == n_clusters
    assert adjusted_rand_score(y, model.labels_) == 1


@pytest.mark.parametrize("shape", [(400, 1), (100, 2), (1000, 3), (500, 30)])
@pytest.mark.parametrize("distribution", ["normal", "uniform", "laplace"])
def test_auto_gives_one_cluster_on_noise(make_model, distribution, shape):
    X = getattr(np.random.default_rng(0), distribution)(size=shape)
    model = make_model(n_clusters="auto").fit(X)
    assert model.n_clusters_ == 1
    assert_array_equal(model.hierarchy_labels_, np.zeros((len(X), 1)))


def test_auto_uses_evidence(make_model, make_clusters):
    X, y = make_clusters([150] * 3, distance=15)
    X[y == 2] -= 0.9 * (X[y == 2].mean(axis=0) - X[y == 1].mean(axis=0))
    model = make_model(n_clusters="auto", evidence_roles={0: "label"})
    model.fit(X, evidence=np.where(np.arange(len(y)) % 4, -1, y))
    assert (model.baseline_labels_.max() + 1, model.n_clusters_) == (2, 3)


@pytest.mark.parametrize("sample_size", [15_000, 600])
def test_hierarchy_holds_planted_levels(make_model, monkeypatch, sample_size):
    monkeypatch.setattr(_context, "MAX_GRAPH_ROW_COUNT", sample_size)
    y = np.arange(900) % 9
    X = np.random.default_rng(0).normal(
        np.hstack([30 * np.eye(3)[y // 3], 5.5 * np.eye(9)[y]])
    )
    model = make_model(n_clusters="auto").fit(X)
    levels = model.hierarchy_labels_
    assert_nested(levels)
    assert any(np.array_equal(level, model.labels_) for level in levels.T)
    for expected in (y // 3, y):
        assert max(adjusted_rand_score(expected, level) for level in levels.T) > 0.97
    curve = model.capacity_curve_
    assert_array_equal(curve["n_clusters"][curve["is_level"]], levels.max(axis=0) + 1)
    assert curve["capacity"][curve["n_clusters"] == 3] == pytest.approx(
        np.log2(3), abs=0.02
    )
    assert CapacityDisplay.from_estimator(model).level_markers_ is not None


def test_probabilities_are_uniform_far_from_data(make_model, digits):
    model = make_model(n_clusters=10).fit(digits.X)
    assert np.median(model.predict_proba(digits.X).max(axis=1)) > 0.85
    assert_allclose(model.predict_proba(100 * digits.X[:50]), 0.1, atol=0.01)
    corrupted = np.random.default_rng(0).permuted(digits.X[:50], axis=1)
    assert np.median(model.predict_proba(corrupted).max(axis=1)) < 0.3


def test_score_samples_flags_withheld_classes(make_model, digits):
    is_known, is_test = ~np.isin(digits.y, [3, 7]), np.arange(len(digits.y)) % 3 == 0
    model = make_model(n_clusters=8).fit(digits.X[is_known & ~is_test])
    assert (
        roc_auc_score(is_known[is_test], model.score_samples(digits.X[is_test])) > 0.95
    )


@pytest.mark.parametrize("assign_labels", ["graph", "kmeans"])
def test_warm_start_preserves_cluster_ids(make_model, make_clusters, assign_labels):
    X, y = make_clusters([60] * 6)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(y < 5))[:200]
    model = make_model(n_clusters=5, warm_start=True, assign_labels=assign_labels)
    expected = model.fit_predict(X[rows])
    for params, evidence in [({"random_state": 1}, None), ({}, y % 2)]:
        labels = model.set_params(n_clusters=6, **params).fit_predict(
            X, evidence=evidence
        )
        assert_array_equal(labels[rows], expected)
        assert_array_equal(model.predict_proba(X[rows]).argmax(axis=1), expected)


def test_warm_start_reuses_pretraining(make_forced_model, grid):
    model = make_forced_model(warm_start=True).fit(grid.X)
    history = model.history_
    model.fit(grid.X, evidence=grid.both)
    assert model.history_[0] is history[0]
    cold = make_forced_model().fit(grid.X, evidence=grid.both)
    assert_array_equal(model.transform(grid.X), cold.transform(grid.X))
    assert adjusted_rand_score(model.labels_, cold.labels_) == 1
    with pytest.raises(ValueError, match="latent_dim or module has changed"):
        model.set_params(latent_dim=3).fit(grid.X)
