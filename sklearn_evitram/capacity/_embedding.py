"""The coordinates in which the noise model is fitted."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.utils import check_array

from .._utils.arrays import to_dense

# Enough to separate 20 equidistant clusters; more only adds parameters to estimate.
_MAX_DIMS = 20
# Up to this width every principal axis is examined, and discrete columns are jittered.
_MAX_NARROW_FEATURES = 100
# At most this many distinct rows are categories, and not samples of a density.
_MAX_CATEGORY_COUNT = 12
# More copies of one row would dominate the likelihood, since their variance is zero.
_MAX_COPIES = 50
# The z-score from which an axis is kept whatever its variance.
MIN_BIMODALITY = 4.0


def embed_rows(X: Any, seed: int) -> tuple[NDArray, NDArray, bool]:
    """Return principal coordinates, the rows to fit, and whether X is discrete."""
    X = check_array(X, accept_sparse="csr", dtype=np.float64, ensure_all_finite=False)
    if sparse.issparse(X) and min(X.shape) > _MAX_NARROW_FEATURES and X.nnz:
        X = np.asarray(PCA(_MAX_DIMS, random_state=seed).fit_transform(X))
    X = to_dense(X)
    if not (is_finite := np.isfinite(X)).all():
        means = np.where(is_finite, X, 0).sum(axis=0) / is_finite.sum(axis=0).clip(1)
        X = np.where(is_finite, X, means)
    X = X[:, np.ptp(X, axis=0) > 0]
    if not X.size:
        return np.zeros((len(X), 1)), np.arange(len(X)), False
    X = X - np.median(X, axis=0)
    X /= np.abs(X).max()
    rng = np.random.default_rng(seed)
    hashes = np.einsum("ij,j->i", X, rng.random(X.shape[1]))
    counts = np.unique_counts(hashes).counts
    rows = np.arange(len(X))
    if len(counts) > _MAX_CATEGORY_COUNT:
        rows = _thin_copies(hashes, counts)
    is_narrow, is_discrete = X.shape[1] <= _MAX_NARROW_FEATURES, False
    if is_narrow:
        # Without jitter, every value of a count or a rating is a mode.
        widths = _get_bin_widths(X, counts)
        is_discrete = bool(np.median(widths / X.std(axis=0)) > 1)
        X = X + widths * rng.uniform(-0.5, 0.5, X.shape)
    # Outliers move to a logarithmic distance, so that they do not determine the axes.
    norms = np.linalg.norm(X, axis=1, keepdims=True)
    excess = np.maximum(norms / (3 * np.quantile(norms[norms > 0], 0.98)), 1)
    X *= (1 + np.log(excess)) / excess
    n_dims = min(*X.shape, _MAX_NARROW_FEATURES if is_narrow else _MAX_DIMS)
    points = np.asarray(PCA(n_dims, random_state=seed).fit_transform(X))
    points = points[:, points.std(axis=0) > 1e-6 * points[:, 0].std()]
    is_leading = np.arange(points.shape[1]) < _MAX_DIMS
    points = points[:, is_leading | (compute_bimodality(points) > MIN_BIMODALITY)]
    return points / points.std(), rows, is_discrete


def compute_bimodality(points: NDArray) -> NDArray:
    """Return each column's squared skewness minus excess kurtosis, as a z-score."""
    centered = points - points.mean(axis=0)
    scaled = centered / np.maximum(centered.std(axis=0), np.finfo(float).tiny)
    squares = scaled * scaled
    excess = (squares * scaled).mean(axis=0) ** 2 + 3 - (squares * squares).mean(axis=0)
    return excess * np.sqrt(len(points) / 24)


def _thin_copies(hashes: NDArray, counts: NDArray) -> NDArray:
    """Return row indices with each multiplicity divided by the lower quartile's.

    Repeating every row adds no evidence, whereas one row with many copies is a cluster.
    """
    copy_indices = np.arange(len(hashes)) - np.repeat(
        np.cumsum(counts) - counts, counts
    )
    step = np.quantile(counts, 0.25, method="lower")
    is_kept = (copy_indices % step == 0) & (copy_indices < _MAX_COPIES * step)
    return np.sort(np.argsort(hashes, kind="stable")[is_kept])


def _get_bin_widths(X: NDArray, row_counts: NDArray) -> NDArray:
    """Return the resolution of each column, or zeros if the gaps are structure."""
    widths = np.array([np.diff(np.unique(column)).min() for column in X.T])
    # A coarse column among much finer ones marks real groups.
    widths = np.minimum(widths, 3 * np.quantile(widths, 0.5, method="lower"))
    # So do a few distinct rows, unless they fill their grid or are rare deviations.
    log_bin_count = np.log1p(np.ptp(X, axis=0) / widths).sum()
    is_sparse_grid = np.log(len(row_counts) / 0.7) < log_bin_count
    is_categorical = is_sparse_grid and row_counts.max() <= len(X) / 2
    if len(row_counts) <= (_MAX_CATEGORY_COUNT if is_categorical else 2):
        return np.zeros_like(widths)
    return widths
