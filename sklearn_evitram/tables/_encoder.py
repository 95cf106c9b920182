"""Convert a table with mixed column types or missing values to a numeric matrix.

Numeric input keeps its units, and only its NaN are imputed. In a mixed table,
quantities are standardized, categories are one-hot encoded, and identifiers, constants
and free text are ignored.
"""

from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.utils import check_array, gen_batches

from .._utils.arrays import MAX_DENSE_VALUES, sample_rows
from ._columns import (
    MIN_IDENTIFIER_ROW_COUNT,
    USED_KINDS,
    Column,
    format_values,
    infer_column,
    is_identifier,
    read_column,
)
from ._imputation import fit_imputer, impute_in_place
from ._scaling import fit_scaling, scale_values, unscale_values

# Enough rows to estimate the frequency of a 1% category to within a tenth.
MAX_FIT_ROW_COUNT = 10_000
# A wider encoding is projected on principal components, as the clusterer would do.
MAX_OUTPUT_WIDTH = 64
# Fewer components keep the matrix of a long table within 128 MB, down to this width.
MAX_OUTPUT_VALUES = 2**25
MIN_OUTPUT_WIDTH = 32

type TableState = dict[str, Any]


def fit_table_encoder(X: Any, seed: int) -> TableState | None:
    """Return the state that `encode_table` needs, or None if X can be used as it is."""
    table = as_table(X)
    if table is None or _is_numeric_frame(table, seed):
        return _fit_numeric_encoder(X, seed)
    n_samples = len(table)
    sample = table[sample_rows(n_samples, MAX_FIT_ROW_COUNT, seed)]
    columns = [infer_column(*item, n_samples) for item in get_columns(sample).items()]
    if not any(column["kind"] in USED_KINDS for column in columns):
        kinds = {column["name"]: column["kind"] for column in columns}
        raise ValueError(
            f"X has no column to cluster on among {kinds}, with n_samples={n_samples}. "
            "Convert text with a vectorizer such as TfidfVectorizer."
        )
    state: TableState = {
        "columns": columns,
        "is_mixed": not all(map(_holds_numbers, columns, get_columns(sample).values())),
        "backend": str(table.implementation)
        if isinstance(table, nw.DataFrame)
        else None,
        "pca": None,
    }
    values = _read_used_columns(state, sample)
    values = values[~np.isnan(values).all(axis=1)]
    if state["is_mixed"]:
        state["scaling"] = fit_scaling(_get_used_columns(state), values)
        values = scale_values(state["scaling"], values)
    state["imputer"] = fit_imputer(values, seed)
    width = min(max(MAX_OUTPUT_VALUES // n_samples, MIN_OUTPUT_WIDTH), MAX_OUTPUT_WIDTH)
    if state["is_mixed"] and values.shape[1] > width:
        values = values[sample_rows(len(values), _get_batch_size(state), seed)]
        impute_in_place(state["imputer"], values)
        pca = PCA(min(width, len(values)), random_state=seed)
        state["pca"] = pca.set_output(transform="default").fit(values)
    return state


def encode_table(state: TableState, X: Any) -> np.ndarray:
    """Return X as a matrix without NaN; columns are matched by position.

    The dtype is float32 for a mixed table. Numeric input keeps its precision.
    """
    if state["columns"] is None:
        matrix = to_float_array(X, copy=True)
        impute_in_place(state["imputer"], matrix)
        return matrix
    table, pca = to_table(X), state["pca"]
    width = len(state["imputer"]["center"]) if pca is None else pca.n_components_
    matrix = np.empty((len(table), width), "f4" if state["is_mixed"] else "f8")
    for batch in gen_batches(len(table), _get_batch_size(state)):
        values = _read_used_columns(state, table[batch])
        if state["is_mixed"]:
            values = scale_values(state["scaling"], values)
        impute_in_place(state["imputer"], values)
        matrix[batch] = values if pca is None else pca.transform(values)
    return matrix


def find_empty_rows(state: TableState | None, X: Any) -> np.ndarray:
    """Return the indices of the rows of X in which every used column is missing."""
    if state is None or sparse.issparse(X):
        return np.empty(0, dtype=np.intp)
    if state["columns"] is None:
        return np.flatnonzero(np.isnan(to_float_array(X)).all(axis=1))
    table = to_table(X)
    rows = np.arange(len(table))
    for column, values in zip(
        state["columns"], get_columns(table).values(), strict=True
    ):
        if column["kind"] in USED_KINDS and len(rows):
            rows = rows[np.isnan(read_column(column, values[rows]))]
    return rows


def decode_table(state: TableState, matrix: np.ndarray) -> Any:
    """Convert rows of `encode_table`'s output to the columns that fit saw.

    A mixed DataFrame gives a DataFrame of the same library, and other input an array.
    An ignored column is missing, unless it is constant.
    """
    if state["columns"] is None:
        return matrix
    values = matrix if state["pca"] is None else state["pca"].inverse_transform(matrix)
    if state["is_mixed"]:
        values = unscale_values(state["scaling"], values)
    used_values = iter(values.T)
    decoded: dict[Any, Any] = {}
    for column in state["columns"]:
        if column["kind"] in USED_KINDS:
            decoded[column["name"]] = format_values(column, next(used_values))
        else:
            decoded[column["name"]] = (column["categories"] or [np.nan]) * len(matrix)
    if not state["is_mixed"]:
        return np.column_stack(list(decoded.values()))
    if state["backend"] is None:
        return np.column_stack([np.asarray(v, object) for v in decoded.values()])
    for name, cells in decoded.items():
        if isinstance(cells, np.ndarray) and cells.dtype == object:
            decoded[name] = cells.tolist()
    return nw.from_dict(decoded, backend=state["backend"]).to_native()


def build_column_report(state: TableState | None, names: Any) -> dict[str, list[Any]]:
    """Return the kind and the encoding of each of the columns called `names`."""
    if state is None or state["columns"] is None:
        kinds, encodings = ["numeric"] * len(names), ["unchanged"] * len(names)
        fractions = np.zeros(len(names)) if state is None else state["missing_fraction"]
    else:
        columns = state["columns"]
        kinds = [column["kind"] for column in columns]
        encodings = [_describe_encoding(state, column) for column in columns]
        fractions = np.array([column["missing_fraction"] for column in columns])
    weights = np.array([encoding != "ignored" for encoding in encodings], dtype=float)
    if state is not None and "scaling" in state:
        weights[weights > 0] = state["scaling"]["column_weights"]
    return {
        "column": list(names),
        "kind": kinds,
        "encoding": encodings,
        "weight": weights.tolist(),
        "missing_fraction": fractions.tolist(),
    }


def _describe_encoding(state: TableState, column: Column) -> str:
    if column["kind"] not in USED_KINDS:
        return "ignored"
    if not state["is_mixed"]:
        return "unchanged"
    if column["kind"] == "categorical":
        return f"one-hot, {len(column['categories'])} categories"
    return "indicator" if column["kind"] == "boolean" else "standardized"


# Containers


def as_table(X: Any) -> Any:
    """Return a narwhals DataFrame, a 2-D array with text, or None for other input."""
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return frame if all(frame.shape) else None
    if isinstance(X, list | tuple) and np.asarray(X).dtype.kind in "OU":
        X = np.asarray(X, dtype=object)
    is_table = isinstance(X, np.ndarray) and X.dtype.kind in "OUT" and X.ndim == 2
    return X if is_table and X.size else None


def to_table(X: Any) -> Any:
    """Return the result of `as_table`, or X as a validated numeric array."""
    table = as_table(X)
    return to_float_array(X) if table is None else table


def get_columns(table: Any) -> dict[Any, Any]:
    """Return the columns of a result of `as_table`, by name or by position."""
    if isinstance(table, nw.DataFrame):
        return {name: table.get_column(name) for name in table.columns}
    return dict(enumerate(table.T))


def _is_numeric_frame(table: Any, seed: int) -> bool:
    """Return whether all columns have numeric dtypes and none is an identifier."""
    if not isinstance(table, nw.DataFrame):
        return False
    # Unknown is a pandas sparse or float16 column.
    dtypes = table.schema.dtypes()
    if not all(d.is_numeric() or d in (nw.Boolean, nw.Unknown) for d in dtypes):
        return False
    if any(dtype == nw.Unknown for dtype in dtypes):
        return True
    names = table.columns
    # The first pass, on few rows, excludes most columns of a wide frame cheaply.
    for size in (MIN_IDENTIFIER_ROW_COUNT * 5, MAX_FIT_ROW_COUNT):
        sample = table[sample_rows(len(table), size, seed)].select(nw.col(names))
        names = [
            name
            for name, values in zip(
                names, to_float_array(sample.to_native()).T, strict=True
            )
            if is_identifier(name, values[~np.isnan(values)], len(table))
        ]
        # If every column holds distinct, consecutive integers, they are ranks.
        if len(names) in (0, table.shape[1]):
            return True
    return False


def _holds_numbers(column: Column, values: Any) -> bool:
    """Return whether the column could be part of a numeric array."""
    if column["kind"] in ("constant", "identifier"):
        try:
            read_column({**column, "kind": "numeric"}, values)
        except ValueError:
            return False
        return True
    return column["kind"] in ("numeric", "boolean", "empty")


# Numeric input


def to_float_array(X: Any, *, copy: bool = False) -> np.ndarray:
    """Validate dense numeric input; a masked entry becomes NaN."""
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.result_type(X.dtype, np.float32)), np.nan)
    return check_array(
        X,
        dtype=[np.float64, np.float32],
        ensure_all_finite="allow-nan",
        force_writeable=copy,
        copy=copy,
        input_name="X",
    )


def _fit_numeric_encoder(X: Any, seed: int) -> TableState | None:
    if sparse.issparse(X):
        return None
    if not np.ma.is_masked(X):
        X = check_array(X, accept_sparse=True, ensure_all_finite=False)
        if sparse.issparse(X) or X.dtype.kind in "biu":
            return None
        X = X if X.dtype.kind == "f" else to_float_array(X)
        if not np.isnan(X.min()):
            return None
    matrix = to_float_array(X)
    is_missing = np.isnan(matrix)
    if is_missing.all():
        raise ValueError("X contains only NaN.")
    rows = np.flatnonzero(~is_missing.all(axis=1))
    rows = rows[sample_rows(len(rows), MAX_FIT_ROW_COUNT, seed)]
    return {
        "columns": None,
        "imputer": fit_imputer(matrix[rows], seed),
        "missing_fraction": is_missing.mean(axis=0),
    }


# Mixed tables


def _get_used_columns(state: TableState) -> list[Column]:
    return [column for column in state["columns"] if column["kind"] in USED_KINDS]


def _get_batch_size(state: TableState) -> int:
    return max(
        MAX_OUTPUT_WIDTH, MAX_DENSE_VALUES // 4 // len(state["imputer"]["center"])
    )


def _read_used_columns(state: TableState, table: Any) -> np.ndarray:
    pairs = zip(state["columns"], get_columns(table).values(), strict=True)
    return np.column_stack(
        [read_column(*pair) for pair in pairs if pair[0]["kind"] in USED_KINDS]
    )
