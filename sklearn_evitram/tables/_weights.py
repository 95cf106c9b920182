"""Weight the columns of a table by their dependence on the other columns.

Any discrete column splits the rows into separate groups. They are clusters only if
other columns differ between them too, and a column of noise hides the clusters.
"""

import numpy as np
from scipy import linalg

from .._utils.arrays import make_indicator_matrix

# Bounds the covariance matrix to 32 MB; in a wider table no single column dominates.
MAX_WIDTH = 2048
# A quantity with so few values leaves gaps between the rows, as categories do.
MAX_DISCRETE_VALUE_COUNT = 5
# A column has full weight if its R² on each other column sums to this.
FULL_WEIGHT_R2 = 0.25
# The weight of a discrete column that is independent of the others. It is small because
# a learned metric can stretch a direction without noise about sevenfold.
MIN_DISCRETE_WEIGHT = 0.04
# That of a continuous column is higher, because R² misses nonlinear dependence.
MIN_CONTINUOUS_WEIGHT = 0.5
# Above this R², a discrete column recodes another, up to a few typing errors.
DISCRETE_RECODING_R2 = 0.95
# Above this R², a continuous column is another in different units, up to rounding.
CONTINUOUS_RECODING_R2 = 0.999
# Kurtosis minus squared skewness is 1 for two points, and 1.8 for uniform values.
MAX_MULTIMODAL_KURTOSIS = 1.7


def compute_weights(
    encoded: np.ndarray,
    column_indices: np.ndarray,
    is_one_hot: np.ndarray,
    value_counts: np.ndarray,
) -> np.ndarray:
    """Return a weight up to 1 per column; feature j encodes `column_indices[j]`.

    Columns that recode each other count as one column. If no column depends on
    another, all weights are about 1.
    """
    n_rows, width = encoded.shape
    if width > MAX_WIDTH:
        return np.ones(len(value_counts))
    centered = np.nan_to_num(encoded - np.nanmean(encoded, axis=0, dtype=np.float64))
    r2, ranks = _compute_pairwise_r2(centered, column_indices)
    is_discrete = is_one_hot | (value_counts <= MAX_DISCRETE_VALUE_COUNT)
    is_recoded = r2 > np.where(
        is_discrete & is_discrete[:, None], DISCRETE_RECODING_R2, CONTINUOUS_RECODING_R2
    )
    np.fill_diagonal(is_recoded, True)
    shares = 1 / (is_recoded & is_recoded.T).sum(axis=1)
    # A column that determines another, as a city does its country, is no support.
    excess = np.where(is_recoded | is_recoded.T, 0, r2 - ranks / n_rows)
    # Subtracts two standard errors of an independent column's sum.
    dependence = (excess @ shares - 2 * np.sqrt(2 * width) / n_rows).clip(0)
    features = centered[:, np.unique(column_indices, return_index=True)[1]]
    m2, m3, m4 = (np.mean(features**power, axis=0) for power in (2, 3, 4))
    is_multimodal = m4 * m2 - m3**2 < MAX_MULTIMODAL_KURTOSIS * m2**3
    offset = MIN_DISCRETE_WEIGHT**2 * FULL_WEIGHT_R2
    dependence[is_multimodal & ~is_discrete] = FULL_WEIGHT_R2
    ratios = (dependence + offset) / (min(dependence.max(), FULL_WEIGHT_R2) + offset)
    floors = np.where(is_discrete, MIN_DISCRETE_WEIGHT, MIN_CONTINUOUS_WEIGHT)
    return np.sqrt(ratios).clip(floors, 1) * np.sqrt(shares)


def _compute_pairwise_r2(
    centered: np.ndarray, column_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the R² of column i on column j, and the rank of each column's features."""
    scatter = centered.T @ centered
    membership = make_indicator_matrix(column_indices)
    explained = np.empty((len(scatter), membership.shape[1]))
    ranks = np.empty(membership.shape[1])
    for index in range(len(ranks)):
        block = scatter[:, column_indices == index]
        inverse, ranks[index] = linalg.pinvh(
            block[column_indices == index], rtol=1e-6, return_rank=True
        )
        explained[:, index] = np.sum(block @ inverse * block, axis=1)
    totals = (scatter.diagonal() @ membership).clip(np.finfo(float).tiny)
    return membership.T @ explained / totals[:, None], ranks
