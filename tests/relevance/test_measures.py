"""Each method against an oracle, and on extreme input."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.integrate import trapezoid
from scipy.special import digamma, entr
from sklearn.feature_selection import f_classif, mutual_info_classif
from sklearn.metrics import mutual_info_score

from sklearn_evitram import RelevanceScorer
from sklearn_evitram.relevance._mutual_info import _search_near
from sklearn_evitram.relevance._ties import _draw_by_group, _draw_by_row

FAST_METHODS = ["mutual_info", "f_test"]
seeds = st.integers(0, 2**32 - 1)


def compute_scores(X, y, method="mutual_info", **params):
    return RelevanceScorer(method, **{"random_state": 0} | params).fit(X, y).scores_


def compute_entropy(y):
    return stats.entropy(np.unique(y, return_counts=True)[1])


def make_mixture(seed, n_samples=300, n_classes=3, spread=1.0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(n_samples) % n_classes
    centers = spread * rng.normal(size=(n_classes, 3))
    return centers[y] + rng.normal(size=(n_samples, 3)), y


@given(seeds, st.integers(2, 12), st.integers(1, 6), st.floats(0, 5))
def test_mutual_info_agrees_with_scikit_learn(seed, n_classes, n_neighbors, spread):
    X, y = make_mixture(seed, 400, n_classes, spread)
    X[:, 0] = np.exp(X[:, 0] / 3)
    y[:20] = 0
    expected = mutual_info_classif(X, y, n_neighbors=n_neighbors, random_state=0)
    assert_allclose(
        compute_scores(X, y, n_neighbors=n_neighbors),
        expected.clip(max=compute_entropy(y)),
        atol=1e-4,
    )


def test_mutual_info_large_float32_input():
    X, y = make_mixture(0, 20_000, 40)
    X = X[:, :1].astype(np.float32)
    assert_allclose(
        compute_scores(X, y), mutual_info_classif(X, y, random_state=0), atol=1e-4
    )


@given(seeds, st.lists(st.integers(1, 6), min_size=1, max_size=8))
def test_mutual_info_small_classes(seed, sizes):
    # scikit-learn's distances round differently in classes this small.
    y = np.repeat(np.arange(len(sizes) + 2), [9, 2, *sizes])
    x = y + np.random.default_rng(seed).normal(size=len(y))
    actual = compute_scores(x[:, None], y)[0]
    shared = np.bincount(y)[y] > 1
    x, y = x[shared], y[shared]
    terms = []
    for value, label in zip(x, y, strict=True):
        own = np.sort(abs(x[y == label] - value))
        k = min(3, len(own) - 1)
        nearer = np.sum(abs(x - value) < own[k])
        terms.append(digamma([len(x), k]).sum() - digamma([len(own), nearer]).sum())
    assert actual == pytest.approx(np.clip(np.mean(terms), 0, compute_entropy(y)))


@given(seeds, st.integers(2, 300))
def test_search_near_matches_searchsorted(seed, size):
    rng = np.random.default_rng(seed)
    values, keys = np.sort(rng.integers(50, size=size)), rng.integers(-2, 53, size=99)
    found = _search_near(values, keys, rng.integers(size, size=99))
    assert_array_equal(found, values.searchsorted(keys))


@pytest.mark.parametrize("decimals", [0, 1, 2])
def test_mutual_info_ties_match_jitter(decimals):
    X, y = make_mixture(0)
    X = X.round(decimals)
    rng = np.random.default_rng(0)
    jittered = [compute_scores(X + rng.normal(0, 1e-7, X.shape), y) for _ in range(100)]
    assert_allclose(compute_scores(X, y), np.mean(jittered, axis=0), atol=0.012)


@pytest.mark.parametrize("draw", [_draw_by_row, _draw_by_group])
def test_tie_breaks_are_beta_binomial(draw):
    edges = np.array([[2, 1, 1, 1], [0, 3, 2, 9], [2, 1, 1, 1], [5, 1, 6, 4]])
    psi = np.sqrt(np.arange(10))
    expected = [
        psi[nearer : nearer + n + 1] @ stats.betabinom.pmf(range(n + 1), n, a, b)
        for nearer, a, b, n in edges
    ]
    actual = draw(edges.T, psi, 20_000, np.random.default_rng(0))
    assert_allclose(actual, expected, atol=0.015)


def test_mutual_info_discrete_features():
    X, y = make_mixture(0, 5000)
    X = (X > 0).astype(int)
    assert_allclose(
        compute_scores(X, y), [mutual_info_score(x, y) for x in X.T], atol=1e-3
    )


def test_n_repeats_affects_only_tied_values():
    X, y = make_mixture(0)
    X[:, 0] = X[:, 0].round(2)

    def compute_range(n_repeats):
        runs = [
            compute_scores(X, y, n_repeats=n_repeats, random_state=i) for i in range(10)
        ]
        return np.ptp(runs, axis=0)

    assert 0 < compute_range(50)[0] < compute_range(1)[0] / 3
    assert not compute_range(1)[1:].any()
    assert_array_equal(compute_scores(X, y, n_jobs=2), compute_scores(X, y))


@given(seeds, st.integers(2, 12))
def test_f_test_agrees_with_scikit_learn(seed, n_classes):
    X, y = make_mixture(seed, n_classes=n_classes)
    assert_allclose(compute_scores(X, y, "f_test"), f_classif(X, y)[0], rtol=1e-6)


@pytest.mark.parametrize("method", FAST_METHODS)
@pytest.mark.parametrize("container", [sparse.csr_array, sparse.csc_matrix])
@given(seed=seeds, n_classes=st.sampled_from([3, 20]))
def test_sparse_input_matches_dense(method, container, seed, n_classes):
    X, y = make_mixture(seed, n_classes=n_classes)
    X[:, 0] *= abs(X[:, 0]) > 1
    X[:, 1] += 1e8
    X[:, 2] = 0
    y = np.where(np.arange(len(y)) < 9, np.nan, y)
    assert_allclose(
        compute_scores(container(X), y, method),
        compute_scores(X, y, method),
        rtol=1e-6,
        atol=1e-3,
    )


@pytest.mark.parametrize("method", FAST_METHODS)
@given(seeds, st.sampled_from([(1e-20, 0), (1e20, 0), (1, 1e6), (-1, 0)]))
def test_scale_and_offset_invariance(method, seed, change):
    X, y = make_mixture(seed)
    moved = X * change[0] + change[1]
    assert_allclose(
        compute_scores(moved, y, method), compute_scores(X, y, method), 1e-6, 1e-3
    )


@pytest.mark.parametrize("method", FAST_METHODS)
@given(
    st.lists(
        st.tuples(
            st.sampled_from([0, 0.1, 0.2, 0.3, 1e-20, -1e20]) | st.floats(-9, 9),
            st.integers(0, 3),
        ),
        min_size=5,
        max_size=40,
    )
)
def test_score_bounds(method, rows):
    x, y = np.array(rows).T
    actual = compute_scores(np.column_stack([x, y, np.full(len(y), 0.1)]), y, method)
    assert np.isfinite(actual).all()
    assert actual.min() == actual[2] == 0
    assert actual.max() <= (
        np.inf if method == "f_test" else compute_entropy(y) + 1e-12
    )


@pytest.mark.parametrize("method", [*FAST_METHODS, "neural"])
def test_single_class_scores_zero(method):
    X, _ = make_mixture(0)
    assert_array_equal(compute_scores(X, ["same"] * len(X), method), 0)


def test_f_test_overflow_raises():
    X, y = make_mixture(0)
    with pytest.raises(ValueError, match="too large"):
        compute_scores(X * 1e200, y, "f_test")


def test_neural_bound_matches_integral():
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=4000)
    # One feature differs by class in its mean, the other only in its spread.
    means = np.array([[0, 1.5, 3, 6], [0, 0, 0, 0]])
    spreads = np.array([[1, 1, 1, 1], [0.2, 0.5, 1, 3]])
    X = rng.normal(means.T[y], spreads.T[y])
    grid = np.linspace(-20, 20, 4001)[:, None, None]
    density = stats.norm.pdf(grid, means, spreads)
    gap = entr(density.mean(axis=2)) - entr(density).mean(axis=2)
    expected = trapezoid(gap, grid.ravel(), axis=0)
    scorer = RelevanceScorer("neural", random_state=0).fit(X, y)
    assert_allclose(scorer.scores_, expected, atol=0.05)
    assert expected.max() + 0.1 < scorer.joint_relevance_ < expected.sum()


def test_neural_joint_bound_detects_xor():
    X = np.random.default_rng(0).normal(size=(2000, 3))
    scorer = RelevanceScorer("neural", random_state=0).fit(X, X[:, 0] * X[:, 1] > 0)
    assert scorer.joint_relevance_ == pytest.approx(np.log(2), abs=0.05)
    assert scorer.scores_.max() <= 0.02


@pytest.mark.parametrize("shape", [(60, 16), (1000, 3)])
def test_neural_bound_is_near_zero_on_noise(shape):
    X, y = np.random.default_rng(0).normal(size=shape), np.arange(shape[0]) % 3
    scorer = RelevanceScorer("neural", random_state=0).fit(X, y)
    assert 0 <= scorer.scores_.max() <= scorer.joint_relevance_ <= 0.02


def test_neural_bound_reproducible_on_extreme_values():
    X, y = make_mixture(0, 101)
    X[:3, 0] = 1e20
    X = np.column_stack([X * 1e-20, y + 1e9, np.full(len(y), 0.1)])
    state = torch.get_rng_state()
    actual = compute_scores(X, y, "neural")
    assert torch.equal(state, torch.get_rng_state())
    assert_array_equal(actual, compute_scores(sparse.csr_array(X), y, "neural"))
    assert compute_entropy(y) - 0.02 < actual[3] <= compute_entropy(y)
    assert actual[4] == 0


@pytest.mark.parametrize(("n_features", "n_classes"), [(5000, 2), (2, 300)])
def test_neural_bound_size_limits(n_features, n_classes):
    with pytest.raises(ValueError, match="takes up to"):
        compute_scores(
            sparse.csr_array((600, n_features)), np.arange(600) % n_classes, "neural"
        )
