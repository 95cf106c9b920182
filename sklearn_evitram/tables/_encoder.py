"""Convert a table with mixed column types or missing values to a numeric matrix.

A numeric array keeps its units, and only its NaN are imputed. In a table, quantities
are standardized, categories are one-hot encoded, and identifiers, constants and free
text are ignored.
"""

from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse, stats
from sklearn.decomposition import PCA
from sklearn.utils import check_array, gen_batches

from .._utils.arrays import MAX_DENSE_VALUES, sample_rows
from ._columns import (
    MAX_CATEGORY_COUNT,
    USED_KINDS,
    Column,
    format_values,
    infer_column,
    read_column,
)
from ._imputation import fit_imputer, impute_in_place
from ._scaling import fit_scaling, scale_values, unscale_values

# Enough rows to estimate the frequency of a 1% category to within a tenth.
MAX_FIT_ROW_COUNT = 10_000
# A very wide table is sampled down to this many rows, to bound the memory.
MIN_FIT_ROW_COUNT = 1000
# A numeric frame this wide holds pixels, an embedding or a spectrum. Its columns are
# only rescaled, and all are kept, because a custom module may rely on their layout.
MIN_MATRIX_WIDTH = 64
# Components stay nearly uncorrelated after rows are filtered or batches corrected.
MAX_COMPONENT_CORRELATION = 0.1
# A wider encoding is projected on principal components, as the clusterer would do.
MAX_OUTPUT_WIDTH = 256
MAX_COMPONENT_COUNT = 64
# Fewer components keep the matrix of a long table within 128 MB, down to this width.
MAX_OUTPUT_VALUES = 2**25
MIN_OUTPUT_WIDTH = 32
# A new category with fewer rows cannot be a cluster, so a warm start ignores it.
MIN_NEW_CATEGORY_COUNT = 5

_NARROW_DTYPES = {nw.Float32(), nw.Float16()}

type TableState = dict[str, Any]


def fit_table_encoder(X: Any, seed: int) -> TableState | None:
    """Return the state that `encode_table` needs, or None if X can be used as it is."""
    table = as_table(X)
    if table is None:
        return fit_array_encoder(X, seed)
    n_samples, n_columns = table.shape
    size = np.clip(MAX_DENSE_VALUES // n_columns, MIN_FIT_ROW_COUNT, MAX_FIT_ROW_COUNT)
    sample = table[sample_rows(n_samples, size, seed)]
    is_frame, is_numeric = isinstance(table, nw.DataFrame), is_numeric_frame(table)
    sampled_columns = get_columns(sample)
    columns = [infer_column(*item, n_samples) for item in sampled_columns.items()]
    is_mixed = not is_numeric and not all(
        map(_holds_numbers, columns, sampled_columns.values())
    )
    is_matrix = not is_mixed and n_columns >= MIN_MATRIX_WIDTH
    # If every column holds distinct, consecutive integers, they are ranks.
    has_features = any(column["kind"] in USED_KINDS for column in columns)
    for column in columns:
        is_restored = is_matrix and column["kind"] in ("constant", "empty")
        if is_restored or (is_numeric and not has_features):
            column["kind"], column["categories"] = "numeric", []
        if not (is_frame or is_mixed):
            column["placeholders"] = []
    if not any(column["kind"] in USED_KINDS for column in columns):
        kinds = {column["name"]: column["kind"] for column in columns}
        raise ValueError(
            f"X has no column to cluster on among {kinds}, with n_samples={n_samples}. "
            "Convert text with a vectorizer such as TfidfVectorizer."
        )
    is_narrow = is_numeric and set(table.schema.dtypes()) <= _NARROW_DTYPES
    state: TableState = {
        "columns": columns,
        "is_mixed": is_mixed,
        "dtype": "float32" if is_mixed or is_narrow else "float64",
        "backend": str(table.implementation) if is_frame else None,
        "scaling": None,
        "pca": None,
    }
    values = _read_used_columns(state, sample, is_numeric)
    values = values[~np.isnan(values).all(axis=1)]
    if not len(values):
        raise ValueError("X contains only NaN.")
    if is_mixed or (is_frame and not _are_principal_components(values)):
        used_columns = _get_used_columns(state)
        state["scaling"] = fit_scaling(used_columns, values, is_linear=is_matrix)
        values = scale_values(state["scaling"], values)
    state["imputer"] = fit_imputer(values, seed)
    width = min(max(MAX_OUTPUT_VALUES // n_samples, MIN_OUTPUT_WIDTH), MAX_OUTPUT_WIDTH)
    if is_mixed and values.shape[1] > width:
        values = values[sample_rows(len(values), _get_batch_size(state), seed)]
        impute_in_place(state["imputer"], values)
        pca = PCA(min(width, MAX_COMPONENT_COUNT, len(values)), random_state=seed)
        state["pca"] = pca.set_output(transform="default").fit(values)
    return state


def _are_principal_components(values: np.ndarray) -> bool:
    """Return whether columns are uncorrelated and signed, with decreasing variance.

    Their variances are then information, which standardizing would erase.
    """
    values = values[:, :MIN_MATRIX_WIDTH]
    is_signed = (np.nanmin(values, axis=0) < 0) & (np.nanmax(values, axis=0) > 0)
    if len(is_signed) < 2 or np.mean(is_signed) <= 0.5:
        return False
    values = np.nan_to_num(values / np.nanmax(np.abs(values)))
    spreads = values.std(axis=0)
    if not spreads.all():
        return False
    correlations = abs(np.corrcoef(values.T)[np.triu_indices(len(spreads), 1)])
    trend = stats.kendalltau(spreads, -np.arange(len(spreads)), alternative="greater")
    # A few columns can be in order by chance, so they must be exact up to rounding.
    errors = np.r_[correlations, abs(values.mean(axis=0)) / spreads]
    tolerance = 1e-3 if len(values) < MAX_FIT_ROW_COUNT else 4 / np.sqrt(len(values))
    if errors.max() < tolerance and (np.diff(spreads) <= tolerance * spreads[1:]).all():
        return True
    is_ordered = trend.statistic > 0.5 and trend.pvalue < 1e-3
    return is_ordered and np.median(correlations) < MAX_COMPONENT_CORRELATION


def encode_table(state: TableState, X: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return X as a matrix without NaN, and the mask of the rows that had no value.

    Columns are matched by position.
    """
    if state["columns"] is None:
        matrix = to_float_array(X, copy=True)
        return matrix, impute_in_place(state["imputer"], matrix)
    table, pca = to_table(X), state["pca"]
    width = len(state["imputer"]["center"]) if pca is None else pca.n_components_
    matrix = np.empty((len(table), width), state["dtype"])
    is_empty = np.empty(len(table), dtype=bool)
    is_numeric = not state["is_mixed"] and is_numeric_frame(table)
    for batch in gen_batches(len(table), _get_batch_size(state)):
        values = _read_used_columns(state, table[batch], is_numeric)
        if state["scaling"]:
            values = scale_values(state["scaling"], values)
        is_empty[batch] = impute_in_place(state["imputer"], values)
        matrix[batch] = values if pca is None else pca.transform(values)
    return matrix, is_empty


def has_new_categories(state: TableState, X: Any, seed: int) -> bool:
    """Return whether X has frequent values that `state` cannot tell apart."""
    table = to_table(X)
    sample = table[sample_rows(len(table), MAX_FIT_ROW_COUNT, seed)]
    min_count = max(MIN_NEW_CATEGORY_COUNT, len(sample) / MAX_CATEGORY_COUNT)
    for column, values in zip(
        state["columns"], get_columns(sample).values(), strict=True
    ):
        if column["kind"] not in ("categorical", "constant", "empty"):
            continue
        current = infer_column(column["name"], values, len(table))
        if current["kind"] not in USED_KINDS:
            continue
        if column["kind"] != "categorical":
            return True
        codes = read_column(current, values)
        is_new = (codes >= 0) & ~(read_column(column, values) >= 0)
        if (np.unique_counts(codes[is_new]).counts >= min_count).any():
            return True
    return False


def decode_table(state: TableState, matrix: np.ndarray) -> Any:
    """Convert rows of `encode_table`'s output to the columns that fit saw.

    A mixed DataFrame gives a DataFrame of the same library, and other input an array.
    An ignored column is missing, unless it is constant.
    """
    if state["columns"] is None:
        return matrix
    values = matrix if state["pca"] is None else state["pca"].inverse_transform(matrix)
    if state["scaling"]:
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
    kinds, encodings = ["numeric"] * len(names), ["unchanged"] * len(names)
    weights, fractions = np.ones(len(names)), np.zeros(len(names))
    if state is not None and state["columns"] is None:
        fractions = state["missing_fraction"]
    elif state is not None:
        columns, scaling = state["columns"], state["scaling"]
        kinds = [column["kind"] for column in columns]
        fractions = np.array([column["missing_fraction"] for column in columns])
        is_used = np.isin(kinds, USED_KINDS)
        weights[~is_used] = 0
        is_log = np.zeros(len(columns), dtype=bool)
        if scaling:
            weights[is_used] = scaling["column_weights"]
            quantities = np.flatnonzero(is_used)[~scaling["is_one_hot"]]
            is_log[quantities] = scaling["parameters"][1] > 0
        labels = np.where(
            is_log, "logarithm", "standardized" if scaling else "unchanged"
        )
        encodings = list(map(_describe_encoding, columns, labels.tolist()))
    return {
        "column": list(names),
        "kind": kinds,
        "encoding": encodings,
        "weight": weights.tolist(),
        "missing_fraction": fractions.tolist(),
    }


def _describe_encoding(column: Column, quantity_encoding: str) -> str:
    if column["kind"] not in USED_KINDS:
        return "ignored"
    if column["kind"] == "categorical":
        encoding = "ordinal" if column["is_ordered"] else "one-hot"
        return f"{encoding}, {len(column['categories'])} categories"
    if column["kind"] == "boolean" and quantity_encoding != "unchanged":
        return "indicator"
    notes = [f", {value:.15g} is missing" for value in column["placeholders"]]
    return quantity_encoding + "".join(notes)


# Containers


def as_table(X: Any) -> Any:
    """Return a narwhals DataFrame, a 2-D array with text, or None for other input."""
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        # A pandas frame of sparse columns has this accessor, and is a sparse matrix.
        is_sparse = hasattr(getattr(frame.to_native(), "sparse", None), "to_coo")
        return frame if all(frame.shape) and not is_sparse else None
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


def is_numeric_frame(table: Any) -> bool:
    """Return whether a result of `as_table` has only numeric and boolean dtypes."""
    return isinstance(table, nw.DataFrame) and all(
        dtype.is_numeric() or dtype == nw.Boolean for dtype in table.schema.dtypes()
    )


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


def fit_array_encoder(X: Any, seed: int) -> TableState | None:
    """Return a state that imputes a numeric array, or None if it has no NaN."""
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


def _read_used_columns(state: TableState, table: Any, is_numeric: bool) -> np.ndarray:
    if is_numeric and table.shape[1] >= MIN_MATRIX_WIDTH:
        # One conversion is much faster than one per column.
        table = check_array(table.to_native(), dtype=float, ensure_all_finite=False)
    pairs = zip(state["columns"], get_columns(table).values(), strict=True)
    return np.column_stack(
        [read_column(*pair) for pair in pairs if pair[0]["kind"] in USED_KINDS]
    )
