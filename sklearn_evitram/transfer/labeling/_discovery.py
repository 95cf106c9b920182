"""Find the rows of the classes that have no label, and cluster them.

If a share `rate` of the rows of each labeled class is labeled, a region in which fewer
are labeled holds other classes (Elkan and Noto, 2008).
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.special import pdtr

from ..._utils.arrays import compute_group_means, make_indicator_matrix, sample_rows
from ..evidence import diffuse_values
from ..numerics import compute_kmeans
from ._ridge import RidgeSolver, compute_squared_distances
from ._smoothing import (
    NEIGHBOR_COUNT,
    LabeledRows,
    blend_clusters,
    clamp_labels,
    diffuse_probabilities,
    fit_discriminant,
    make_transitions,
    normalize_rows,
    search_neighbors,
    standardize_points,
)
from ._stacking import list_kernels

LANDMARK_COUNT = 300
HOP_COUNT = 6
# For `blend_clusters`: a density needs several labels per class.
PRIOR_LABEL_COUNT = 2
# The labeled share of the rows that look most labeled is a lower bound of the rate. It
# is short by the overlap of the classes, which is taken to be at most this factor.
MAX_RATE_FACTOR = 1.5
SIGNIFICANCE_LEVEL = 0.01
# A cell that expects this many labels and has none is significant.
LABELS_PER_CELL = 12
MAX_CELL_COUNT = 300

type Search = Callable[[np.ndarray, int, bool], np.ndarray]


def find_unlabeled_regions(
    rows: LabeledRows, strata: np.ndarray, seed: int
) -> np.ndarray:
    """Return the mask of the rows in regions with significantly too few labels.

    Too few is under half of what the rows' `strata` have on average, so each stratum
    may be labeled at its own rate. The regions are clusters and k-means cells.
    """
    is_labeled = rows.labels >= 0
    rates = compute_group_means(is_labeled[:, None], strata)[strata, 0]
    cell_count = min(int(is_labeled.sum()) // LABELS_PER_CELL or 1, MAX_CELL_COUNT)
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


def _extend_clusters(labels: np.ndarray, n_labels: int, transitions: Any) -> np.ndarray:
    """Return each row's distribution over the nearby `labels`, which may be -1."""
    result = members = make_indicator_matrix(labels, n_labels, np.float32).toarray()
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


def estimate_known_shares(
    labels: np.ndarray, density: np.ndarray, n_discovered: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's probability of being in a labeled class, and its novelty.

    The novelty of a region's rows sums to its rows outside the labeled classes.
    """
    is_unlabeled, n_classes = labels < 0, labels.max() + 1
    # Within its bounds, the rate is that at which all classes have the same mean size.
    bound = np.mean(~is_unlabeled[density >= np.median(density[~is_unlabeled])])
    rate = np.mean(~is_unlabeled) * (n_classes + n_discovered) / n_classes
    rate = np.clip(rate, bound, MAX_RATE_FACTOR * bound)
    mean = np.sum(~is_unlabeled) * (1 / rate - 1) / np.sum(is_unlabeled)
    known = np.clip(density / rate, 0.01, 0.99)
    novelty = np.where(is_unlabeled, 1 - known, -0.5 / rate)
    return _scale_odds(known, is_unlabeled, np.clip(mean, 0.02, 0.95)), novelty


def discover_classes(
    rows: LabeledRows, n_discovered: int, search: Search, seed: int
) -> np.ndarray:
    """Return the probabilities of the labeled classes, then of the discovered ones.

    They are the mean over three sets of new clusters: those of `rows.clusters` with the
    fewest labels, and two from `search(points, count, is_metric_fixed)`.
    """
    labels, components, n_classes = rows.labels, rows.components, rows.labels.max() + 1
    neighbors = search_neighbors(rows.features)
    transitions = make_transitions(neighbors)
    density = estimate_label_density(rows, neighbors, seed)
    known, novelty = estimate_known_shares(labels, density.sum(axis=1), n_discovered)
    labeled_part = density * (known / density.sum(axis=1))[:, None]

    def fit_classes(found: np.ndarray, graph: Any) -> tuple[np.ndarray, np.ndarray]:
        novel_part = (1 - known[:, None]) * _extend_clusters(found, n_discovered, graph)
        start = np.hstack([labeled_part, novel_part], dtype=np.float32)
        return fit_discriminant(components, start, labels)

    ranks = np.argsort(np.argsort(-np.bincount(rows.clusters, novelty)))
    found = np.where(ranks < n_discovered, ranks, -1)[rows.clusters]
    total, matrix = fit_classes(found, transitions)
    whitened = components @ matrix
    graph = make_transitions(search_neighbors(normalize_rows(whitened)))
    novelty = diffuse_probabilities(graph, total, labels, 2)[:, n_classes:].sum(axis=1)
    count = max(round(np.sum(1 - known[labels < 0])), n_discovered)
    novel_rows = np.sort(np.argsort(np.where(labels < 0, -novelty, 1))[:count])
    joined = np.hstack(
        [standardize_points(p) for p in (rows.features, normalize_rows(whitened))]
    )
    for points, is_metric_fixed in [(whitened, False), (joined, True)]:
        found = np.full(len(labels), -1)
        found[novel_rows] = search(points[novel_rows], n_discovered, is_metric_fixed)
        probabilities = fit_classes(found, graph)[0]
        overlaps = total[:, n_classes:].T @ probabilities[:, n_classes:]
        matches = n_classes + linear_sum_assignment(overlaps, maximize=True)[1]
        total += probabilities[:, np.r_[:n_classes, matches]]
    result = diffuse_probabilities((graph + transitions) / 2, total / 3, labels, 5)
    return _restore_clusters(blend_clusters(rows, result, PRIOR_LABEL_COUNT)[0], labels)


def _restore_clusters(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Give each cluster that smoothing has emptied its most probable rows."""
    result = np.full(len(labels), -1)
    for cluster in np.setdiff1d(range(probabilities.shape[1]), probabilities.argmax(1)):
        shares = np.where((labels < 0) & (result < 0), probabilities[:, cluster], 0)
        result[np.argsort(-shares)[: min(NEIGHBOR_COUNT, math.ceil(shares.sum()))]] = (
            cluster
        )
    return clamp_labels(probabilities, result)
