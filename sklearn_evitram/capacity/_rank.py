"""The agreement of a low-rank model: what its components say about unseen rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import entr, log_softmax
from sklearn.utils import check_array
from sklearn.utils.sparsefuncs import mean_variance_axis

from .._utils.arrays import to_dense
from ._formula import Agreement

# If the rarer value is less frequent, a binary matrix is scored as a real one: its
# reconstruction stays near zero, where rounding has no effect.
_MIN_BINARY_DENSITY = 0.03
# Bounds the dense copy of the held-out rows.
_MAX_BINARY_ENTRIES = 500_000
# The bins in which a reconstructed entry is converted to a probability.
_BIN_EDGES = np.r_[0.02, 0.05, np.arange(1, 10) / 10]
# In nats: three times the mean gain from fitting one bin's probability to noise.
_BIN_COST = 1.5


def make_rank_scorer(
    model: Any, train: Any, *held_out: Any
) -> Callable[[int | None], Agreement]:
    """Return a function from a rank (None: all) to the agreement of a fitted model.

    `held_out` is the unseen rows of X, then those of the replicate if there is one.
    """
    train, *tests = (
        check_array(X, accept_sparse="csr", dtype=np.float64, ensure_min_samples=2)
        for X in (train, *held_out)
    )
    components = model.components_.astype(np.float64)
    values = train.data if sparse.issparse(train) else train
    rates = np.asarray(train.mean(axis=0)).ravel()
    is_dense = min(rates.mean(), 1 - rates.mean()) >= _MIN_BINARY_DENSITY
    if is_dense and ((values == 0) | (values == 1)).all():
        tests = [to_dense(X[: _MAX_BINARY_ENTRIES // len(rates) + 1]) for X in tests]
        mean = getattr(model, "mean_", 0.0)
        return lambda rank: _compute_binary_agreement(
            components[:rank], mean, rates, tests
        )
    compute = (
        _compute_split_agreement if len(tests) == 1 else _compute_replicate_agreement
    )
    first, second = (_Projection(X, components) for X in [train, *tests][-2:])
    return lambda rank: compute(first, second, rank or len(components))


class _Projection:
    """Rows seen through orthonormal components, with each column's own variance."""

    def __init__(self, X: Any, components: NDArray) -> None:
        self.n_rows, self.components = X.shape[0], components
        self.scores = X @ components.T
        self.rounding = 1e-24 * np.mean(self.scores**2) + np.finfo(float).tiny
        self.scores -= self.scores.mean(axis=0)
        self.covariance = self.scores.T @ self.scores / self.n_rows
        self.cross = X.T @ self.scores / self.n_rows
        is_sparse = sparse.issparse(X)
        self.variances = mean_variance_axis(X, 0)[1] if is_sparse else X.var(axis=0)

    def compute_signal_to_noise(self, rotation: NDArray) -> NDArray:
        """Divide each axis's variance by what independent columns would give it.

        The earlier axes are taken out first, or a strong one would hide the rest.
        """
        rank = len(rotation)
        axes = self.components[:rank].T @ rotation
        covariance = rotation.T @ self.covariance[:rank, :rank] @ rotation
        cross = self.cross[:, :rank] @ rotation
        # What taking out each axis, after those before it, does to a column's variance.
        overlap = 2 * np.triu(covariance) - np.diag(covariance.diagonal())
        removed = axes * (2 * cross - axes @ overlap)
        residual = self.variances[:, None] - np.cumsum(removed, axis=1) + removed
        remaining_norm = 1 - np.cumsum(axes**2, axis=1) + axes**2
        noise = (
            axes**2 * np.maximum(residual, 0) / np.maximum(remaining_norm, 1e-12)
        ).sum(axis=0)
        # The floor keeps rounding error out of an exactly low-rank matrix's spectrum.
        floor = 1e-9 * self.variances.mean() + self.rounding
        # If these axes leave no residual in a wider matrix, the matrix has no noise.
        residual_variance = self.variances.sum() - covariance.trace()
        if (
            rank < np.count_nonzero(self.variances > floor)
            and residual_variance < floor
        ):
            noise[:] = 0
        return (covariance.diagonal() + floor) / (noise + floor)


def _compute_split_agreement(
    train: _Projection, test: _Projection, rank: int
) -> Agreement:
    """Score the first `rank` components on rows that they were not fitted to.

    Splitting a row's entries at random into two halves gives two instances of its
    scores. Averaged over all splits, an axis with signal-to-noise ratio s has variance
    proportional to s + 1 in each, and they correlate by (s - 1) / (s + 1).
    """
    rotation = np.linalg.eigh(train.covariance[:rank, :rank])[1][:, ::-1]
    held_out = test.compute_signal_to_noise(rotation)
    # The model's signal is what the training rows show above the Marchenko-Pastur edge.
    noise_edge = (1 + np.sqrt(train.components.shape[1] / train.n_rows)) ** 2
    excess = train.compute_signal_to_noise(rotation) - noise_edge + 1
    return compute_gaussian_agreement(
        np.maximum(excess, 1) + 1, (held_out - 1) / (held_out + 1)
    )


def _compute_replicate_agreement(
    first: _Projection, second: _Projection, rank: int
) -> Agreement:
    """Score the first `rank` components on two measurements of the same unseen rows."""
    pooled = (first.covariance + second.covariance)[:rank, :rank] / 2
    # Axes that are uncorrelated over these rows, in the components' order.
    floor = 1e-9 * pooled.trace() + first.rounding
    whitener = np.linalg.inv(np.linalg.cholesky(pooled + floor * np.eye(rank)))
    shared = first.scores[:, :rank].T @ second.scores[:, :rank] / first.n_rows
    correlations = (whitener @ shared @ whitener.T).diagonal()
    return compute_gaussian_agreement(whitener.diagonal() ** -2, correlations)


def _compute_binary_agreement(
    axes: NDArray, mean: Any, rates: NDArray, instances: list[NDArray]
) -> Agreement:
    """Score the components `axes` on the entries of unseen binary rows.

    The instances are an entry and its reconstruction from the row's other entries, or
    from the replicate. A component that only changes how far a reconstruction lies
    beyond the rounding threshold, as the overlap of two Boolean factors does, adds no
    bits. The bits that the columns' `rates` explain are not counted.
    """
    X, centered = instances[0], instances[-1] - mean
    leverages = (axes**2).sum(axis=0) * (len(instances) == 1)
    # A column that the components span cannot be predicted from the others.
    gains = np.where(leverages < 0.999, 1 / np.maximum(1 - leverages, 1e-3), 0)
    reconstruction = mean + (centered @ axes.T @ axes - leverages * centered) * gains

    def count_entries(predictions: NDArray) -> NDArray:
        bins = np.broadcast_to(np.digitize(predictions, _BIN_EDGES), X.shape)
        indices = (2 * bins + X.astype(int)).ravel()
        counts = np.bincount(indices, minlength=2 * len(_BIN_EDGES) + 2).reshape(-1, 2)
        return counts[counts.any(axis=1)]

    counts, baseline = count_entries(reconstruction), count_entries(rates)
    baseline_nats = entr(baseline).sum() - entr(baseline.sum(axis=1)).sum()
    baseline_nats -= _BIN_COST * len(_BIN_EDGES)
    log_prior = np.log(counts.sum(axis=0) + 1e-9)
    potentials = log_prior - np.log(counts + 1e-9)

    def information(beta: float) -> float:
        nats = (counts * log_softmax(log_prior - beta * potentials, axis=1)).sum()
        return float((baseline_nats + nats) / len(X) / np.log(2))

    return Agreement(information, size=len(axes))


def compute_gaussian_agreement(variances: NDArray, correlations: NDArray) -> Agreement:
    """Integrate the capacity formula over real scores, one axis at a time.

    The cost is squared distance, and the measure over scores is the Gaussian that
    makes up an axis's variance beside the temperature's own 1 / (2 beta).
    """

    def information(beta: float) -> float:
        rho = np.clip(1 - 1 / (2 * beta * variances), 0, 1 - 1e-12)
        nats = rho * (correlations - rho) / (1 - rho**2) - np.log1p(-(rho**2)) / 2
        return float(nats.sum() / np.log(2))

    noise = np.median(variances * np.maximum(1 - correlations, 1e-9))
    return Agreement(information, scale=float(2 * noise), size=len(variances))
