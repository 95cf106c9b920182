"""The table of results, the ranking of candidates and the warnings about the best."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import entropy

from ._candidates import Candidate, is_low_rank
from ._fit_and_score import CandidateResult

# The capacity in bits that unrelated instances can reach by chance.
_CHANCE_CAPACITY = 0.1
# Basins of less entropy that no candidate reproduces are errors of the noise model.
_MIN_BASIN_BITS = 0.5
# The smallest gain in bits that justifies a larger model.
_MIN_GAIN = 0.05
# The same as a fraction: with soft potentials, capacity grows past the true size.
_MIN_RELATIVE_GAIN = 0.02


def build_cv_results(
    candidates: list[Candidate],
    results: list[list[CandidateResult]],
    basin_shares: NDArray | None,
) -> dict[str, Any]:
    """Return a dict of columns with one entry per candidate, as GridSearchCV does."""
    capacities, penalties, betas, sizes = (
        np.array([[getattr(result, name) for result in row] for row in results])
        for name in ("capacity", "penalty", "beta", "size")
    )
    is_rank = np.array([is_low_rank(candidate.model) for candidate in candidates])
    # The capacities of components add up, so each one must contribute on its own.
    penalties[is_rank] = _MIN_GAIN * (sizes[is_rank] - 1)
    capacities -= penalties
    table: dict[str, Any] = {"estimator": _get_cost_names(candidates)}
    for name in sorted({name for each in candidates for name in each.params}):
        column = np.ma.masked_all(len(candidates), dtype=object)
        for index, candidate in enumerate(candidates):
            if name in candidate.params:
                column[index] = candidate.params[name]
        table[f"param_{name}"] = column
    table["params"] = [candidate.params for candidate in candidates]
    table["size"] = np.median(sizes, axis=1)
    for index, column in enumerate(capacities.T):
        table[f"split{index}_capacity"] = column.copy()
    table["mean_capacity"] = capacities.mean(axis=1)
    table["std_capacity"] = capacities.std(axis=1)
    table["mean_penalty"] = penalties.mean(axis=1)
    table["beta"] = np.median(betas, axis=1)
    table["rank_capacity"] = _rank_candidates(
        table, is_rank | (basin_shares is not None)
    )
    return table


def _get_cost_names(candidates: list[Candidate]) -> list[str]:
    """Return each model's class name, numbered if several estimators share it."""
    costs = [(type(each.model).__name__, each.estimator_index) for each in candidates]
    names = [name for name, _ in set(costs)]
    return [
        name if names.count(name) == 1 else f"{name}-{index + 1}"
        for name, index in costs
    ]


def _rank_candidates(table: dict[str, Any], is_penalized: NDArray) -> NDArray:
    """Rank by decreasing capacity, then by size; failed candidates share the last rank.

    A candidate without a penalty follows any smaller one of its cost that it does not
    exceed by the minimum gain.
    """
    bits, names = table["mean_capacity"], np.array(table["estimator"])
    # Zero clusters means that every row is noise, which is worse than one cluster.
    sizes = np.abs(table["size"] - 1)
    remaining = np.flatnonzero(np.isfinite(bits))
    ranks = np.full(len(bits), len(remaining) + 1, dtype=np.int32)
    for rank in range(1, len(remaining) + 1):
        top, tolerance = bits[remaining].max(), 1e-12
        tied = remaining[bits[remaining] >= top - tolerance]
        if not is_penalized[tied[0]] and top <= _CHANCE_CAPACITY:
            tied = remaining
        elif not is_penalized[tied[0]]:
            peers = remaining[names[remaining] == names[tied[0]]]
            tied = peers[bits[peers] >= top - max(_MIN_RELATIVE_GAIN * top, _MIN_GAIN)]
        best = tied[np.lexsort([-bits[tied], -table["size"][tied], sizes[tied]])[0]]
        ranks[best], remaining = rank, remaining[remaining != best]
    return ranks


def get_selection_warning(
    candidates: list[Candidate], table: dict[str, Any], basin_shares: NDArray | None
) -> str | None:
    """Return the reason why the best candidate may be unreliable, if there is one."""
    index = table["rank_capacity"].argmin()
    best, size = candidates[index], table["size"][index]
    max_bits = np.nanmax(table["mean_capacity"])
    if basin_shares is None:
        has_structure = max_bits > _CHANCE_CAPACITY
    else:
        has_structure = max_bits > 0 or entropy(basin_shares, base=2) > _MIN_BASIN_BITS
    if not has_structure:
        if size == 1 and best.is_clusterer:
            return None
        advice = " Add 1 to the grid to allow that answer." * best.is_clusterer
        return (
            f"The data shows no structure, so the best candidate, {best.params}, is "
            f"not meaningful.{advice}"
        )
    for name, value in best.params.items():
        grid_values = {
            other.params.get(name)
            for other in candidates
            if other.estimator_index == best.estimator_index
            and isinstance(other.params.get(name), Real)
        }
        # Two values are alternatives and not a range, unless they are sizes.
        is_range = len(grid_values) >= (2 if size in grid_values else 3)
        if isinstance(value, Real) and is_range and value == max(grid_values):  # type: ignore[type-var]
            return (
                f"The best candidate has {name}={value}, on the upper edge of the "
                "grid. A larger value may be better: extend the grid."
            )
    if basin_shares is None:
        return None
    # The noise model tends to have more basins than there are clusters.
    n_basins, basin_bits = len(basin_shares), entropy(basin_shares, base=2)
    if np.nanmin(table["size"]) < np.nanmax(table["size"]) < n_basins / 1.5:
        return (
            f"The data holds about {n_basins} groups, more than the upper edge of "
            "the grid allows: extend the grid."
        )
    if max_bits < basin_bits / 10:
        return (
            f"The data holds {n_basins} groups worth {basin_bits:.2f} bits, but no "
            f"candidate recovers more than {max_bits:.2f}. Their shape may not suit "
            "this estimator: try another, such as NormalizedCut or a mixture."
        )
    return None
