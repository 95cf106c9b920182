"""The clusterer's tasks: `{measure: score}` from a DataSet and a seed.

The first measure of a task is the one that its baselines are compared with.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from sklearn_evitram import EvidenceTransferClusterer
from sklearn_evitram.metrics import clustering_accuracy

from . import baselines, measures, sets

# Smaller counts leave no group, or no hidden half, with two classes.
MIN_CLASS_COUNT = 4


def make_clusterer(n_clusters, seed, role="auto", **params):
    return EvidenceTransferClusterer(
        n_clusters, evidence_roles={0: role}, random_state=seed, **params
    )


def fit_labeled_rows(data_set, mask, seed):
    model = make_clusterer(data_set.n_classes, seed, "label")
    return model.fit(data_set.X, evidence=np.where(mask, data_set.y, -1))


def score_given_k(data_set, seed):
    labels, replicate = (
        make_clusterer(data_set.n_classes, each).fit_predict(data_set.X)
        for each in (seed, seed + 100)
    )
    scores = [adjusted_rand_score(data_set.y, each) for each in (labels, replicate)]
    agreement = adjusted_rand_score(labels, replicate)
    return {"ARI": np.mean(scores), "ARI between seeds": agreement}


def score_auto_k(data_set, seed):
    model = make_clusterer("auto", seed).fit(data_set.X)
    ari = adjusted_rand_score(data_set.y, model.labels_)
    return {"ARI": ari, "one cluster": float(model.n_clusters_ == 1)}


def score_groups(data_set, seed):
    X, k, groups = data_set.X, data_set.n_classes, sets.draw_groups(data_set)
    default = forced = make_clusterer(k, seed).fit(X, evidence=groups)
    if not (is_used := default.evidence_report_["kept"][0]):
        forced = make_clusterer(k, seed, "group").fit(X, evidence=groups)
    partitions = {
        "ARI": default.labels_,
        "as group": forced.labels_,
        "as group, from X": forced.predict(X),
        "no evidence": default.baseline_labels_,
    }
    return baselines.score_ari(data_set, partitions) | {"used": float(is_used)}


def score_natural(data_set, seed):
    gains = {}
    for name in data_set.relations:
        model = make_clusterer(data_set.n_classes, seed)
        model.fit(data_set.X, evidence=data_set.evidence[[name]])
        partitions = model.baseline_labels_, model.labels_
        gains[name] = measures.compute_ari_gain(data_set.y, *partitions)
    return {
        "ARI gain": np.mean([*gains.values()]),
        **measures.summarize_gains(data_set, gains),
        "worst column": min(gains.values()),
    }


def score_labels(data_set, seed):
    mask = sets.draw_labeled_mask(data_set)
    model, y = fit_labeled_rows(data_set, mask, seed), data_set.y[~mask]
    return {
        "accuracy": clustering_accuracy(y, model.labels_[~mask]),
        "no evidence": clustering_accuracy(y, model.baseline_labels_[~mask]),
    }


def score_discovery(data_set, seed):
    mask, is_hidden = sets.draw_discovery_masks(data_set)
    model = fit_labeled_rows(data_set, mask, seed)
    partitions = np.stack([data_set.y, model.baseline_labels_, model.labels_])
    return {
        "ARI gain": measures.compute_ari_gain(*partitions[:, ~mask]),
        "hidden classes": measures.compute_ari_gain(*partitions[:, is_hidden]),
    }


def score_active(data_set, seed):
    """Label five rounds of suggested rows, and compare with as many random ones."""
    X, y, labels = data_set.X, data_set.y, np.full_like(data_set.y, -1)
    model = make_clusterer("auto", seed, "label", warm_start=True)
    round_size = measures.compute_round_size(data_set)
    for _ in range(measures.ROUND_COUNT):
        model.fit(X, evidence=labels)
        rows = model.suggest_rows(X, round_size, evidence=labels)
        labels[rows] = y[rows]
    is_drawn = np.random.default_rng(seed).permutation(labels) >= 0
    scores = {}
    for name, evidence in {
        "accuracy": labels,
        "random rows": np.where(is_drawn, y, -1),
    }.items():
        model.fit(X, evidence=evidence)
        predicted = model.predict_label(X, evidence=evidence, abstain=False)
        scores[name] = np.mean(predicted == y)
    return scores


def score_outcomes(data_set, seed):
    """Fit on the even rows. Compactness is explained variance, relative to k-means."""
    X, y, k = data_set.X, data_set.y, measures.SEGMENT_COUNT
    model = make_clusterer(k, seed, "outcome").fit(X.iloc[::2], evidence=y[::2])
    features, segments = measures.encode_features(X), model.predict(X)
    reference = baselines.fit_kmeans(features[::2], k, seed).predict(features)
    explained, expected = (
        pd.DataFrame(features).groupby(labels).transform("mean").var().sum()
        for labels in (segments, reference)
    )
    auc = measures.compute_segment_auc(y, segments)
    return {"AUC": auc, "compactness": explained / expected}


def has_enough_classes(data_set):
    return data_set.n_classes >= MIN_CLASS_COUNT


class Task(NamedTuple):
    score: Callable
    score_baselines: Callable
    is_applicable: Callable = lambda data_set: True


TASKS = {
    "given_k": Task(score_given_k, baselines.score_given_k),
    "auto_k": Task(score_auto_k, baselines.score_auto_k),
    "groups": Task(score_groups, baselines.score_groups, has_enough_classes),
    "natural": Task(score_natural, baselines.score_natural, lambda s: s.relations),
    "labels": Task(score_labels, baselines.score_labels),
    "discovery": Task(
        score_discovery, lambda *_: {"no labels": 0.0}, has_enough_classes
    ),
    "active": Task(score_active, baselines.score_active),
    "outcomes": Task(score_outcomes, baselines.score_outcomes),
}
