"""Split X and the evidence into aligned partitions, and select rows from them."""

import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from inspect import isfunction
from itertools import batched, pairwise
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import narwhals as nw
import numpy as np
import torch
from dask.base import is_dask_collection
from dask.delayed import delayed
from dask.highlevelgraph import HighLevelGraph
from dask.utils import parse_bytes
from narwhals.dependencies import get_pandas, is_pandas_dataframe, is_pandas_series
from scipy import sparse
from threadpoolctl import ThreadpoolController

from ..._utils.evidence import split_columns
from ...tables import to_host

# The number of partial results that one task of a reduction holds in memory.
REDUCTION_WIDTH = 8


@dataclass
class Partitions:
    """The row partitions of X, and those of the evidence with the same rows."""

    X: list[Any]
    evidence: list[Any]  # Each is None if there is no evidence.
    lengths: list[Any]  # Each is NaN if unknown.

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum([0, *self.lengths[:-1]])

    def split_rows(self, rows: np.ndarray) -> list[np.ndarray]:
        """Convert sorted row indices to the indices within each partition."""
        groups = np.split(rows, np.searchsorted(rows, self.starts[1:]))
        return list(map(operator.sub, groups, self.starts))

    def fetch_rows(self, rows: np.ndarray, *tables: list[Any]) -> list[Any]:
        """Return the sorted `rows` of each partitioned table, from one computation."""
        groups = [(i, g) for i, g in enumerate(self.split_rows(rows)) if len(g)]
        tasks = [[delayed(take_rows)(t[i], g) for i, g in groups] for t in tables]
        return [concatenate_rows(parts) for parts in dask.compute(*tasks)]

    def select_rows(
        self, prioritize: Callable[[Any], Any], parts: list[Any], size: int, seed: int
    ) -> list[tuple[np.ndarray, int]]:
        """Return, by criterion, `size` rows of highest priority and the count of all.

        `prioritize` maps one of `parts` to an integer array for each criterion. Ties
        are broken at random, and a row of priority 0 is neither selected nor counted.
        """
        function = delayed(partial(_rank_rows, prioritize, size, seed), traverse=False)
        pairs = zip(parts, self.starts, strict=True)
        tasks = [delayed(operator.call)(function, *pair) for pair in pairs]
        while len(tasks) > 1:
            groups = batched(tasks, REDUCTION_WIDTH)
            tasks = [delayed(_merge_rankings)(size, *group) for group in groups]
        return [(np.sort(rows), count) for rows, _, count in tasks[0].compute()]

    def map_blocks(self, function: Any, meta: np.ndarray, *tables: Any) -> Any:
        """Stack `function` of each partition of X and of `tables`, in a lazy array."""
        # The function holds the model, which is one node of the graph for all tasks.
        shared = delayed(partial(_apply_function, function, meta), traverse=False)
        inputs = zip(self.X, *tables, strict=True)
        blocks = [delayed(operator.call)(shared, *each) for each in inputs]
        # `dask.array.concatenate` would drop the blocks of empty partitions.
        name, column = f"evitram-{uuid4().hex}", (0,) * (meta.ndim - 1)
        layer: Any = {(name, i, *column): block.key for i, block in enumerate(blocks)}
        graph = HighLevelGraph.from_collections(name, layer, blocks)
        chunks = tuple(self.lengths), *zip(meta.shape[1:])
        return da.Array(graph, name, chunks, meta=meta)


_get_thread_controller = cache(ThreadpoolController)


@contextmanager
def _limit_threads() -> Iterator[None]:
    """Limit torch to one thread in this thread only: Dask runs a task per core."""
    torch.get_num_threads()  # The first call in a thread resets its limit.
    with _get_thread_controller().select(user_api="openmp").limit(limits=1):
        yield


@_limit_threads()
def _apply_function(function: Any, meta: np.ndarray, X: Any, *others: Any) -> Any:
    for other in others:
        if hasattr(other, "shape") and other.shape[0] != X.shape[0]:
            raise ValueError(
                f"A partition of evidence has {len(other)} rows, but that of X has "
                f"{X.shape[0]}. Partition them alike, or pass the evidence in memory."
            )
    return np.asarray(function(X, *others), meta.dtype) if X.shape[0] else meta


@_limit_threads()
def _rank_rows(prioritize: Any, size: int, seed: int, part: Any, start: int) -> Any:
    rng, ranking = np.random.default_rng([seed, start]), []
    for priorities in prioritize(part) if part.shape[0] else ():
        rows = np.flatnonzero(priorities)
        keys = priorities[rows] + rng.random(len(rows))
        ranking.append((start + rows, keys, len(rows)))
    return _merge_rankings(size, ranking)


def _merge_rankings(size: int, *rankings: list[Any]) -> list[Any]:
    merged = []
    for entries in zip(*filter(None, rankings), strict=True):
        rows, keys, counts = map(np.hstack, zip(*entries, strict=True))
        selected = np.argsort(-keys)[:size]
        merged.append((rows[selected], keys[selected], int(counts.sum())))
    return merged


def _is_pandas(table: Any) -> bool:
    return is_pandas_dataframe(table) or is_pandas_series(table)


def is_dask_frame(collection: Any) -> bool:
    """Return whether a Dask collection is a DataFrame or a Series."""
    return hasattr(collection, "divisions")


def take_rows(table: Any, rows: np.ndarray | slice) -> Any:
    """Return `rows` of an array, sparse matrix or pandas object, without its index."""
    if _is_pandas(table):
        return table.iloc[rows].reset_index(drop=True)
    if sparse.issparse(table):
        return table.tocsr()[rows]
    return None if table is None else table[rows]


def concatenate_rows(parts: Sequence[Any]) -> Any:
    """Stack results of `take_rows`."""
    if _is_pandas(parts[0]):
        # Unlike pandas.concat, it keeps a categorical dtype if the categories differ.
        from dask.dataframe.dispatch import concat

        return concat(list(parts)).reset_index(drop=True)
    if sparse.issparse(parts[0]):
        return sparse.vstack(parts, format="csr")
    module: Any = np.ma if any(map(np.ma.isMaskedArray, parts)) else np
    return None if parts[0] is None else module.concatenate(parts)


def split_partitions(X: Any, evidence: Any, *, needs_lengths: bool) -> Partitions:
    """Pair the partitions of X with the rows of `evidence` at the same positions.

    Unknown partition lengths are computed if `needs_lengths`, or to align the evidence.
    """
    if getattr(X, "ndim", None) != 2:
        raise ValueError(
            f"X must be a 2-D Dask array or a Dask DataFrame; got {type(X).__name__} "
            f"with ndim={getattr(X, 'ndim', None)}."
        )
    parts, lengths = _split_collection(X)
    others, other_lengths = [None] * len(parts), lengths
    if is_dask_collection(evidence):
        others, other_lengths = _split_collection(evidence)
    elif evidence is not None:
        evidence = _to_sliceable(evidence)
        others, other_lengths = [evidence], [len(evidence)]
    if len(parts) == len(others) and not (lengths or other_lengths or needs_lengths):
        return Partitions(parts, others, [np.nan] * len(parts))

    if is_dask_frame(X) and (is_dask_frame(evidence) or _is_pandas(evidence)):
        lengths, other_lengths = _measure_indexes(parts, others)
    lengths = lengths or _measure_lengths(parts)
    if evidence is None:
        return Partitions(parts, others, lengths)
    other_lengths = other_lengths or _measure_lengths(others)
    if sum(other_lengths) != sum(lengths):
        raise ValueError(
            f"evidence has {sum(other_lengths)} rows but X has {sum(lengths)}. Give "
            "one row per sample, with None or NaN where the value is unknown."
        )
    ranges = pairwise(np.cumsum([0, *lengths]).tolist())
    if not is_dask_collection(evidence):
        slices = (take_rows(evidence, slice(*each)) for each in ranges)
        others = [delayed(each, traverse=False) for each in slices]
    elif lengths != other_lengths:
        others = [_slice_partitions(others, other_lengths, *each) for each in ranges]
    return Partitions(parts, others, lengths)


def _split_collection(collection: Any) -> tuple[list[Any], list[int] | None]:
    """Return the row partitions, and their lengths if those are known."""
    is_known = not (is_dask_frame(collection) or np.isnan(collection.shape[0]))
    if not is_dask_frame(collection) and collection.numblocks[1:] > (1,):
        # Whole rows make a block wider, so it may need fewer of them.
        size = parse_bytes(dask.config.get("array.chunk-size"))
        size = max(size // (collection.shape[1] * collection.itemsize), 1)
        is_large = is_known and max(collection.chunks[0]) > size
        collection = collection.rechunk({0: size, 1: -1} if is_large else {1: -1})
    parts = _to_delayed(collection)
    if "dask.dataframe" in sys.modules and not _get_functions(parts).isdisjoint(
        _get_shuffle_functions("distributed" in sys.modules)
    ):
        raise ValueError(
            "X or evidence is the lazy result of a shuffle (merge, sort_values, "
            "set_index, groupby), whose row order can change between computations, but "
            "rows are matched by position. Call persist() on the DataFrame first, or "
            "write it to files and read those."
        )
    return parts, list(collection.chunks[0]) if is_known else None


def _to_delayed(collection: Any) -> list[Any]:
    if is_dask_frame(collection):
        # Full optimization would merge partitions, depending on the selected columns.
        return collection.simplify().to_delayed(optimize_graph=False)
    return list(collection.to_delayed(optimize_graph=False).ravel())


def _get_functions(parts: list[Any]) -> set[Any]:
    """Return the Python functions that the tasks of `parts` call."""
    tasks = parts[0].__dask_graph__().values()
    calls = (t[0] if type(t) is tuple and t else getattr(t, "func", t) for t in tasks)
    return set(filter(isfunction, calls))


@cache
def _get_shuffle_functions(has_p2p: bool) -> set[Any]:
    """Return the functions that the installed Dask calls only in order to shuffle."""
    frame = sys.modules["dask.dataframe"].from_dict({"key": [0.0, 1.0]}, npartitions=2)
    methods = ["disk", "tasks", "p2p"] if has_p2p else ["disk", "tasks"]
    shuffled = [frame.shuffle("key", shuffle_method=method) for method in methods]
    shuffled.append(frame.merge(frame, on="key", broadcast=True))
    functions = set().union(*(_get_functions(_to_delayed(each)) for each in shuffled))
    in_order = (frame - frame.mean()).merge(frame.repartition(npartitions=1), on="key")
    return functions - _get_functions(_to_delayed(in_order))


def _to_sliceable(evidence: Any) -> Any:
    """Convert in-memory evidence to a NumPy array or a pandas object."""
    evidence, pandas = to_host(evidence), get_pandas()
    if isinstance(evidence, np.ndarray) or _is_pandas(evidence):
        return evidence
    if pandas and isinstance(
        evidence, pandas.Index | pandas.api.extensions.ExtensionArray
    ):
        return pandas.Series(evidence)
    frame = nw.from_native(evidence, allow_series=True, pass_through=True)
    if isinstance(frame, nw.DataFrame | nw.Series):
        return frame.to_pandas()
    if not isinstance(evidence, list | tuple):
        split_columns(evidence, None, len(evidence))  # Rejects a dict of sources.
    return np.asarray(evidence, dtype=object)


def _measure_lengths(parts: list[Any]) -> list[int]:
    return list(dask.compute(*(part.shape[0] for part in parts)))


def _hash_index(index: Any) -> np.ndarray:
    """Return the length, and the plain and position-weighted sums of label hashes."""
    hashes = get_pandas().util.hash_pandas_object(index).to_numpy()
    positions = np.arange(len(index), dtype=np.uint64)
    return np.array([len(index), hashes.sum(), hashes @ positions], dtype=np.uint64)


def _measure_indexes(*tables: list[Any]) -> list[list[int]]:
    """Return the lengths of both; raise if one index is a permutation of the other."""
    tasks = [[delayed(_hash_index)(part.index) for part in table] for table in tables]
    all_lengths, label_hashes, order_hashes = [], set(), set()
    for lengths, sums, weighted_sums in map(np.transpose, dask.compute(*tasks)):
        all_lengths.append(lengths.tolist())
        label_hashes.add(sums.sum())
        order_hashes.add((weighted_sums + (lengths.cumsum() - lengths) * sums).sum())
    if len(label_hashes) < len(order_hashes):
        raise ValueError(
            "evidence has the index labels of X in another order, and rows are matched "
            "by position. Join them into one DataFrame, and pass its columns."
        )
    return all_lengths


def _slice_partitions(parts: list[Any], lengths: Any, start: int, stop: int) -> Any:
    """Return the rows from `start` to `stop` of a partitioned table."""
    offsets = np.cumsum([0, *lengths[:-1]]).tolist()
    first = int(np.searchsorted(offsets, start, side="right")) - 1
    last = max(int(np.searchsorted(offsets, stop)), first + 1)
    slices = [
        delayed(take_rows)(part, slice(max(start - offset, 0), stop - offset))
        for part, offset in zip(parts[first:last], offsets[first:last], strict=True)
    ]
    return delayed(concatenate_rows)(slices)
