"""The compiled Gibbs sampler over orders. Importing this module imports numba."""

import numpy as np
from numpy.typing import NDArray

from ..._utils.compilation import compile_kernel

# Costs are integers, so the Boltzmann factors of the smaller ones are tabulated.
_TABLE_SIZE = 1024
# A position with a lower log weight, relative to the best, is never drawn.
_MIN_LOG_WEIGHT = -40.0


@compile_kernel
def run_sweep(
    margins: NDArray,
    orders: NDArray,
    beta: float,
    uniforms: NDArray,
    position_sums: NDArray,
) -> NDArray:
    """Reinsert each item of each chain at a position drawn from its conditional.

    Chain c has the order `orders[c]`, updated in place, and the margins
    `margins[c % len(margins)]`. The conditional distributions are added to
    `position_sums` unless it is empty. Return each chain's expected cost, up to a
    constant that is linear in its margins.
    """
    n_chains, n_items = orders.shape
    table = np.exp(np.maximum(-beta * np.arange(_TABLE_SIZE), _MIN_LOG_WEIGHT))
    is_table_complete = -beta * (_TABLE_SIZE - 1) <= _MIN_LOG_WEIGHT
    costs, weights = np.zeros(n_items, np.int64), np.zeros(n_items)
    mean_costs = np.zeros(n_chains)
    for chain in range(n_chains):
        order = orders[chain]
        for item in range(n_items):
            row = margins[chain % len(margins), item]
            cost, lowest, highest, source = 0, 0, 0, 0
            for position in range(n_items):
                # The margin against itself is 0, so slots `source` and `source + 1`
                # are the same; the second is skipped.
                other = order[position]
                source = position if other == item else source
                costs[position] = cost
                cost += row[other]
                lowest, highest = min(lowest, cost), max(highest, cost)
            for position in range(source, n_items - 1):
                costs[position] = costs[position + 1]
            costs[-1] = cost
            total = weighted = 0.0
            if is_table_complete or highest - lowest < _TABLE_SIZE:
                for position in range(n_items):
                    excess = np.uint64(min(costs[position] - lowest, _TABLE_SIZE - 1))
                    weights[position] = table[excess]
            else:
                for position in range(n_items):
                    weights[position] = np.exp(beta * (lowest - costs[position]))
            for position in range(n_items):
                total += weights[position]
                weighted += weights[position] * costs[position]
            # Each comparison is counted at both of its items.
            mean_costs[chain] += weighted / total / 2
            if len(position_sums):
                for position in range(n_items):
                    position_sums[item, position] += weights[position] / total
            target, remainder = 0, uniforms[chain, item] * total - weights[0]
            while remainder > 0 and target < n_items - 1:
                target += 1
                remainder -= weights[target]
            for position in range(source, target):
                order[position] = order[position + 1]
            for position in range(source, target, -1):
                order[position] = order[position - 1]
            order[target] = item
    return mean_costs
