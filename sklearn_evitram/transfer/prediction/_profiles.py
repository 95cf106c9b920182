"""Score a clustering on new rows, without true labels."""

from typing import Any, TypedDict

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances

from ..._utils.arrays import compute_group_means, make_indicator_matrix, map_chunks
from ..._utils.evidence import get_known_mask


class Profiles(TypedDict):
    """Each cluster's center among the components, and its evidence."""

    centers: np.ndarray  # (n_clusters, n_components)
    shares: dict[int, np.ndarray]  # By source: P(category | cluster), then P(category).


def compute_category_counts(
    table: Any, labels: np.ndarray, n_clusters: int
) -> np.ndarray:
    """Return the (n_clusters, n_categories) counts, without the rows labeled -1."""
    return (make_indicator_matrix(labels, n_clusters).T @ table).toarray()


def fit_profiles(
    components: np.ndarray, rows: np.ndarray, labels: np.ndarray, tables: dict[int, Any]
) -> Profiles:
    """Describe the clusters; `components` are those of `rows`, which cover them all."""
    shares = {}
    for index, table in tables.items():
        prior = table.sum(axis=0) / max(table.sum(), 1)
        counts = compute_category_counts(table, labels, labels.max() + 1)
        counts = np.vstack([counts + prior, prior])
        shares[index] = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-12)
    return Profiles(
        centers=compute_group_means(components, labels[rows]), shares=shares
    )


def compute_score(
    profiles: Profiles,
    components: np.ndarray,
    labels: np.ndarray,
    tables: list[Any],
    weights: np.ndarray,
) -> float:
    """Return the mean silhouette plus the mean agreement with the sources."""
    centers = profiles["centers"]

    def compute_silhouettes(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
        # Against centers, a silhouette is defined even for a single row.
        distances = euclidean_distances(points, centers)
        is_own = labels[:, None] == np.arange(len(centers))
        own = (distances * is_own).sum(axis=1)
        other = np.where(is_own, np.inf, distances).min(axis=1)
        return is_own.any(axis=1) * (other - own) / np.maximum(own, other + 1e-12)

    score = 0.0
    if len(centers) > 1:
        silhouettes = map_chunks(compute_silhouettes, components, labels)
        score = float(np.average(silhouettes, weights=weights))
    agreements = [
        _compute_agreement(tables[index], shares, labels, weights)
        for index, shares in (profiles["shares"].items() if tables else ())
    ]
    return float(score + np.mean(agreements or 0))


def _compute_agreement(
    table: Any, shares: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> float:
    """Return how well the clusters predict a source: 0 by chance, and 1 at most."""
    entries = table.tocoo()
    mass = entries.data * weights[entries.row]
    clusters = np.minimum(labels, len(shares) - 1)[entries.row]
    chance = mass @ shares[-1, entries.col]
    max_gain = weights @ get_known_mask(table) - chance
    gain = mass @ shares[clusters, entries.col] - chance
    return gain / max_gain if max_gain > 1e-6 else 0
