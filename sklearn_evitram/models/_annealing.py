"""K-means by deterministic annealing: clusters split as the temperature falls."""

from collections.abc import Iterable, Iterator
from itertools import count
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClusterMixin
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from .._persistence import VersionedEstimator
from .._utils.validation import atomic_fit
from ..capacity import potential_agreement

# All values of beta below refer to data scaled to a total variance of 1.
# No axis has a variance above 1, so no cluster splits below 0.5.
_MIN_BETA = 0.45
# Above this beta, the distance between any two centers is rounding error.
_MAX_BETA = 1e14
# From this mean top membership, Lloyd iterations reach the same optimum as cooling.
_FROZEN_MEMBERSHIP = 0.9
# Centers whose beta * squared distance is below this have the same members.
_MERGE_THRESHOLD = 0.05
# Limits on beta * squared center shift and on iterations, per temperature.
_TOLERANCE, _MAX_ITER = 1e-4, 50
# The iteration limit at zero temperature is that of scikit-learn's KMeans.
_FINAL_MAX_ITER = 300
# Lower log weights become 0, because subnormal numbers are slow.
_MIN_LOG_WEIGHT = -50
# Power iteration resumes from the previous axes, with noise to leave a stale one.
_POWER_ITERATION_COUNT, _AXIS_NOISE = 4, 0.01
# Variances mostly shrink on cooling, so no split occurs below this / variance.
_RECHECK_FACTOR = 0.4
_TINY = 1e-300


class DeterministicAnnealing(ClusterMixin, VersionedEstimator):
    """Find k-means centers by cooling, and record how they split on the way.

    At inverse temperature beta, a row belongs to center c in proportion to
    ``p_c exp(-beta |x - c|^2)``. At low beta there is one center. A cluster
    splits along its longest axis, of variance v, when beta passes ``1 / (2 v)``.
    There are no restarts, and the result hardly depends on the seed.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of centers at which splitting stops.
    cooling : float, default=1.25
        The factor by which beta grows at each step.
    random_state : int, RandomState instance or None, default=None
        Seeds the search for each cluster's longest axis.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The centers at zero temperature; fewer if X has fewer distinct rows.
    labels_ : ndarray of shape (n_samples,)
        Each row's nearest center.
    inertia_ : float
        The sum of squared distances to the nearest centers.
    betas_ : ndarray of shape (n_steps,)
        The inverse temperature at each step.
    n_clusters_path_ : ndarray of shape (n_steps,)
        The number of centers at each step.
    centers_path_ : ndarray of shape (n_steps, n_clusters, n_features)
        The centers at each step, repeated to fill the rows while there are fewer.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if X has names.

    References
    ----------
    J. M. Buhmann, "Context sensitive information: Model validation by information
    theory", lecture slides, ETH Zurich.

    Examples
    --------
    >>> from sklearn_evitram import DeterministicAnnealing
    >>> X = [[0.0], [1.0], [10.0], [11.0], [30.0], [31.0]]
    >>> model = DeterministicAnnealing(3, random_state=0).fit(X)
    >>> sorted(model.cluster_centers_.ravel().round(1).tolist())
    [0.5, 10.5, 30.5]
    >>> int(model.n_clusters_path_[0]), int(model.n_clusters_path_[-1])
    (1, 3)
    """

    def __init__(
        self, n_clusters: int = 8, *, cooling: float = 1.25, random_state: Any = None
    ) -> None:
        self.n_clusters = n_clusters
        self.cooling = cooling
        self.random_state = random_state

    @atomic_fit
    def fit(self, X: Any, y: Any = None) -> Self:
        """Anneal from one center to ``n_clusters``.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to cluster.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        check_scalar(self.n_clusters, "n_clusters", Integral, min_val=1)
        check_scalar(self.cooling, "cooling", Real, min_val=1.01, max_val=100)
        X = validate_data(self, X, dtype=np.float64, ensure_min_samples=self.n_clusters)
        annealer = _Annealer(X, self.n_clusters, check_random_state(self.random_state))
        schedule = (_MIN_BETA * self.cooling**step for step in count())
        betas, path = [], []
        for beta, centers in annealer.iter_centers(schedule):
            betas.append(beta / annealer.scale**2)
            path.append(centers)
            if beta > _MAX_BETA or annealer.is_frozen():
                break
        self.betas_ = np.array(betas)
        self.n_clusters_path_ = np.array([len(centers) for centers in path])
        self.centers_path_ = np.array(
            [np.resize(centers, (self.n_clusters, X.shape[1])) for centers in path]
        )
        self.cluster_centers_ = annealer.compute_final_centers()
        distances = _compute_squared_distances(X, self.cluster_centers_)
        self.labels_ = distances.argmin(axis=1)
        self.inertia_ = float(distances.min(axis=1).sum())
        return self

    def potentials(self, X: Any) -> NDArray:
        """Return each row's squared distance to each center.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Any rows.

        Returns
        -------
        potentials : ndarray of shape (n_samples, n_clusters)
            The cost of giving each row each label.
        """
        return _compute_squared_distances(
            self._validate_input(X), self.cluster_centers_
        )

    def predict(self, X: Any) -> NDArray:
        """Label each row by its nearest center.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Any rows.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The index of the center.
        """
        return self.potentials(X).argmin(axis=1)

    def information_path(self, X: Any, replicate: Any) -> NDArray:
        """Anneal a replicate in step with the fit, and compare them at each beta.

        The peak is the approximation capacity, and tells when to stop cooling.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows that were fitted.
        replicate : array-like of shape (n_samples, n_features)
            An independent second measurement of the same objects.

        Returns
        -------
        bits : ndarray of shape (n_steps,)
            The information per object at each of ``betas_``.
        """
        X, replicate = self._validate_input(X), self._validate_input(replicate)
        if len(X) != len(replicate):
            raise ValueError(
                f"replicate must measure the same {len(X)} objects as X; got "
                f"{len(replicate)} rows."
            )
        rng = check_random_state(self.random_state)
        other = _Annealer(replicate, self.n_clusters, rng)
        bits = []
        for step, (_, other_centers) in enumerate(
            other.iter_centers(self.betas_ * other.scale**2)
        ):
            centers = self.centers_path_[step, : self.n_clusters_path_[step]]
            width = max(len(centers), len(other_centers))
            first, second = (
                np.pad(costs, ((0, 0), (0, width - costs.shape[1])), mode="maximum")
                for costs in map(
                    _compute_squared_distances, (X, replicate), (centers, other_centers)
                )
            )
            agreement = potential_agreement(first, second)
            bits.append(agreement.information(self.betas_[step]))
        return np.array(bits)

    def _validate_input(self, X: Any) -> NDArray:
        check_is_fitted(self)
        return validate_data(self, X, dtype=np.float64, reset=False)


def _compute_squared_distances(X: NDArray, centers: NDArray) -> NDArray:
    # Measured from a center, so that a large offset costs no precision.
    X, centers = X - centers[0], centers - centers[0]
    squares = np.einsum("ij,ij->i", X, X)[:, None] + (centers**2).sum(axis=1)
    return np.maximum(squares - 2 * X @ centers.T, 0)


class _Annealer:
    """Centers, their masses and their soft members, on data scaled to variance 1."""

    def __init__(self, X: NDArray, n_clusters: int, rng: np.random.RandomState) -> None:
        self.n_clusters, self.rng = n_clusters, rng
        self.origin = X.mean(axis=0)
        self.scale = np.sqrt(X.var(axis=0).sum()) if np.ptp(X, axis=0).any() else 1.0
        self.X = np.asfortranarray((X - self.origin) / self.scale)
        self.centers = np.zeros((1, X.shape[1]))
        self.masses: NDArray = np.ones(1)
        self.memberships = np.ones((1, len(X)))
        self.axes = rng.standard_normal(self.centers.shape)
        self.next_check_beta = 0.0

    def iter_centers(self, betas: Iterable[float]) -> Iterator[tuple[float, NDArray]]:
        """Yield each beta with its centers, in the data's own units."""
        for beta in betas:
            self._run_em(beta)
            self._merge_centers(beta)
            while len(self.centers) < self.n_clusters and self._split_cluster(beta):
                self._run_em(beta)
            yield beta, self.centers * self.scale + self.origin

    def is_frozen(self) -> bool:
        """Return whether all centers exist and memberships are nearly hard."""
        is_full = len(self.centers) == self.n_clusters
        return is_full and bool(
            self.memberships.max(axis=0).mean() > _FROZEN_MEMBERSHIP
        )

    def compute_final_centers(self) -> NDArray:
        """Return the centers at zero temperature."""
        self._run_em(_MAX_BETA, tolerance=0, max_iter=_FINAL_MAX_ITER)
        return self.centers[self.memberships.any(axis=1)] * self.scale + self.origin

    def _merge_centers(self, beta: float) -> None:
        """Merge coincident centers, so that another cluster can split."""
        is_close = (
            beta * _compute_squared_distances(self.centers, self.centers)
            < _MERGE_THRESHOLD
        )
        kept, groups = np.unique(is_close.argmax(axis=1), return_inverse=True)
        if len(kept) < len(groups):
            self.centers, self.axes = self.centers[kept], self.axes[kept]
            self.masses = np.bincount(groups, self.masses)
            self._run_em(beta)

    def _run_em(
        self, beta: float, tolerance: float = _TOLERANCE, max_iter: int = _MAX_ITER
    ) -> None:
        """Update memberships and centers until beta * shift ** 2 <= `tolerance`."""
        for _ in range(max_iter):
            bias = np.log(self.masses) - beta * (self.centers**2).sum(axis=1)
            logits = (2 * beta * self.centers) @ self.X.T
            logits += bias[:, None]
            logits -= logits.max(axis=0)
            weights = np.exp(np.maximum(logits, _MIN_LOG_WEIGHT, dtype=np.float32))
            self.memberships = np.multiply(
                weights, logits > _MIN_LOG_WEIGHT, out=logits
            )
            self.memberships /= self.memberships.sum(axis=0)
            totals = self.memberships.sum(axis=1, keepdims=True)
            previous = self.centers
            self.centers = np.divide(
                self.memberships @ self.X, totals, out=previous.copy(), where=totals > 0
            )
            self.masses = np.maximum(totals[:, 0] / len(self.X), _TINY)
            if beta * ((self.centers - previous) ** 2).sum(axis=1).max() <= tolerance:
                break

    def _split_cluster(self, beta: float) -> bool:
        """Split the most elongated cluster, if it is unstable at this beta."""
        if beta < self.next_check_beta:
            return False
        shares = self.memberships / (self.masses[:, None] * len(self.X))
        self.axes += (
            _AXIS_NOISE * self.rng.standard_normal(self.axes.shape) / self.X.shape[1]
        )
        for _ in range(_POWER_ITERATION_COUNT):
            offsets = (self.axes * self.centers).sum(axis=1, keepdims=True)
            projections = shares * (self.axes @ self.X.T - offsets)
            products = (
                projections @ self.X
                - projections.sum(axis=1, keepdims=True) * self.centers
            )
            variances = np.linalg.norm(products, axis=1)
            self.axes = products / np.maximum(variances, _TINY)[:, None]
        parent = int(variances.argmax())
        if 2 * beta * variances[parent] <= 1:
            self.next_check_beta = _RECHECK_FACTOR / max(variances[parent], _TINY)
            return False
        step = 0.5 * np.sqrt(variances[parent]) * self.axes[parent]
        self.centers = np.vstack([self.centers, self.centers[parent] + step])
        self.centers[parent] -= step
        self.masses[parent] /= 2
        self.masses = np.append(self.masses, self.masses[parent])
        self.axes = np.vstack([self.axes, self.rng.standard_normal(len(step))])
        return True
