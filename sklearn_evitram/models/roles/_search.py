"""Fit a role model: find a Boolean cover, anneal it if noisy, and refine it by EM."""

from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr
from sklearn.cluster import kmeans_plusplus

from ._cover import Cover, assign_roles, grow_cover, prune_cover, refine_cover
from ._model import RoleModel, infer_sets, pack_sets
from ._permissions import Counts, iter_chunks

# The loss per wrongly granted entry, relative to the gain per correct one. Heavy noise
# needs 1; under it, nested roles merge into one block, which larger values prevent.
_PENALTIES = (1, 3, 9)
# Overlapping roles first appear as intersections and remainders, hence a surplus.
_SURPLUS_FRACTION, _MIN_SURPLUS = 0.5, 6
# Alternation usually converges earlier; nested roles under noise need this many.
_REFINE_MAX_ITER = 4
# Distinct users per role and in total, for the starts and for the later rounds. Only
# the later rounds need enough users to see rare roles.
_START_SAMPLE, _ROUND_SAMPLE = (15, 300), (20, 2_000)
# Below this rate of either error, annealing does not improve the Boolean cover.
_MIN_ANNEALING_NOISE = 0.05
# Inverse temperatures of the annealing, on both sides of the model's own.
_BETAS = (0.7, 1.0, 1.3)
# The tolerance is divided by the noise rate, since noise dominates the likelihood.
_ANNEALING_MAX_ITER, _ANNEALING_TOLERANCE = 40, 1e-5
# Rounds after an annealing keep only these grants, and explain the rest anew.
_MIN_KEPT_GRANT = 0.95
# EM steps on the whole model after annealing; the set prior converges slowly there.
_NOISY_EM_ITER = 4
# Updates of the grants per assignment step; they cost a fraction of that step.
_GRANT_ITER = 6
# Multiplicative updates cannot leave 0 or 1: the initial and least distance from them.
_INITIAL_GRANT_MARGIN, _MIN_GRANT_MARGIN = 1e-2, 1e-4
# Inference is linear in this number; eight times more lowered the error by only 1%.
_MAX_COMMON_SETS = 512
# Gives a positive prior to common sets without holders, and to roles without trials.
_PSEUDOCOUNT = 0.01
# Keeps the gain of a held permission finite and positive.
_MIN_RATE, _MAX_RATE = 1e-5, 0.49
# The weight of the roles against known entries of the same group. One entry decides
# for identical columns; for columns that no user held it takes four.
_ROLE_WEIGHT, _UNUSED_ROLE_WEIGHT = 0.3, 4.0


class _Fit(NamedTuple):
    log_likelihood: float
    model: RoleModel
    sets: NDArray


def fit_roles(
    counts: Counts,
    weights: NDArray,
    n_roles: int,
    max_roles: int,
    n_rounds: int,
    rng: np.random.RandomState,
) -> RoleModel:
    """Fit the model to the distinct users `counts`, which occur `weights` times."""
    sample = _sample_users(counts, weights, n_roles, *_ROUND_SAMPLE, rng)
    if max_roles == 1:
        covers = [_seed_by_distance(*sample, n_roles, rng) for _ in range(n_rounds)]
        fits = [_anneal_cover(cover, *sample, max_roles) for cover in covers]
        model = max(fits, key=attrgetter("log_likelihood")).model
    else:
        model = _search_roles(*sample, n_roles, max_roles, n_rounds, rng)
    # Two EM steps predict new users as well as five, and only the last needs all.
    for users in (sample, (counts, weights)):
        grants, sets, _ = _run_em_step(model, *users)
        model = _make_model(grants, sets, *users, max_roles)
    return model


def _search_roles(
    counts: Counts,
    weights: NDArray,
    n_roles: int,
    max_roles: int,
    n_rounds: int,
    rng: np.random.RandomState,
) -> RoleModel:
    """Start from the best penalty's cover, and try to replace its weakest roles."""
    cover, penalty = _start_cover(
        *_sample_users(counts, weights, n_roles, *_START_SAMPLE, rng),
        n_roles,
        max_roles,
        rng,
    )
    margins = counts.compute_margins(penalty)
    if len(cover.sets) < len(weights):
        no_sets = np.zeros((len(weights), n_roles), bool)
        cover = assign_roles(Cover(cover.roles, no_sets), margins, max_roles)
    if min(_estimate_rates(cover, counts, weights)) > _MIN_ANNEALING_NOISE:
        best = _anneal_cover(cover, counts, weights, max_roles)
        for _ in range(n_rounds - 1):
            cover = Cover(best.model.grants > _MIN_KEPT_GRANT, best.sets)
            cover = _extend_cover(cover, margins, weights, n_roles, max_roles, rng)
            fit = _anneal_cover(cover, counts, weights, max_roles)
            best = max(best, fit, key=attrgetter("log_likelihood"))
        return best.model
    best_score = _score_cover(cover, counts, weights)
    for _ in range(n_rounds - 1):
        extended = _extend_cover(cover, margins, weights, n_roles, max_roles, rng)
        if (score := _score_cover(extended, counts, weights)) <= best_score:
            break
        cover, best_score = extended, score
    return _make_model(
        _soften_roles(cover.roles), cover.sets, counts, weights, max_roles
    )


def _sample_users(
    counts: Counts,
    weights: NDArray,
    n_roles: int,
    per_role: int,
    min_size: int,
    rng: np.random.RandomState,
) -> tuple[Counts, NDArray]:
    """Sample distinct users in proportion to `weights`, and reweight them."""
    size = max(min_size, per_role * n_roles)
    if len(weights) <= size:
        return counts, weights
    priorities = weights / (1 - rng.random_sample(len(weights)))
    threshold_user, *users = np.argpartition(priorities, -size - 1)[-size - 1 :]
    # Priority sampling: these weights estimate every total without bias.
    new_weights = np.maximum(weights[users], priorities[threshold_user])
    return counts.take(np.array(users)), new_weights.astype(np.float32)


def _start_cover(
    counts: Counts,
    weights: NDArray,
    n_roles: int,
    max_roles: int,
    rng: np.random.RandomState,
) -> tuple[Cover, float]:
    """Grow one cover for each penalty; return the most likely one and its penalty."""
    n_users, n_groups = counts.held.shape
    empty = Cover(np.zeros((0, n_groups), bool), np.zeros((n_users, 0), bool))
    covers = [
        _extend_cover(
            empty, counts.compute_margins(penalty), weights, n_roles, max_roles, rng
        )
        for penalty in _PENALTIES
    ]
    best = int(np.argmax([_score_cover(cover, counts, weights) for cover in covers]))
    return covers[best], _PENALTIES[best]


def _extend_cover(
    cover: Cover,
    margins: NDArray,
    weights: NDArray,
    n_roles: int,
    max_roles: int,
    rng: np.random.RandomState,
) -> Cover:
    """Grow surplus roles and prune to `n_roles`, so that new ones can displace old."""
    n_total = n_roles + max(_MIN_SURPLUS, int(_SURPLUS_FRACTION * n_roles))
    cover = grow_cover(cover, margins, weights, n_total - len(cover.roles), rng)
    cover = refine_cover(cover, margins, weights, n_total + 1, _REFINE_MAX_ITER)
    cover = prune_cover(cover, margins, weights, n_roles, n_total + 1)
    if max_roles < n_roles:
        cover = assign_roles(
            Cover(cover.roles, np.zeros_like(cover.sets)), margins, max_roles
        )
    return refine_cover(cover, margins, weights, max_roles, _REFINE_MAX_ITER)


def _count_outcomes(cover: Cover, counts: Counts, weights: NDArray) -> NDArray:
    """Count held and absent entries (columns) among granted and other ones (rows)."""
    from ._kernels import sum_granted

    held, known = (
        sum_granted(*cover, np.atleast_2d(each)) @ weights for each in counts
    )
    return np.column_stack([held, known - held]).clip(0)


def _score_cover(cover: Cover, counts: Counts, weights: NDArray) -> float:
    """Return the log likelihood of the entries and the sets, at their fitted rates."""
    holders = weights.astype(np.float64) @ cover.sets
    role_outcomes = np.column_stack(
        [holders, weights.sum(dtype=np.float64) - holders]
    ).clip(0)
    table = np.vstack([_count_outcomes(cover, counts, weights), role_outcomes])
    return float(entr(table.sum(axis=1)).sum() - entr(table).sum())


def _estimate_rates(cover: Cover, counts: Counts, weights: NDArray) -> list[float]:
    """Return the missing rate and the extra rate."""
    outcomes = _count_outcomes(cover, counts, weights)
    rates = (outcomes[[0, 1], [1, 0]] + 0.5) / (outcomes.sum(axis=1) + 1)
    return rates.clip(_MIN_RATE, _MAX_RATE).tolist()


def _soften_roles(roles: NDArray) -> NDArray:
    return np.where(roles, 1 - _INITIAL_GRANT_MARGIN, _INITIAL_GRANT_MARGIN).astype(
        np.float32
    )


def _seed_by_distance(
    counts: Counts, weights: NDArray, n_roles: int, rng: np.random.RandomState
) -> Cover:
    """Take k-means++ seeds as roles, and give each user the nearest."""
    held = counts.held > 0
    points = held * np.sqrt(counts.held.max(axis=0))
    n_seeds = min(n_roles, len(points))
    _, seeds = kmeans_plusplus(points, n_seeds, sample_weight=weights, random_state=rng)
    roles = np.zeros((n_roles, held.shape[1]), bool)
    roles[:n_seeds] = held[seeds]
    nearest = (counts.compute_margins(1) @ roles.T).argmax(axis=1)
    return Cover(roles, nearest[:, None] == np.arange(n_roles))


def _anneal_cover(
    cover: Cover, counts: Counts, weights: NDArray, max_roles: int
) -> _Fit:
    """Run EM on the grants at falling temperatures, then on the whole model."""
    # To keep the start from becoming fixed, all single roles and pairs are equally
    # likely, and the grants keep a distance from 0 and 1 that grows with the noise.
    model = _make_model(
        _soften_roles(cover.roles), cover.sets, counts, weights, max_roles
    )
    single = np.eye(len(cover.roles), dtype=bool)
    first, second = np.triu_indices(len(single), 1)
    sets = np.vstack([model.sets, single])
    if max_roles > 1 and len(first) <= _MAX_COMMON_SETS:
        sets = np.vstack([sets, single[first] | single[second]])
    sets = sets[np.unique(pack_sets(sets), return_index=True)[1]]
    margin = max(model.extra_rate, 10 * _MIN_GRANT_MARGIN)
    model = model._replace(
        grants=np.where(cover.roles, 1 - margin, margin / 3).astype(np.float32),
        sets=sets,
        set_shares=np.full(len(sets), 1 / len(sets)),
        novelty=_MIN_RATE,
    )
    for beta in _BETAS:
        score = -np.inf
        for _ in range(_ANNEALING_MAX_ITER):
            previous_score = score
            grants, sets, score = _run_em_step(
                model, counts, weights, beta, search=False
            )
            model = model._replace(grants=grants.clip(margin / 10, 1 - margin / 10))
            if score - previous_score < _ANNEALING_TOLERANCE / margin * abs(score):
                break
    model = _make_model(model.grants, sets, counts, weights, max_roles)
    for _ in range(_NOISY_EM_ITER):
        grants, sets, score = _run_em_step(model, counts, weights)
        model = _make_model(grants, sets, counts, weights, max_roles)
    return _Fit(score, model, sets)


def _make_model(
    grants: NDArray, sets: NDArray, counts: Counts, weights: NDArray, max_roles: int
) -> RoleModel:
    """Estimate the noise rates and the prior over sets, given each user's set.

    A duplicate role's holders move to its first copy. Duplicate, empty and unheld
    roles grant nothing and are in no set.
    """
    roles, sets, n_users = grants > 0.5, sets.copy(), float(weights.sum())
    _, first, inverse = np.unique(
        pack_sets(roles), return_index=True, return_inverse=True
    )
    originals = first[inverse]
    is_original = originals == np.arange(len(roles))
    for role in np.flatnonzero(~is_original):
        sets[:, originals[role]] |= sets[:, role]
    is_active = is_original & roles.any(axis=1) & sets.any(axis=0)
    sets &= is_active
    if max_roles < len(roles):
        sets &= sets.cumsum(axis=1) <= max_roles
    # The empty set and each single role are always common sets.
    basic = np.eye(len(roles) + 1, len(roles), dtype=bool)[np.append(is_active, True)]
    candidates = np.vstack([basic, sets])
    _, first, inverse = np.unique(
        pack_sets(candidates), return_index=True, return_inverse=True
    )
    holders = np.bincount(inverse[len(basic) :], weights, len(first))
    priority = np.where(first < len(basic), np.inf, holders)
    common = np.argsort(-priority, kind="stable")[: len(basic) + _MAX_COMMON_SETS]
    holders = holders[common]
    # Good-Turing: novel sets have the mass of those seen once or not listed.
    n_rare = np.sum(holders == 1) + n_users - holders.sum()
    missing_rate, extra_rate = _estimate_rates(Cover(roles, sets), counts, weights)
    return RoleModel(
        grants=grants * is_active[:, None],
        missing_rate=missing_rate,
        extra_rate=extra_rate,
        sets=candidates[first[common]],
        set_shares=(holders + _PSEUDOCOUNT) / (holders + _PSEUDOCOUNT).sum(),
        role_shares=(weights.astype(np.float64) @ sets + 0.5) / (n_users + 1),
        novelty=float((n_rare + 0.5) / (n_users + 1)),
        max_roles=max_roles,
        role_weights=np.where(
            weights @ counts.held > 0, _ROLE_WEIGHT, _UNUSED_ROLE_WEIGHT
        ).astype(np.float32),
    )


def _run_em_step(
    model: RoleModel,
    counts: Counts,
    weights: NDArray,
    beta: float = 1.0,
    *,
    search: bool = True,
) -> tuple[NDArray, NDArray, float]:
    """Return the updated grants, each user's best set and the log likelihood."""
    from ._kernels import tally_grants

    pooled = np.zeros((2, len(model.sets), model.grants.shape[1]), np.float32)
    novel, best_sets, score = [], [], 0.0
    for chunk in iter_chunks(len(weights), sum(pooled.shape[1:])):
        part = counts.take(chunk)
        posterior = infer_sets(model, part, beta=beta, search=search)
        pooled += part.pool(posterior.weights * weights[chunk, None])
        users = np.flatnonzero(posterior.novel_weights)
        mass = (posterior.novel_weights * weights[chunk])[users, None]
        novel.append(
            (posterior.novel_sets[users], *(mass * each for each in part.take(users)))
        )
        best_sets.append(posterior.best_sets)
        score += float(weights[chunk] @ posterior.log_evidence)
    sets, held, known = map(np.vstack, zip((model.sets, *pooled), *novel, strict=True))
    grants, rates = model.grants, (model.missing_rate, model.extra_rate)
    for _ in range(_GRANT_ITER if search else 1):
        granted, trials = tally_grants(grants, sets, held, known, *rates)
        grants = granted / np.maximum(trials, _PSEUDOCOUNT)
        grants = grants.clip(_MIN_GRANT_MARGIN, 1 - _MIN_GRANT_MARGIN)
    return grants, np.vstack(best_sets), score
