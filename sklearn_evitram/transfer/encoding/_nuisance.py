"""Estimate and remove the effect of a nuisance source on the components.

The rows are a mixture of Student's t distributions with one covariance, and each row is
shifted by the offsets of its levels. Every level has its own mixture weights, so the
offsets are measured inside the centers that levels share, and a class that only one
level holds keeps its distance. An offset is then refined at each center, as a batch can
affect classes differently. The levels of a measurement are the knots of a spline.
"""

from typing import Any, NamedTuple, TypedDict

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.special import logsumexp, softmax
from torch import Tensor

from ..._utils.arrays import sample_rows
from ..numerics import (
    compute_softmax,
    compute_squared_distances,
    find_neighbors,
    iter_chunks,
    to_numpy,
    to_tensor,
)
from ._alignment import align_levels, compute_centers, compute_squares, find_shift

# Enough rows for the offsets of a few dozen levels.
MAX_NUISANCE_ROW_COUNT = 10_000
MAX_CENTER_COUNT = 25
# Limits the size of the model when there are many levels.
MAX_OFFSET_COUNT = 20_000
# Heavy tails keep a class that no center fits from moving the offsets.
DEGREES_OF_FREEDOM = 5
COVARIANCE_SHRINKAGE = 0.1
N_ITERATIONS = 25
# A level's offset at one center is shrunk to its overall offset by at least this many
# rows. With fewer, a center follows one level into a class that the others lack.
MIN_PRIOR_ROW_COUNT = 20
# Enough rows and neighbors to measure how well the levels mix.
MIXING_ROW_COUNT, MIXING_NEIGHBOR_COUNT = 3000, 10


class NuisanceModel(TypedDict):
    """The mixture of one nuisance source."""

    centers: np.ndarray  # (n_centers, n_components)
    offsets: np.ndarray  # (n_levels, n_centers, n_components)
    counts: np.ndarray  # (n_levels, n_centers)
    whitening: np.ndarray  # Makes squared distances negative logits.
    # Maps a residual to the part of an inferred offset that lies between two knots.
    gain: np.ndarray
    # The median squared distance from the components' subspace: of all fitted rows, and
    # the excess of each level. A new level's offset can leave that subspace.
    residual: float
    excess_residuals: np.ndarray


class _Mixture(NamedTuple):
    centers: np.ndarray
    offsets: np.ndarray
    deviations: np.ndarray  # From `offsets`, by level and center.
    counts: np.ndarray
    covariance: np.ndarray
    log_likelihood: float


def _shrink_means(
    sums: np.ndarray, counts: np.ndarray, precision: np.ndarray
) -> np.ndarray:
    """Return `sums / counts`, shrunk to 0 as far as sampling error explains them."""
    squares = np.vecdot(sums @ precision, sums) / (counts + 1e-9) / len(precision)
    expected = 1 - counts / (counts.sum(axis=0) + 1e-9)
    # The moment estimate of the true means' variance, relative to that of a row.
    variance = np.sum(np.minimum(counts, 1) * (squares - expected))
    variance /= np.sum(counts * expected) + 1e-9
    prior_count = max(1 / max(variance, 1e-9), MIN_PRIOR_ROW_COUNT)
    return sums / (counts + prior_count)[..., None]


def _fit_mixture(
    points: np.ndarray,
    table: Any,
    start: np.ndarray,
    centers: np.ndarray,
    *,
    is_fixed: bool,
) -> _Mixture:
    """Run EM from the offsets `start`; if `is_fixed`, the centers do not move."""
    n_rows, n_features = points.shape
    nearest = compute_squares(points - table @ start, centers).argmin(axis=1)
    shares = weights = np.eye(len(centers))[nearest]
    deviations = np.zeros((len(start), *centers.shape))
    shape = n_rows, start.size
    for _ in range(N_ITERATIONS):
        # Weighted least squares, in which `start` counts as one row of each level.
        row_weights, sizes = weights.sum(axis=1, keepdims=True), weights.sum(0) + 1e-9
        gram = table.T @ (table * row_weights) + sparse.eye_array(len(start))
        solve, overlaps = splu(gram.tocsc()).solve, table.T @ weights
        means, loads = solve(table.T @ (row_weights * points) + start), solve(overlaps)
        if not is_fixed:
            schur = np.diag(sizes) - overlaps.T @ loads
            centers = np.linalg.solve(schur, weights.T @ points - overlaps.T @ means)
        offsets = means - loads @ centers
        residuals = points - table @ offsets

        cross = centers.T @ (weights.T @ residuals)
        scatter = (row_weights * residuals).T @ residuals - cross - cross.T
        covariance = (scatter + centers.T * sizes @ centers) / n_rows
        ridge = COVARIANCE_SHRINKAGE * covariance.trace() / n_features + 1e-9
        precision = np.linalg.inv(covariance := covariance + ridge * np.eye(n_features))

        # Row i holds its residual in the columns of its levels.
        blocks = table.data[:, None, None] * residuals[table.tocoo().row, None]
        by_level = sparse.bsr_array((blocks, table.indices, table.indptr), shape)
        if not is_fixed:  # They would move a new class onto the known ones.
            sums = (by_level.T @ weights).reshape(len(start), n_features, -1).mT
            deviations = _shrink_means(
                sums - overlaps[..., None] * centers, overlaps, precision
            )
        keys = (locations := centers + deviations) @ precision
        squares = table @ np.vecdot(keys, locations)
        squares -= 2 * (by_level @ np.vstack(keys.mT))
        squares += np.vecdot(residuals @ precision, residuals)[:, None]
        squares = squares.clip(0) + DEGREES_OF_FREEDOM
        counts, exponent = table.T @ shares, DEGREES_OF_FREEDOM + n_features
        # A level's mixture weights are the geometric mean of its own and the pooled.
        priors = np.sqrt((counts + 0.1) * (counts.sum(axis=0) + 0.1))
        priors = table @ (priors / priors.sum(axis=1, keepdims=True))
        logits = np.log(priors) - exponent / 2 * np.log(squares)
        shares = softmax(logits, axis=1)
        weights = shares * exponent / squares
    log_likelihood = logsumexp(logits, axis=1).mean()
    log_likelihood += np.linalg.slogdet(precision)[1] / 2
    return _Mixture(centers, offsets, deviations, counts, covariance, log_likelihood)


def fit_nuisance_model(
    points: np.ndarray, residual: float, table: Any, classes: np.ndarray, seed: int
) -> NuisanceModel:
    """Fit the mixture to rows with known levels, and label codes `classes` or -1."""
    table, n_levels = table.astype(float), table.shape[1]
    n_centers = min(len(points) // 20, MAX_CENTER_COUNT, MAX_OFFSET_COUNT // n_levels)

    def fit_from(start: np.ndarray, n_centers: int) -> _Mixture:
        centers = compute_centers(points - table @ start, n_centers, seed)
        return _fit_mixture(points, table, start, centers, is_fixed=False)

    if table.nnz == len(points):
        starts = [align_levels(points, table, classes, seed)]
    else:
        # Plain regression also removes the classes that depend on the measurement. A
        # few centers keep those, and are too few to absorb the measurement's effect.
        gram = (table.T @ table + 1e-3 * sparse.eye_array(n_levels)).tocsc()
        slopes = splu(gram).solve(table.T @ (points - points.mean(axis=0)))
        starts = [slopes, *(fit_from(0 * slopes, count).offsets for count in (3, 6))]
    mixtures = [fit_from(start, n_centers) for start in starts]
    centers, offsets, deviations, counts, covariance, _ = max(
        mixtures, key=lambda m: m.log_likelihood
    )
    shifts = table @ offsets
    # The covariance of a row's offset around that of each of its levels.
    spread = (offsets.T * table.sum(axis=0) @ offsets - shifts.T @ shifts) / len(points)
    precision = np.linalg.inv(covariance + spread)
    return NuisanceModel(
        centers=centers,
        offsets=offsets[:, None] + deviations,
        counts=counts,
        whitening=np.linalg.cholesky(precision / 2),
        gain=precision @ spread,
        residual=residual,
        excess_residuals=np.zeros(n_levels),
    )


def add_new_levels(
    model: NuisanceModel, components: Tensor, residuals: Tensor, table: Any
) -> NuisanceModel:
    """Return `model` with offsets for the columns of `table` past its own levels."""
    points, centers = to_numpy(components).astype(float), model["centers"].astype(float)
    known = model["offsets"].mean(axis=1)
    offsets, counts = [model["offsets"]], [model["counts"]]
    excess = [*model["excess_residuals"]]
    for rows in table[:, len(model["offsets"]) :].T.tolil().rows:
        start = find_shift(points[rows], centers, known, 0).vector[None]
        level = sparse.csr_array(np.ones((len(rows), 1)))
        mixture = _fit_mixture(points[rows], level, start, centers, is_fixed=True)
        offsets.append(mixture.offsets[:, None] + mixture.deviations)
        counts.append(mixture.counts)
        excess.append(max(np.median(to_numpy(residuals)[rows]) - model["residual"], 0))
    return model | {
        "offsets": np.vstack(offsets),
        "counts": np.vstack(counts),
        "excess_residuals": np.array(excess),
    }


def measure_mixing(points: np.ndarray, table: Any) -> float:
    """Return 1 if a row's neighbors have random levels, and 0 if all have its own."""
    rows = sample_rows(len(points), MIXING_ROW_COUNT, 0)
    table, n_neighbors = table[rows], min(MIXING_NEIGHBOR_COUNT, len(rows) - 1)
    neighbors = find_neighbors(torch.tensor(points[rows]).float(), n_neighbors)
    agreement = np.mean([(table * table[column]).sum() for column in neighbors.T])
    own, totals = (table**2).sum(), table.sum(axis=0)
    chance = (totals @ totals - own) / (len(rows) - 1)
    return float((own - agreement) / (own - chance)) if own > chance + 1e-3 else 1.0


def compute_offsets(model: NuisanceModel, components: Tensor, table: Any) -> Tensor:
    """Return the expected offset of each row, inferring the unknown levels."""
    device, dtype = components.device, components.dtype
    centers, offsets, counts, whitening, gain = (
        to_tensor(model[key], device, dtype)
        for key in ("centers", "offsets", "counts", "whitening", "gain")
    )
    locations, results = (centers + offsets).flatten(0, 1), []
    log_priors, keys = (counts + 1e-3).log().flatten(), locations @ whitening
    for rows in iter_chunks(len(components), len(locations), device):
        distances = compute_squared_distances(components[rows] @ whitening, keys)
        logits = (log_priors - distances).unflatten(1, counts.shape)
        levels = compute_softmax(logits.logsumexp(dim=2))
        given = 0 * levels if table is None else to_tensor(table[rows], device, dtype)
        is_known = given.any(dim=1, keepdim=True)
        shares = compute_softmax(logits.flatten(0, 1)).view_as(logits)
        shares = (shares * torch.where(is_known, given, levels)[..., None]).flatten(1)
        residuals = ~is_known * (components[rows] - shares @ locations)
        results.append(shares @ offsets.flatten(0, 1) + residuals @ gain)
    return torch.cat(results)
