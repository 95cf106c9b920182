"""Compare the structure of X inside the levels of a source."""

from typing import Any

import numpy as np


def compute_covariance_similarity(
    points: np.ndarray, table: Any, noise_weight: float = 0
) -> np.ndarray:
    """Return the cosine between each level's covariance and that of the other levels.

    It is near 1 for levels that hold the same classes, as batches do, and near 0 for
    levels that hold different ones. The isotropic part, which any two share, is
    removed.
    `noise_weight` shrinks the cosine of covariances that are mostly sampling error.
    """
    columns, n_features = table.tocsc(), points.shape[1]
    scatters = np.zeros((table.shape[1], n_features, n_features))
    errors = np.zeros(len(scatters))
    for level, scatter in enumerate(scatters):
        entries = slice(*columns.indptr[level : level + 2])
        rows, weights = points[columns.indices[entries]], columns.data[entries]
        rows = rows - weights @ rows / (weights.sum() + 1e-12)
        scatter += (rows.T * weights) @ rows
        errors[level] = noise_weight * scatter.trace() ** 2 / max(weights.sum(), 1)
        scatter -= scatter.trace() / n_features * np.eye(n_features)
    own = scatters.reshape(len(scatters), -1)
    others = own.sum(axis=0) - own
    norms = np.sqrt(np.vecdot(own, own) + errors)
    norms *= np.sqrt(np.vecdot(others, others) + np.maximum(errors.sum() - errors, 0))
    return np.vecdot(own, others) / (norms + 1e-12)
