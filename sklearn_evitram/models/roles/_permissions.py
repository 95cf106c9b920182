"""Read a user-by-permission matrix, and reduce it to its distinct rows and columns."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import gen_batches

from ..._utils.arrays import find_distinct_rows

# Roles are fitted on a dense block of distinct users by distinct permissions, 80 MB at
# most. Users are sampled to fit that size, but never to fewer than MIN_USERS.
MAX_CELLS = 20_000_000
MIN_USERS = 2_000
# Keeps the tables of one chunk of users in the processor cache.
_CHUNK_CELLS = 1_000_000
_BINARY_MESSAGE = (
    "Role mining needs a binary matrix: 1 for a permission held, 0 for one not held, "
    "NaN if unknown."
)


class PermissionMatrix(NamedTuple):
    """A sparse matrix of the permissions held, and one of the unknown entries."""

    held: sparse.csr_array
    unknown: sparse.csr_array

    def take(self, users: NDArray | slice) -> "PermissionMatrix":
        return PermissionMatrix(self.held[users], self.unknown[users])

    def to_states(self) -> sparse.csr_array:
        """Return one matrix with 1 for a held entry and 2 for an unknown one."""
        return self.held + 2 * self.unknown if self.unknown.nnz else self.held


class Counts(NamedTuple):
    """How many permissions of each group a user holds, out of how many known."""

    held: NDArray  # (n_users, n_groups)
    known: NDArray  # the same, or (n_groups,) if no entry is unknown

    def compute_margins(self, penalty: float) -> NDArray:
        """Return the held count minus `penalty` times the absent count."""
        margins = np.float32(1 + penalty) * self.held
        margins -= np.float32(penalty) * self.known
        return margins

    def take(self, users: NDArray | slice) -> "Counts":
        known = self.known if self.known.ndim == 1 else self.known[users]
        return Counts(self.held[users], known)

    def pool(self, shares: NDArray) -> NDArray:
        """Sum both counts over users, once for each column of `shares`."""
        from ._kernels import multiply_transposed

        if self.known.ndim == 1:
            known = np.outer(shares.sum(axis=0), self.known)
        else:
            known = shares.T @ self.known
        return np.stack([multiply_transposed(self.held, shares).T, known])


def check_numeric_columns(X: Any) -> None:
    """Raise an error that names the first text column of a DataFrame."""
    table = nw.from_native(X, eager_only=True, pass_through=True)
    if not isinstance(table, nw.DataFrame):
        return
    if not table.columns:
        raise ValueError(
            "X has no columns. Was its file read with the right separator?"
        )
    for name, dtype in table.schema.items():
        if dtype in (nw.String, nw.Categorical):
            raise ValueError(
                f"{_BINARY_MESSAGE} Column {name!r} holds text. Keep user names in the "
                "index, and replace marks by 1 and 0. pandas.crosstab(user, "
                "permission) converts a list of grants to a matrix."
            )


def read_permissions(
    X: NDArray | sparse.sparray, binarize: float | None, names: NDArray | None = None
) -> PermissionMatrix:
    """Split a numeric matrix, with NaN where unknown, into its two sparse parts."""
    entries = _to_csr(X)
    values = entries.data
    unknown = np.isnan(values)
    invalid = np.flatnonzero((values != 0) & (values != 1) & ~unknown)
    if binarize is None and invalid.size:
        user = np.searchsorted(entries.indptr, invalid[0], side="right") - 1
        column = int(entries.indices[invalid[0]])
        raise ValueError(
            f"{_BINARY_MESSAGE} Row {user}, column "
            f"{column if names is None else names[column]!r} holds "
            f"{values[invalid[0]]:g}. To count every value above a threshold as held, "
            "set binarize to that threshold."
        )
    return PermissionMatrix(
        _select_entries(entries, values > (binarize or 0)),
        _select_entries(entries, unknown),
    )


def _to_csr(X: NDArray | sparse.sparray) -> sparse.csr_array:
    if sparse.issparse(X):
        entries = sparse.csr_array(X, copy=True)
        entries.sum_duplicates()
        return entries
    # Several times faster than SciPy's own conversion, which goes through COO.
    users, permissions = np.divmod(np.flatnonzero(X != 0), X.shape[1])
    starts = np.searchsorted(users, np.arange(X.shape[0] + 1))
    return sparse.csr_array((X[users, permissions], permissions, starts), X.shape)


def _select_entries(entries: sparse.csr_array, mask: NDArray) -> sparse.csr_array:
    kept = np.flatnonzero(mask)
    ones = np.ones(len(kept), np.float32)
    starts = np.searchsorted(kept, entries.indptr)
    return sparse.csr_array((ones, entries.indices[kept], starts), entries.shape)


def compress_matrix(
    matrix: PermissionMatrix, rng: np.random.RandomState
) -> tuple[Counts, NDArray, NDArray]:
    """Return the distinct users' counts and weights, and each permission's group.

    A group is a set of identical columns. Real matrices often shrink 100-fold.
    """
    states = matrix.to_states()
    first_columns, groups = find_distinct_rows(states.T)
    first_users, user_types = find_distinct_rows(states)
    n_groups, n_distinct = len(first_columns), len(first_users)
    if min(n_distinct, MIN_USERS) * n_groups > MAX_CELLS:
        raise ValueError(
            f"X has {n_groups:,} distinct permission columns; with {n_distinct:,} "
            f"distinct users the limit is {MAX_CELLS // min(n_distinct, MIN_USERS):,}. "
            "Drop the rarest permissions, or mine each application separately."
        )
    users = np.arange(len(user_types))
    if n_distinct * n_groups > MAX_CELLS:
        users = rng.permutation(users)[: MAX_CELLS // n_groups]
    _, first, weights = np.unique(
        user_types[users], return_index=True, return_counts=True
    )
    counts = count_by_group(matrix.take(users[first]), groups)
    return counts, weights.astype(np.float32), groups


def count_by_group(
    matrix: PermissionMatrix,
    groups: NDArray,
    *,
    among: NDArray | None = None,
) -> Counts:
    """Count each user's known entries within each group of permissions.

    `among` is a mask of the permissions to count; by default, all.
    """
    counted = (
        np.ones(len(groups), np.float32) if among is None else among.astype(np.float32)
    )
    sizes = np.bincount(groups, counted).astype(np.float32)

    def count_entries(part: sparse.csr_array) -> NDArray:
        # Densifying a sparse matrix adds up the entries that share a position.
        entries = (counted[part.indices], groups[part.indices], part.indptr)
        return sparse.csr_array(entries, (part.shape[0], len(sizes))).toarray()

    known = sizes - count_entries(matrix.unknown) if matrix.unknown.nnz else sizes
    return Counts(count_entries(matrix.held), known)


def iter_chunks(n_users: int, width: int) -> Iterator[slice]:
    """Slice the users so that a table of `width` columns stays small."""
    return gen_batches(n_users, max(1, _CHUNK_CELLS // width))
