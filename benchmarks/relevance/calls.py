"""The public calls of the relevance scorer and the metrics.

Each entry of CALLS takes a scale, 1 or 10, and returns a description of the input, our
call, the baseline's name and the baseline's call.
"""

from functools import partial

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.feature_selection import (
    SelectKBest,
    f_classif,
    mutual_info_classif,
    mutual_info_regression,
)
from sklearn.metrics import confusion_matrix, silhouette_score
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline

from sklearn_evitram import EvidenceTransferClusterer, RelevanceScorer
from sklearn_evitram.metrics import clustering_accuracy
from sklearn_evitram.relevance import CoherenceScorer, tradeoff_curve


def make_classes(n_samples, n_features, n_classes=6):
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=n_samples)
    X = rng.normal(size=(n_classes, n_features))[y]
    X += rng.normal(size=X.shape)
    return X.astype(np.float32), y, f"{n_samples:,} x {n_features:,}"


def bind_fit(X, y, *args, **params):
    return partial(RelevanceScorer(*args, **params).fit, X, y)


def build_mutual_info(scale):
    X, y, size = make_classes(5000 * scale, 16)
    return (
        size,
        bind_fit(X, y),
        "mutual_info_classif",
        partial(mutual_info_classif, X, y),
    )


def build_mutual_info_of_rounded(scale):
    X, y, size = make_classes(5000 * scale, 8)
    X = X.round(2)
    name = "mutual_info_classif"
    return size, bind_fit(X, y, n_repeats=1), name, partial(mutual_info_classif, X, y)


def build_oversampled(scale):
    X, y, size = make_classes(5000 * scale, 16)
    rows = np.random.default_rng(0).integers(len(y), size=len(y))
    X, y = X[rows], y[rows]
    return (
        size,
        bind_fit(X, y),
        "mutual_info_classif",
        partial(mutual_info_classif, X, y),
    )


def make_sparse_terms(n_samples, n_features):
    rng = np.random.default_rng(0)
    rows = np.arange(n_samples).repeat(40)
    entries = rng.random(len(rows)), (rows, rng.integers(n_features, size=len(rows)))
    X = sparse.csr_matrix(entries, shape=(n_samples, n_features))
    return X, rng.integers(6, size=n_samples), f"{n_samples:,} x {n_features:,} sparse"


def build_mutual_info_of_sparse(scale):
    X, y, size = make_sparse_terms(2000 * scale, 1000)
    name = "mutual_info_classif of the pattern of zeros"
    return size, bind_fit(X, y), name, partial(mutual_info_classif, X > 0, y)


def build_f_test(scale):
    X, y, size = make_classes(20_000 * scale, 100)
    return size, bind_fit(X, y, "f_test"), "f_classif", partial(f_classif, X, y)


def build_f_test_of_sparse(scale):
    X, y, size = make_sparse_terms(20_000 * scale, 20_000)
    return size, bind_fit(X, y, "f_test"), "f_classif", partial(f_classif, X, y)


def build_neural(scale):
    X, y, size = make_classes(1500 * scale, 4)
    probe = MLPClassifier(32, early_stopping=True, learning_rate_init=0.01)

    def run_baseline():
        for columns in [X, *np.hsplit(X, X.shape[1])]:
            cross_val_predict(probe, columns, y, cv=4, method="predict_proba")

    return (
        size,
        bind_fit(X, y, "neural"),
        "an MLPClassifier per probe and fold",
        run_baseline,
    )


def build_selection(scale):
    X, y, size = make_classes(3000 * scale, 20)
    ours, peer = (
        partial(make_pipeline(selector, GaussianNB()).fit, X, y)
        for selector in (RelevanceScorer(), SelectKBest(mutual_info_classif))
    )
    return size, ours, "SelectKBest(mutual_info_classif)", peer


def build_selection_without_redundancy(scale):
    X, y, size = make_classes(1000 * scale, 20)

    def run_baseline():
        relevance, redundancy = mutual_info_classif(X, y), np.zeros(X.shape[1])
        for n_chosen in range(1, 4):
            column = np.argmax(relevance - redundancy / max(1, n_chosen - 1))
            relevance[column] = -np.inf
            redundancy += mutual_info_regression(X, X[:, column])

    ours = bind_fit(X, y, n_features_to_select=4, penalize_redundancy=True)
    return size, ours, "the same greedy loop on scikit-learn's estimates", run_baseline


def build_transform(scale):
    X, y, size = make_classes(50_000 * scale, 20)
    ours, peer = (
        partial(selector.fit(X[:999], y[:999]).transform, X)
        for selector in (RelevanceScorer(), SelectKBest())
    )
    return size, ours, "SelectKBest", peer


def build_scoring(scale):
    X, y, size = make_classes(3000 * scale, 20)

    def score_with_scikit_learn(model, X, y):
        return mutual_info_classif(model.transform(X), y).mean()

    ours, peer = (
        partial(GridSearchCV(PCA(), {"n_components": [4, 8]}, scoring=s).fit, X, y)
        for s in (RelevanceScorer(), score_with_scikit_learn)
    )
    return size, ours, "scoring by mutual_info_classif", peer


def build_tradeoff(scale):
    X, y, size = make_classes(200 * scale, 20)
    model = EvidenceTransferClusterer(6, latent_dim=8, random_state=0)
    weights = [0, 0.3, 1, 3]

    def run_baseline():
        for weight in weights:
            fitted = clone(model).set_params(evidence_weight=weight)
            mutual_info_classif(fitted.fit_transform(X, evidence=y % 3), y % 3)

    ours = partial(tradeoff_curve, model, X, evidence=y % 3, evidence_weights=weights)
    return size, ours, "a fit per weight, scored only at its end", run_baseline


def build_coherence(scale):
    X, y, size = make_classes(2000 * scale, 20)
    model = EvidenceTransferClusterer(6, max_steps=20, random_state=0)
    model.fit(X[:500], evidence=y[:500] % 3)
    ours = partial(CoherenceScorer(), model, X, evidence=y % 3)
    return size, ours, "silhouette_score", lambda: silhouette_score(X, model.predict(X))


def build_accuracy(scale):
    truth, labels = np.random.default_rng(0).integers(20, size=(2, 100_000 * scale))

    def run_baseline():
        counts = confusion_matrix(truth, labels)
        return counts[linear_sum_assignment(counts, maximize=True)].sum() / len(truth)

    ours = partial(clustering_accuracy, truth, labels)
    name = "confusion_matrix and linear_sum_assignment"
    return f"{len(truth):,} labels", ours, name, run_baseline


CALLS = {
    "RelevanceScorer.fit": build_mutual_info,
    "RelevanceScorer.fit, tied values, one repeat": build_mutual_info_of_rounded,
    "RelevanceScorer.fit, copied rows": build_oversampled,
    "RelevanceScorer.fit, sparse": build_mutual_info_of_sparse,
    "RelevanceScorer.fit, f_test": build_f_test,
    "RelevanceScorer.fit, f_test, sparse": build_f_test_of_sparse,
    "RelevanceScorer.fit, neural": build_neural,
    "RelevanceScorer in a Pipeline": build_selection,
    "RelevanceScorer with mRMR": build_selection_without_redundancy,
    "RelevanceScorer.transform": build_transform,
    "RelevanceScorer as scoring=": build_scoring,
    "CoherenceScorer": build_coherence,
    "tradeoff_curve": build_tradeoff,
    "clustering_accuracy": build_accuracy,
}
