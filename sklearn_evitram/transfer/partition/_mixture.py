"""Refine a partition as a Gaussian mixture, and measure its Gaussian likelihood."""

from typing import Any

import numpy as np

from ..._utils.arrays import compute_group_means, make_indicator_matrix, renumber_labels

# More dimensions would leave small clusters too few rows for their own covariances.
MAX_DIMENSION = 16
# The variance added in each direction, relative to the mean variance of the data.
VARIANCE_FLOOR = 1e-3
# The start is already a good partition, and later iterations move few rows.
N_ITERATIONS = 8
MAX_LLOYD_ITERATIONS = 30
# Keeps float32 responsibilities away from the slow subnormal numbers.
MIN_LOG_WEIGHT = -30


class GaussianModel:
    """Rows with their products, from which any partition's Gaussians are estimated.

    If `is_tied`, the clusters share one covariance. Otherwise each has its own, on the
    leading principal axes.
    """

    def __init__(self, points: np.ndarray, *, is_tied: bool) -> None:
        points = points - points.mean(axis=0)
        if not is_tied and points.shape[1] > MAX_DIMENSION:
            points = points @ np.linalg.eigh(points.T @ points)[1][:, -MAX_DIMENSION:]
        n_rows, self.dimension = points.shape
        self.is_tied, self.pairs = is_tied, np.triu_indices(self.dimension)
        self.covariance = points.T.astype(np.float64) @ points / n_rows
        variance = self.covariance.trace() / self.dimension or 1
        self.floor = VARIANCE_FLOOR * variance * np.eye(self.dimension)
        columns = np.ascontiguousarray(points.T, np.float32)
        terms = [np.ones_like(columns[:1]), columns]
        if not is_tied:
            terms.append(columns[self.pairs[0]] * columns[self.pairs[1]])
        self.terms = np.vstack(terms).T.copy()

    def _estimate(self, members: Any, prior_count: float) -> tuple[Any, Any, Any]:
        """Return the shares, means and covariances of (n_clusters, n_rows) `members`.

        Each covariance is shrunk to the pooled one by `prior_count` rows.
        """
        sums = (members @ self.terms).astype(np.float64)
        counts = sums[:, 0] + 1e-6
        means = sums[:, 1 : 1 + self.dimension] / counts[:, None]
        shares = counts / counts.sum()
        pooled = self.covariance - (means.T * shares) @ means + self.floor
        if self.is_tied:
            return shares, means, pooled[None]
        (first, second), counts = self.pairs, counts[:, None, None]
        scatters = np.empty((len(sums), self.dimension, self.dimension))
        products = sums[:, 1 + self.dimension :]
        scatters[:, first, second] = scatters[:, second, first] = products
        scatters += prior_count * pooled - counts * means[:, :, None] * means[:, None]
        return shares, means, scatters / (counts + prior_count) + self.floor

    def compute_log_likelihood(self, labels: np.ndarray) -> float:
        """Return the mean log p(x, label), up to a constant."""
        members = make_indicator_matrix(renumber_labels(labels), dtype=np.float32).T
        shares, _, covariances = self._estimate(members, self.dimension)
        return shares @ (np.log(shares) - np.linalg.slogdet(covariances)[1] / 2)

    def refine_labels(self, labels: np.ndarray) -> np.ndarray:
        """Run expectation-maximization; return `labels` if it empties a cluster."""
        members: Any = make_indicator_matrix(labels, dtype=np.float32).T
        first, second = self.pairs
        for _ in range(N_ITERATIONS):
            shares, means, covariances = self._estimate(members, prior_count=2)
            precisions = np.linalg.inv(covariances)
            linear = np.matvec(precisions, means)
            constant = np.linalg.slogdet(covariances)[1] + np.vecdot(linear, means)
            blocks = [(np.log(shares) - constant / 2)[:, None], linear]
            if not self.is_tied:
                blocks.append(precisions[:, first, second] / (-1 - (first == second)))
            members = np.hstack(blocks, dtype=np.float32) @ self.terms.T
            members -= members.max(axis=0)
            np.exp(members.clip(min=MIN_LOG_WEIGHT, out=members), out=members)
            members /= members.sum(axis=0)
        refined = members.argmax(axis=0)
        return refined if len(np.unique(refined)) == len(members) else labels


def refine_kmeans(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Run Lloyd's algorithm from `labels`, and stop before a cluster is empty."""
    for _ in range(MAX_LLOYD_ITERATIONS):
        centers = compute_group_means(points, labels).astype(points.dtype)
        nearest = (points @ centers.T - np.vecdot(centers, centers) / 2).argmax(axis=1)
        if len(np.unique(nearest)) < len(centers) or (nearest == labels).all():
            break
        labels = nearest
    return labels
