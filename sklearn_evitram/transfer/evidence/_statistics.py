"""Describe how a source relates to the components of X.

X predicts a batch or a symptom as well as it predicts a coarse class. They differ in
what their levels hold: those of a coarse class hold different clusters, and those of a
batch hold the same ones. So most statistics are computed twice: on the rows, and on
their residuals from the level means.

Changing a statistic needs `python -m benchmarks fit_constants screening`.
"""

import math
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from scipy.special import entr, softmax
from sklearn.cluster import KMeans

from ..._utils.arrays import make_indicator_matrix
from ..encoding import compute_covariance_similarity
from ..numerics import find_neighbors, group_close_rows
from ._propagation import N_NEIGHBORS, diffuse_values, make_transition_matrix

FOLD_COUNT = 5
# More clusters take longer, and leave too few rows in each to compare the levels.
MAX_CLUSTER_COUNT = 50
MIN_ROWS_PER_CLUSTER = 5
# The grid on which a prediction is calibrated: its exponent, and its weight in a
# mixture with the prior.
EXPONENTS = (0.15, 0.4, 1, 2.5)
MIXTURE_WEIGHTS = np.array([[0], [0.3], [0.6], [0.8], [0.93], [0.995]], np.float32)
# Keeps ratios and logarithms of shares finite.
EPSILON = 0.01


class SourceGeometry:
    """Distinct float32 `points` in random order, and the source's `values` on them."""

    def __init__(self, points: np.ndarray, values: np.ndarray, seed: int) -> None:
        self.points, self.values, self.seed = points - points.mean(axis=0), values, seed
        self.prior = values.mean(axis=0)
        # The information of a perfect prediction; soft values have less.
        self.max_information = max(
            entr(self.prior).sum() - entr(values).sum(axis=1).mean(), 1e-6
        )
        count = min(N_NEIGHBORS, math.isqrt(len(points)) // 2 + 1)
        self.neighbors = find_neighbors(torch.from_numpy(self.points), count)
        nearby = diffuse_values(make_transition_matrix(self.neighbors), values, 2, seed)
        self.log_lifts = np.log(nearby / self.prior + 5 * EPSILON)
        # The nats per row that a row's neighbors tell about its value.
        self.local_information = self._compute_information(self.log_lifts)

    @cached_property
    def linear_information(self) -> float:
        """The nats per row of a cross-validated linear discriminant."""
        folds = np.arange(len(self.points)) % FOLD_COUNT
        scores = np.empty_like(self.values)
        for fold in range(FOLD_COUNT):
            values = self.values[folds != fold]
            points = self.points - self.points[folds != fold].mean(axis=0)
            train = points[folds != fold]
            means = values.T @ train / (values.sum(axis=0)[:, None] + 1)
            residuals = (train - values @ means).astype(np.float64)
            covariance = residuals.T @ residuals / len(train)
            covariance += np.eye(len(covariance)) * covariance.trace() / len(train)
            weights = np.linalg.solve(covariance, means.T)
            offsets = np.vecdot(means, weights.T) / 2
            scores[folds == fold] = points[folds == fold] @ weights - offsets
        return self._compute_information(scores)

    @property
    def information(self) -> float:
        return max(self.local_information, self.linear_information)

    def _compute_information(self, log_lifts: np.ndarray) -> float:
        """Return the gain in log-likelihood over the prior, after calibration."""
        rows, columns = self.values.nonzero()
        gains = []
        for exponent in EXPONENTS:
            predicted = softmax(exponent * log_lifts + np.log(self.prior), axis=1)
            lifts = predicted[rows, columns] / self.prior[columns]
            mixed = np.log1p(MIXTURE_WEIGHTS * (lifts - 1))
            gains.append(mixed @ self.values[rows, columns])
        return float(np.max(gains)) / len(self.values)

    def describe(self, n_clusters: int) -> dict[str, float]:
        """Describe the points, their k-means clusters, and the source on both."""
        points, values, neighbors = self.points, self.values, self.neighbors
        clusters, statistics = _describe_clusters(points, n_clusters, self.seed)
        rates = clusters @ _compute_level_means(values, clusters)
        chance = values @ self.prior
        matches = np.vecdot(values, values[neighbors].mean(axis=1))
        lifts = ((matches - chance) / (1 + EPSILON - chance))[neighbors].mean(axis=1)
        nearest, farthest = (
            np.linalg.norm(points - points[neighbors[:, rank]], axis=1) + EPSILON**1.5
            for rank in (0, -1)
        )
        scatter = points.T @ points
        impurities = (1 - np.vecdot(rates, rates)) / (1 - self.prior @ self.prior)
        # A noisy grouping is smooth once denoised, and a symptom stays in patches.
        denoised = make_indicator_matrix(self.log_lifts.argmax(axis=1)).toarray()
        return statistics | {
            "information": self.local_information / self.max_information,
            "nearest_agreement": _compute_agreement(values, neighbors[:, :2]),
            "low_agreement": np.quantile(lifts, 0.15),
            "high_agreement": np.quantile(lifts, 0.85),
            "cluster_purity": _compute_explained_share(values, clusters),
            "impurity_spread": impurities.std(),
            "cluster_cut": _compute_log_cut(clusters, neighbors),
            "denoised_cut": _compute_log_cut(denoised, neighbors),
            "denoised_purity": _compute_explained_share(denoised, clusters),
            "distance_growth": np.log(farthest / nearest).mean(),
            "norm_spread": np.log(np.linalg.norm(points, axis=1) + EPSILON).std(),
            "dimension": np.log((scatter.trace() ** 2 + 1) / (np.sum(scatter**2) + 1)),
        }


def _compute_level_means(points: np.ndarray, values: np.ndarray) -> np.ndarray:
    return values.T @ points / (values.sum(axis=0)[:, None] + 1e-6)


def _compute_agreement(values: np.ndarray, neighbors: np.ndarray) -> float:
    """Return the correlation between the rows of `values` and those of `neighbors`."""
    centered = values - values.mean(axis=0)
    products = centered * centered[neighbors].mean(axis=1)
    return float(products.sum() / (np.square(centered).sum() + 1e-12))


def _compute_log_cut(members: np.ndarray, neighbors: np.ndarray) -> float:
    return math.log(max(1 - _compute_agreement(members, neighbors), 0) + EPSILON)


def _compute_explained_share(points: np.ndarray, values: np.ndarray) -> float:
    """Return the adjusted share of the variance of `points` between the levels."""
    (row_count, level_count), points = values.shape, points - points.mean(axis=0)
    between = values.sum(axis=0) @ np.square(_compute_level_means(points, values))
    residual_share = 1 - between.sum() / (np.square(points).sum() + 1e-12)
    return 1 - residual_share * (row_count - 1) / max(row_count - level_count, 1)


def _describe_clusters(
    points: np.ndarray, n_clusters: int, seed: int
) -> tuple[np.ndarray, dict[str, float]]:
    """Return the indicator matrix of k-means clusters, and how separated they are."""
    count = min(n_clusters, MAX_CLUSTER_COUNT, len(points) // MIN_ROWS_PER_CLUSTER)
    count = min(max(count, 2), len(group_close_rows(points).rows))
    kmeans = KMeans(count, n_init=1, max_iter=15, random_state=seed)
    distances = np.sort(kmeans.fit_transform(points), axis=1)[:, :2] + 1e-6
    clusters = make_indicator_matrix(kmeans.labels_, dtype=np.float32).toarray()
    gaps = distances[:, -1] ** 2 - distances[:, 0] ** 2
    within_share = kmeans.inertia_ / (np.square(points).sum() + 1e-12)
    return clusters, {
        "margin": np.log(1 + EPSILON - np.mean(distances[:, 0] / distances[:, -1])),
        "gap": np.quantile(gaps, 0.1) / (gaps.mean() + 1e-12),
        "within_share": np.log(within_share + EPSILON),
        "balance": entr(clusters.mean(axis=0)).sum() / np.log(max(count, 2)),
    }


def compute_statistics(
    geometry: SourceGeometry, n_clusters: int, *, is_count_given: bool
) -> dict[str, float]:
    """Return the inputs of the screening model."""
    points, values, seed = geometry.points, geometry.values, geometry.seed
    residuals = points - values @ _compute_level_means(points, values)
    centered = SourceGeometry(residuals, values, seed)
    statistics = geometry.describe(n_clusters)
    centered_statistics = centered.describe(n_clusters)
    # The residuals hold clusters only as far as they differ from a Gaussian.
    spreads = np.sqrt(np.abs(np.linalg.eigvalsh(residuals.T @ residuals / len(points))))
    noise = np.random.default_rng(seed).standard_normal(points.shape, np.float32)
    _, expected = _describe_clusters(noise * spreads, n_clusters, seed)
    entropy = entr(geometry.prior).sum()
    coarseness = np.log(n_clusters) - entropy
    count_ratio = np.log(values.shape[1] / n_clusters)
    similarities = compute_covariance_similarity(points, sparse.csr_array(values), 5)
    statistics |= {f"centered_{k}": value for k, value in centered_statistics.items()}
    statistics |= {
        f"excess_{key}": centered_statistics[key] - expected[key]
        for key in ("margin", "within_share")
    }
    return statistics | {
        "best_information": geometry.information / geometry.max_information,
        "linear_information": geometry.linear_information / geometry.max_information,
        "retained_information": np.log(centered_statistics["information"] + EPSILON)
        - np.log(statistics["information"] + EPSILON),
        "level_variance": _compute_explained_share(points, values),
        "covariance_similarity": geometry.prior @ similarities,
        "row_count": np.log(len(points)),
        "component_count": np.log(points.shape[1]),
        "entropy": entropy,
        "softness": 1 - geometry.max_information / entropy,
        "coarseness": coarseness,
        "is_count_given": float(is_count_given),
        "excess_levels": is_count_given * max(-coarseness, 0),
        "equal_counts": is_count_given * np.exp(-4 * count_ratio**2),
    }
