"""Read a table with categories, dates or missing values as one number per column."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from .._utils.arrays import sample_rows
from ..tables import (
    MAX_FIT_ROW_COUNT,
    USED_KINDS,
    as_table,
    get_columns,
    infer_column,
    is_numeric_frame,
    read_column,
    to_table,
)


class CodedTable(NamedTuple):
    """A table whose categories are codes, and whose ignored columns are zero."""

    values: np.ndarray
    is_nominal: np.ndarray  # Of each column: whether its codes have no order.

    def expand_categories(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the values with one-hot categories, and each column's first index."""
        blocks = [
            values[:, None] == np.unique(values) if is_nominal else values[:, None]
            for values, is_nominal in zip(self.values.T, self.is_nominal, strict=True)
        ]
        starts = np.cumsum([0, *(block.shape[1] for block in blocks[:-1])])
        return np.hstack(blocks, dtype=np.float64), starts


def needs_reading(X: Any) -> bool:
    """Return whether X has a column that is not numeric, or a missing value."""
    table = as_table(X)
    if table is not None and not is_numeric_frame(table):
        return True
    matrix = check_array(X, accept_sparse=True, ensure_all_finite=False, input_name="X")
    return not sparse.issparse(matrix) and bool(np.isnan(matrix.min()))


def read_table(X: Any, seed: int) -> CodedTable | None:
    """Return X as a `CodedTable`, or None if it is a matrix without missing values."""
    if not needs_reading(X):
        return None
    table = to_table(X)
    sample = get_columns(table[sample_rows(len(table), MAX_FIT_ROW_COUNT, seed)])
    values = np.zeros(table.shape)
    is_nominal = np.zeros(table.shape[1], dtype=bool)
    has_values = False
    for index, (name, cells) in enumerate(get_columns(table).items()):
        column = infer_column(name, sample[name], len(table))
        has_values |= column["kind"] != "empty"
        if column["kind"] in USED_KINDS:
            numbers = read_column(column, cells)
            is_nominal[index] = (
                column["kind"] == "categorical" and not column["is_ordered"]
            )
            # Missing cells share one value, so they count if they follow the classes.
            fill_value = -2 if is_nominal[index] else np.nanmean(numbers)
            values[:, index] = np.nan_to_num(numbers, nan=fill_value)
    if not has_values:
        raise ValueError("X contains only NaN.")
    return CodedTable(values, is_nominal)
