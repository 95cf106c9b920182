"""The rank-weighted neighbor graph, by a search on the torch device."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ._kmeans import compute_kmeans
from ._tensors import compute_squared_distances, iter_chunks, to_numpy

# The search first finds the blocks of this many candidates that hold the neighbors.
BLOCK_SIZE = 8
# On a CPU, the rows of a k-means cell of about CELL_SIZE search this many rows near it.
CANDIDATE_COUNT = 3200
CELL_SIZE = 250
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
    points = points - points.mean(dim=0)
    norms = points.square().sum(dim=1, keepdim=True)
    # The product of a query and a key is their squared distance, less the query's norm.
    queries = torch.cat([points, torch.ones_like(norms)], dim=1)
    keys = torch.cat([-2 * points, norms], dim=1)
    squares = points.new_empty(len(points), n_neighbors)
    neighbors = torch.empty_like(squares, dtype=torch.long)
    for rows, candidates in _iter_candidates(points):
        block = keys[candidates]
        chunks = iter_chunks(len(rows), len(candidates) // 4, points.device)
        for chunk in chunks:
            distances = queries[rows[chunk]] @ block.T
            distances[:, chunk].diagonal().fill_(torch.inf)
            if len(candidates) > len(points):
                distances[:, len(points) :] = torch.inf
            values, columns = _select_smallest(distances, n_neighbors)
            squares[rows[chunk]], neighbors[rows[chunk]] = values, candidates[columns]
    return to_numpy((squares + norms).clamp_(min=0)), to_numpy(neighbors)


def _iter_candidates(points: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield sets of rows, each with the rows to search, of which they are the first.

    The number of candidates is a multiple of BLOCK_SIZE; past the last row they repeat.
    """
    n_points, device = len(points), points.device
    if device.type != "cpu" or n_points <= 1.3 * CANDIDATE_COUNT:
        indices = torch.arange(n_points + -n_points % BLOCK_SIZE, device=device)
        yield indices[:n_points], indices % n_points
        return
    centers, _ = compute_kmeans(
        points[:: 1 + n_points // CANDIDATE_COUNT], n_points // CELL_SIZE, 0
    )
    distances = compute_squared_distances(points, centers)
    nearest, cells = distances.min(dim=1)
    # A row is a candidate of the cells whose borders it is nearest to.
    margins = (distances - nearest[:, None]) / torch.cdist(centers, centers).clamp(
        min=1e-6
    )[cells]
    margins[torch.arange(n_points), cells] = -1
    for margin, size in zip(margins.T, cells.bincount().tolist(), strict=False):
        count = min(max(CANDIDATE_COUNT, 2 * size), n_points) // BLOCK_SIZE * BLOCK_SIZE
        candidates = torch.from_numpy(
            np.argpartition(margin.numpy(), [size - 1, count - 1])
        )
        if count < size:
            yield (
                candidates[:size],
                torch.cat([candidates, candidates[: -n_points % BLOCK_SIZE]]),
            )
        elif size:
            yield candidates[:size], candidates[:count]


def _select_smallest(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return `values.topk` of the smallest, after discarding most blocks of columns."""
    n_blocks = values.shape[1] // BLOCK_SIZE
    if n_blocks <= 2 * count:
        return values.topk(count, largest=False)
    # Block b holds the columns b, b + n_blocks, ..., so that its minimum vectorizes.
    blocks = values.view(-1, BLOCK_SIZE, n_blocks)
    kept = blocks.amin(dim=1).topk(count, largest=False, sorted=False).indices
    candidates = blocks.gather(2, kept[:, None].expand(-1, BLOCK_SIZE, -1))
    smallest, found = candidates.flatten(1).topk(count, largest=False)
    return smallest, kept.gather(1, found % count) + found // count * n_blocks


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
