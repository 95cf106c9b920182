"""The Bradley-Terry cost: item i beats item j with probability expit(s_i - s_j).

`points[i, j]` is item i's wins over item j plus half of their draws. The strengths s
maximize the posterior under a normal prior. Its Hessian is a graph Laplacian plus a
multiple of the identity, so by the maximum principle an additional win raises the
winner's strength at least as much as any other item's.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse
from scipy.optimize import minimize_scalar
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import cg
from scipy.special import entr, expit, log_expit

from ...capacity import Agreement, potential_agreement
from ._orders import compute_max_capacity

# The prior's precision relative to the schedule's connectivity. Ten times more would
# reverse links of a chain whose links are played unequally often.
_PRIOR_FRACTION = 0.1
# Newton's method converges quadratically; unbeaten items take about 20 iterations.
_NEWTON_MAX_ITER = 100
# Strengths are solved to this many decimals, so that symmetric items tie exactly.
_STRENGTH_DECIMALS = 9
# Halves only enter the capacity, which is insensitive to smaller errors.
_HALF_TOLERANCE = 0.05
# Resolves 5 bits per item, which takes over 1,000 comparisons per item to reach.
_MAX_LEVEL_COUNT = 32
# Draws times items, and the limits of the draws: a standard error of at most 0.02.
_TOTAL_DRAW_ITEMS, _MIN_DRAW_COUNT, _MAX_DRAW_COUNT = 500_000, 1_000, 10_000
# The slope's prior has mean 1; a wider one overfits 200 comparisons.
_SLOPE_VARIANCE, _MAX_SLOPE = 0.05, 30
# The curvature formula is 0 / 0 at a gap of 0, and constant below this gap.
_MIN_GAP = 1e-3


def compute_prior_precision(points: sparse.csr_array) -> float:
    """Return a precision that is weak relative to the comparisons, and at most 1.

    A fixed prior would pull the ends of a long chain of comparisons into its middle.
    Connectivity is the Laplacian's Rayleigh quotient of the graph distances from a
    peripheral item. It depends only on which pairs met, and is rounded down to a
    power of 10 so that a new pair rarely changes it.
    """
    schedule = (points + points.T) > 0
    peripheral = dijkstra(schedule, indices=0, unweighted=True).argmax()
    distances = dijkstra(schedule, indices=peripheral, unweighted=True)
    first, second = schedule.nonzero()
    energy = np.sum((distances[first] - distances[second]) ** 2) / 2
    connectivity = energy / (len(distances) * distances.var())
    return min(1.0, 10 ** np.floor(np.log10(_PRIOR_FRACTION * connectivity) + 1e-9))


def fit_strengths(
    points: sparse.csr_array, precision: float, tolerance: float = 0
) -> NDArray:
    """Maximize the posterior by Newton's method with a backtracking line search."""
    n_items, entries = points.shape[0], points.tocoo()
    winners, losers = (each.astype(np.intp) for each in entries.coords)

    def compute_loss(strengths: NDArray) -> float:
        gaps = strengths[winners] - strengths[losers]
        return precision * strengths @ strengths / 2 - entries.data @ log_expit(gaps)

    strengths = np.zeros(n_items)
    for _ in range(_NEWTON_MAX_ITER):
        upset_proba = expit(strengths[losers] - strengths[winners])
        residuals = entries.data * upset_proba
        gradient = np.bincount(winners, residuals, n_items) - precision * strengths
        gradient -= np.bincount(losers, residuals, n_items)
        hessian = _make_hessian(points, residuals * (1 - upset_proba), precision)
        jacobi = sparse.diags_array(1 / hessian.diagonal())
        step, _ = cg(hessian, gradient, rtol=tolerance or 1e-6, M=jacobi)
        step -= step.mean()  # The optimum has mean 0.
        # The loss is nearly quadratic within a unit step, which needs no search.
        if np.ptp(step) > 1:
            loss = compute_loss(strengths)
            while np.ptp(step) > 1 and compute_loss(strengths + step) > loss:
                step /= 2
        strengths += step
        if np.abs(step).max() < (tolerance or 10.0**-_STRENGTH_DECIMALS):
            break
    return strengths.round(_STRENGTH_DECIMALS)


def _make_hessian(
    points: sparse.csr_array, weights: NDArray, precision: float
) -> sparse.csr_array:
    """Return the prior plus the Laplacian with `weights` at the `points` entries."""
    graph = sparse.csr_array((weights, points.indices, points.indptr), points.shape)
    graph = graph + graph.T
    return sparse.diags_array(graph.sum(axis=1) + precision) - graph


def compute_strength_agreement(
    first: sparse.csr_array,
    second: sparse.csr_array,
    strengths: NDArray,
    precision: float,
) -> Agreement:
    """Compare two block-diagonal stacks of points by their mean-field potentials.

    An item's potential at a level is the negative log likelihood of its results if it
    had that strength. The levels are quantiles of `strengths`.
    """
    n_levels = min(len(strengths), _MAX_LEVEL_COUNT)
    quantiles = (np.arange(n_levels) + 0.5) / n_levels
    levels = np.quantile(strengths, quantiles, method="hazen")
    potentials = []
    for points in (first, second):
        gaps = levels - fit_strengths(points, precision, _HALF_TOLERANCE)[:, None]
        log_wins = log_expit(gaps)
        potentials.append(-(points @ log_wins + points.T @ (log_wins - gaps)))
    agreement = potential_agreement(*potentials, align=False, prior=np.ones(n_levels))
    curve = cache(agreement.information)
    # Mean field lets items share a position, so it can exceed the bits of an order.
    peak = Agreement(curve, agreement.scale).maximize().capacity
    factor = 1 / max(1, peak / compute_max_capacity(len(strengths)))
    return Agreement(lambda beta: factor * curve(beta), agreement.scale)


def sample_positions(
    points: sparse.csr_array,
    strengths: NDArray,
    precision: float,
    beta: float,
    rng: np.random.RandomState,
) -> NDArray:
    """Estimate P(item i is at position k) from a normal approximation at `beta`.

    Each pair's curvature matches its likelihood at a gap of 0, where the two items
    swap. The curvature at the mode would vanish for a pair without an upset.
    """
    n_items, entries = len(strengths), points.tocoo()
    gaps = np.maximum(np.abs(strengths[entries.row] - strengths[entries.col]), _MIN_GAP)
    curvatures = 2 * (np.log(2) - entr(expit(gaps)) - entr(expit(-gaps))) / gaps**2
    hessian = _make_hessian(points, beta * entries.data * curvatures, precision)
    factor = linalg.cholesky(hessian.toarray(), overwrite_a=True, check_finite=False)
    n_draws = int(
        np.clip(_TOTAL_DRAW_ITEMS // n_items, _MIN_DRAW_COUNT, _MAX_DRAW_COUNT)
    )
    noise = rng.standard_normal((n_items, n_draws // 2))
    noise = linalg.solve_triangular(factor, noise, check_finite=False).T
    orders = np.argsort(np.vstack([noise, -noise]) - strengths, axis=1)
    cells = (orders * n_items + np.arange(n_items)).ravel()
    return np.bincount(cells, minlength=n_items**2).reshape(n_items, -1) / len(orders)


def compute_win_probabilities(
    points: sparse.csr_array,
    wins: sparse.csr_array,
    strengths: NDArray,
    precision: float,
) -> NDArray:
    """Return expit(slope * gap), with the slope fitted to leave-one-out gaps."""
    entries = points.tocoo()
    proba = expit(strengths[entries.row] - strengths[entries.col])
    hessian = _make_hessian(points, entries.data * proba * (1 - proba), precision)
    covariance = linalg.inv(hessian.toarray(), overwrite_a=True, assume_a="pos")
    entries = wins.tocoo()
    (winners, losers), own = entries.coords, covariance.diagonal()
    variances = own[winners] + own[losers] - 2 * covariance[winners, losers]
    gaps = strengths[winners] - strengths[losers]
    # One Newton step from the full fit removes one win.
    gaps -= variances * expit(-gaps) / (1 - variances * expit(gaps) * expit(-gaps))
    slope = minimize_scalar(
        lambda slope: (
            (slope - 1) ** 2 / (2 * _SLOPE_VARIANCE)
            - entries.data @ log_expit(slope * gaps)
        ),
        bounds=(0, _MAX_SLOPE),
        method="bounded",
    ).x
    scaled = (slope * strengths).astype(np.float32)
    return expit(scaled[:, None] - scaled)
