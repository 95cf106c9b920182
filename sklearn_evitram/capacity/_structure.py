"""A test of whether a matrix has any cluster structure.

The null hypothesis is one unimodal population: an elliptical one whose columns may be
transformed monotonically, or one with independent principal components, together with
any independent categorical columns. Overlapping clusters violate it in their third
moments. Symmetric arrangements do not, and need a density valley.
"""

from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special, stats
from sklearn.decomposition import PCA
from sklearn.utils.extmath import randomized_svd

from .._utils.arrays import find_distinct_rows, sample_rows, to_dense
from ._basins import fit_noise_model
from ._embedding import compute_bimodality

# Size limits: the time is linear in the rows, and cubic in the components.
MAX_ROW_COUNT = 2000
MAX_COLUMN_COUNT = 256
COMPONENT_COUNT = 8
MAX_BASIN_COUNT = 8
SHUFFLE_COUNT = 6
# The false positive rate of each moment test.
SIGNIFICANCE_LEVEL = 0.01
# Lower, because one test decides for a sparse matrix, and text exceeds it by far.
SPARSE_SIGNIFICANCE_LEVEL = 0.001
# A categorical column with this share of the total variance is itself the clustering.
DOMINANT_VARIANCE_SHARE = 0.8
# Fewer distinct rows that repeat are clusters; more are copies of a continuous sample.
MIN_CONTINUOUS_ROW_COUNT = 32
# Basins that together hold less than this share of the rows may be parts of a tail.
MAX_TAIL_SHARE = 0.1
# A column is skewed if the upper half of its central 80% is this much wider.
MIN_CENTRAL_SKEW = 1.5


def has_structure(points: Any, seed: int, *, test_valleys: bool = True) -> bool:
    """Test whether the rows of a matrix form more than one cluster.

    Parameters
    ----------
    points : {ndarray, sparse matrix} of shape (n_samples, n_features)
        Finite values. Prefer the original columns to their principal components: a
        rotation hides that skewed or categorical columns are independent.
    seed : int
        Seeds the sample of rows and the tests.
    test_valleys : bool, default=True
        If the third moments show no structure, also search for density valleys. That
        is slower, and finds symmetric arrangements such as two equal clusters.

    Returns
    -------
    has_structure : bool
        False if the rows are consistent with one unimodal population.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_evitram.capacity import has_structure
    >>> noise = np.random.default_rng(0).exponential(size=(300, 4))
    >>> has_structure(noise, 0), has_structure(np.r_[noise, noise + 9], 0)
    (False, True)
    """
    points = sparse.csr_array(points) if sparse.issparse(points) else np.asarray(points)
    points = points[sample_rows(points.shape[0], MAX_ROW_COUNT, seed)].astype(float)
    if sparse.issparse(points) and min(points.shape) > MAX_COLUMN_COUNT and points.nnz:
        return _has_correlated_columns(points, seed)
    points = to_dense(points)
    distinct = points[find_distinct_rows(points)[0]]
    is_continuous = np.diff(np.sort(distinct, axis=0), axis=0).all(axis=0).any()
    if is_continuous and len(distinct) >= MIN_CONTINUOUS_ROW_COUNT:
        points = distinct
    points = points[:, np.ptp(points, axis=0) > 0]
    if len(points) < 4 or not points.size:
        return bool(points.size)
    points = points - np.median(points, axis=0)
    points /= np.abs(points).max()
    is_flag = ((points == points.min(axis=0)) | (points == points.max(axis=0))).all(0)
    if points.shape[1] <= MAX_COLUMN_COUNT and is_flag.any():
        if _has_dependent_flags(points, is_flag):
            return True
        points = points[:, ~is_flag]
    if not points.size:
        return False
    rng = np.random.default_rng(seed)
    points = np.column_stack([_spread_ties(values, rng) for values in points.T])
    given = _compute_normal_scores(points) * points.std(axis=0)
    p_values = (
        _test_coskewness(_compute_components(given, seed)),
        _test_coskewness(_compute_normal_scores(_compute_components(points, seed))),
    )
    if max(p_values) < SIGNIFICANCE_LEVEL:
        return True
    return test_valleys and _has_separate_basins(points, seed)


def _has_correlated_columns(matrix: sparse.csr_array, seed: int) -> bool:
    """Return whether leading components have more variance than with shuffled columns.

    The components of independent sparse columns are skewed, so moments do not apply.
    """
    rng, entries, n_rows = np.random.default_rng(seed), matrix.tocoo(), matrix.shape[0]
    variances = []
    for max_shift in (1, *SHUFFLE_COUNT * [n_rows]):
        shifts = rng.integers(max_shift, size=matrix.shape[1])[entries.col]
        rows = (rng.permutation(n_rows)[entries.row] + shifts) % n_rows
        shuffled = sparse.csr_array((entries.data, (rows, entries.col)), matrix.shape)
        pca = PCA(COMPONENT_COUNT, random_state=seed).fit(shuffled)
        variances.append(pca.explained_variance_.sum())
    observed, *null = variances
    limit = stats.t.isf(SPARSE_SIGNIFICANCE_LEVEL, len(null) - 1) * np.std(null, ddof=1)
    return bool(observed - np.mean(null) > limit * np.sqrt(1 + 1 / len(null)))


def _has_separate_basins(points: NDArray, seed: int) -> bool:
    """Return whether a density valley separates more than the end of a heavy tail."""
    # Skewed columns leave sparse regions between the axes, which look like valleys.
    low, median, high = np.quantile(points, [0.1, 0.5, 0.9], axis=0)
    is_skewed = high - median > MIN_CENTRAL_SKEW * (median - low)
    is_skewed &= compute_bimodality(points) < 0
    scores = _compute_normal_scores(points) * points.std(axis=0)
    points = np.where(is_skewed & (points.shape[1] > 1), scores, points)
    is_member = fit_noise_model(points, MAX_BASIN_COUNT, [], seed).basins.T > 0.5
    *others, largest = is_member[np.argsort(is_member.sum(axis=1))]
    if np.sum(others) > MAX_TAIL_SHARE * len(points):
        return True
    for rows in filter(np.any, others):
        positions = points @ (points[rows].mean(axis=0) - points[largest].mean(axis=0))
        gap = np.median(positions[rows]) - positions[largest].max()
        if gap > 2 * positions[rows].std():
            return True
    return False


def _spread_ties(values: NDArray, rng: np.random.Generator) -> NDArray:
    """Spread each repeated value halfway to its neighbors, so that it is no mode."""
    distinct, inverse, counts = np.unique(
        values, return_inverse=True, return_counts=True
    )
    gaps = np.pad(np.diff(distinct), 1, "edge")
    offsets = rng.uniform(-gaps[inverse], gaps[inverse + 1]) / 2
    return values + offsets * (counts[inverse] > 1)


def _has_dependent_flags(points: NDArray, is_flag: NDArray) -> bool:
    """Return whether a categorical column is dominant, or depends on another column."""
    # Adjacent flags that exclude each other are one categorical column.
    columns, is_covered = np.arange(points.shape[1]), None
    for index, values in enumerate(points.T):
        is_set = values == values.max()
        if is_flag[index] and is_covered is not None and not any(is_covered & is_set):
            columns[index], is_set = columns[index - 1], is_covered | is_set
        is_covered = is_set if is_flag[index] else None
    variances = np.bincount(columns, points.var(axis=0))
    if variances[columns[is_flag]].max() > DOMINANT_VARIANCE_SHARE * variances.sum():
        return True
    # Fisher's exact test stays valid for rare flags, unlike a correlation's z-score.
    is_high = points > np.where(is_flag, points.min(axis=0), 0)
    is_high |= ~is_high.any(axis=0) & (points == 0)
    counts, joint = is_high.sum(axis=0), is_high.T.astype(float) @ is_high
    is_tested = np.triu((is_flag | is_flag[:, None]) & (columns != columns[:, None]))
    first, second = np.nonzero(is_tested)
    expected = counts[first] * counts[second] / len(points)
    deviations = abs(joint[is_tested] - expected) / np.sqrt(expected)
    top = np.argsort(-deviations)[:32]
    null = stats.hypergeom(len(points), counts[first[top]], counts[second[top]])
    observed = joint[is_tested][top]
    p_values = 2 * np.minimum(null.cdf(observed), null.sf(observed - 1))
    return bool((p_values * len(first) < SIGNIFICANCE_LEVEL).any())


def _compute_components(points: NDArray, seed: int) -> NDArray:
    """Return the leading principal components, with unit variance."""
    centered = points - points.mean(axis=0)
    size = min(COMPONENT_COUNT, *points.shape)
    left, values, _ = randomized_svd(centered, size, n_iter=2, random_state=seed)
    return left[:, values > 1e-6 * values[0]] * np.sqrt(len(points))


def _compute_normal_scores(points: NDArray) -> NDArray:
    """Replace each value by the Gaussian quantile of its rank in its column."""
    quantiles = special.ndtri((np.arange(len(points)) + 0.5) / len(points))
    scores = np.empty_like(points)
    np.put_along_axis(scores, np.argsort(points, axis=0), quantiles[:, None], 0)
    return scores


def _test_coskewness(scores: NDArray) -> float:
    """Return the p-value that all third moments across columns are zero."""
    if scores.shape[1] < 2:
        return 1.0
    triples = combinations_with_replacement(range(scores.shape[1]), 3)
    a, b, c = np.array([each for each in triples if each[0] < each[2]]).T
    products = scores[:, a] * scores[:, b] * scores[:, c]
    # The columns were centered, which removes the linear part of each product.
    products -= scores @ np.linalg.lstsq(scores, products)[0]
    scatter = products.T @ products
    # Satterthwaite's approximation of a weighted sum of chi-squared variables.
    scale = np.sum(scatter**2) / scatter.trace()
    statistic = np.sum(products.sum(axis=0) ** 2)
    return float(stats.chi2.sf(statistic / scale, scatter.trace() / scale))
