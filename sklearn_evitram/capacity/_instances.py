"""Instance pairs from one matrix, and the scores of clusterers on them."""

import joblib
import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from ._basins import estimate_memberships
from ._fit_and_score import CandidateResult
from ._potentials import NO_AGREEMENT, compare_potentials

# The cost of a bit of label entropy that is not transmitted. Without it, capacity has a
# plateau above the true size, because a low beta makes surplus clusters free.
_EQUIVOCATION_COST = 0.1
# The bits that each further cluster costs in total, so that an empty one is not free.
_CLUSTER_COST = 2.0


def score_on_instance_pairs(results: list[list[CandidateResult]], seed: int) -> NDArray:
    """Score each split's fit against the next split's; return the basins' shares.

    All candidates are scored on the same pairs of rows, which puts them on one scale.
    """
    memberships = _fit_noise_model([row[0] for row in results], seed)
    rng = np.random.default_rng(seed)
    n_splits, n_basins = len(results[0]), memberships.shape[1]
    for split in range(n_splits):
        rows, partners = draw_row_pairs(memberships, rng)
        for row in results:
            result, other = row[split], row[(split + 1) % n_splits]
            assert result.potentials is not None
            assert other.potentials is not None
            first, second = result.potentials[rows], other.potentials[partners]
            is_scored = ~np.isnan(np.c_[first[:, :1], second[:, :1]]).any(axis=1)
            first, second = first[is_scored], second[is_scored]
            # Rows paired within one basin are independent: any capacity is chance.
            agreement = (
                compare_potentials(first, second) if n_basins > 1 else NO_AGREEMENT
            )
            result.record_agreement(agreement, with_curve=split == 0)
            result.penalty = _CLUSTER_COST * max(result.size - 1, 0) / len(memberships)
            result.penalty += (
                _compute_penalty(first, result) + _compute_penalty(second, result)
            ) / 2
    return memberships.mean(axis=0)


def _fit_noise_model(results: list[CandidateResult], seed: int) -> NDArray:
    """Return the rows' basin probabilities, in the features that show the most bits."""
    max_size = int(max(result.size for result in results))
    distinct = {id(result.features): result.features for result in results}
    distinct = {joblib.hash(features): features for features in distinct.values()}
    proposals = [
        np.where(np.isnan(costs[:, 0]), -1, costs.argmin(axis=1))
        for result in results
        if (costs := result.potentials) is not None and costs.shape[1] > 1
    ]
    return max(
        (estimate_memberships(X, max_size, proposals, seed) for X in distinct.values()),
        key=lambda memberships: entr(memberships.mean(axis=0)).sum(),
    )


def draw_row_pairs(
    memberships: NDArray, rng: np.random.Generator
) -> tuple[NDArray, NDArray]:
    """Draw a basin for each row, and pair the row with another one of that basin.

    Every row but the outliers occurs once on each side.
    """
    thresholds = rng.random((len(memberships), 1))
    basins = (memberships.cumsum(axis=1) <= thresholds).sum(axis=1)
    members = [
        rng.permutation(np.flatnonzero(basins == basin))
        for basin in range(memberships.shape[1])
    ]
    return np.concatenate(members), np.concatenate([np.roll(m, 1) for m in members])


def _compute_penalty(potentials: NDArray, result: CandidateResult) -> float:
    """Return the bits of chance agreement, plus the cost of untransmitted entropy."""
    if not potentials.size:
        return 0.0
    counts = np.bincount(potentials.argmin(axis=1), minlength=potentials.shape[1])
    prior = counts[counts > 0] / len(potentials)
    weights = np.exp(-result.beta * potentials[:, counts > 0]) * prior
    # Independent instances agree if their mean Gibbs weights differ from the prior.
    means = (1 / weights.sum(axis=1)) @ weights / len(weights)
    chance_bits = np.log2((means**2 / prior).sum())
    lost_bits = entr(prior).sum() / np.log(2) - (result.capacity - chance_bits)
    return float(chance_bits + _EQUIVOCATION_COST * max(lost_bits, 0))
