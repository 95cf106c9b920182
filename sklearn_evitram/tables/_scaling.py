"""Put the quantities and the categories of a mixed table on a common scale."""

from typing import Any

import numpy as np
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from ._columns import Column

# The distance between two categories, in standard deviations of a quantity. It is the
# default of k-prototypes; wider gaps make the neighbor graph follow any category.
CATEGORY_DISTANCE = 0.5**0.5
# Many categorical columns leave no such gaps. From two of them up to this many, the
# squared distance grows in proportion, and reaches that of plain one-hot columns.
MAX_CATEGORICAL_COUNT = 8
# Values are clipped one range beyond this quantile, so a typo cannot set the scale.
CLIP_QUANTILE = 0.01
# A quantity with so few values leaves gaps between the rows, as categories do.
MAX_DISCRETE_VALUE_COUNT = 5
# A column has full weight if the others explain this fraction of its variance.
FULL_WEIGHT_R2 = 0.25
# The weight of a discrete column that is independent of the others.
MIN_WEIGHT = 0.25
# That of a continuous column is higher, because R² misses clusters within one column.
MIN_CONTINUOUS_WEIGHT = 0.5
# Makes the covariance invertible: the indicators of one column sum to a constant.
COVARIANCE_RIDGE = 1e-4


def fit_scaling(columns: list[Column], values: np.ndarray) -> dict[str, Any]:
    """Fit the encoders on `values`, which has one `read_column` result per column."""
    is_categorical = np.array([column["kind"] == "categorical" for column in columns])
    widths = np.array([len(column["categories"]) or 1 for column in columns])
    scaling: dict[str, Any] = {
        "is_categorical": is_categorical,
        "scaler": None,
        "one_hot": None,
    }
    value_counts = np.array([len(np.unique(v[~np.isnan(v)])) for v in values.T])
    weights = np.where(is_categorical, CATEGORY_DISTANCE / 2**0.5, 1.0)
    is_nominal = is_categorical | (value_counts == 2)
    if not is_categorical.all():
        quantities = values[:, ~is_categorical]
        low, high = np.nanquantile(quantities, [CLIP_QUANTILE, 1 - CLIP_QUANTILE], 0)
        margin = np.where(high > low, high - low, np.inf)
        scaling["bounds"] = np.array([low - margin, high + margin])
        quantities = quantities.clip(*scaling["bounds"])
        scaler = StandardScaler().set_output(transform="default").fit(quantities)
        scaling["scaler"] = scaler
        # Two values are two categories; standardizing makes a rare one an outlier.
        ranges = np.nanmax(quantities, axis=0) - np.nanmin(quantities, axis=0)
        is_binary = value_counts[~is_categorical] == 2
        binary_weights = CATEGORY_DISTANCE * scaler.scale_ / ranges
        weights[~is_categorical] = np.where(is_binary, binary_weights, 1.0)
    if is_categorical.any():
        one_hot = OneHotEncoder(
            categories=[np.arange(width) for width in widths[is_categorical]],
            handle_unknown="ignore",
            sparse_output=False,
            dtype=np.float32,
        ).set_output(transform="default")
        scaling["one_hot"] = one_hot.fit(np.zeros((1, is_categorical.sum()), int))
    order = np.argsort(is_categorical, kind="stable")
    column_indices = np.repeat(order, widths[order])
    scaling["weights"] = weights[column_indices]
    is_discrete = is_categorical | (value_counts <= MAX_DISCRETE_VALUE_COUNT)
    encoded = scale_values(scaling, values)
    scaling["column_weights"] = _compute_weights(encoded, column_indices, is_discrete)
    nominal_count = np.sum(scaling["column_weights"][is_nominal] ** 2)
    factor = np.sqrt(np.clip(nominal_count, 2, MAX_CATEGORICAL_COUNT) / 2)
    factors = scaling["column_weights"] * np.where(is_nominal, factor, 1)
    scaling["weights"] *= factors[column_indices]
    return scaling


def _compute_weights(
    encoded: np.ndarray, column_indices: np.ndarray, is_discrete: np.ndarray
) -> np.ndarray:
    """Return a weight per column that grows with its R² on the other columns.

    Any discrete column splits the rows into separate groups. They are clusters only if
    other columns differ between them too. If they do, a continuous column that is
    independent of the others would hide them. If no column depends on another, all
    weights are about 1.
    """
    n_rows, width = encoded.shape
    n_columns = column_indices.max() + 1
    if width >= n_rows - 1:
        return np.ones(n_columns)
    centered = np.nan_to_num(encoded - np.nanmean(encoded, axis=0, dtype=np.float64))
    covariance = centered.T @ centered / n_rows + COVARIANCE_RIDGE * np.eye(width)
    precision = np.linalg.inv(covariance)
    r2 = np.empty(n_columns)
    for index in range(n_columns):
        block = np.ix_(*2 * [column_indices == index])
        residual = np.trace(np.linalg.inv(precision[block]))
        degrees_of_freedom = n_rows - 1 - width + block[0].size
        adjustment = (n_rows - 1) / degrees_of_freedom
        r2[index] = max(0, 1 - adjustment * residual / np.trace(covariance[block]))
    # The standard error of the adjusted R² of an independent column.
    standard_error = np.sqrt(2 * width / n_rows / (n_rows - width))
    offset = MIN_WEIGHT**2 * FULL_WEIGHT_R2 / (1 - MIN_WEIGHT**2) + standard_error
    largest = np.where(is_discrete, r2.max(), r2.max(initial=0, where=is_discrete))
    weights = np.sqrt((r2 + offset) / (np.minimum(largest, FULL_WEIGHT_R2) + offset))
    return weights.clip(np.where(is_discrete, MIN_WEIGHT, MIN_CONTINUOUS_WEIGHT), 1)


def scale_values(scaling: dict[str, Any], values: np.ndarray) -> np.ndarray:
    """Return the scaled quantities, then the one-hot categories; NaN is preserved."""
    is_categorical, blocks = scaling["is_categorical"], []
    if (scaler := scaling["scaler"]) is not None:
        quantities = values[:, ~is_categorical].clip(*scaling["bounds"])
        blocks.append(scaler.transform(quantities))
    if (one_hot := scaling["one_hot"]) is not None:
        codes = values[:, is_categorical]
        indicators = one_hot.transform(np.nan_to_num(codes).astype(int))
        widths = [len(categories) for categories in one_hot.categories_]
        indicators[np.repeat(np.isnan(codes), widths, axis=1)] = np.nan
        blocks.append(indicators)
    return np.hstack(blocks, dtype=np.float32) * scaling["weights"].astype(np.float32)


def unscale_values(scaling: dict[str, Any], encoded: np.ndarray) -> np.ndarray:
    """Invert `scale_values`; the largest indicator of a column gives its category."""
    is_categorical = scaling["is_categorical"]
    quantities, indicators = np.hsplit(
        encoded / scaling["weights"], [np.sum(~is_categorical)]
    )
    values = np.empty((len(encoded), len(is_categorical)))
    if (scaler := scaling["scaler"]) is not None:
        values[:, ~is_categorical] = scaler.inverse_transform(quantities)
    if (one_hot := scaling["one_hot"]) is not None:
        ends = np.cumsum([len(categories) for categories in one_hot.categories_])
        blocks = np.hsplit(indicators, ends[:-1])
        values[:, is_categorical] = np.column_stack([b.argmax(axis=1) for b in blocks])
    return values
