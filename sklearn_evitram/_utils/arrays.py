"""Row sampling, chunked evaluation and per-group sums."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from sklearn.utils import gen_batches

# Limits a dense float64 copy to 128 MB.
MAX_DENSE_VALUES = 2**24
# Keeps the intermediate arrays of one chunk in the processor cache.
CHUNK_ROW_COUNT = 1024


def to_dense(matrix: Any) -> np.ndarray:
    """Convert a sparse matrix to an array, and return other input unchanged."""
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def sample_rows(n_samples: int, size: int, seed: int) -> np.ndarray:
    """Return up to `size` sorted row indices, drawn without replacement."""
    if n_samples <= size:
        return np.arange(n_samples)
    return np.sort(np.random.default_rng(seed).choice(n_samples, size, replace=False))


def find_distinct_rows(X: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the first index of each distinct row, and each row's position in those."""
    if sparse.issparse(X):
        X = sparse.csr_array(X, copy=True)
        X.sum_duplicates()
        X.eliminate_zeros()
        entries = np.rec.fromarrays([X.indices, X.data])
        offsets = (X.indptr.astype(np.int64) * entries.itemsize).tolist()
        buffer = entries.tobytes()
        keys = (buffer[start:stop] for start, stop in pairwise(offsets))
    else:
        keys = (row.tobytes() for row in X + X.dtype.type(0))  # Maps -0.0 to 0.0.
    positions: dict[bytes, int] = {}
    inverse = np.array([positions.setdefault(key, len(positions)) for key in keys])
    return np.unique(inverse, return_index=True)[1], inverse


def renumber_labels(labels: np.ndarray) -> np.ndarray:
    """Map non-negative `labels` to consecutive integers, preserving their order."""
    return (np.cumsum(np.bincount(labels) > 0) - 1)[labels]


def make_indicator_matrix(
    labels: np.ndarray, n_labels: int | None = None, dtype: Any = np.float64
) -> sparse.csr_array:
    """Return the (n_rows, n_labels) one-hot matrix; a negative label has no entry."""
    is_labeled = labels >= 0
    indptr = np.concatenate([[0], np.cumsum(is_labeled)])
    n_labels = labels.max(initial=-1) + 1 if n_labels is None else n_labels
    return sparse.csr_array(
        (np.ones(indptr[-1], dtype), labels[is_labeled], indptr),
        shape=(len(labels), n_labels),
    )


def compute_group_means(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the mean row of each label from 0 up, and zeros for an unused label."""
    sums = make_indicator_matrix(labels).T @ points
    return sums / np.maximum(np.bincount(labels[labels >= 0]), 1)[:, None]


def map_chunks(
    function: Callable[..., np.ndarray],
    *tables: Any,
    rows: np.ndarray | None = None,
    dtype: Any = None,
) -> np.ndarray:
    """Apply `function` to aligned chunks of `tables`, or of their given `rows`."""
    n_rows, n_columns = tables[0].shape
    n_rows = n_rows if rows is None else len(rows)
    chunk_size = max(1, min(CHUNK_ROW_COUNT, MAX_DENSE_VALUES // n_columns))
    if n_rows <= chunk_size and rows is None:
        return np.asarray(function(*tables), dtype=dtype)
    result = None
    for chunk in gen_batches(n_rows, chunk_size):
        part = function(*(t[chunk if rows is None else rows[chunk]] for t in tables))
        if result is None:
            result = np.empty((n_rows, *part.shape[1:]), dtype=dtype or part.dtype)
        result[chunk] = part
    assert result is not None
    return result


def match_clusters(
    labels: np.ndarray, reference: np.ndarray, n_labels: int = 0
) -> np.ndarray:
    """Return the one-to-one map of label values that agrees best with `reference`.

    Rows with a negative value in either are ignored.
    """
    size = max(labels.max() + 1, reference.max() + 1, n_labels)
    counts = make_indicator_matrix(labels, size).T @ make_indicator_matrix(
        reference, size
    )
    return linear_sum_assignment(counts.toarray(), maximize=True)[1]
