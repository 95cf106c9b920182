"""Find the rows of the classes that have no label, and cluster them.

If a share `rate` of the rows of each labeled class is labeled, a region in which fewer
are labeled holds other classes (Elkan and Noto, 2008).
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy.special import pdtr

from ..._utils.arrays import compute_group_means, make_indicator_matrix, sample_rows
from ..evidence import diffuse_values
from ..numerics import compute_kmeans
from ._ridge import RidgeSolver, compute_squared_distances
from ._smoothing import (
    LabeledRows,
    clamp_labels,
    fit_discriminant,
    make_transitions,
    normalize_rows,
    search_neighbors,
    smooth_probabilities,
)
from ._stacking import list_kernels

LANDMARK_COUNT = 300
HOP_COUNT = 6
# With this many labels per class, their density counts as much as the clusters do.
PRIOR_LABEL_COUNT = 2
# The labeled share of the rows that look most labeled is a lower bound of the rate. It
# is short by the overlap of the classes, which is taken to be at most this factor.
MAX_RATE_FACTOR = 1.5
SIGNIFICANCE_LEVEL = 0.01
# A cell that expects this many labels and has none is significant.
LABELS_PER_CELL = 12
MAX_CELL_COUNT = 300

type Search = Callable[[np.ndarray, np.ndarray, int], np.ndarray]


def find_unlabeled_regions(
    rows: LabeledRows, strata: np.ndarray, seed: int
) -> np.ndarray:
    """Return the mask of the rows in regions with significantly too few labels.

    Too few is under half of what the rows' `strata` have on average, so each stratum
    may be labeled at its own rate. The regions are clusters and k-means cells.
    """
    is_labeled = rows.labels >= 0
    rates = compute_group_means(is_labeled[:, None], strata)[strata, 0]
    cell_count = np.clip(is_labeled.sum() // LABELS_PER_CELL, 1, MAX_CELL_COUNT)
    centers = compute_kmeans(torch.from_numpy(rows.features), cell_count, seed)[0]
    cells = compute_squared_distances(rows.features, centers.numpy()).argmin(axis=1)
    is_scarce = np.zeros(len(cells), bool)
    for regions in (rows.clusters, cells):
        observed, expected = (
            np.bincount(regions, values) for values in (is_labeled, rates)
        )
        is_scarce |= (pdtr(observed, expected / 2) < SIGNIFICANCE_LEVEL)[regions]
    return is_scarce & ~is_labeled


def estimate_label_density(
    rows: LabeledRows, neighbors: np.ndarray, seed: int
) -> np.ndarray:
    """Return P(labeled as each class | row), without the row's own label."""
    targets = make_indicator_matrix(rows.labels, dtype=np.float32).toarray()
    landmarks = sample_rows(len(targets), LANDMARK_COUNT, seed)
    kernels = list_kernels(rows._replace(columns=rows.components), neighbors)
    estimates = [
        RidgeSolver(
            *kernel, targets, landmarks, lambda scores: np.sum((scores - targets) ** 2)
        ).held_out_scores
        for kernel in kernels
    ]
    whitened = search_neighbors(normalize_rows(rows.components @ kernels[-1][1]))
    for each in (neighbors, whitened):
        values = diffuse_values(make_transitions(each), targets, HOP_COUNT, seed)
        estimates.append(values * targets.sum() / max(values.sum(), 1e-12))
    return np.maximum(np.mean(estimates, axis=0), 1e-6)


def _extend_clusters(labels: np.ndarray, transitions: Any) -> np.ndarray:
    """Return each row's distribution over the nearby `labels`, which may be -1."""
    result = members = make_indicator_matrix(labels, dtype=np.float32).toarray()
    for _ in range(HOP_COUNT):
        result = transitions @ result + members
    return (result + 1e-6) / (result + 1e-6).sum(axis=1, keepdims=True)


def _scale_odds(shares: np.ndarray, is_counted: np.ndarray, mean: float) -> np.ndarray:
    """Multiply the odds by the factor that gives the counted rows the `mean`."""
    odds = shares / (1 - shares)
    for _ in range(20):
        current = np.mean((odds / (1 + odds))[is_counted])
        odds = odds * mean / current * (1 - current) / (1 - mean)
    return odds / (1 + odds)


def discover_classes(
    rows: LabeledRows, n_discovered: int, search: Search, seed: int
) -> np.ndarray:
    """Return the probabilities of the labeled classes, then of the discovered ones.

    `search(indices, points, count)` partitions some rows, given as `points`.
    """
    labels, is_unlabeled = rows.labels, rows.labels < 0
    n_classes, n_labeled = labels.max() + 1, np.sum(~is_unlabeled)
    neighbors = search_neighbors(rows.features)
    density = estimate_label_density(rows, neighbors, seed)
    total = density.sum(axis=1)
    # Within its bounds, the rate is that at which all classes have the same mean size.
    bound = np.mean(~is_unlabeled[total >= np.median(total[~is_unlabeled])])
    rate = n_labeled / len(labels) * (n_classes + n_discovered) / n_classes
    rate = np.clip(rate, bound, MAX_RATE_FACTOR * bound)
    known_share = np.clip(n_labeled * (1 / rate - 1) / is_unlabeled.sum(), 0.02, 0.95)
    known = np.clip(total / rate, 0.01, 0.99)

    novelty = np.bincount(rows.clusters, np.where(is_unlabeled, 1 - known, -0.5 / rate))
    ranks = np.argsort(np.argsort(-novelty))
    found = np.where(ranks < n_discovered, ranks, -1)[rows.clusters]
    known = _scale_odds(known, is_unlabeled, known_share)[:, None]

    def smooth_start(found: np.ndarray, transitions: Any) -> tuple[np.ndarray, Any]:
        novel = _extend_clusters(found, transitions)
        start = np.hstack([known * density / total[:, None], (1 - known) * novel])
        return smooth_probabilities(rows.components, start.astype(np.float32), labels)

    probabilities, transitions = smooth_start(found, make_transitions(neighbors))
    novelty = np.where(is_unlabeled, probabilities[:, n_classes:].sum(axis=1), -1)
    count = max(round((1 - known_share) * is_unlabeled.sum()), n_discovered)
    novel_rows = np.sort(np.argsort(-novelty)[:count])
    matrix = fit_discriminant(rows.components, probabilities, labels)[1]
    parts = rows.features, normalize_rows(rows.components @ matrix)
    points = np.hstack([p / np.sqrt(2 * p.var(axis=0).sum() + 1e-12) for p in parts])
    found = np.full(len(labels), -1)
    found[novel_rows] = search(novel_rows, points[novel_rows], n_discovered)
    probabilities = clamp_labels(smooth_start(found, transitions)[0], labels)
    # Smoothing must not remove a cluster.
    is_lost = (found >= 0) & ~np.isin(n_classes + found, probabilities.argmax(axis=1))
    return clamp_labels(probabilities, np.where(is_lost, n_classes + found, -1))
