"""Compiled loops of role mining. Importing this module imports numba.

`roles` is Boolean (n_roles, n_groups) and `sets` Boolean (n_users, n_roles).
`margins[u, g]` is the gain from granting group g to user u, in float32.
"""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from ..._utils.compilation import compile_kernel

# A block's users and groups usually stop changing after two or three alternations.
_MAX_BLOCK_ITER = 4

_compile = partial(compile_kernel, fastmath={"reassoc", "contract", "nsz"})


@_compile
def multiply_sparse(left: NDArray, right: NDArray, out: NDArray) -> None:
    """Add `left @ right` to `out`, skipping the zeros of the dense array `left`."""
    for row in range(left.shape[0]):
        for inner in range(left.shape[1]):
            factor = left[row, inner]
            if factor:
                for column in range(right.shape[1]):
                    out[row, column] += factor * right[inner, column]


@_compile
def multiply_transposed(left: NDArray, right: NDArray) -> NDArray:
    """Return `left.T @ right`, skipping the zeros of the dense array `left`."""
    out = np.zeros((left.shape[1], right.shape[1]), np.float32)
    for inner in range(left.shape[0]):
        for row in range(left.shape[1]):
            factor = left[inner, row]
            if factor:
                for column in range(right.shape[1]):
                    out[row, column] += factor * right[inner, column]
    return out


@_compile
def sum_granted(roles: NDArray, sets: NDArray, values: NDArray) -> NDArray:
    """Sum each user's `values` over the granted groups, and over the others.

    A single row of `values` applies to all users.
    """
    sums, is_granted = np.zeros((2, len(sets))), np.zeros(roles.shape[1], np.bool_)
    for user in range(len(sets)):
        is_granted[:] = False
        for role in range(len(roles)):
            if sets[user, role]:
                for group in range(len(is_granted)):
                    is_granted[group] |= roles[role, group]
        row, inside, total = values[user % len(values)], np.float32(0), np.float32(0)
        for group in range(len(is_granted)):
            inside += row[group] * np.float32(is_granted[group])
            total += row[group]
        sums[0, user], sums[1, user] = inside, total - inside
    return sums


@_compile
def improve_sets(
    sets: NDArray,
    users: NDArray,
    margins: NDArray,
    role_index: tuple[NDArray, ...],
    prices: NDArray,
    max_roles: int,
) -> NDArray:
    """Add or drop one role at a time in `sets[i]`, the set of `users[i]`.

    The objective is the total margin of the granted groups minus the `prices` of the
    roles. `role_index` holds the CSR and CSC structure of the roles. Return each
    user's final total margin.
    """
    role_starts, groups, group_starts, roles = role_index
    n_roles = len(prices)
    totals, gains = np.zeros(len(users)), np.zeros(n_roles)
    cover = np.zeros(margins.shape[1], np.int16)
    for row in range(len(users)):
        margin, held = margins[users[row]], sets[row]
        cover[:] = 0
        for role in range(n_roles):
            gain = 0.0
            for entry in range(role_starts[role], role_starts[role + 1]):
                gain += margin[groups[entry]]
            gains[role] = gain
        # The first `n_roles` steps apply the initial set, and the others are moves.
        size = 0
        for step in range(3 * n_roles):
            best, sign = step, 1
            if step >= n_roles:
                best_change = -np.inf
                for role in range(n_roles):
                    change = gains[role] - prices[role] if size < max_roles else -np.inf
                    if held[role]:
                        change = prices[role]
                        for entry in range(role_starts[role], role_starts[role + 1]):
                            change -= margin[groups[entry]] * (
                                cover[groups[entry]] == 1
                            )
                    if change > best_change:
                        best, best_change = role, change
                # A full set first drops its weakest role, which allows a swap.
                if best_change <= 0 and not (step == n_roles and size >= max_roles):
                    break
                sign, held[best] = (-1 if held[best] else 1), not held[best]
            elif not held[step]:
                continue
            size += sign
            for entry in range(role_starts[best], role_starts[best + 1]):
                group = groups[entry]
                cover[group] += sign
                if cover[group] == (sign > 0):
                    change = sign * margin[group]
                    totals[row] += change
                    for other in range(group_starts[group], group_starts[group + 1]):
                        gains[roles[other]] -= change
    return totals


@_compile
def update_roles(
    roles: NDArray, sets: NDArray, margins: NDArray, weights: NDArray
) -> None:
    """Replace each role in turn by the best one for its holders.

    A group that other roles already grant to all holders is included if they hold it.
    Such maximal roles make their intersections redundant, so those can be pruned.
    """
    n_users, n_groups = margins.shape
    cover = np.zeros((n_users, n_groups), np.int16)
    for user in range(n_users):
        for role in range(len(roles)):
            if sets[user, role]:
                for group in range(n_groups):
                    cover[user, group] += roles[role, group]
    support, total = np.zeros(n_groups, np.float32), np.zeros(n_groups, np.float32)
    for role in range(len(roles)):
        support[:], total[:] = 0, 0
        for user in range(n_users):
            if sets[user, role]:
                for group in range(n_groups):
                    gain = weights[user] * margins[user, group]
                    total[group] += gain
                    is_sole = cover[user, group] == roles[role, group]
                    support[group] += gain * np.float32(is_sole)
        for group in range(n_groups):
            is_granted = support[group] >= 0 and (
                support[group] > 0 or total[group] > 0
            )
            if is_granted != roles[role, group]:
                roles[role, group] = is_granted
                for user in range(n_users):
                    cover[user, group] += sets[user, role] * (1 if is_granted else -1)


@_compile
def grow_roles(
    roles: NDArray,
    sets: NDArray,
    residuals: NDArray,
    weights: NDArray,
    uniforms: NDArray,
) -> None:
    """Fill `roles` and `sets` with the best blocks of `residuals`, zeroing each.

    `uniforms` has shape (n_roles, n_seeds, 2). A seed is a user, drawn by uncovered
    permissions: alternately all of that user's permissions, and one of them.
    """
    n_users, n_groups = residuals.shape
    columns = np.ascontiguousarray(residuals.T)
    scores, support = np.zeros(n_users, np.float32), np.zeros(n_groups, np.float32)
    uncovered = np.zeros(n_users)
    for role in range(len(roles)):
        for user in range(n_users):
            if role == 0 or sets[user, role - 1]:
                mass = np.float32(0)
                for group in range(n_groups):
                    if role and roles[role - 1, group]:
                        residuals[user, group] = columns[group, user] = 0
                for group in range(n_groups):
                    mass += max(residuals[user, group], np.float32(0))
                uncovered[user] = weights[user] * mass
        cumulative, best_gain = np.cumsum(uncovered), 0.0
        if cumulative[-1] == 0:
            return
        for seed in range(uniforms.shape[1]):
            user = _find_quantile(cumulative, uniforms[role, seed, 0])
            for group in range(n_groups):
                support[group] = max(residuals[user, group], np.float32(0))
            if seed % 2:
                group = _find_quantile(np.cumsum(support), uniforms[role, seed, 1])
                support[:], support[group] = 0, 1
            gain = 0.0
            for _ in range(_MAX_BLOCK_ITER):
                scores[:] = 0
                for group in range(n_groups):
                    if support[group] > 0:
                        for user in range(n_users):
                            scores[user] += columns[group, user]
                support[:] = 0
                for user in range(n_users):
                    if scores[user] > 0:
                        for group in range(n_groups):
                            support[group] += weights[user] * residuals[user, group]
                previous_gain, gain = gain, 0.0
                for group in range(n_groups):
                    gain += float(max(support[group], np.float32(0)))
                if gain <= previous_gain:
                    break
            if gain > best_gain:
                best_gain = gain
                for group in range(n_groups):
                    roles[role, group] = support[group] > 0
                for user in range(n_users):
                    sets[user, role] = scores[user] > 0


@_compile
def _find_quantile(cumulative: NDArray, quantile: float) -> int:
    index = 0
    while cumulative[index] <= quantile * cumulative[-1]:
        index += 1
    return index


@_compile
def tally_grants(
    grants: NDArray,
    sets: NDArray,
    held: NDArray,
    known: NDArray,
    missing_rate: float,
    extra_rate: float,
) -> NDArray:
    """Return the expected count of each role granting each group, and of its trials.

    `held` and `known` count the entries of all holders of each of `sets`.
    """
    n_roles, n_groups = grants.shape
    tally = np.zeros((2, n_roles, n_groups), np.float32)
    ratios = np.zeros(n_groups, np.float32)
    one, missing = np.float32(1), np.float32(missing_rate)
    signal = np.float32(1 - missing_rate - extra_rate)
    for row in range(len(sets)):
        ratios[:] = 1
        for role in range(n_roles):
            if sets[row, role]:
                for group in range(n_groups):
                    ratios[group] *= one - grants[role, group]
        for group in range(n_groups):
            # The likelihood ratio of the entries, given that a role granted the group.
            absent = missing + signal * ratios[group]
            ratios[group] = (
                held[row, group] * (one - missing) / (one - absent)
                + (known[row, group] - held[row, group]) * missing / absent
            )
        for role in range(n_roles):
            if sets[row, role]:
                for group in range(n_groups):
                    tally[0, role, group] += grants[role, group] * ratios[group]
                    tally[1, role, group] += known[row, group]
    return tally
