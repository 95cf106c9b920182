"""Select the rows on which clusters are described."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing

# Enough to show a cluster on the map, however many clusters there are.
MIN_CLUSTER_ROW_COUNT = 10


def count_rows(X: Any) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


def take_rows(X: Any, rows: np.ndarray) -> Any:
    """Return the sorted, distinct `rows` of X, in the same kind of container."""
    if len(rows) == count_rows(X):
        return X
    return X.tocsr()[rows] if sparse.issparse(X) else _safe_indexing(X, rows)


def sample_clusters(labels: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return about `size` sorted rows, and the number of rows that each stands for.

    The sample is uniform, but a small cluster gets a quarter of an equal share.
    """
    groups = labels + 1
    counts = np.bincount(groups)
    min_count = max(size / 4 / np.count_nonzero(counts), MIN_CLUSTER_ROW_COUNT)
    rates = np.maximum(size / len(labels), min_count / np.maximum(counts, 1))
    is_selected = np.random.default_rng(0).random(len(labels)) < rates[groups]
    rows = np.flatnonzero(is_selected)
    selected_counts = np.bincount(groups[rows], minlength=len(counts))
    return rows, counts[groups[rows]] / selected_counts[groups[rows]]
