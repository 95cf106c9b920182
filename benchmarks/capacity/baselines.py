"""Other ways to choose k. Each takes X and a grid that starts at 1, and returns k.

The clusterers take X and return labels, with -1 for noise.
"""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_score
from sklearn.metrics.cluster import contingency_matrix
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import kneighbors_graph

from sklearn_evitram import ApproximationCapacitySelector

# Wider data is projected for BIC, whose covariances would outnumber the rows.
MAX_BIC_FEATURES = 50
BIC_COMPONENT_COUNT = 20
# Ward's linkage is quadratic in the rows.
MAX_WARD_ROWS = 2000


def fit_selector(X, ks, seed=0, refit=True):
    return ApproximationCapacitySelector(
        KMeans(), {"n_clusters": ks}, refit=refit, random_state=seed
    ).fit(X)


def fit_kmeans(X, k, n_init, seed=0):
    return KMeans(k, n_init=n_init, random_state=seed).fit(X)


def select_by_silhouette(X, ks, n_init=3, sample_size=None):
    def compute_score(k):
        labels = fit_kmeans(X, k, n_init).labels_
        return silhouette_score(X, labels, sample_size=sample_size, random_state=0)

    return max(ks[1:], key=compute_score)


def fit_mixture_by_bic(X, ks):
    """Return k and the labels of the mixture of lowest BIC, from Ward's partitions."""
    if X.shape[1] > MAX_BIC_FEATURES:
        X = PCA(BIC_COMPONENT_COUNT, random_state=0).fit_transform(X)
    X = (X - X.mean(axis=0)) / X.std(axis=0).mean()
    sample = np.random.default_rng(0).permutation(X)[:MAX_WARD_ROWS]
    merges, ridge, results = linkage(sample, "ward"), 1e-6 * np.eye(X.shape[1]), []
    for k in ks:
        labels = fcluster(merges, k, "maxclust")
        groups = [sample[labels == label] for label in np.unique(labels)]
        weights = np.array([len(group) for group in groups]) / len(sample)
        full = np.array([np.atleast_2d(np.cov(g.T, bias=True)) + ridge for g in groups])
        variances = full.diagonal(axis1=1, axis2=2)
        precisions = {
            "spherical": 1 / variances.mean(axis=1),
            "diag": 1 / variances,
            "tied": np.linalg.inv(np.tensordot(weights, full, 1)),
            "full": np.linalg.inv(full),
        }
        for covariance_type, precision in precisions.items():
            is_matrix = covariance_type in ("tied", "full")
            model = GaussianMixture(
                len(groups),
                covariance_type=covariance_type,
                weights_init=weights,
                means_init=[group.mean(axis=0) for group in groups],
                precisions_init=(precision + precision.mT) / 2
                if is_matrix
                else precision,
                random_state=0,
            )
            # A covariance of fewer rows than features is singular and would always win.
            if covariance_type == "full" and min(map(len, groups)) <= X.shape[1]:
                continue
            results.append((model.fit(X).bic(X), model))
    best = min(results, key=lambda result: result[0])[1]
    return best.n_components, best.predict(X)


def select_by_gap(X, ks, n_init=3, n_references=10):
    """Tibshirani, Walther and Hastie's rule, on a box along the principal axes."""
    centered = X - X.mean(axis=0)
    rotated = centered @ np.linalg.svd(centered, full_matrices=False)[2].T
    rng = np.random.default_rng(0)

    def compute_log_inertia(data, n_init):
        return np.log([fit_kmeans(data, k, n_init).inertia_ for k in ks])

    box = rotated.min(axis=0), rotated.max(axis=0), rotated.shape
    references = [
        compute_log_inertia(rng.uniform(*box), 1) for _ in range(n_references)
    ]
    gaps = np.mean(references, axis=0) - compute_log_inertia(X, n_init)
    errors = np.std(references, axis=0) * np.sqrt(1 + 1 / n_references)
    return ks[np.argmax([*(gaps[:-1] >= gaps[1:] - errors[1:]), True])]


def select_by_prediction_strength(X, ks, n_init=3, n_splits=5):
    """Tibshirani and Walther's rule: the largest k of strength 0.8 or more."""
    rng = np.random.default_rng(0)
    strength = dict.fromkeys(ks[1:], 0.0)
    for seed in range(n_splits):
        train, test = np.array_split(rng.permutation(X), 2)
        for k in strength:
            table = contingency_matrix(
                fit_kmeans(test, k, n_init, seed).labels_,
                fit_kmeans(train, k, n_init, seed).predict(test),
            )
            table = table[table.sum(axis=1) > 1]
            sizes = table.sum(axis=1)
            kept = (table * (table - 1)).sum(axis=1) / (sizes * (sizes - 1))
            strength[k] += kept.min() / n_splits
    return max((k for k in strength if strength[k] >= 0.8), default=1)


def cluster_with_hdbscan(X):
    return HDBSCAN(copy=True).fit_predict(X)


def cluster_with_leiden(X):
    """Maximize modularity on the graph of 15 neighbors, as Scanpy does by default."""
    import igraph
    import leidenalg

    edges = np.transpose(kneighbors_graph(X, 15).nonzero())
    graph = igraph.Graph(len(X), edges).simplify()
    objective = leidenalg.ModularityVertexPartition
    return np.array(leidenalg.find_partition(graph, objective, seed=0).membership)


def cluster_with_evoc(X):
    from evoc import EVoC

    if X.shape[1] <= MAX_BIC_FEATURES:
        # EVoC measures angles and needs four features. Far from the origin, angles are
        # proportional to Euclidean distances.
        X = X - X.mean(axis=0)
        X = np.c_[X, np.full((len(X), 3), np.linalg.norm(X, axis=1).max())]
    return EVoC(random_state=0).fit_predict(X.astype(np.float32))


CLUSTERERS = {
    "HDBSCAN": cluster_with_hdbscan,
    "Leiden": cluster_with_leiden,
    "EVoC": cluster_with_evoc,
}
