"""Impute NaN by a ridge regression on the nearest reference rows.

A global linear model is not enough: principal components are uncorrelated, so it would
return the mean, which lies between the clusters.
"""

from typing import Any

import numpy as np
from sklearn.utils import gen_batches

from .._utils.arrays import MAX_DENSE_VALUES, sample_rows

# Bounds the time per incomplete row; a cluster of 1% of the rows keeps 20 references.
MAX_REFERENCE_COUNT = 2048
# Bounds the references in a saved model to 4 MB.
MAX_REFERENCE_VALUES = 2**20
# The error is nearly flat from 16 to 32 neighbors, and the solve is cubic in them.
NEIGHBOR_COUNT = 16
# Relative to the neighbors' mean squared deviation; less overfits in few dimensions.
RIDGE_PENALTY = 4.0
# Keeps the distances of one batch to all references in the processor cache.
BATCH_SIZE = 256


def fit_imputer(matrix: np.ndarray, seed: int) -> dict[str, Any]:
    """Return a sample of the rows of `matrix`, completed, centered and scaled."""
    size = np.clip(MAX_REFERENCE_VALUES // matrix.shape[1], 64, MAX_REFERENCE_COUNT)
    sample = matrix[sample_rows(len(matrix), size, seed)].astype(np.float64)
    counts = np.count_nonzero(~np.isnan(sample), axis=0)
    center = np.nansum(sample, axis=0) / np.maximum(counts, 1)
    sample -= center
    scale = float(np.abs(np.nan_to_num(sample)).max()) or 1.0
    sample = (sample / scale).astype(np.float32)
    references = np.nan_to_num(sample)
    if len(rows := np.flatnonzero(np.isnan(sample).any(axis=1))):
        references[rows] = _regress_missing_values(
            sample[rows], references, excluded=rows
        )
    return {"references": references, "center": center, "scale": scale}


def impute_in_place(imputer: dict[str, Any], matrix: np.ndarray) -> np.ndarray:
    """Replace each NaN in `matrix`; return the mask of the rows that held only NaN."""
    is_empty = np.zeros(len(matrix), dtype=bool)
    center, scale = imputer["center"], imputer["scale"]
    batch_size = max(1, MAX_DENSE_VALUES // 16 // matrix.shape[1])
    for batch in gen_batches(len(matrix), batch_size):
        block = matrix[batch]
        is_missing = np.isnan(block)
        is_empty[batch] = is_missing.all(axis=1)
        if len(rows := np.flatnonzero(is_missing.any(axis=1))):
            # The clip keeps squared distances finite in float32.
            scaled = ((block[rows] - center) / scale).clip(-1e6, 1e6)
            filled = _regress_missing_values(
                scaled.astype(np.float32), imputer["references"]
            )
            filled = filled.astype(np.float64) * scale + center
            block[is_missing] = filled[is_missing[rows]]
    return is_empty


def _regress_missing_values(
    rows: np.ndarray, references: np.ndarray, excluded: np.ndarray | None = None
) -> np.ndarray:
    """Complete `rows`; row i does not use the reference `excluded[i]`."""
    count = max(1, min(NEIGHBOR_COUNT, len(references) // 4))
    # The product of [mask, 1, row] with this is the squared distance on the observed
    # columns, up to a constant per row. The mask omits the complete columns.
    is_masked = np.isnan(rows).any(axis=0)
    squares = references**2
    complete_squares = squares[:, ~is_masked].sum(axis=1, keepdims=True)
    expansion = np.hstack([squares[:, is_masked], complete_squares, -2 * references]).T
    completed = np.nan_to_num(rows)
    batch_size = max(1, min(BATCH_SIZE, MAX_DENSE_VALUES // count // rows.shape[1]))
    for batch in gen_batches(len(rows), batch_size):
        is_observed, values = ~np.isnan(rows[batch]), completed[batch]
        ones = np.ones_like(values[:, :1])
        distances = np.hstack([is_observed[:, is_masked], ones, values]) @ expansion
        if excluded is not None:
            distances[np.arange(len(values)), excluded[batch]] = np.inf
        neighbors = references[np.argpartition(distances, count - 1)[:, :count]]
        mean = neighbors.mean(axis=1)
        neighbors -= mean[:, None]
        observed = neighbors * is_observed[:, None]
        gram = observed @ observed.mT
        penalty = RIDGE_PENALTY * np.trace(gram, axis1=1, axis2=2) / count
        gram += np.eye(count) * np.where(penalty > 1e-12, penalty, 1)[:, None, None]
        weights = np.linalg.solve(gram, observed @ (values - mean)[:, :, None])
        estimate = mean + (weights.mT @ neighbors)[:, 0]
        # A row with no observed value is equally far from every reference.
        estimate[~is_observed.any(axis=1)] = 0
        completed[batch] = np.where(is_observed, values, estimate)
    return completed
