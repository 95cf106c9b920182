"""Convert X to the numeric matrix that the clusterer reads."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import assert_all_finite
from sklearn.utils.validation import validate_data

from ._encoder import encode_table, fit_table_encoder, to_float_array, to_table
from ._imputation import fit_imputer, impute_in_place


def is_tensor(values: Any) -> bool:
    """Return whether `values` is a torch tensor, without importing torch."""
    return "torch" in sys.modules and isinstance(values, sys.modules["torch"].Tensor)


def to_host(values: Any) -> Any:
    """Convert a tensor to an array, and return other input unchanged."""
    return values.detach().cpu().numpy() if is_tensor(values) else values


def _is_complete_tensor(X: Any) -> bool:
    return is_tensor(X) and X.ndim == 2 and X.numel() > 0 and bool(X.isfinite().all())


def fit_input(estimator: Any, X: Any, seed: int) -> tuple[Any, Any]:
    """Record the columns of X; return the state of its encoder, and X as a matrix."""
    state = None if _is_complete_tensor(X) else fit_table_encoder(to_host(X), seed)
    return state, convert_input(estimator, state, X, reset=True)


def convert_input(estimator: Any, state: Any, X: Any, *, reset: bool = False) -> Any:
    """Return X as an array, a CSR matrix or a tensor, which keeps its device."""
    if state is not None and state["columns"] is not None:
        table = to_table(to_host(X))
        validate_data(estimator, X, reset=reset, skip_check_array=True)
        return encode_table(state, table)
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
        imputer = state["imputer"] if state else None
        if np.isnan(matrix.min()):
            impute_in_place(imputer or _make_imputer(estimator._model), matrix)
    return matrix


def _make_imputer(model: Mapping[str, Any]) -> dict[str, Any]:
    """Return an imputer for a fit that saw no NaN, from its clusters' prototypes."""
    projection = model["encoder"]["projection"]
    axes = projection["axes"]
    # The prototypes have total variance 1, and the components mean variance 1.
    scale = projection["scale"] * np.sqrt(axes.shape[1])
    prototypes = model["typicality"]["centers"] @ axes.T * scale + projection["mean"]
    return fit_imputer(prototypes, seed=0)
