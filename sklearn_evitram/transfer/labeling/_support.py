"""Decide whether a row is like the others of its class.

The score is the relative Mahalanobis distance (Ren et al., 2021): the squared distance
from a Gaussian of the class, minus that from a Gaussian of all rows.
"""

from typing import TypedDict

import numpy as np

from ._smoothing import SHRINKAGE

# The share of the rows of the labeled classes that score above the limit. It is lower
# beside discovered clusters, which take some of those rows too.
REJECTION_RATES = (0.03, 0.01)


class Support(TypedDict):
    """One Gaussian for each class, and last one for all rows."""

    means: np.ndarray
    matrices: np.ndarray  # Each whitens the deviations from its mean.
    limit: float


def fit_support(components: np.ndarray, labels: np.ndarray, n_classes: int) -> Support:
    """Fit the classes; `labels` from `n_classes` up are discovered clusters."""
    rate = REJECTION_RATES[int(labels.max() >= n_classes)]
    components = components.astype(np.float64)
    width = components.shape[1]
    floor = SHRINKAGE * max(components.var(axis=0).mean(), 1e-12) * np.eye(width)
    means, matrices, scores = [], [], np.zeros(len(labels))
    for label in range(n_classes + 1):
        rows = labels == label if label < n_classes else labels >= 0
        means.append(components[rows].mean(axis=0))
        values, count = components[rows] - means[-1], rows.sum()
        factor = np.linalg.cholesky(values.T @ values / count + floor)
        matrices.append(np.linalg.inv(factor).T)
        # The Sherman-Morrison formula gives each row's distance in a fit without it.
        ratio = count / max(count - 1, 1)
        squares = ratio * np.square(values @ matrices[-1]).sum(axis=1)
        squares = ratio * squares / np.maximum(1 - squares / count, 1e-6)
        scores[rows] += squares if label < n_classes else -squares
    return Support(
        means=np.array(means, np.float32),
        matrices=np.array(matrices, np.float32),
        limit=float(np.quantile(scores[labels < n_classes], 1 - rate)),
    )


def find_unsupported_rows(
    support: Support, components: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Return the mask of the rows that are unlike the class in `labels`, if any."""

    def compute_squares(rows: np.ndarray, index: int) -> np.ndarray:
        deviations = components[rows] - support["means"][index]
        return np.square(deviations @ support["matrices"][index]).sum(axis=1)

    result = np.zeros(len(labels), bool)
    for label in np.unique(labels[labels >= 0]):
        rows = np.flatnonzero(labels == label)
        scores = compute_squares(rows, label) - compute_squares(rows, -1)
        result[rows] = scores > support["limit"]
    return result
