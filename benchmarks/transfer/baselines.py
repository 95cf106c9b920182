"""The methods that the clusterer is compared with. Some need the "bench" extra."""

import random

import numpy as np
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.decomposition import PCA
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import OneHotEncoder

from sklearn_evitram.metrics import clustering_accuracy

CONCAT_WEIGHTS = (0.5, 1, 2)
N_NEIGHBORS = 15


def project(X, seed, n_components=64):
    """Return the leading principal components, scaled to total variance 1."""
    components = PCA(min(n_components, *X.shape), random_state=seed).fit_transform(X)
    return components / np.sqrt(components.var(axis=0).sum())


def concatenate(X, evidence, seed, weight=1):
    one_hot = OneHotEncoder(sparse_output=False, dtype=X.dtype).fit_transform(evidence)
    return np.hstack([project(X, seed), weight * one_hot])


def cluster_kmeans(X, n_clusters, seed):
    return KMeans(n_clusters, n_init=5, random_state=seed).fit_predict(X)


def cluster_ward(X, n_clusters, seed):
    return AgglomerativeClustering(n_clusters).fit_predict(X)


def run_leiden(neighbors, n_clusters, seed):
    """Run Leiden at resolution 1, or bisect the resolution for `n_clusters`."""
    import igraph

    rows = np.repeat(np.arange(len(neighbors)), neighbors.shape[1])
    graph = igraph.Graph(len(neighbors), np.c_[rows, neighbors.ravel()])
    igraph.set_random_number_generator(random.Random(seed))
    low, high, results = -7.0, 7.0, []
    for _ in range(1 if n_clusters is None else 14):
        middle = (low + high) / 2
        found = graph.community_leiden("modularity", resolution=np.exp(middle))
        results.append(np.array(found.membership))
        if n_clusters is None or len(found) == n_clusters:
            return results[-1]
        low, high = (middle, high) if len(found) < n_clusters else (low, middle)
    return min(results, key=lambda labels: abs(labels.max() + 1 - n_clusters))


def cluster_leiden(X, n_clusters, seed):
    neighbors = kneighbors_graph(X, N_NEIGHBORS).indices.reshape(-1, N_NEIGHBORS)
    return run_leiden(neighbors, n_clusters, seed)


def cluster_hnsw_leiden(X, seed):
    """The fast pipeline: 50 components, an HNSW index, and Leiden at resolution 1."""
    import hnswlib

    components = project(X, seed, 50)
    index = hnswlib.Index("l2", components.shape[1])
    index.init_index(len(X), ef_construction=64, M=12, random_seed=seed)
    index.add_items(components)
    neighbors = index.knn_query(components, N_NEIGHBORS + 1)[0][:, 1:]
    return run_leiden(neighbors.astype(np.intp), None, seed)


def cluster_evoc(X, seed):
    from evoc import EVoC

    return EVoC(random_state=seed).fit_predict(X)


def cluster_concat(X, evidence, n_clusters, seed, weight=1):
    return cluster_kmeans(concatenate(X, evidence, seed, weight), n_clusters, seed)


def correct_with_harmony(X, batch, seed):
    import harmonypy
    import pandas as pd

    metadata = pd.DataFrame({"batch": batch.astype(str)})
    result = harmonypy.run_harmony(
        X, metadata, "batch", random_state=seed, verbose=False
    )
    corrected = np.asarray(result.Z_corr)
    return corrected if len(corrected) == len(X) else corrected.T


CLUSTERERS = {"k-means": cluster_kmeans, "Ward": cluster_ward, "Leiden": cluster_leiden}


def score_clusterers(X, y, seed):
    """Return the accuracy of each of CLUSTERERS, given the true number of classes."""
    return {
        name: clustering_accuracy(y, cluster(X, len(np.unique(y)), seed))
        for name, cluster in CLUSTERERS.items()
    }


def score_best_concat(problem, seed):
    """Return the accuracy of concat at the weight that the true labels select."""
    X, evidence, n_clusters = problem.X, problem.coarse, problem.n_classes
    return max(
        clustering_accuracy(
            problem.y, cluster_concat(X, evidence, n_clusters, seed, weight)
        )
        for weight in CONCAT_WEIGHTS
    )
