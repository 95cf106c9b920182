"""Instance pairs from one matrix, and the scores of clusterers on them."""

from typing import Any

import joblib
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import entr
from sklearn.utils import check_array

from ._basins import NoiseModel, fit_noise_model
from ._embedding import embed_rows
from ._fit_and_score import CandidateResult
from ._potentials import NO_AGREEMENT, compare_potentials
from ._structure import MAX_COLUMN_COUNT, has_structure

# The cost of a bit of label entropy that is not transmitted. Without it, capacity has a
# plateau above the true size, because a low beta makes surplus clusters free.
_EQUIVOCATION_COST = 0.1
# The bits that each further cluster costs in total, so that an empty one is not free.
_CLUSTER_COST = 2.0
# The basins are the clusters if some candidate transmits this share of their entropy.
_MIN_TRANSMITTED_SHARE = 0.75


def score_on_instance_pairs(results: list[list[CandidateResult]], seed: int) -> NDArray:
    """Score each split's fit against the next split's; return the basins' shares.

    All candidates are scored on the same pairs of rows, which puts them on one scale.
    """
    features, (basins, components) = _select_noise_model([r[0] for r in results], seed)
    points = _get_test_points(features, seed)
    is_dependent = has_structure(points, seed, test_valleys=False)
    if basins.shape[1] > 1 and not (is_dependent or has_structure(points, seed)):
        basins = np.ones((len(basins), 1))
    n_splits = len(results[0])
    if is_dependent and components is not None:
        _score_splits(results, basins, 0.0, 1, seed)
        bits = max(row[0].capacity - row[0].penalty for row in results)
        if basins.shape[1] == 1 or bits < _MIN_TRANSMITTED_SHARE * _count_bits(basins):
            # Clusters that touch have no valleys between them, and no plateau either.
            return _score_splits(results, components, 0.0, n_splits, seed)
    return _score_splits(results, basins, _EQUIVOCATION_COST, n_splits, seed)


def _score_splits(
    results: list[list[CandidateResult]],
    memberships: NDArray,
    equivocation_cost: float,
    n_splits: int,
    seed: int,
) -> NDArray:
    """Score the first `n_splits` splits on pairs of rows; return the groups' shares."""
    rng, n_basins = np.random.default_rng(seed), memberships.shape[1]
    for split in range(n_splits):
        rows, partners = draw_row_pairs(memberships, rng)
        for row in results:
            result, other = row[split], row[(split + 1) % len(row)]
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
            for potentials in (first, second):
                result.penalty += (
                    _compute_penalty(potentials, result, equivocation_cost) / 2
                )
    return memberships.mean(axis=0)


def _count_bits(memberships: NDArray) -> float:
    return float(entr(memberships.mean(axis=0)).sum() / np.log(2))


def _get_test_points(features: Any, seed: int) -> Any:
    """Return the features if `has_structure` can read them, else their components."""
    points = check_array(features, accept_sparse="csr", ensure_all_finite=False)
    is_readable = sparse.issparse(points) or points.shape[1] <= MAX_COLUMN_COUNT
    if is_readable and np.isfinite(points.sum(dtype=float)):
        return points
    return embed_rows(features, seed)[0]


def _select_noise_model(
    results: list[CandidateResult], seed: int
) -> tuple[Any, NoiseModel]:
    """Return the features whose basins have the most entropy, and their noise model."""
    max_size = int(max(result.size for result in results))
    distinct = {id(result.features): result.features for result in results}
    distinct = {joblib.hash(features): features for features in distinct.values()}
    proposals = [
        np.where(np.isnan(costs[:, 0]), -1, costs.argmin(axis=1))
        for result in results
        if (costs := result.potentials) is not None and costs.shape[1] > 1
    ]
    return max(
        ((X, fit_noise_model(X, max_size, proposals, seed)) for X in distinct.values()),
        key=lambda pair: _count_bits(pair[1].basins),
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


def _compute_penalty(
    potentials: NDArray, result: CandidateResult, equivocation_cost: float
) -> float:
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
    return float(chance_bits + equivocation_cost * max(lost_bits, 0))
