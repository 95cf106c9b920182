"""Split a table in any container into columns, and read their values."""

import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import count
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import get_pandas, is_pandas_dataframe, is_pandas_series
from scipy import sparse

# What Python, NumPy, pandas, polars, SQL and spreadsheets write for a missing value.
MISSING_TEXT = frozenset(
    {"", "nan", "NaN", "NaT", "<NA>", "null", "NULL", "N/A", "n/a", "#N/A"}
)
# Missing among numbers, but possibly a category among words.
MISSING_NUMBER_TEXT = MISSING_TEXT | {"None", "NA", "-", "--", "?", "."}

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def split_columns(
    table: Any, X: Any, n_samples: int, name: str = "evidence"
) -> dict[Any, Any]:
    """Return the columns of `table` by name, or by position if they have no names.

    `table` has one row per row of `X`. Error messages refer to it as `name`.
    """
    if table is None:
        return {}
    if isinstance(table, Mapping) or _is_list_of_columns(table, n_samples):
        raise ValueError(
            f"{name} must be one table with a row per sample, not a dict or list of "
            "sources, which cross-validation cannot slice. Use pandas.DataFrame(...) "
            "or numpy.column_stack(...)."
        )
    if sparse.issparse(table):
        raise ValueError(f"{name} must be dense, with one column per source.")
    _check_index_order(table, X, name)
    if (pandas := get_pandas()) and isinstance(
        table, pandas.Index | pandas.api.extensions.ExtensionArray
    ):
        table = pandas.Series(table)
    table = nw.from_native(table, eager_only=True, allow_series=True, pass_through=True)
    columns: dict[Any, Any]
    if isinstance(table, nw.DataFrame):
        columns = {key: table.get_column(key) for key in table.columns}
    elif isinstance(table, nw.Series):
        columns = {table.name or 0: table}
    else:
        if not isinstance(table, np.ma.MaskedArray):
            # With dtype=object, a list of text and NaN is not cast to text.
            is_array = isinstance(table, np.ndarray)
            table = np.asarray(table, dtype=None if is_array else object)
        if table.ndim not in (1, 2):
            raise ValueError(f"{name} must be 1-D or 2-D; got shape {table.shape}.")
        columns = dict(enumerate(np.atleast_2d(table.T)))
    if len(table) != n_samples:
        raise ValueError(
            f"{name} has {len(table)} rows but X has {n_samples}. Give one row per "
            "sample, with None or NaN where the value is unknown."
        )
    return columns


def _is_list_of_columns(table: Any, n_samples: int) -> bool:
    if not isinstance(table, list | tuple) or not table:
        return False
    first = table[0]
    if isinstance(first, list | tuple):
        return len(first) == n_samples != len(table)
    return np.shape(first)[:1] == (n_samples,)


def _check_index_order(table: Any, X: Any, name: str) -> None:
    if not all(is_pandas_dataframe(d) or is_pandas_series(d) for d in (table, X)):
        return
    index, expected = table.index, X.index
    if index.equals(expected):
        return
    if index.isin(expected).all() and expected.isin(index).all():
        raise ValueError(
            f"{name} has the index labels of X in another order, and rows are "
            f"matched by position. Pass {name}.loc[X.index]."
        )


def has_categorical_dtype(column: Any) -> bool:
    """Return whether `column` is a pandas or polars Series of declared categories."""
    series = nw.from_native(column, series_only=True, pass_through=True)
    return isinstance(series, nw.Series) and series.dtype in (nw.Categorical, nw.Enum)


def to_array(column: Any) -> np.ndarray:
    """Convert a list, masked array or Series to a 1-D array, without changing values.

    Text and nullable integers get dtype object: float64 would merge large codes.
    """
    column = nw.from_native(column, series_only=True, pass_through=True)
    if isinstance(column, nw.Series):
        is_exact = column.dtype.is_integer() and not column.null_count()
        if is_exact or column.dtype.is_float():
            return column.to_numpy()
        return np.fromiter(column.to_list(), object, len(column))
    if isinstance(column, np.ma.MaskedArray):
        values = np.fromiter(column.data, object, len(column))
        return np.where(np.ma.getmaskarray(column), np.array(None), values)
    if isinstance(column, np.ndarray) and column.dtype != object:
        return column
    cells = (None if cell is np.ma.masked else cell for cell in column)
    return np.fromiter(cells, object, len(column))


def factorize(column: Any, name: str) -> tuple[list[Any], np.ndarray]:
    """Return the values in order of first appearance, and each row's index in them.

    Each value is a built-in number, a string, or None if it is missing.
    """
    array = to_array(column)
    if array.dtype.kind in "biufmM":
        unique, first_rows, inverse = np.unique(
            array, return_index=True, return_inverse=True
        )
        order = np.argsort(first_rows)
        values, inverse = unique[order], np.argsort(order)[inverse]
        return [_to_python_scalar(value) for value in values], inverse
    index_of: dict[Any, int] = defaultdict(count().__next__)
    try:
        indices = np.fromiter(map(index_of.__getitem__, array), np.intp, len(array))
    except TypeError as error:
        raise ValueError(f"{name} must hold one value per row: {error}.") from error
    return [_to_python_scalar(value) for value in index_of], indices


def _to_python_scalar(value: Any) -> Any:
    if isinstance(value, np.datetime64 | np.timedelta64):
        # At a finer resolution, item() returns an integer.
        value = value.astype(f"{value.dtype.kind}8[us]")
    if isinstance(value, np.generic):
        value = value.item()
    # NaN, NaT and pandas.NA are the values that do not equal themselves.
    if value is None or (value == value) is not True:
        return None
    if isinstance(value, float | Decimal):
        return int(value) if float(value).is_integer() else float(value)
    if isinstance(value, timedelta):
        hours, seconds = divmod(value.seconds, 3600)
        fraction = f".{value.microseconds:06}" if value.microseconds else ""
        clock = f"{hours:02}:{seconds // 60:02}:{seconds % 60:02}{fraction}"
        return f"{value.days} days {clock}"
    if isinstance(value, date):
        return str(value).removesuffix(" 00:00:00")
    return value if isinstance(value, int) else str(value)


def to_floats(column: Any, name: str) -> np.ndarray:
    """Convert numbers, also those stored as text, to float64 with NaN where missing."""
    array = to_array(column)
    if array.dtype.kind in "biuf":
        return array.astype(np.float64, copy=False)
    values, inverse = factorize(array, name)
    try:
        return np.array([parse_number(value) for value in values])[inverse]
    except ValueError as error:
        raise ValueError(f"{name} must hold numbers: {error}.") from error


def parse_number(value: Any) -> float:
    """Convert a value from `factorize` to a float; raise ValueError for other text."""
    if value is None or str(value).strip() in MISSING_NUMBER_TEXT:
        return np.nan
    if isinstance(value, str) and "_" in value:  # float() reads "1_2" as 12.
        raise ValueError(f"could not convert string to float: {value!r}")
    return float(value)


def parse_date(value: Any) -> int | None:
    """Return the nanoseconds since 1970 (UTC) of ISO 8601 text, and otherwise None."""
    if isinstance(value, str) and _ISO_DATE.match(text := value.strip()):
        with suppress(ValueError):
            moment = datetime.fromisoformat(text)
            moment = moment.replace(tzinfo=moment.tzinfo or UTC)
            return (moment - _EPOCH) // timedelta(microseconds=1) * 1000
    return None


def check_delimiter(header: Any, values: list[Any], name: str) -> None:
    """Raise if a column is several columns of a file read with the wrong `sep`."""
    for delimiter in ";\t":
        if values and all(delimiter in str(text) for text in (header, *values)):
            raise ValueError(
                f"{name} looks like several columns read as one. Read the file with "
                f"sep={delimiter!r}."
            )
