"""The calls of `sklearn_evitram.models`, for the benchmark of every public call."""

import warnings
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit
from sklearn.cluster import KMeans, SpectralClustering
from sklearn.datasets import make_blobs, make_swiss_roll
from sklearn.decomposition import NMF
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer

from sklearn_evitram import (
    ApproximateRanker,
    ApproximationCapacitySelector,
    CorrelationClustering,
    DeterministicAnnealing,
    MultiAssignmentClustering,
    NormalizedCut,
    PairwiseClustering,
)
from sklearn_evitram.models import merge_sort, sorting_capacity

from .ranking_football import fit_bradley_terry
from .ranking_synthetic import make_comparisons
from .roles_synthetic import add_noise, make_access

N_ROLES = 20


def make_silent_call(function, *args):
    """Return a call without arguments, and without NMF's convergence warnings."""

    def call():
        with warnings.catch_warnings(action="ignore"):
            return function(*args)

    return call


@cache
def make_noisy_access(n_users):
    rng = np.random.default_rng(0)
    clean, _ = make_access(n_users, 500, N_ROLES, rng, density=0.06)
    return add_noise(clean, 0.01, rng).astype(np.float32)


def make_role_model(n_roles=N_ROLES):
    return MultiAssignmentClustering(n_roles, random_state=0)


def make_nmf():
    return NMF(N_ROLES, random_state=0)


@cache
def fit_role_models():
    return make_role_model().fit(make_noisy_access(2_000)), make_silent_call(
        make_nmf().fit, make_noisy_access(2_000)
    )()


def build_roles_fit(scale, convert=np.asarray, wrap=lambda model: model):
    X = convert(make_noisy_access(2_000 * scale))
    ours, peer = (
        make_silent_call(wrap(model).fit, X)
        for model in (make_role_model(), make_nmf())
    )
    return f"{X.shape[0]:,} x 500, 20 roles", ours, "NMF", peer


def build_roles_method(method, n_users, scale):
    X = make_noisy_access(20_000)[: n_users * scale]
    ours, peer = fit_role_models()

    def rebuild(X):
        return peer.inverse_transform(peer.transform(X)) > 0.5

    baseline = make_silent_call(peer.transform if method == "transform" else rebuild, X)
    return f"{len(X):,} x 500", partial(getattr(ours, method), X), "NMF", baseline


def build_roles_selector(scale):
    X, grid = make_noisy_access(150 * scale), {"n_roles": [10, 20, 30]}
    ours = ApproximationCapacitySelector(
        make_role_model(), grid, n_splits=3, random_state=0
    )
    peer = GridSearchCV(make_role_model(), grid, cv=3)
    size = f"{len(X):,} x 500, 3 sizes"
    return (
        size,
        make_silent_call(ours.fit, X),
        "GridSearchCV",
        make_silent_call(peer.fit, X),
    )


def build_ranker_fit(scale, as_matrix=False):
    n_items = 100 * scale
    pairs, results = make_comparisons(n_items, 30 * n_items, "logistic", seed=7)
    pairs = np.where(results[:, None] == 1, pairs, pairs[:, ::-1])
    X = pd.DataFrame(pairs, columns=["winner", "loser"]).map("player {}".format)
    if as_matrix:
        X = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), (n_items,) * 2)

    def bootstrap():
        samples = np.random.default_rng(0).integers(len(pairs), size=(200, len(pairs)))
        wins = np.ones(len(pairs))
        return np.argsort(
            [fit_bradley_terry(pairs[rows], wins, n_items) for rows in samples]
        )

    ours = partial(ApproximateRanker(random_state=0).fit, X)
    size = f"{n_items:,} items, {len(pairs):,} comparisons"
    return size, ours, "Bradley-Terry, 200 bootstraps", bootstrap


def build_ranker_predict(n_pairs, scale):
    pairs, results = make_comparisons(50, 100_000 * scale, "logistic", seed=7)
    names = np.array([f"player {i}" for i in range(50)], dtype=object)
    ranker = ApproximateRanker(random_state=0).fit(
        names[pairs[:2_000]], results[:2_000]
    )
    X = pd.DataFrame(names[pairs[: n_pairs * scale]], columns=["home", "away"])
    strengths = pd.Series(fit_bradley_terry(pairs[:2_000], results[:2_000], 50), names)

    def look_up():
        return expit(X.home.map(strengths) - X.away.map(strengths))

    return f"{len(X):,} pairs", partial(ranker.predict_proba, X), "pandas map", look_up


def build_sorting(scale):
    n_items, sort = 16 * scale, partial(merge_sort, n_votes=3)
    shuffles = np.random.default_rng(0).random((60, n_items)).tolist()
    ours = partial(sorting_capacity, sort, n_items=n_items, random_state=0)

    def baseline():
        return [sort(shuffle) for shuffle in shuffles]

    return f"{n_items} items, 60 runs", ours, "the runs alone, noise-free", baseline


def make_features(n_samples):
    return make_blobs(n_samples, 30, centers=8, cluster_std=7, random_state=11)[0]


def make_block_graph(n_samples):
    rng = np.random.default_rng(11)
    sources = np.repeat(np.arange(n_samples), 10)
    offsets = 8 * rng.integers(n_samples // 8, size=len(sources))
    offsets += rng.integers(8, size=len(sources)) * (rng.random(len(sources)) < 0.3)
    nodes = np.array([sources, (sources + offsets) % n_samples], np.int32)
    graph = sparse.csr_array((np.ones(len(sources)), tuple(nodes)), (n_samples,) * 2)
    return graph + graph.T


def build_relational_fit(Model, affinity, make_input, n_samples, scale):
    X = make_input(n_samples * scale)
    ours = partial(Model(8, affinity=affinity, random_state=0).fit, X)
    is_correlation = affinity == "correlation"
    peer = SpectralClustering(
        8, affinity="precomputed" if is_correlation else affinity, random_state=0
    )
    baseline = make_silent_call(
        lambda: peer.fit(np.corrcoef(X) + 1 if is_correlation else X)
    )
    return f"{X.shape[0]:,} x {X.shape[1]:,}", ours, "SpectralClustering", baseline


def build_relational_predict(scale):
    train, X = np.split(make_features(2_000 * (1 + scale)), [2_000])
    ours = NormalizedCut(8, random_state=0).fit(train)
    peer = KNeighborsClassifier(10).fit(train, ours.labels_)
    return (
        f"{len(X):,} x 30",
        partial(ours.predict, X),
        "KNeighborsClassifier",
        partial(peer.predict, X),
    )


def build_annealing_fit(scale):
    X = make_features(2_000 * scale)
    ours, peer = (
        DeterministicAnnealing(8, random_state=0),
        KMeans(8, n_init=10, random_state=0),
    )
    return (
        f"{len(X):,} x 30",
        partial(ours.fit, X),
        "KMeans, 10 starts",
        partial(peer.fit, X),
    )


CALLS = {
    "NormalizedCut.fit, swiss roll": partial(
        build_relational_fit,
        NormalizedCut,
        "nearest_neighbors",
        lambda n_samples: make_swiss_roll(n_samples, noise=0.3, random_state=11)[0],
        2_000,
    ),
    "NormalizedCut.fit, blobs": partial(
        build_relational_fit, NormalizedCut, "nearest_neighbors", make_features, 500
    ),
    "PairwiseClustering.fit, correlation": partial(
        build_relational_fit, PairwiseClustering, "correlation", make_features, 300
    ),
    "CorrelationClustering.fit, sparse graph": partial(
        build_relational_fit,
        CorrelationClustering,
        "precomputed",
        make_block_graph,
        320,
    ),
    "NormalizedCut.predict": build_relational_predict,
    "DeterministicAnnealing.fit": build_annealing_fit,
    "MultiAssignmentClustering.fit": build_roles_fit,
    "MultiAssignmentClustering.fit, sparse, in a Pipeline": partial(
        build_roles_fit,
        convert=sparse.csr_array,
        wrap=lambda model: make_pipeline(Binarizer(), model),
    ),
    "MultiAssignmentClustering.transform, few rows": partial(
        build_roles_method, "transform", 1
    ),
    **{
        f"MultiAssignmentClustering.{method}": partial(
            build_roles_method, method, 2_000
        )
        for method in ("transform", "predict_permissions", "find_exceptions")
    },
    "selector over n_roles": build_roles_selector,
    "ApproximateRanker.fit, table": build_ranker_fit,
    "ApproximateRanker.fit, sparse matrix": partial(build_ranker_fit, as_matrix=True),
    "ApproximateRanker.predict_proba, few pairs": partial(build_ranker_predict, 1),
    "ApproximateRanker.predict_proba": partial(build_ranker_predict, 100_000),
    "sorting_capacity": build_sorting,
}
