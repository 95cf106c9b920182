"""Measure how far a row is from the clusters that were fitted."""

from typing import TypedDict

import numpy as np
import torch
from torch import Tensor

from ..._utils.arrays import sample_rows
from ..encoding import Encoding
from ..numerics import compute_squared_distances, to_numpy, to_tensor
from ._classifier import compute_prototypes

# Probabilities turn uniform past this multiple of the 99th percentile of the distances.
LIMIT_FACTOR = 1.5
# The steepness of that transition.
LIMIT_EXPONENT = 8
MAX_ROW_COUNT = 5000
# A prototype's variance is shrunk to the median one by this many rows.
PRIOR_ROW_COUNT = 5


class Typicality(TypedDict):
    """Prototypes among the components, with the usual squared distance from each."""

    centers: np.ndarray
    variances: np.ndarray
    limit: float  # The distance at which the logits are halved.


def fit_typicality(encoding: Encoding, labels: np.ndarray, seed: int) -> Typicality:
    """Cover the rows of each cluster with prototypes."""
    rows = sample_rows(len(labels), MAX_ROW_COUNT, seed)
    rows = np.union1d(rows, np.unique(labels, return_index=True)[1])
    components, residuals = (v[torch.from_numpy(rows)] for v in encoding[:2])
    centers = torch.cat(compute_prototypes(components, labels[rows] + 1, seed))
    # The second nearest prototype stands for the nearest one of a new row.
    nearest = compute_squared_distances(components, centers).topk(
        min(2, len(centers)), largest=False
    )
    squares = to_numpy(nearest.values[:, -1] + residuals).astype(np.float64)
    indices, prior = to_numpy(nearest.indices[:, 0]), np.median(squares) + 1e-6
    counts = np.bincount(indices, minlength=len(centers))
    sums = np.bincount(indices, np.minimum(squares, 10 * prior), len(centers))
    variances = (sums + PRIOR_ROW_COUNT * prior) / (counts + PRIOR_ROW_COUNT)
    limit = LIMIT_FACTOR * np.sqrt(np.quantile(squares / variances[indices], 0.99))
    return Typicality(
        centers=to_numpy(centers), variances=variances, limit=max(limit, 2.0)
    )


def compute_distances(typicality: Typicality, encoding: Encoding) -> Tensor:
    """Return each row's distance from its nearest prototype, in that one's own unit."""
    components, residuals = encoding[:2]
    centers, variances = (
        to_tensor(values, components.device, components.dtype)
        for values in (typicality["centers"], typicality["variances"])
    )
    squares = compute_squared_distances(components, centers).add_(residuals[:, None])
    return squares.div_(variances).amin(dim=1).sqrt()


def compute_confidence(typicality: Typicality, encoding: Encoding) -> Tensor:
    """Return the factor of each row's logits: 1 near the data and 0 far from it."""
    ratios = compute_distances(typicality, encoding).double() / typicality["limit"]
    return 1 / (1 + ratios.clamp(max=10) ** LIMIT_EXPONENT)


def get_abstention_limit(typicality: Typicality) -> float:
    """Return the distance past which a row is given no label."""
    return typicality["limit"] / LIMIT_FACTOR
