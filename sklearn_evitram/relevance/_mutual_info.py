"""Ross's nearest-neighbor estimate of mutual information, by sorting.

A row's radius is the distance to the k-th nearest row of its class. With m rows of
any class nearer than that, itself included, the estimate is the mean over rows of
psi(n) - psi(class size) + psi(k) - psi(m), where psi is the digamma function.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from scipy import sparse
from scipy.special import digamma, entr
from sklearn.utils.parallel import Parallel, delayed

from ._ties import break_ties

# Limits the float64 copy of a block of columns to 64 MB.
BLOCK_VALUE_COUNT = 2**23
# A chunk of this many rows stays in the processor cache.
CHUNK_ROW_COUNT = 2**13
# Bisection steps of the local search; neighborhoods rarely exceed their sum.
SEARCH_STEPS = (32, 16, 8, 4, 2, 1)
SIDES: tuple[Any, Any] = (-1, "left"), (1, "right")


def estimate_mutual_info(
    X: Any,
    classes: np.ndarray,
    *,
    n_neighbors: int,
    n_repeats: int,
    seed: int,
    n_jobs: int | None = None,
) -> np.ndarray:
    """Estimate each column's information on the classes 0, 1, ..., in nats.

    Rows of class -1 are excluded, and every other class must have two rows.
    """
    is_known = classes >= 0
    class_sizes = np.bincount(classes[is_known])
    entropy = entr(class_sizes / class_sizes.sum()).sum()
    # NumPy sorts narrow integers by radix, in linear time.
    classes = classes[is_known].astype(np.min_scalar_type(len(class_sizes)))
    psi = digamma(np.arange(len(classes) + 1.0).clip(1))
    upper_bound = psi[-1] - np.average(psi[class_sizes], weights=class_sizes)

    def score_block(block: Any) -> list[float]:
        return [
            upper_bound
            - _SortedColumn(*column, n_neighbors).compute_overlap(psi, n_repeats, seed)
            if np.ptp(column[0])
            else 0.0
            for column in _iter_weighted_columns(
                block, classes, class_sizes, n_neighbors
            )
        ]

    blocks = _iter_column_blocks(X, is_known, min_blocks=effective_n_jobs(n_jobs))
    parallel = Parallel(n_jobs=n_jobs, prefer="threads")
    return np.concatenate(
        parallel(delayed(score_block)(block) for block in blocks)
    ).clip(0, entropy)


def _iter_column_blocks(X: Any, row_mask: np.ndarray, min_blocks: int) -> Iterator[Any]:
    """Yield float64 copies of the masked rows of X, in contiguous columns."""
    n_blocks = max(min_blocks, X.size / BLOCK_VALUE_COUNT)
    width = math.ceil(X.shape[1] / n_blocks)
    X = sparse.csc_array(X) if sparse.issparse(X) else X
    for start in range(0, X.shape[1], width):
        block = X[:, start : start + width]
        block = block if row_mask.all() else block[np.flatnonzero(row_mask)]
        if sparse.issparse(block):
            block = sparse.csc_array(block, dtype=np.float64, copy=True)
            block.sum_duplicates()
            yield block
        else:
            yield np.array(block, dtype=np.float64, order="F")


def _iter_weighted_columns(
    block: Any, classes: np.ndarray, class_sizes: np.ndarray, k: int
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
    """Yield each column's values, their classes and their multiplicities.

    A neighbor search visits at most k + 1 zeros of a class, so a sparse column stores
    that many, and the last one has the multiplicity of the remainder.
    """
    if not sparse.issparse(block):
        yield from ((column, classes, None) for column in block.T)
        return
    for start, stop in zip(block.indptr, block.indptr[1:], strict=False):
        stored = classes[block.indices[start:stop]]
        zeros = class_sizes - np.bincount(stored, minlength=len(class_sizes))
        stored_zeros = np.minimum(zeros, k + 1)
        zero_classes = np.arange(len(class_sizes), dtype=classes.dtype).repeat(
            stored_zeros
        )
        weights = np.ones(len(zero_classes) + len(stored), dtype=np.intp)
        weights[(stored_zeros.cumsum() - 1)[stored_zeros > 0]] += (
            zeros - stored_zeros
        )[stored_zeros > 0]
        values = np.concatenate([np.zeros(len(zero_classes)), block.data[start:stop]])
        yield values, np.concatenate([zero_classes, stored]), weights


class _SortedColumn:
    """A column in two orders: `sorted_values`, and `values` by class, then value."""

    def __init__(
        self,
        values: np.ndarray,
        classes: np.ndarray,
        weights: np.ndarray | None,
        k: int,
    ) -> None:
        order = np.argsort(values)
        self.padded = np.concatenate([[-np.inf], values[order], [np.inf]])
        self.sorted_values = self.padded[1:-1]
        self.ranks = np.argsort(classes[order], kind="stable")
        self.values = self.sorted_values[self.ranks]
        class_sizes = np.bincount(classes)
        self.classes = np.arange(len(class_sizes), dtype=classes.dtype).repeat(
            class_sizes
        )
        self.class_start, self.class_stop = (
            class_sizes.cumsum() - class_sizes,
            class_sizes.cumsum(),
        )
        self.class_k = np.minimum(k, class_sizes - 1)
        self.weights = self.cumulative_weights = self.class_cumulative_weights = None
        if weights is not None:
            self.weights = weights[order[self.ranks]]
            self.cumulative_weights = np.append(0, weights[order].cumsum())
            self.class_cumulative_weights = np.append(0, self.weights.cumsum())

    def compute_overlap(self, psi: np.ndarray, n_repeats: int, seed: int) -> float:
        """Return the mean of psi(m) - psi(k): 0 when the classes do not overlap."""
        terms, ties = np.empty(len(self.sorted_values)), []
        for start in range(0, len(terms), CHUNK_ROW_COUNT):
            rows = slice(start, start + CHUNK_ROW_COUNT)
            terms[rows], tied, radius = self._compute_untied_terms(rows, psi)
            ties.append((start + tied, radius))
        tied, radius = map(np.concatenate, zip(*ties, strict=True))
        if len(tied):
            k = self.class_k[self.classes[tied]]
            terms[tied] = break_ties(
                *self._count_to_edges(tied, radius), k, psi, n_repeats, seed
            )
        return float(np.average(terms, weights=self.weights))

    def _compute_untied_terms(
        self, rows: slice, psi: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Return each row's term, then the rows with a tie, and their radii."""
        values, padded = self.values[rows], self.padded
        k, neighbor = self._find_kth_neighbor(rows)
        # One end of the neighborhood is the neighbor; only the other needs a search.
        edge, near_end = self.values[neighbor], self.ranks[neighbor]
        radius, reflection = np.abs(edge - values), values - (edge - values)
        far_end = _search_near(self.sorted_values, reflection, self.ranks[rows])
        ends = np.minimum(far_end, near_end + 1), np.maximum(far_end, near_end)
        start, stop = (_count_rows_before(end, self.cumulative_weights) for end in ends)
        margin = np.minimum(
            np.minimum(reflection - padded[far_end], padded[1:][far_end] - reflection),
            np.minimum(edge - padded[near_end], padded[2:][near_end] - edge),
        )
        tied = np.flatnonzero(margin <= _get_tie_tolerance(values, radius))
        return psi[stop - start] - psi[k], tied, radius[tied]

    def _find_kth_neighbor(self, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's k, and where in `values` its k-th neighbor is."""
        values, classes = self.values[rows], self.classes[rows].astype(np.intp)
        index, k = rows.start + np.arange(len(values)), self.class_k[classes]
        # A row and its neighbors are k + 1 consecutive rows. Slide that window right
        # while the row that would enter is nearer than the row that would leave.
        first = np.maximum(index - k, self.class_start[classes])
        last_first = np.minimum(index, (self.class_stop - 1 - self.class_k)[classes])
        for _ in range(self.class_k.max()):
            entering = self.values[1:].take(first + k, mode="clip")
            is_nearer = entering - values < values - self.values[first]
            first += is_nearer & (first < last_first)
        is_right = self.values[first + k] - values > values - self.values[first]
        return k, first + k * is_right

    def _count_to_edges(self, rows: np.ndarray, radius: np.ndarray) -> tuple[Any, Any]:
        """Count all rows, and same-class rows, up to each side of both edges."""
        values = self.values[rows]
        tolerance = _get_tie_tolerance(values, radius)
        ends = np.stack(
            [
                self.sorted_values.searchsorted(edge + sign * tolerance, side)
                for edge in (values - radius, values + radius)
                for sign, side in SIDES
            ]
        )
        shift = self.classes.astype(np.intp) * len(self.sorted_values)
        class_ends = np.searchsorted(shift + self.ranks, shift[rows] + ends)
        return (
            _count_rows_before(ends, self.cumulative_weights),
            _count_rows_before(class_ends, self.class_cumulative_weights),
        )


def _get_tie_tolerance(values: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """Bound the rounding error of a distance, as in 0.3 - 0.2 versus 0.2 - 0.1."""
    return 2 * np.finfo(np.float64).eps * (np.abs(values) + radius)


def _count_rows_before(
    positions: np.ndarray, cumulative_weights: np.ndarray | None
) -> np.ndarray:
    return positions if cumulative_weights is None else cumulative_weights[positions]


def _search_near(
    sorted_values: np.ndarray, keys: np.ndarray, initial_indices: np.ndarray
) -> np.ndarray:
    """Return `sorted_values.searchsorted(keys)`, starting at `initial_indices`.

    Bisecting all keys in lockstep has no branches for the processor to mispredict.
    """
    steps = [step for step in SEARCH_STEPS if step < len(sorted_values)]
    lower = np.maximum(initial_indices - steps[0], 0)
    found = lower.copy()
    for step in steps:
        found += (sorted_values[step - 1 :].take(found, mode="clip") < keys) * np.int8(
            step
        )
    upper = np.minimum(lower + sum(steps), len(sorted_values))
    out_of_range = np.flatnonzero((found == lower) | (found >= upper))
    found[out_of_range] = sorted_values.searchsorted(keys[out_of_range])
    return found
