"""The baselines of each task: `{baseline: score}` from a DataSet and a seed."""

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.mixture import GaussianMixture
from sklearn.tree import DecisionTreeClassifier

from sklearn_evitram.metrics import clustering_accuracy

from ..transfer.baselines import cluster_leiden, cluster_ward, project
from . import measures
from .sets import draw_groups, draw_labeled_mask


def compute_components(data_set, seed):
    return project(measures.encode_features(data_set.X), seed)


def compute_classifier_input(data_set):
    features = measures.encode_features(data_set.X)
    return features / np.sqrt(features.var(axis=0).mean())


def fit_kmeans(points, n_clusters, seed, n_init=10):
    return KMeans(n_clusters, n_init=n_init, random_state=seed).fit(points)


def append_one_hot(points, column):
    return np.hstack([points, pd.get_dummies(column)], dtype=np.float64)


def score_ari(data_set, partitions):
    return {key: adjusted_rand_score(data_set.y, partitions[key]) for key in partitions}


def score_given_k(data_set, seed):
    points, k = compute_components(data_set, seed), data_set.n_classes
    mixture = GaussianMixture(k, reg_covar=1e-4, random_state=seed)
    partitions = {
        "k-means": fit_kmeans(points, k, seed).labels_,
        "Ward": cluster_ward(points, k, seed),
        "Leiden": cluster_leiden(points, k, seed),
        "Gaussian mixture": mixture.fit_predict(points[:, :16]),
    }
    return score_ari(data_set, partitions)


def score_auto_k(data_set, seed):
    points = compute_components(data_set, seed)

    def compute_silhouette(labels):
        return silhouette_score(points, labels, sample_size=800, random_state=seed)

    candidates = [fit_kmeans(points, k, seed, n_init=1).labels_ for k in range(2, 16)]
    partitions = {
        "Leiden": cluster_leiden(points, None, seed),
        "k-means by silhouette": max(candidates, key=compute_silhouette),
    }
    return score_ari(data_set, partitions)


def score_groups(data_set, seed):
    points = append_one_hot(compute_components(data_set, seed), draw_groups(data_set))
    partitions = {
        "k-means on concat": fit_kmeans(points, data_set.n_classes, seed).labels_,
        "Leiden on concat": cluster_leiden(points, data_set.n_classes, seed),
    }
    return score_ari(data_set, partitions)


def score_natural(data_set, seed):
    points, k = compute_components(data_set, seed), data_set.n_classes
    before, gains = fit_kmeans(points, k, seed).labels_, {}
    for name in data_set.relations:
        after = fit_kmeans(append_one_hot(points, data_set.evidence[name]), k, seed)
        gains[name] = measures.compute_ari_gain(data_set.y, before, after.labels_)
    summary = measures.summarize_gains(data_set, gains)
    return {"k-means on concat": np.mean([*gains.values()])} | {
        f"k-means on concat: {relation}": gain for relation, gain in summary.items()
    }


def score_labels(data_set, seed):
    X, y = compute_classifier_input(data_set), data_set.y
    mask = draw_labeled_mask(data_set)
    classifiers = {
        "logistic regression": LogisticRegression(max_iter=300),
        "extra trees": ExtraTreesClassifier(random_state=seed),
    }
    return {
        name: clustering_accuracy(
            y[~mask], each.fit(X[mask], y[mask]).predict(X[~mask])
        )
        for name, each in classifiers.items()
    }


def score_active(data_set, seed):
    """Label random rows, then those of least margin under logistic regression."""
    X, y = compute_classifier_input(data_set), data_set.y
    margins = np.random.default_rng(seed).random(len(y))
    mask = np.zeros(len(y), bool)
    for _ in range(measures.ROUND_COUNT):
        order = np.argsort(np.where(mask, np.inf, margins))
        mask[order[: measures.compute_round_size(data_set)]] = True
        predicted = np.full_like(y, y[mask][0])
        if np.ptp(y[mask]):
            classifier = LogisticRegression(max_iter=300).fit(X[mask], y[mask])
            margins = np.diff(np.sort(classifier.predict_proba(X)))[:, -1]
            predicted = classifier.predict(X)
    return {"margin sampling": np.mean(mask | (predicted == y))}


def score_outcomes(data_set, seed):
    X, y = measures.encode_features(data_set.X), data_set.y
    tree = DecisionTreeClassifier(
        max_leaf_nodes=measures.SEGMENT_COUNT, min_samples_leaf=30, random_state=seed
    )
    segments = {
        "decision tree": tree.fit(X[::2], y[::2]).apply(X),
        "k-means": fit_kmeans(X[::2], measures.SEGMENT_COUNT, seed).predict(X),
    }
    return {key: measures.compute_segment_auc(y, segments[key]) for key in segments}
