"""Find the shifts that bring the levels of a categorical nuisance onto each other.

Each level is reduced to k-means centers. Every pair of a level's center and a reference
center proposes a shift, and a shift scores the number of clusters that it matches.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.spatial.distance import cdist

from ..._utils.arrays import compute_group_means
from ..numerics import compute_kmeans, to_numpy

# A level with fewer rows is not searched, and gets no offset if fit did not see it.
MIN_NEW_LEVEL_ROW_COUNT = 10
# The search takes time in proportion to the square of their product.
MAX_LEVEL_CENTER_COUNT, MAX_REFERENCE_CENTER_COUNT = 20, 50
# Two matches within this ratio of each other differ by chance.
TIE_RATIO = 0.8
# A shift that matches twice as many clusters may be eight times as long.
MATCH_EXPONENT = 6
# The cost of a shift relative to that of its best rival, above which it is a guess.
MAX_AMBIGUITY = 0.6


class Shift(NamedTuple):
    """The best shift of one level from a reference."""

    vector: np.ndarray
    length: float  # Squared, from the nearest known shift, and at least a kernel width.
    ambiguity: float
    is_partial: bool  # Whether the level has under half of the reference's clusters.
    centers: np.ndarray  # Of the level.
    width: float  # The squared distance within which two centers match.


def compute_centers(points: np.ndarray, n_centers: int, seed: int) -> np.ndarray:
    """Return up to `n_centers` k-means centers, with five rows or more on average."""
    n_centers = max(min(n_centers, len(points) // 5), 1)
    return to_numpy(compute_kmeans(torch.tensor(points), n_centers, seed)[0])


def compute_squares(points: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Return the (n_points, n_centers) squared Euclidean distances."""
    squares = points @ (-2 * centers.T) + np.vecdot(centers, centers)
    return np.maximum(squares + np.vecdot(points, points)[:, None], 0)


def find_shift(
    points: np.ndarray, reference: np.ndarray, known_shifts: np.ndarray, seed: int
) -> Shift:
    """Return the shortest of the shifts that match `points` best with `reference`."""
    centers = compute_centers(points, MAX_LEVEL_CENTER_COUNT, seed)
    # The kernel spans adjacent centers, unless each center is a cluster of its own.
    spacing = np.median(np.sort(cdist(centers, centers, "sqeuclidean"))[:, :2].max(1))
    variance = compute_squares(points, centers).min(axis=1).mean()
    width = max(min(2 * spacing, 4 * variance), 1e-6)

    def apply_kernel(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.exp(-np.minimum(compute_squares(left, right) / width, 50))

    # With these weights every cluster counts equally, whatever its size.
    own, other = (1 / apply_kernel(c, c).sum(axis=1) for c in (centers, reference))
    differences = (centers[:, None] - reference).reshape(-1, reference.shape[1])

    def weigh_pairs(shifts: np.ndarray) -> np.ndarray:
        weights = apply_kernel(shifts, differences).reshape(-1, len(own), len(other))
        weights *= other
        weights *= own[:, None] / (weights.sum(axis=2, keepdims=True) + 1)
        return weights.reshape(len(shifts), -1)

    shifts = differences
    for _ in range(3):  # Mean shift.
        weights = weigh_pairs(shifts)
        shifts = weights @ differences / weights.sum(axis=1, keepdims=True)
    matches = weigh_pairs(shifts).sum(axis=1)
    anchors = np.vstack([known_shifts, known_shifts.mean(axis=0)])
    lengths = compute_squares(shifts, anchors).min(axis=1) + width
    costs = lengths / np.minimum(matches / matches.max(), TIE_RATIO) ** MATCH_EXPONENT
    best = costs.argmin()
    # A rival pairs other clusters, so the shift halfway to it matches clearly less.
    halfway = weigh_pairs((shifts + shifts[best]) / 2).sum(axis=1)
    is_rival = halfway < 0.7 * np.minimum(matches, matches[best])
    ambiguity = costs[best] / costs[is_rival].min(initial=np.inf)
    is_partial = bool(own.sum() < other.sum() / 2)
    return Shift(shifts[best], lengths[best], ambiguity, is_partial, centers, width)


def align_levels(
    points: np.ndarray, table: Any, classes: np.ndarray, seed: int
) -> np.ndarray:
    """Return a shift for each level; it is 0 if it cannot be told from a new cluster.

    `classes` holds the code of each row's label, or -1. Levels that share a labeled
    class are aligned on it.
    """
    members = [np.array(rows, int) for rows in table.T.tolil().rows]
    spreads = [len(r) and len(r) * points[r].var(axis=0).sum() for r in members]
    first, *others = np.argsort(spreads)[::-1]
    shifts, aligned = np.zeros((len(members), points.shape[1])), [first]
    lengths: list[float] = []
    reference = compute_centers(points[members[first]], MAX_LEVEL_CENTER_COUNT, seed)
    for index in others:
        if len(rows := members[index]) < MIN_NEW_LEVEL_ROW_COUNT:
            continue
        shift = find_shift(points[rows], reference, shifts[aligned], seed)
        is_supported = shift.ambiguity < MAX_AMBIGUITY
        if shift.is_partial and lengths:
            # Any one cluster fits any other, so only the other levels' shifts can tell.
            is_supported = shift.length < 4 * max(lengths)
        labeled = np.concatenate([members[each] for each in aligned])
        labeled = labeled[classes[labeled] >= 0]
        if len(shared := rows[np.isin(classes[rows], classes[labeled])]):
            corrected = points[labeled] - table[labeled] @ shifts
            means = compute_group_means(corrected, classes[labeled])
            # The median resists wrong labels.
            shifts[index] = np.median(points[shared] - means[classes[shared]], axis=0)
        elif is_supported:
            shifts[index] = shift.vector
        if len(shared) or is_supported:
            aligned, lengths = [*aligned, index], [*lengths, shift.length]
        centers = shift.centers - shifts[index]
        is_new = compute_squares(centers, reference).min(axis=1) > shift.width
        reference = np.vstack([reference, centers[is_new]])[:MAX_REFERENCE_CENTER_COUNT]
    mean = np.average(
        shifts[aligned], axis=0, weights=table.sum(axis=0)[aligned] + 1e-9
    )
    shifts[aligned] -= mean
    return shifts
