"""Boolean matrix factorization: grow roles greedily, alternate, and prune.

A cover is a pair of Boolean arrays: `roles` (n_roles, n_groups) and `sets`
(n_users, n_roles). It maximizes the total margin of the entries that it grants.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# More seeds per role cost time in proportion, and pruning repairs most poor blocks.
_SEED_COUNT = 6
# A fraction of one entry: a user drops a redundant role, and keeps any useful one.
_ROLE_PRICE = 0.1


class Cover(NamedTuple):
    """Roles, and the set of roles of each user."""

    roles: NDArray
    sets: NDArray

    def compute_grants(self) -> NDArray:
        """Return the Boolean product: the groups that each user's roles grant."""
        return self.sets.astype(np.float32) @ self.roles.astype(np.float32) > 0


def index_roles(roles: NDArray) -> tuple[NDArray, ...]:
    """Return the CSR and the CSC structure of `roles`, as `improve_sets` reads it."""
    index = []
    for matrix in (roles, roles.T):
        rows, columns = np.divmod(np.flatnonzero(matrix), matrix.shape[1])
        index += [np.searchsorted(rows, np.arange(len(matrix) + 1)), columns]
    # Unsigned indices spare the compiled loops their check for negative ones.
    return tuple(each.astype(np.uint32) for each in index)


def assign_roles(
    cover: Cover, margins: NDArray, max_roles: int, prices: NDArray | None = None
) -> Cover:
    """Improve each user's set by local search."""
    from ._kernels import improve_sets

    roles, sets = cover.roles, cover.sets.copy()
    prices = np.full(len(roles), _ROLE_PRICE) if prices is None else prices
    improve_sets(
        sets, np.arange(len(sets)), margins, index_roles(roles), prices, max_roles
    )
    return Cover(roles, sets)


def refine_cover(
    cover: Cover, margins: NDArray, weights: NDArray, max_roles: int, max_iter: int
) -> Cover:
    """Alternate between the best roles for the sets and the best sets for the roles."""
    from ._kernels import update_roles

    for iteration in range(max_iter):
        roles = cover.roles.copy()
        update_roles(roles, cover.sets, margins, weights)
        if iteration and np.array_equal(roles, cover.roles):
            break
        cover = assign_roles(Cover(roles, cover.sets), margins, max_roles)
    return cover


def grow_cover(
    cover: Cover,
    margins: NDArray,
    weights: NDArray,
    n_new: int,
    rng: np.random.RandomState,
) -> Cover:
    """Append `n_new` roles, each the best block of entries not yet granted."""
    from ._kernels import grow_roles

    roles, sets = (
        np.zeros((n_new, margins.shape[1]), bool),
        np.zeros((len(margins), n_new), bool),
    )
    residuals = margins * ~cover.compute_grants()
    grow_roles(
        roles, sets, residuals, weights, rng.random_sample((n_new, _SEED_COUNT, 2))
    )
    return Cover(np.vstack([cover.roles, roles]), np.hstack([cover.sets, sets]))


def prune_cover(
    cover: Cover, margins: NDArray, weights: NDArray, n_roles: int, max_roles: int
) -> Cover:
    """Drop the roles whose holders lose least when they are reassigned."""
    from ._kernels import improve_sets

    sets, index = cover.sets.copy(), index_roles(cover.roles)
    prices = np.full(len(cover.roles), _ROLE_PRICE)
    totals = improve_sets(sets, np.arange(len(sets)), margins, index, prices, max_roles)

    def try_removal(role: int) -> tuple[float, NDArray, NDArray, NDArray]:
        users = np.flatnonzero(sets[:, role])
        new_sets, new_prices = sets[users], prices.copy()
        new_sets[:, role], new_prices[role] = False, np.inf
        new_totals = improve_sets(
            new_sets, users, margins, index, new_prices, max_roles
        )
        extra_roles = new_sets.sum(axis=1) - sets[users].sum(axis=1)
        user_losses = totals[users] - new_totals + _ROLE_PRICE * extra_roles
        return weights[users] @ user_losses, users, new_sets, new_totals

    losses = np.array([try_removal(role)[0] for role in range(len(prices))])
    while np.isfinite(prices).sum() > n_roles:
        # A removal seldom lowers another role's loss, so only the least is updated.
        role = int(losses.argmin())
        losses[role], users, new_sets, new_totals = try_removal(role)
        if losses[role] <= losses.min():
            sets[users], totals[users] = new_sets, new_totals
            prices[role] = losses[role] = np.inf
    is_kept = np.isfinite(prices)
    return Cover(cover.roles[is_kept], np.ascontiguousarray(sets[:, is_kept]))
