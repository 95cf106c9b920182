"""Select the rows whose labels would help most."""

import numpy as np

from ..._utils.arrays import make_indicator_matrix
from ._ridge import compute_squared_distances

ITERATION_COUNT = 10


def select_rows(
    points: np.ndarray,
    weights: np.ndarray,
    labeled_points: np.ndarray,
    n_rows: int,
    seed: int,
) -> np.ndarray:
    """Return the indices of `n_rows` distinct medoids of the weighted `points`.

    This is k-means in which the `labeled_points` are further centers that do not move,
    so that the new ones go where no label is.
    """
    rng = np.random.default_rng(seed)
    limits = np.full(len(points), np.inf, points.dtype)
    if len(labeled_points):
        limits = compute_squared_distances(points, labeled_points).min(axis=1)
    # Greedy k-means++.
    squares, indices = np.minimum(limits, 4 * points.var(axis=0).sum()), []
    for _ in range(n_rows):
        shares = weights * squares + 1e-30
        draws = rng.choice(
            len(points), 2 + int(np.log(n_rows)), p=shares / shares.sum()
        )
        options = np.minimum(compute_squared_distances(points[draws], points), squares)
        best = np.argmin(options @ weights)
        squares = options[best]
        indices.append(draws[best])
    centers = points[indices]
    for _ in range(ITERATION_COUNT):
        distances = compute_squared_distances(points, centers)
        nearest = np.where(distances.min(axis=1) < limits, distances.argmin(axis=1), -1)
        members = make_indicator_matrix(nearest, n_rows).T * weights
        totals = members.sum(axis=1)[:, None]
        means = members @ points / np.maximum(totals, 1e-300)
        centers = np.where(totals > 0, means, centers).astype(points.dtype)
    distances = compute_squared_distances(centers, points)
    for index, row in enumerate(distances):
        indices[index] = row.argmin()
        distances[:, indices[index]] = np.inf
    return np.array(indices)
