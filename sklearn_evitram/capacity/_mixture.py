"""A Gaussian mixture whose size and covariance type maximize a penalized likelihood.

Each size starts from the next larger one and needs three EM iterations. GaussianMixture
cannot start from responsibilities, and does not shrink covariances.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from heapq import nlargest

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans

from .._utils.arrays import make_indicator_matrix, renumber_labels
from ._embedding import MIN_BIMODALITY, compute_bimodality

_COVARIANCE_TYPES = ("spherical", "tied", "full")
# A component that is no larger holds outliers, and is not a cluster.
MAX_OUTLIER_ROWS = 5.5
# Enough components to follow two spirals.
_MIN_INITIAL_SIZE = 32
_PATH_ITERATIONS = 3
# The best sizes of a path are iterated to convergence and compared again.
_FINALIST_COUNT = 3
_FINAL_ITERATIONS = 30
_LOG_LIKELIHOOD_TOLERANCE = 0.05
# In units of log(n_rows). BIC's 0.5 per parameter merges overlapping clusters in many
# dimensions; the cost per component keeps the total near BIC's in few dimensions.
_PARAMETER_COST = 0.3
_COMPONENT_COST = 0.8
# Relative to the total variance; gives identical rows a finite density.
_VARIANCE_FLOOR = 1e-9
# Responsibilities are at least exp(-40), because subnormal numbers are slow.
_MIN_LOG_RATIO = -40.0


@dataclass
class Mixture:
    """The parameters of a Gaussian mixture, and its fit to the training rows."""

    covariance_type: str
    counts: NDArray
    means: NDArray
    covariances: NDArray  # Of shape (n_components, n_dims, n_dims) for every type.
    responsibilities: NDArray  # Of shape (n_components, n_rows).
    score: float = -np.inf


def select_mixture(
    points: NDArray, max_size: int, proposals: list[NDArray], seed: int
) -> Mixture:
    """Return the best mixture from several merge paths and from proposed labels."""
    data = MixtureData(points)
    groups = _list_merge_paths(points, max_size, seed)
    groups.append(
        data.run_em(make_indicator_matrix(labels).T.toarray(), covariance_type, 1)
        for labels in proposals
        for covariance_type in _COVARIANCE_TYPES
        if labels.max() >= 0
    )
    finalists = [
        data.run_em(each.responsibilities, each.covariance_type, _FINAL_ITERATIONS)
        for group in groups
        for each in nlargest(_FINALIST_COUNT, group, key=lambda each: each.score)
    ]
    return max(finalists, key=lambda each: each.score)


def compute_labels_by_size(
    points: NDArray, max_size: int, seed: int
) -> dict[int, NDArray]:
    """Return the best labels of each size, preferably with no outlier component."""
    scored_labels = [
        (
            mixture.counts.min() > MAX_OUTLIER_ROWS,
            mixture.score,
            mixture.responsibilities.argmax(axis=0),
        )
        for path in _list_merge_paths(points, max_size, seed)
        for mixture in path
    ]
    scored_labels.sort(key=lambda entry: entry[:2])
    renumbered = [renumber_labels(labels) for *_, labels in scored_labels]
    return {labels.max() + 1: labels for labels in renumbered}


def _list_merge_paths(
    points: NDArray, max_size: int, seed: int
) -> list[Iterator[Mixture]]:
    data = MixtureData(points)
    n_rows, n_dims = points.shape
    size = max(_MIN_INITIAL_SIZE, 2 * max_size)

    def compute_labels(X: NDArray, n_clusters: int) -> NDArray:
        n_clusters = min(n_clusters, n_rows // 8, len(np.unique(X[:, 0].round(9))))
        return KMeans(n_clusters or 1, max_iter=5, random_state=seed).fit(X).labels_

    labels = compute_labels(points, size)
    starts = [(labels, "spherical"), (labels, "tied")]
    # A full covariance needs several rows per dimension.
    max_full_size = n_rows // (3 * n_dims)
    starts.append(
        (
            labels if size <= max_full_size else compute_labels(points, max_full_size),
            "full",
        )
    )
    # Clusters along an axis of low variance are invisible to k-means on all axes.
    axes = points[:, compute_bimodality(points) > MIN_BIMODALITY]
    if axes.size and n_dims > 1:
        starts.append((compute_labels(axes / axes.std(axis=0), 12), "tied"))
    return [data.iter_merge_path(*start) for start in starts]


class MixtureData:
    """Rows with their sufficient statistics, on which mixtures are evaluated."""

    def __init__(self, points: NDArray) -> None:
        self.n_rows, self.n_dims = points.shape
        self.columns = np.ascontiguousarray(points.T)
        self.squared_norms = (self.columns**2).sum(axis=0)
        self.upper = np.triu_indices(self.n_dims)

    @cached_property
    def _products(self) -> NDArray:
        return self.columns[self.upper[0]] * self.columns[self.upper[1]]

    def compute_posterior(self, mixture: Mixture) -> tuple[NDArray, NDArray]:
        """Return the responsibilities, and the rows' log densities up to a constant."""
        is_tied = mixture.covariance_type == "tied"
        covariances = mixture.covariances[:1] if is_tied else mixture.covariances
        precisions = np.linalg.inv(covariances)
        linear = (precisions @ mixture.means[:, :, None])[:, :, 0]
        offsets = np.linalg.slogdet(covariances)[1] + (linear * mixture.means).sum(1)
        log_weights = np.log(mixture.counts / mixture.counts.sum())
        log_joint = linear @ self.columns + (log_weights - offsets / 2)[:, None]
        if is_tied:
            log_joint -= (precisions[0] @ self.columns * self.columns).sum(axis=0) / 2
        elif mixture.covariance_type == "spherical":
            log_joint -= precisions[:, 0, :1] / 2 * self.squared_norms
        else:
            precisions *= 1 - np.eye(self.n_dims) / 2
            log_joint -= precisions[:, *self.upper] @ self._products
        peaks = log_joint.max(axis=0)
        joint = np.exp(np.maximum(log_joint - peaks, _MIN_LOG_RATIO))
        totals = joint.sum(axis=0)
        return joint / totals, peaks + np.log(totals)

    def run_em(self, weights: NDArray, covariance_type: str, max_iter: int) -> Mixture:
        """Iterate from the responsibilities `weights`, dropping empty components."""
        previous = -np.inf
        for _ in range(max_iter):
            mixture = self._estimate_parameters(weights, covariance_type)
            weights, log_densities = self.compute_posterior(mixture)
            log_likelihood = log_densities.sum()
            if abs(log_likelihood - previous) < _LOG_LIKELIHOOD_TOLERANCE:
                break
            previous = log_likelihood
        size, n_entries = len(weights), len(self.upper[0])
        extra_params = {"spherical": size, "tied": 0, "full": (size - 1) * n_entries}
        # A covariance that every size needs has AIC's cost of 1 per parameter.
        shared_cost = 0 if covariance_type == "spherical" else n_entries
        penalty = shared_cost + self._compute_penalty(
            size, extra_params[covariance_type]
        )
        mixture.responsibilities, mixture.score = weights, log_likelihood - penalty
        return mixture

    def iter_merge_path(
        self, labels: NDArray, covariance_type: str
    ) -> Iterator[Mixture]:
        """Yield mixtures of decreasing size, from the groups in `labels` to one."""
        weights = make_indicator_matrix(labels).T.toarray()
        mixture = self.run_em(weights, covariance_type, 3 * _PATH_ITERATIONS)
        yield mixture
        while len(mixture.counts) > 1:
            weights = self._remove_component(mixture.responsibilities)
            mixture = self.run_em(weights, covariance_type, _PATH_ITERATIONS)
            yield mixture

    def _compute_penalty(self, size: int, n_covariance_params: int) -> float:
        n_params = size * (self.n_dims + 1) + n_covariance_params
        return (_PARAMETER_COST * n_params + _COMPONENT_COST * size) * np.log(
            self.n_rows
        )

    def _remove_component(self, weights: NDArray) -> NDArray:
        """Delete a component that gains less than it costs, or else merge two."""
        log_complements = np.log(np.maximum(1 - weights, 1e-15))
        log_remainders = np.log(np.maximum(1 - weights.mean(axis=1), 1e-15))
        gains = self.n_rows * log_remainders - log_complements.sum(axis=1)
        if gains.min() < self._compute_penalty(1, 1):
            weights = np.delete(weights, gains.argmin(), axis=0)
            return weights / weights.sum(axis=0)
        overlaps = weights @ weights.T
        norms = np.sqrt(overlaps.diagonal())
        overlaps = np.triu(overlaps / norms / norms[:, None], 1)
        kept, removed = np.unravel_index(overlaps.argmax(), overlaps.shape)
        merged = np.delete(weights, removed, axis=0)
        merged[kept] += weights[removed]
        return merged

    def _estimate_parameters(self, weights: NDArray, covariance_type: str) -> Mixture:
        counts = weights.sum(axis=1)
        is_kept = counts >= 0.5
        weights, counts = weights[is_kept], counts[is_kept]
        means = weights @ self.columns.T / counts[:, None]
        scatter = (self.columns * weights.sum(axis=0)) @ self.columns.T
        covariances = pooled = (scatter - (means.T * counts) @ means) / counts.sum()
        identity = np.eye(self.n_dims)
        # The pooled covariance is a prior, so small components do not collapse.
        if covariance_type == "spherical":
            sums = weights @ self.squared_norms - counts * (means**2).sum(axis=1)
            variances = (sums + pooled.trace()) / ((counts + 1) * self.n_dims)
            covariances = variances[:, None, None] * identity
        elif covariance_type == "full":
            sums = np.empty((len(counts), self.n_dims, self.n_dims))
            sums[:, *self.upper] = sums[:, *self.upper[::-1]] = (
                weights @ self._products.T
            )
            sums -= counts[:, None, None] * means[:, :, None] * means[:, None]
            prior_count = self.n_dims / 2
            covariances = (sums + prior_count * pooled) / (counts + prior_count)[
                :, None, None
            ]
        covariances = np.broadcast_to(
            covariances + _VARIANCE_FLOOR * identity, (len(counts), *identity.shape)
        )
        return Mixture(covariance_type, counts, means, covariances, weights)
