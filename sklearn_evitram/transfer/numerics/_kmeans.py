"""A few Lloyd iterations on the torch device, for prototypes rather than clusters."""

import numpy as np
import torch
from torch import Tensor

from ._tensors import compute_squared_distances

# Prototypes only have to cover the data, which they do after a few iterations.
N_ITERATIONS = 3


def compute_kmeans(points: Tensor, n_centers: int, seed: int) -> tuple[Tensor, Tensor]:
    """Return at most `n_centers` centers, and the number of points of each."""
    rows = np.random.default_rng(seed).permutation(len(points))[:n_centers]
    centers = points[torch.from_numpy(rows)]
    for _ in range(N_ITERATIONS):
        nearest = compute_squared_distances(points, centers).min(dim=1).indices
        # A product with the indicator matrix is deterministic on a GPU too.
        members = points.new_zeros(len(points), len(centers))
        counts = members.scatter_(1, nearest[:, None], 1.0).sum(dim=0)
        centers = torch.where(
            counts[:, None] > 0, members.T @ points / counts[:, None], centers
        )
    is_used = counts > 0
    return centers[is_used], counts[is_used]
