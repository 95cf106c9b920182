"""Convert X to the numeric matrix that an estimator reads."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import assert_all_finite
from sklearn.utils.validation import validate_data

from .._utils.arrays import to_dense
from ._encoder import (
    TableState,
    encode_table,
    fit_array_encoder,
    fit_table_encoder,
    has_new_categories,
    to_float_array,
    to_table,
)
from ._imputation import fit_imputer, impute_in_place


def is_tensor(values: Any) -> bool:
    """Return whether `values` is a torch tensor, without importing torch."""
    return "torch" in sys.modules and isinstance(values, sys.modules["torch"].Tensor)


def to_host(values: Any) -> Any:
    """Convert a tensor to an array, and return other input unchanged."""
    if not is_tensor(values):
        return values
    # NumPy has no bfloat16.
    is_bfloat16 = values.dtype == sys.modules["torch"].bfloat16
    return (values.float() if is_bfloat16 else values).detach().cpu().numpy()


def _is_complete_tensor(X: Any) -> bool:
    return is_tensor(X) and X.ndim == 2 and X.numel() > 0 and bool(X.isfinite().all())


class TrainingInput(NamedTuple):
    """All that a fit needs from X."""

    state: TableState | None  # None if X is used as it is.
    matrix: Any
    empty_rows: np.ndarray  # The indices of the rows that hold no value.
    # X in the last fit's encoding, if a warm start had to replace that encoding.
    previous_matrix: Any = None


def read_training_input(
    estimator: Any, X: Any, seed: int, *, warm_start: bool = False, state: Any = None
) -> TrainingInput:
    """Record the columns of X in `estimator`, and fit and apply their encoding.

    A warm start keeps the last fit's `state`, unless X has new categories.
    """
    previous_matrix = None
    if warm_start and state is not None and state["columns"] is not None:
        matrix, is_empty = _encode_input(estimator, state, X, reset=False)
        if not has_new_categories(state, to_host(X), seed):
            return TrainingInput(state, matrix, np.flatnonzero(is_empty))
        previous_matrix = matrix
    keeps_units = warm_start and previous_matrix is None
    fit_encoder = fit_array_encoder if keeps_units else fit_table_encoder
    state = None if _is_complete_tensor(X) else fit_encoder(to_host(X), seed)
    if state is None:
        matrix = convert_input(estimator, None, X, reset=not warm_start)
        return TrainingInput(None, matrix, np.empty(0, dtype=np.intp))
    matrix, is_empty = _encode_input(estimator, state, X, reset=not warm_start)
    return TrainingInput(state, matrix, np.flatnonzero(is_empty), previous_matrix)


def fit_input(estimator: Any, X: Any, seed: int) -> tuple[Any, Any]:
    """Return only the state and the matrix of `read_training_input`."""
    return read_training_input(estimator, X, seed)[:2]


def _encode_input(estimator: Any, state: TableState, X: Any, *, reset: bool) -> Any:
    table = to_host(X) if state["columns"] is None else to_table(to_dense(to_host(X)))
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    return encode_table(state, table)


def convert_input(
    estimator: Any,
    state: Any,
    X: Any,
    get_references: Callable[[], np.ndarray] | None = None,
    *,
    reset: bool = False,
) -> Any:
    """Return X as an array, a CSR matrix or a tensor, which keeps its device.

    If `state` is None, NaN are imputed from `get_references()`, or else from X itself.
    """
    if state is not None and state["columns"] is not None:
        return _encode_input(estimator, state, X, reset=reset)[0]
    if _is_complete_tensor(X):
        return validate_data(estimator, X.detach(), reset=reset, skip_check_array=True)
    X = to_float_array(X) if np.ma.is_masked(X) else to_host(X)
    # Any numeric dtype is kept, so that a memory-mapped X is not copied.
    matrix = validate_data(
        estimator, X, accept_sparse="csr", ensure_all_finite=False, reset=reset
    )
    if sparse.issparse(matrix):
        assert_all_finite(matrix, input_name="X")
    elif matrix.dtype.kind not in "biu":
        with np.errstate(over="ignore", invalid="ignore"):
            if matrix.dtype.kind == "f" and np.isfinite(matrix.sum()):
                return matrix
        matrix = to_float_array(matrix, copy=True)
        if state is not None:
            impute_in_place(state["imputer"], matrix)
        elif np.isnan(matrix.min()):
            references = matrix if get_references is None else get_references()
            impute_in_place(fit_imputer(references, seed=0), matrix)
    return matrix
