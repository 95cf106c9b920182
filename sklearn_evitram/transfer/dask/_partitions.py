"""Split X and the evidence into aligned partitions, and select rows from them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import batched, pairwise
from typing import Any

import dask
import narwhals as nw
import numpy as np
import torch
from dask.delayed import Delayed, delayed
from narwhals.dependencies import get_pandas, is_pandas_dataframe, is_pandas_series
from scipy import sparse
from threadpoolctl import ThreadpoolController

from ..._utils.evidence import split_columns
from ...tables import to_host
from ._dispatch import is_dask_collection

# The number of partial results that one task of a reduction holds in memory.
REDUCTION_WIDTH = 8
# The names of the tasks that move DataFrame rows between partitions.
_SHUFFLE_TASK = re.compile("(disk|task|p2p)shuffle|hashjoinp2p|broadcastjoin")


@dataclass
class Partitions:
    """The row partitions of X, and those of the evidence with the same rows."""

    X: list[Delayed]
    evidence: list[Any]  # Each is None if there is no evidence.
    bounds: np.ndarray | None  # The first row of each partition, then the row count.

    @property
    def starts(self) -> list[int]:
        assert self.bounds is not None
        return self.bounds[:-1].tolist()

    def split_rows(self, rows: np.ndarray) -> list[np.ndarray]:
        """Convert sorted row indices to the indices within each partition."""
        groups = np.split(rows, np.searchsorted(rows, self.starts[1:]))
        return [group - start for group, start in zip(groups, self.starts, strict=True)]

    def fetch_rows(self, rows: np.ndarray, *tables: list[Any]) -> list[Any]:
        """Return the sorted `rows` of each partitioned table, from one computation."""
        groups = self.split_rows(rows)
        tasks = [
            [
                None if part is None else delayed(take_rows)(part, group)
                for part, group in zip(parts, groups, strict=True)
                if len(group)
            ]
            for parts in tables
        ]
        return [concatenate_rows(parts) for parts in dask.compute(*tasks)]

    def sample_matching_rows(
        self, compute_masks: Any, parts: list[Delayed], size: int, seed: int
    ) -> list[tuple[np.ndarray, int]]:
        """Return, for each mask, up to `size` of its rows and the count of all.

        `compute_masks` maps one of `parts` to a list of Boolean arrays.
        """
        function = delayed(compute_masks, traverse=False)
        tasks = [
            delayed(_sample_masks)(function, part, start, size, seed)
            for part, start in zip(parts, self.starts, strict=True)
        ]
        results = reduce_tree(tasks, _merge_samples, size)
        return [(np.sort(rows), count) for rows, _, count in results]


def reduce_tree(tasks: Sequence[Delayed], merge: Callable[..., Any], *args: Any) -> Any:
    """Compute `tasks`, and combine their results with `merge(results, *args)`."""
    while len(tasks) > 1:
        groups = batched(tasks, REDUCTION_WIDTH)
        tasks = [delayed(merge)(list(group), *args) for group in groups]
    return tasks[0].compute()


def _sample_masks(
    compute_masks: Any, part: Any, start: int, size: int, seed: int
) -> list[tuple[Any, ...]]:
    """Give each matching row a random key; the smallest keys are a uniform sample."""
    rng, samples = np.random.default_rng([seed, start]), []
    for mask in compute_masks(part):
        rows = start + np.flatnonzero(mask)
        samples.append((rows, rng.random(len(rows)), len(rows)))
    return _merge_samples([samples], size)


def _merge_samples(results: list[Any], size: int) -> list[tuple[Any, ...]]:
    merged = []
    for samples in zip(*results, strict=True):
        rows, keys, counts = zip(*samples, strict=True)
        all_keys = np.concatenate(keys)
        selected = np.argsort(all_keys)[:size]
        merged.append((np.concatenate(rows)[selected], all_keys[selected], sum(counts)))
    return merged


@cache
def _get_openmp_controller() -> Any:
    return ThreadpoolController().select(user_api="openmp")


def limit_threads() -> Any:
    """Return a context in which torch uses one thread: Dask runs a task per core.

    The OpenMP limit belongs to the calling thread, unlike `torch.set_num_threads`.
    """
    torch.get_num_threads()  # The first call in a thread resets its limit.
    return _get_openmp_controller().limit(limits=1)


# Containers


def is_pandas(table: Any) -> bool:
    return is_pandas_dataframe(table) or is_pandas_series(table)


def take_rows(table: Any, rows: np.ndarray | slice) -> Any:
    """Return `rows` of an array, sparse matrix or pandas object, without its index."""
    if table is None:
        return None
    if is_pandas(table):
        return table.iloc[rows].reset_index(drop=True)
    return table.tocsr()[rows] if sparse.issparse(table) else table[rows]


def concatenate_rows(parts: Sequence[Any]) -> Any:
    """Stack results of `take_rows`."""
    if parts[0] is None:
        return None
    if is_pandas(parts[0]):
        # Unlike pandas.concat, it keeps a categorical dtype if the categories differ.
        from dask.dataframe.dispatch import concat

        return concat(list(parts)).reset_index(drop=True)
    if sparse.issparse(parts[0]):
        return sparse.vstack(parts, format="csr")
    is_masked = any(isinstance(part, np.ma.MaskedArray) for part in parts)
    return np.ma.concatenate(parts) if is_masked else np.concatenate(parts)


# Alignment


def is_dask_frame(collection: Any) -> bool:
    """Return whether a Dask collection is a DataFrame or a Series."""
    return hasattr(collection, "divisions")


def split_partitions(X: Any, evidence: Any, *, needs_bounds: bool) -> Partitions:
    """Pair the partitions of X with the rows of `evidence` at the same positions.

    Unknown partition lengths are computed if `needs_bounds`, or to align the evidence.
    """
    if getattr(X, "ndim", None) != 2:
        raise ValueError(
            f"X must be a 2-D Dask array or a Dask DataFrame; got {type(X).__name__} "
            f"with ndim={getattr(X, 'ndim', None)}."
        )
    parts, lengths = _split_collection(X)
    other_parts: list[Any] = [None] * len(parts)
    other_lengths = lengths
    if is_dask_collection(evidence):
        other_parts, other_lengths = _split_collection(evidence)
    elif evidence is not None:
        evidence = _to_sliceable(evidence)
        other_parts, other_lengths = [evidence], [len(evidence)]
    is_paired = len(parts) == len(other_parts) and lengths == other_lengths
    if is_paired and lengths is None and not needs_bounds:
        return Partitions(parts, other_parts, None)

    has_indexes = is_dask_frame(X) and (is_dask_frame(evidence) or is_pandas(evidence))
    if has_indexes:
        lengths, other_lengths = _measure_indexes(parts, other_parts)
    elif lengths is None:
        lengths = _measure_lengths(parts)
    bounds = np.cumsum([0, *lengths])
    if evidence is None:
        return Partitions(parts, other_parts, bounds)
    other_bounds = np.cumsum([0, *(other_lengths or _measure_lengths(other_parts))])
    if other_bounds[-1] != bounds[-1]:
        raise ValueError(
            f"evidence has {other_bounds[-1]} rows but X has {bounds[-1]}. Give one "
            "row per sample, with None or NaN where the value is unknown."
        )
    if not is_dask_collection(evidence):
        other_parts = [
            delayed(take_rows(evidence, slice(*pair)), traverse=False)
            for pair in pairwise(bounds)
        ]
    elif not np.array_equal(bounds, other_bounds):
        other_parts = [
            _slice_partitions(other_parts, other_bounds, *pair)
            for pair in pairwise(bounds.tolist())
        ]
    return Partitions(parts, other_parts, bounds)


def _split_collection(collection: Any) -> tuple[list[Delayed], list[int] | None]:
    """Return the row partitions, and their lengths if those are known."""
    if is_dask_frame(collection):
        # Full optimization would merge partitions, depending on the selected columns.
        parts = collection.simplify().to_delayed(optimize_graph=False)
        return _check_row_order(parts), None
    is_known = not np.isnan(collection.shape[0])
    if collection.npartitions > collection.numblocks[0]:
        chunks = dict.fromkeys(range(1, collection.ndim), -1)
        # Whole rows make a block wider, so it may need fewer of them.
        is_resized = is_known and collection.dtype != object
        collection = collection.rechunk(chunks | ({0: "auto"} if is_resized else {}))
    parts = _check_row_order(list(collection.to_delayed().ravel()))
    return parts, list(collection.chunks[0]) if is_known else None


def _check_row_order(parts: list[Delayed]) -> list[Delayed]:
    """Raise if the rows can have another order each time that `parts` are computed."""
    graph = parts[0].__dask_graph__()
    names = {key[0] if isinstance(key, tuple) else key for key in graph}
    if any(_SHUFFLE_TASK.search(str(name)) for name in names):
        raise ValueError(
            "X or evidence is the lazy result of a shuffle (merge, sort_values, "
            "set_index, groupby), whose row order can change between computations, but "
            "rows are matched by position. Call persist() on the DataFrame first, or "
            "write it to files and read those."
        )
    return parts


def _to_sliceable(evidence: Any) -> Any:
    """Convert in-memory evidence to a NumPy array or a pandas object."""
    evidence = to_host(evidence)
    if isinstance(evidence, np.ndarray) or is_pandas(evidence):
        return evidence
    if (pandas := get_pandas()) and isinstance(
        evidence, pandas.Index | pandas.api.extensions.ExtensionArray
    ):
        return pandas.Series(evidence)
    frame = nw.from_native(evidence, allow_series=True, pass_through=True)
    if isinstance(frame, nw.DataFrame | nw.Series):
        return frame.to_pandas()
    if not isinstance(evidence, list | tuple):
        split_columns(evidence, None, len(evidence))  # Rejects a dict of sources.
    return np.asarray(evidence, dtype=object)


def _count_rows(part: Any) -> int:
    return part.shape[0]


def _measure_lengths(parts: list[Any]) -> list[int]:
    return list(dask.compute(*map(delayed(_count_rows), parts)))


def _hash_index(part: Any) -> np.ndarray:
    """Return the length, and the plain and position-weighted sums of label hashes."""
    hashes = get_pandas().util.hash_pandas_object(part.index).to_numpy()
    positions = np.arange(len(part), dtype=np.uint64)
    return np.array([len(part), hashes.sum(), hashes @ positions], dtype=np.uint64)


def _measure_indexes(parts: list[Any], other_parts: list[Any]) -> list[list[int]]:
    """Return the lengths of both; raise if one index is a permutation of the other."""
    tasks = [
        [
            delayed(_hash_index)(part)
            if isinstance(part, Delayed)
            else _hash_index(part)
            for part in table
        ]
        for table in (parts, other_parts)
    ]
    all_lengths, label_hashes, order_hashes = [], set(), set()
    for results in dask.compute(*tasks):
        lengths, sums, weighted_sums = np.transpose(results)
        all_lengths.append(lengths.tolist())
        label_hashes.add(sums.sum())
        order_hashes.add((weighted_sums + (lengths.cumsum() - lengths) * sums).sum())
    if len(label_hashes) == 1 and len(order_hashes) == 2:
        raise ValueError(
            "evidence has the index labels of X in another order, and rows are matched "
            "by position. Join them into one DataFrame, and pass its columns."
        )
    return all_lengths


def _slice_partitions(
    parts: list[Delayed], bounds: np.ndarray, start: int, stop: int
) -> Delayed:
    """Return the rows from `start` to `stop` of a partitioned table."""
    first = min(int(np.searchsorted(bounds, start, side="right")), len(parts)) - 1
    last = max(int(np.searchsorted(bounds, stop)), first + 1)
    slices = [
        delayed(take_rows)(part, slice(max(start - offset, 0), stop - offset))
        for part, offset in zip(
            parts[first:last], bounds[first:last].tolist(), strict=True
        )
    ]
    return delayed(concatenate_rows)(slices)
