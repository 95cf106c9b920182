"""One-way analysis of variance of each column."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import gen_batches

from .._utils.arrays import make_indicator_matrix, to_dense

# A chunk of this many values stays in the processor cache.
CHUNK_VALUE_COUNT = 2**16
# Keeps the cost of adding a chunk's class sums small relative to computing them.
MIN_CHUNK_ROWS_PER_CLASS = 16
# Up to this many classes, a dense indicator matrix multiplies faster.
MAX_DENSE_CLASS_COUNT = 16
# Above this share of the sum of squares, the mean cancels two digits of the variance.
MAX_MEAN_SHARE = 0.99
EPSILON = np.finfo(np.float64).eps


def compute_f_statistic(X: Any, classes: np.ndarray) -> np.ndarray:
    """Return each column's F value for the classes 0, 1, ...; -1 is excluded."""
    n_rows, n_classes = np.count_nonzero(classes >= 0), classes.max() + 1
    return _compute_variance_ratio(X, classes) * (n_rows - n_classes) / (n_classes - 1)


def compute_gaussian_information(X: Any, classes: np.ndarray) -> np.ndarray:
    """Return each column's information in nats, for Gaussian classes."""
    return np.log1p(_compute_variance_ratio(X, classes)) / 2


def _compute_variance_ratio(X: Any, classes: np.ndarray) -> np.ndarray:
    """Divide the sum of squares between classes by that within them."""
    rows = np.flatnonzero(classes >= 0)
    class_sizes = np.bincount(classes[rows])
    compute_moments = (
        _compute_sparse_moments if sparse.issparse(X) else _compute_dense_moments
    )
    with np.errstate(over="ignore", invalid="ignore"):
        sums, squares = compute_moments(X, rows, classes[rows], len(class_sizes))
        mean_term = sums.sum(axis=0) ** 2 / len(rows)
        between = (sums * sums).T @ (1 / class_sizes) - mean_term
    if not np.isfinite(between + squares).all():
        raise ValueError("X holds values too large to square. Rescale the features.")
    total = squares - mean_term
    # The floor keeps F finite for a column that is constant within each class.
    within = np.maximum(total - between, EPSILON * total)
    ratio = np.divide(
        between.clip(0), within, out=np.zeros_like(total), where=within > 0
    )
    # A column whose offset causes cancellation has few zeros, so it is densified.
    if sparse.issparse(X) and (is_offset := mean_term > MAX_MEAN_SHARE * squares).any():
        ratio[is_offset] = _compute_variance_ratio(to_dense(X[:, is_offset]), classes)
    return ratio


def _compute_dense_moments(
    X: np.ndarray, rows: np.ndarray, classes: np.ndarray, n_classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return sums by class and sums of squares, measured from the first row.

    That origin removes a large offset, and makes a constant column exactly zero.
    """
    origin = X[rows[0]].astype(np.float64)
    sums, squares = np.zeros((n_classes, X.shape[1])), np.zeros(X.shape[1])
    chunk_size = max(
        CHUNK_VALUE_COUNT // X.shape[1], MIN_CHUNK_ROWS_PER_CLASS * n_classes
    )
    for chunk in gen_batches(len(rows), chunk_size):
        values = X[chunk if len(rows) == len(X) else rows[chunk]].astype(np.float64)
        values -= origin
        sums += _sum_by_class(values, classes[chunk], n_classes)
        squares += np.einsum("ij,ij->j", values, values)
    return sums, squares


def _compute_sparse_moments(
    X: Any, rows: np.ndarray, classes: np.ndarray, n_classes: int
) -> tuple[Any, np.ndarray]:
    X = sparse.csr_array(X, dtype=np.float64)
    X = X if len(rows) == X.shape[0] else X[rows]
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    sums = _sum_by_class(X, classes, n_classes)
    squared = sparse.csr_array((X.data**2, X.indices, X.indptr), shape=X.shape)
    return sums, squared.T @ np.ones(len(rows))


def _sum_by_class(X: Any, classes: np.ndarray, n_classes: int) -> Any:
    if n_classes <= MAX_DENSE_CLASS_COUNT:
        return np.eye(n_classes).take(classes, axis=0).T @ X
    return make_indicator_matrix(classes, n_classes).T.tocsr() @ X
