"""Put the quantities and the categories of a table on a common scale.

Each column is divided by the root mean square difference between two rows that differ
in it. That standardizes a continuous column, and unlike the standard deviation, it does
not turn the nonzero rows of a rare flag or a mostly blank pixel into outliers.
"""

from typing import Any

import numpy as np

from ._columns import Column
from ._weights import compute_weights

# The distance between two categories, in standard deviations of a quantity. With wider
# gaps, the neighbor graph follows any category, such as the sex of penguins.
CATEGORY_DISTANCE = 0.4
# Many categorical columns leave no such gaps. From two of them up to this many, the
# squared distance grows in proportion, and reaches that of plain one-hot columns.
MAX_CATEGORICAL_COUNT = 25
# Values are clipped one range beyond this quantile, so a typo cannot set the scale.
CLIP_QUANTILE = 0.01
# The Gaussian log-likelihood per row that a logarithm must gain; mild skew gains less.
MIN_LOG_GAIN = 0.1
# The central 80% of the values must be skewed too: its upper half is this much wider.
# Otherwise the tail is a small distant cluster, which a logarithm would draw in.
MIN_CENTRAL_SKEW = 1.3


def fit_scaling(
    columns: list[Column], values: np.ndarray, *, is_linear: bool
) -> dict[str, Any]:
    """Fit the encoding of `values`, which has one `read_column` result per column.

    With `is_linear`, no column is log-transformed or weighted.
    """
    is_one_hot = np.array(
        [c["kind"] == "categorical" and not c["is_ordered"] for c in columns]
    )
    widths = np.where(is_one_hot, [len(c["categories"]) for c in columns], 1)
    parameters = np.zeros((6, len(columns)))
    origins, log_units, low, high, centers, scales = parameters
    value_counts = np.zeros(len(columns), dtype=int)
    for index, (column, numbers) in enumerate(zip(columns, values.T, strict=True)):
        known = numbers[~np.isnan(numbers)]
        value_counts[index] = len(np.unique(known))
        if is_one_hot[index] or value_counts[index] < 2:
            # The bounds map any later value of a constant column to the center.
            parameters[2:, index] = *3 * [known[0] if len(known) else 0], 1
            continue
        is_amount = column["kind"] in ("numeric", "duration")
        if is_amount and not is_linear and value_counts[index] > 2:
            origins[index], log_units[index] = _fit_logarithm(known)
            known = _apply_logarithm(known, origins[index], log_units[index])
        low[index], high[index] = _compute_bounds(known)
        known = known.clip(low[index], high[index])
        shares = np.unique_counts(known).counts / len(known)
        centers[index], extent = known.mean(), np.ptp(known)
        spread = extent * np.std((known - centers[index]) / extent)
        scales[index] = spread / np.sqrt(1 - shares @ shares)
    order = np.argsort(is_one_hot, kind="stable")
    column_indices = np.repeat(order, widths[order])
    scaling: dict[str, Any] = {
        "is_one_hot": is_one_hot,
        "widths": widths[is_one_hot],
        "parameters": parameters[:, ~is_one_hot],
        "weights": np.ones(len(column_indices)),
        "column_weights": np.ones(len(columns)),
    }
    if not is_linear:
        encoded = scale_values(scaling, values)
        weights = compute_weights(encoded, column_indices, is_one_hot, value_counts)
        is_nominal = is_one_hot | (value_counts == 2)
        count = np.clip(np.sum(weights[is_nominal] ** 2), 2, MAX_CATEGORICAL_COUNT)
        factors = np.where(is_nominal, CATEGORY_DISTANCE * np.sqrt(count) / 2, 1)
        scaling["column_weights"] = weights
        scaling["weights"] = (weights * factors)[column_indices]
    return scaling


def _compute_bounds(known: np.ndarray) -> tuple[float, float]:
    low, high = np.quantile(known, [CLIP_QUANTILE, 1 - CLIP_QUANTILE], method="nearest")
    margin = high - low or np.ptp(known)
    return low - margin, high + margin


def _fit_logarithm(known: np.ndarray) -> tuple[float, float]:
    """Return the origin and unit of the most Gaussian log(1 + (x - origin) / unit).

    The unit is 0 if the values are about as Gaussian without a logarithm.
    """
    low, median, high = np.quantile(known, [0.1, 0.5, 0.9])
    if high - median < MIN_CENTRAL_SKEW * (median - low):
        return 0.0, 0.0
    clipped = known.clip(*_compute_bounds(known))
    origin = clipped.min()
    excess = clipped - origin
    # The likelihood is unbounded as the unit goes to 0, so the search starts here.
    smallest = np.quantile(excess[excess > 0], 0.1)
    excess, units = excess / smallest, 2.0 ** np.arange(8)
    logs = np.log(excess + units[:, None])
    gains = np.log(excess.std() / logs.std(axis=1)) - logs.mean(axis=1)
    return origin, smallest * units[gains.argmax()] * (gains.max() > MIN_LOG_GAIN)


def _apply_logarithm(values: np.ndarray, origin: Any, unit: Any) -> np.ndarray:
    """Apply the result of `_fit_logarithm`, mirrored below the origin."""
    if not np.all(unit):
        return values
    return np.sign(values - origin) * np.log1p(np.abs(values - origin) / unit)


def scale_values(scaling: dict[str, Any], values: np.ndarray) -> np.ndarray:
    """Return the scaled quantities, then the one-hot categories; NaN is preserved."""
    is_one_hot, widths = scaling["is_one_hot"], scaling["widths"]
    origins, log_units, low, high, centers, scales = scaling["parameters"]
    quantities, is_log = values[:, ~is_one_hot], log_units > 0
    quantities[:, is_log] = _apply_logarithm(
        quantities[:, is_log], origins[is_log], log_units[is_log]
    )
    blocks = [(quantities.clip(low, high) - centers) / scales]
    for codes, width in zip(values[:, is_one_hot].T, widths, strict=True):
        indicators = codes[:, None] == np.arange(width)
        blocks.append(np.where(np.isnan(codes)[:, None], np.float32("nan"), indicators))
    return np.hstack(blocks, dtype=np.float32) * scaling["weights"].astype(np.float32)


def unscale_values(scaling: dict[str, Any], encoded: np.ndarray) -> np.ndarray:
    """Invert `scale_values`; the largest indicator of a column gives its category."""
    is_one_hot = scaling["is_one_hot"]
    origins, log_units, low, high, centers, scales = scaling["parameters"]
    ends = np.cumsum([len(centers), *scaling["widths"]])
    quantities, *blocks = np.hsplit(encoded / scaling["weights"], ends[:-1])
    quantities, is_log = (quantities * scales + centers).clip(low, high), log_units > 0
    logs = quantities[:, is_log]
    excess = np.sign(logs) * np.expm1(np.abs(logs))
    quantities[:, is_log] = origins[is_log] + log_units[is_log] * excess
    values = np.empty((len(encoded), len(is_one_hot)))
    values[:, ~is_one_hot] = quantities
    for index, block in zip(np.flatnonzero(is_one_hot), blocks, strict=True):
        values[:, index] = block.argmax(axis=1)
    return values
