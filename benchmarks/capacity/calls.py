"""The calls of model selection, each beside a baseline."""

import warnings

import numpy as np
from scipy import sparse
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sklearn_evitram as evitram
from sklearn_evitram.capacity import approximation_capacity

from .baselines import select_by_gap
from .capacity_speed import MAX_TRAINING_ROWS

KS = range(1, 13)


def make_quiet_call(function, *args, **kwargs):
    def call():
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return function(*args, **kwargs)

    return call


def make_data(n_rows, n_features=20):
    X, y = make_blobs(n_rows, n_features, centers=6, cluster_std=3, random_state=1)
    return X, y, f"{n_rows:,} x {n_features}"


def make_selector(estimator, name):
    return evitram.ApproximationCapacitySelector(estimator, {name: KS}, random_state=0)


def build_select_k(scale):
    X, _, size = make_data(3000 * scale)
    ours = make_quiet_call(make_selector(KMeans(), "n_clusters").fit, X)
    return (
        size,
        ours,
        "gap statistic",
        make_quiet_call(select_by_gap, X[:MAX_TRAINING_ROWS], KS, n_init=1),
    )


def build_select_k_in_pipeline(scale):
    X, _, size = make_data(3000 * scale)
    pipeline = make_pipeline(StandardScaler(), PCA(10), KMeans())
    search = GridSearchCV(pipeline, {"kmeans__n_clusters": KS})
    ours = make_quiet_call(make_selector(pipeline, "kmeans__n_clusters").fit, X)
    return (
        size,
        ours,
        "GridSearchCV on inertia",
        make_quiet_call(search.fit, X[:MAX_TRAINING_ROWS]),
    )


def build_select_k_with_replicate(scale):
    X, y, size = make_data(3000 * scale)
    means = np.array([X[y == label].mean(axis=0) for label in range(6)])
    replicate = np.random.default_rng(0).normal(means[y], 3)
    ours = make_quiet_call(
        make_selector(KMeans(), "n_clusters").fit, X, replicate=replicate
    )
    both = np.vstack([X[:MAX_TRAINING_ROWS], replicate[:MAX_TRAINING_ROWS]])
    return (
        size,
        ours,
        "gap statistic on both",
        make_quiet_call(select_by_gap, both, KS, n_init=1),
    )


def build_select_rank(scale):
    X, _, size = make_data(2000 * scale, 200)
    ours = make_quiet_call(make_selector(PCA(), "n_components").fit, X)
    return size, ours, 'PCA(n_components="mle")', make_quiet_call(PCA("mle").fit, X)


def build_select_rank_sparse(scale):
    X = sparse.random(2000 * scale, 5000, density=0.004, format="csr", random_state=0)
    ours = make_quiet_call(make_selector(TruncatedSVD(), "n_components").fit, X)

    def fit_each_rank():
        return [TruncatedSVD(rank).fit(X) for rank in KS]

    return f"{X.shape[0]:,} x 5,000 sparse", ours, "one fit per rank", fit_each_rank


def build_formula(scale):
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(5000 * scale, 10)) + rng.normal(
        scale=0.5, size=(2, 5000 * scale, 10)
    )

    def compute_loss(log_beta):
        both, one, other = (
            logsumexp(-np.exp(log_beta) * costs, axis=1).mean()
            for costs in (first + second, first, second)
        )
        return one + other - both

    return (
        f"{len(first):,} x 10",
        lambda: approximation_capacity(first, second),
        "SciPy's logsumexp and minimize_scalar",
        lambda: minimize_scalar(compute_loss, bounds=(-7, 9)),
    )


CALLS = {
    "selector over k": build_select_k,
    "selector over k, Pipeline": build_select_k_in_pipeline,
    "selector over k, replicate": build_select_k_with_replicate,
    "selector over rank": build_select_rank,
    "selector over rank, sparse": build_select_rank_sparse,
    "approximation_capacity": build_formula,
}
