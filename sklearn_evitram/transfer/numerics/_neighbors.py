"""The rank-weighted neighbor graph, by a search on the torch device."""

# A fitted model predicts without numba.
__lazy_modules__ = [f"{__package__}._kernels"]

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ._kernels import select_smallest
from ._kmeans import compute_kmeans
from ._tensors import compute_squared_distances, iter_chunks, map_threads, to_numpy

# On a CPU, the rows of a k-means cell of about CELL_SIZE search only the rows near it:
# a sixth of all, within this range.
CANDIDATE_COUNT_RANGE = (2000, 3200)
CELL_SIZE = 250
# Keeps the distances of one chunk of queries in the processor cache.
QUERY_CHUNK_SIZE = 64
# Exceeds any distance, and is finite, as the compiled selection requires.
EXCLUDED_DISTANCE = 1e38
# The neighbor of rank r has weight 1 / (r + RANK_OFFSET), so that every scale counts
# about equally and a cluster of ten rows keeps most of its weight inside.
RANK_OFFSET = 2
# An edge spans a gap if it is this much longer, squared, than the density at its ends
# implies; the density is measured at a rank that a small cluster still fills.
GAP_FACTOR = 3
DENSITY_RANK = 4
MIN_GAP_WEIGHT = 1e-3


def find_neighbors(points: Tensor, n_neighbors: int) -> np.ndarray:
    """Return the indices of each point's nearest other points, nearest first."""
    return search_neighbors(points, n_neighbors)[1]


def search_neighbors(points: Tensor, n_neighbors: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the squared distances and the indices of those points."""
    points = (points - points.mean(dim=0)).float()
    norms = points.square().sum(dim=1, keepdim=True)
    # The product of a query and a key is their squared distance, less the query's norm.
    queries = torch.cat([points, torch.ones_like(norms)], dim=1)
    keys = torch.cat([-2 * points, norms], dim=1)
    if points.is_cpu:
        squares, neighbors = _search_cells(
            points, queries.numpy(), keys.numpy(), n_neighbors
        )
    else:
        parts = []
        for chunk in iter_chunks(len(points), len(points) // 4, points.device):
            distances = queries[chunk] @ keys.T
            distances[:, chunk].diagonal().fill_(EXCLUDED_DISTANCE)
            parts.append(distances.topk(n_neighbors, largest=False))
        squares, neighbors = (to_numpy(torch.cat(v)) for v in zip(*parts, strict=True))
    return np.maximum(squares + to_numpy(norms), 0), neighbors


def _search_cells(
    points: Tensor, queries: np.ndarray, keys: np.ndarray, n_neighbors: int
) -> tuple[np.ndarray, np.ndarray]:
    """Search each cell on one thread; a small input is searched exhaustively."""
    n_points = len(points)
    squares = np.zeros((n_points, n_neighbors), np.float32)
    neighbors = np.zeros((n_points, n_neighbors), np.int64)
    count = int(np.clip(n_points // 6, *CANDIDATE_COUNT_RANGE))

    def search_rows(candidates: np.ndarray, start: int, stop: int) -> None:
        block = np.ascontiguousarray(keys[candidates].T)
        values, columns = squares[start:stop].copy(), neighbors[start:stop].copy()
        for offset in range(0, stop - start, QUERY_CHUNK_SIZE):
            chunk = slice(offset, offset + QUERY_CHUNK_SIZE)
            distances = queries[candidates[start:stop][chunk]] @ block
            np.fill_diagonal(distances[:, start + offset :], EXCLUDED_DISTANCE)
            select_smallest(distances, values[chunk], columns[chunk])
        rows = candidates[start:stop]
        squares[rows], neighbors[rows] = values, candidates[columns]

    def search_cell(cell: int) -> None:
        size = sizes[cell]
        total = min(max(count, 2 * size), n_points)
        search_rows(
            np.argpartition(margins[cell], [size - 1, total - 1])[:total], 0, size
        )

    if n_points <= 2 * count:
        rows, size = np.arange(n_points), 2 * CELL_SIZE
        map_threads(
            lambda start: search_rows(rows, start, min(start + size, n_points)),
            rows[::size],
        )
    else:
        margins, sizes = _measure_cell_margins(points, count)
        map_threads(search_cell, np.flatnonzero(sizes))
    return squares, neighbors


def _measure_cell_margins(
    points: Tensor, n_fitted: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's distance from each cell, -1 inside it, and the cells' sizes."""
    sample = points[:: 1 + len(points) // n_fitted]
    centers, _ = compute_kmeans(sample, len(points) // CELL_SIZE, 0)
    distances = compute_squared_distances(centers, points)
    nearest, cells = distances.min(dim=0)
    margins = (distances - nearest) / torch.cdist(centers, centers).clamp(min=1e-6)[
        :, cells
    ]
    margins[cells, torch.arange(len(points))] = -1
    return margins.numpy(), cells.bincount().numpy()


class DistinctRows(NamedTuple):
    """The rows of a table without their copies."""

    rows: np.ndarray  # The first row with each distinct value, in ascending order.
    inverse: np.ndarray  # The position in `rows` of each row's value.
    counts: np.ndarray


def group_close_rows(points: np.ndarray) -> DistinctRows:
    """Group the rows that are equal up to the rounding error of a projection."""
    rounded = np.rint(points * 2**12).astype(np.int64)
    multipliers = np.random.default_rng(0).integers(2**62, size=points.shape[1])
    _, rows, inverse, counts = np.unique(rounded @ multipliers, True, True, True)
    order = np.argsort(rows)
    return DistinctRows(rows[order], np.argsort(order)[inverse], counts[order])


def _compute_gap_weights(squares: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
    """Return 1 for an ordinary edge, and less for one that leaves a distant cluster."""
    if squares.shape[1] <= DENSITY_RANK:
        return np.ones_like(squares)
    scales, inner = (
        squares[:, rank - 1] + np.float32(1e-7)
        for rank in (DENSITY_RANK, DENSITY_RANK // 2)
    )
    # Each doubling of the rank multiplies the distance by the same factor.
    growth = np.median(scales / inner) ** np.log2(squares.shape[1] / DENSITY_RANK)
    expected = GAP_FACTOR * growth * np.maximum(scales[:, None], scales[neighbors])
    ratios = np.minimum(expected / (squares + np.float32(1e-12)), 1)
    return np.maximum(np.square(np.square(ratios)), MIN_GAP_WEIGHT)


def make_adjacency(
    squares: np.ndarray, neighbors: np.ndarray, counts: np.ndarray
) -> sparse.csr_array:
    """Return the symmetric graph of distinct points that stand for `counts` rows.

    The copies of a point occupy consecutive ranks, and its own copies come first.
    """
    n_points = len(counts)
    columns = np.column_stack([np.arange(n_points), neighbors]).astype(np.int32)
    ranks = np.cumsum(counts[columns], axis=1, dtype=np.float32) + (RANK_OFFSET - 1.5)
    weights = np.diff(np.log(ranks), prepend=np.log(np.float32(RANK_OFFSET - 0.5)))
    weights[:, 1:] *= _compute_gap_weights(squares, neighbors)
    weights *= counts[:, None]
    indptr = np.arange(n_points + 1, dtype=np.int32) * columns.shape[1]
    directed = sparse.csr_array((weights.ravel(), columns.ravel(), indptr))
    directed.resize(n_points, n_points)
    return directed + directed.T
