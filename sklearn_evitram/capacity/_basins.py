"""The noise model: basins, inside which one row is a second measurement of another.

A basin is one component of a Gaussian mixture if that mixture fits the data, and
otherwise a union of components that no density valley separates. The constants were
set on the development problems of the capacity benchmarks.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigvalsh
from scipy.special import entr

from .._utils.arrays import make_indicator_matrix
from ._embedding import embed_rows
from ._mixture import MAX_OUTLIER_ROWS, Mixture, MixtureData, select_mixture

# Two equal Gaussians whose means are closer, in standard deviations, have one mode.
_MIN_SEPARATION = 2.0
# The z-score at which a test rejects the mixture.
_MAX_MISFIT_Z = 2.2
_SIMULATED_ROW_COUNT = 10_000
# The tests have no power unless a typical component has this many rows beyond n_dims.
_MIN_TESTABLE_ROWS = 15
# A valley's density is below this fraction of the density beside it. Two arcs of one
# curve show a shallow valley when they are projected on a line.
_VALLEY_RATIO = 0.8
_ARC_VALLEY_RATIO = 0.65
# One significant valley shows structure. The other borders then need little evidence,
# because capacity rejects those that no candidate reproduces.
_STRICT_Z = 1.5
_LENIENT_Z = 0.0
# A component is an arc if this share of its variance points at its neighbor.
_ARC_VARIANCE_SHARE = 0.6
# Two components cross if each has this many times the other's variance on some axis.
_CROSSING_VARIANCE_RATIO = 8.0
# The kernel's width, as a fraction of the distance between the two groups' medians.
_BANDWIDTH = 0.17
# The groups were fitted to be apart, which adds this times sqrt(n_dims / n_rows) to z.
_SELECTION_BIAS = 4.0
_EPSILON = 1e-9


class NoiseModel(NamedTuple):
    """Each row's probability of each group; an outlier is in no basin."""

    basins: NDArray  # (n_rows, n_basins)
    # The mixture's components, or None if it fits the data, and they are the basins.
    components: NDArray | None


def fit_noise_model(
    X: Any, max_size: int, proposals: list[NDArray], seed: int
) -> NoiseModel:
    """Fit a mixture to the rows of X, and merge its components into basins.

    `proposals` are labelings from which the mixture is also started, with -1 for a row
    without a label.
    """
    all_points, rows, is_discrete = embed_rows(X, seed)
    points = all_points[rows]
    mixture = select_mixture(points, max_size, [each[rows] for each in proposals], seed)
    is_kept = mixture.counts > MAX_OUTLIER_ROWS
    components = MixtureData(all_points).compute_posterior(mixture)[0].T
    if is_kept.sum() < 2:
        return NoiseModel(np.ones((len(all_points), 1)), components)
    responsibilities = components[:, is_kept]
    is_inlier = is_kept[mixture.responsibilities.argmax(axis=0)]
    points = points[is_inlier]
    mixture = Mixture(
        mixture.covariance_type,
        mixture.counts[is_kept],
        mixture.means[is_kept],
        mixture.covariances[is_kept],
        mixture.responsibilities[is_kept][:, is_inlier],
    )
    if not is_discrete and _is_well_specified(mixture, points, seed):
        return NoiseModel(responsibilities, None)
    basins = _merge_components(mixture, points, _STRICT_Z)
    if basins.any():
        basins = _merge_components(mixture, points, _LENIENT_Z)
    return NoiseModel(responsibilities @ make_indicator_matrix(basins), components)


def count_gaussian_clusters(points: NDArray, max_size: int, seed: int) -> int | None:
    """Return the size of a mixture of round or equal Gaussians that fits the rows.

    Return None if the tests reject every such mixture, as they do on most real data.
    """
    model = fit_noise_model(points, max_size, [], seed)
    return model.basins.shape[1] if model.components is None else None


def _compute_separation(mixture: Mixture, a: int, b: int) -> float:
    """Return the Mahalanobis distance between the means of two components."""
    shift = mixture.means[a] - mixture.means[b]
    covariance = (mixture.covariances[a] + mixture.covariances[b]) / 2
    return float(np.sqrt(shift @ np.linalg.solve(covariance, shift)))


def _list_adjacent_pairs(mixture: Mixture) -> list[list[int]]:
    """Return the pairs of components that are some row's two most probable ones."""
    order = np.argsort(-mixture.responsibilities, axis=0)[:2]
    is_near = np.take_along_axis(mixture.responsibilities, order, axis=0)[1] > 1e-15
    return np.unique(np.sort(order[:, is_near], axis=0), axis=1).T.tolist()


def _is_well_specified(mixture: Mixture, points: NDArray, seed: int) -> bool:
    """Test whether the rows look like a sample from the mixture's distinct components.

    Full covariances are excluded, because they fit curves and skewed clusters too.
    """
    n_rows, n_dims = points.shape
    if (
        mixture.covariance_type == "full"
        or np.median(mixture.counts) < n_dims + _MIN_TESTABLE_ROWS
        or any(
            _compute_separation(mixture, *pair) < _MIN_SEPARATION
            for pair in _list_adjacent_pairs(mixture)
        )
    ):
        return False
    rng = np.random.default_rng(seed)
    counts = rng.multinomial(
        _SIMULATED_ROW_COUNT, mixture.counts / mixture.counts.sum()
    )
    sample = np.vstack(
        [
            rng.multivariate_normal(*parameters, method="cholesky")
            for parameters in zip(
                mixture.means, mixture.covariances, counts, strict=True
            )
        ]
    )
    deviations, entropies = [], []
    for rows in (points, sample):
        responsibilities, log_densities = MixtureData(rows).compute_posterior(mixture)
        deviations.append((log_densities - log_densities.mean()) ** 2)
        entropies.append(entr(responsibilities).sum(axis=0))

    def compute_z_score(observed: NDArray, expected: NDArray) -> float:
        variance = observed.std() * expected.std() / n_rows
        return (observed.mean() - expected.mean()) / np.sqrt(variance + _EPSILON**2)

    # Sharp edges lower the variance of the log density and heavy tails raise it. A
    # cluster that was cut in pieces has too many rows on their borders.
    z_scores = abs(compute_z_score(*deviations)), compute_z_score(*entropies)
    return max(z_scores) < _MAX_MISFIT_Z


def _merge_components(mixture: Mixture, points: NDArray, min_z: float) -> NDArray:
    """Return each component's basin, merging the weakest valley first."""
    labels = mixture.responsibilities.argmax(axis=0)

    @cache
    def test_valley(first: tuple, second: tuple, ratio: float = _VALLEY_RATIO) -> float:
        sides = points[np.isin(labels, first)], points[np.isin(labels, second)]
        return compute_valley_z_score(*sides, ratio)

    links = []
    for a, b in _list_adjacent_pairs(mixture):
        covariances = mixture.covariances[[a, b]]
        if _compute_separation(mixture, a, b) < _MIN_SEPARATION:
            ratios = eigvalsh(*covariances)
            if min(ratios[-1], 1 / ratios[0]) > _CROSSING_VARIANCE_RATIO:
                continue
        shift = mixture.means[a] - mixture.means[b]
        totals = np.trace(covariances, axis1=1, axis2=2) * (shift @ shift)
        is_arc = covariances @ shift @ shift > _ARC_VARIANCE_SHARE * totals
        z = test_valley(
            (a,), (b,), _ARC_VALLEY_RATIO if is_arc.all() else _VALLEY_RATIO
        )
        # Rows along a curve have gaps by chance, so arcs always need a clear valley.
        z += (min_z - _STRICT_Z) * is_arc.any()
        if z < min_z:
            links.append((z, a, b, is_arc.any()))
    basins: list[tuple[int, ...]] = [(index,) for index in range(len(mixture.counts))]
    while True:
        # Whole basins have more rows than components, so they are tested too, unless
        # they may be curved.
        tested = [
            (z if is_arc else max(z, test_valley(basins[a], basins[b])), a, b)
            for z, a, b, is_arc in links
            if basins[a] != basins[b]
        ]
        z, a, b = min(tested, default=(np.inf, 0, 0))
        if z >= min_z:
            return np.unique([basin[0] for basin in basins], return_inverse=True)[1]
        union = tuple(sorted(basins[a] + basins[b]))
        for index in union:
            basins[index] = union


def compute_valley_z_score(first: NDArray, second: NDArray, ratio: float) -> float:
    """Test whether the density between two groups is below `ratio` times their own.

    It compares the midpoint with the geometric mean of the two medians; for a
    log-concave density, such as a Gaussian or a uniform one, the ratio is at least 1.
    """
    if min(len(first), len(second)) < 2:
        return -np.inf
    positions = _project_on_discriminant(first, second)
    start, end = map(np.median, np.split(positions, [len(first)]))
    if end <= start:
        return -np.inf
    offsets = (positions - start) / (end - start) - np.array([[0.0], [0.5], [1.0]])
    left, middle, right = np.exp(-np.minimum((offsets / _BANDWIDTH) ** 2 / 2, 50))
    balance = np.sqrt(right.sum() / left.sum())
    excess = ratio * (left * balance + right / balance) / 2 - middle
    bias = _SELECTION_BIAS * ratio * np.sqrt(first.shape[1] / len(positions))
    return float(excess.sum() / np.sqrt(excess @ excess + 0.1) - bias)


def _project_on_discriminant(first: NDArray, second: NDArray) -> NDArray:
    """Return each row's leave-one-out ridge prediction of its group."""
    points = np.vstack([first, second])
    points -= points.mean(axis=0)
    n_rows, n_dims = points.shape
    targets = (np.arange(n_rows) >= len(first)) - len(second) / n_rows
    scatter, shift = points.T @ points, targets @ points
    within = (scatter.trace() - shift @ shift / (targets @ targets)) / n_dims
    ridge = within * (3 * n_dims / n_rows + 1e-3) + _EPSILON * (
        scatter.trace() + _EPSILON
    )
    whitened = points @ np.linalg.inv(scatter + ridge * np.eye(n_dims))
    fitted, leverages = whitened @ shift, (whitened * points).sum(axis=1)
    return fitted - leverages * (targets - fitted) / (
        1 - leverages - 1 / n_rows + _EPSILON
    )
