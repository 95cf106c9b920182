"""The Gibbs distribution over orders, whose cost is the comparisons they contradict.

``margins[i, j]`` is item i's wins over item j minus its losses to it. A sampling step
can move an item any distance, so a chain mixes within a few sweeps.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import Akima1DInterpolator

from ...capacity import Agreement

# The cost is smooth enough in log(beta) to be interpolated between these steps.
_COOLING_FACTOR = np.sqrt(2)
# At this beta one contradiction has weight 6e-6, and the distribution is frozen.
_MAX_BETA = 12.0
# Below this product of beta and an item's total margin, the information is quadratic.
_START_ENERGY = 2.5
# Starts small problems at a beta below 1/6, where the quadratic form is accurate.
_MIN_TOTAL_MARGIN = 16
# With one sweep for equilibration, the capacity is within 0.03 bit of exact sums.
_SWEEPS_PER_BETA = 2
# Fractions of the final beta; annealing escapes the local optima of the start.
_BURN_IN_SCHEDULE = (0.25, 0.35, 0.5, 0.7, 1, 1, 1, 1)
# These give position probabilities within 0.02 of exact sums on small problems.
_SAMPLING_SWEEP_COUNT, _TOTAL_CHAIN_ITEMS, _MAX_CHAIN_COUNT = 16, 5_000, 256
# Sampled probabilities are nearly balanced, so the rescaling converges well before.
_SINKHORN_MAX_ITER, _SINKHORN_TOLERANCE = 200, 1e-6


def compute_max_capacity(n_items: int) -> float:
    """Return ``log2(n_items!) / n_items``, the bits per item of a whole order."""
    return float(np.log2(np.arange(1, n_items + 1)).mean())


def _run_sweep(
    margins: NDArray,
    orders: NDArray,
    beta: float,
    rng: np.random.RandomState,
    position_sums: NDArray | None = None,
) -> NDArray:
    from ._kernels import run_sweep

    position_sums = np.empty((0, 0)) if position_sums is None else position_sums
    return run_sweep(
        margins, orders, float(beta), rng.random_sample(orders.shape), position_sums
    )


def compute_order_agreement(
    first: NDArray, second: NDArray, rng: np.random.RandomState
) -> Agreement:
    """Estimate ``log2(n! Z12 / (Z1 Z2)) / n``, averaged over pairs of margins.

    Both arguments have shape (n_pairs, n, n). The derivative of ``-log Z`` in beta
    is the mean cost, so the curve is the integral of sampled costs while cooling.
    """
    n_pairs, n_items, _ = first.shape
    margins = np.concatenate([first, second, first + second], dtype=np.int32)
    orders = rng.random_sample((3 * n_pairs, n_items)).argsort(axis=1).astype(np.uint16)
    total_margin = max(np.abs(each).sum(axis=1).max() for each in margins)
    min_beta = _START_ENERGY / max(_MIN_TOTAL_MARGIN, total_margin)
    log_betas = np.arange(*np.log([min_beta, _MAX_BETA, _COOLING_FACTOR]))
    slopes: list[float] = []  # bits per item, per unit of log(beta)
    for beta in np.exp(log_betas):
        _, *costs = (
            _run_sweep(margins, orders, beta, rng) for _ in range(1 + _SWEEPS_PER_BETA)
        )
        cost1, cost2, joint_cost = np.reshape(costs, (-1, 3, n_pairs)).mean(axis=(0, 2))
        slopes.append(beta * (cost1 + cost2 - joint_cost) / (n_items * np.log(2)))
        if beta > 1 and max(slopes[-2:]) < 0:
            break
    log_betas = log_betas[: len(slopes)]
    integral = Akima1DInterpolator(log_betas, slopes, method="makima").antiderivative()
    max_capacity = compute_max_capacity(n_items)

    def compute_information(beta: float) -> float:
        # The curve is a parabola below the first beta and constant above the last.
        bits = slopes[0] / 2 * min(beta / min_beta, 1) ** 2
        bits += integral(np.clip(np.log(beta), log_betas[0], log_betas[-1]))
        return float(min(bits, max_capacity))

    # `Agreement` searches beta up to exp(9) / scale.
    return Agreement(compute_information, scale=np.exp(9) / _MAX_BETA)


def sample_orders(
    margins: NDArray, beta: float, start: NDArray, rng: np.random.RandomState
) -> tuple[NDArray, NDArray]:
    """Estimate P(item i is at position k), and P(item i precedes item j)."""
    n_items = len(margins)
    n_chains = int(np.clip(_TOTAL_CHAIN_ITEMS // n_items, 2, _MAX_CHAIN_COUNT))
    margins, orders = (
        margins[None].astype(np.int32),
        np.tile(start.astype(np.uint16), (n_chains, 1)),
    )
    for fraction in _BURN_IN_SCHEDULE:
        _run_sweep(margins, orders, fraction * beta, rng)
    position_sums = np.zeros((n_items, n_items))
    precedence_counts = np.zeros((n_items, n_items), np.uint16)
    for _ in range(_SAMPLING_SWEEP_COUNT):
        _run_sweep(margins, orders, beta, rng, position_sums)
        positions = orders.argsort(axis=1).astype(np.int16)
        precedence_counts += (positions[:, :, None] < positions[:, None]).sum(
            0, np.uint16
        )
    precedence = precedence_counts / np.float32(n_chains * _SAMPLING_SWEEP_COUNT)
    return _make_doubly_stochastic(position_sums), precedence


def _make_doubly_stochastic(matrix: NDArray) -> NDArray:
    """Rescale `matrix` in place until its columns and rows sum to 1 (Sinkhorn)."""
    column_scales = np.ones(len(matrix))
    for _ in range(_SINKHORN_MAX_ITER):
        totals = (1 / (matrix @ column_scales)) @ matrix * column_scales
        if np.abs(totals - 1).max() < _SINKHORN_TOLERANCE:
            break
        column_scales /= totals
    matrix *= column_scales
    matrix /= matrix.sum(axis=1, keepdims=True)
    return matrix
