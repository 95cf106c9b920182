"""Dispatch the clusterer's methods on Dask input, without importing dask otherwise."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

_ROW_METHODS = (
    "predict",
    "predict_proba",
    "score_samples",
    "transform",
    "baseline_transform",
)


def is_dask_collection(value: Any) -> bool:
    """Return whether `value` is a Dask collection, without importing dask."""
    return "dask" in sys.modules and sys.modules["dask"].is_dask_collection(value)


def dispatch_dask[Class: type](cls: Class) -> Class:
    """Make the methods of the clusterer class accept Dask collections.

    A class decorator runs after scikit-learn has wrapped `transform` for `set_output`,
    which would otherwise compute a lazy result.
    """
    handlers: dict[str, Callable[..., Any]] = dict.fromkeys(_ROW_METHODS, _map_rows)
    handlers |= {"fit": _fit, "fit_transform": _fit_transform}
    # `score` and `describe_clusters` read X through `_make_predictor`.
    handlers |= dict.fromkeys(
        ["_make_predictor", "inverse_transform"], _reject_collection
    )
    for name, handler in handlers.items():
        setattr(cls, name, _wrap_method(getattr(cls, name), handler))
    get_state = cls.__getstate__

    def __getstate__(self: Any) -> dict[str, Any]:
        # A lazy attribute is a task graph that refers to the training data.
        state: Any = get_state(self)  # type: ignore[call-arg]
        return {k: v for k, v in state.items() if not is_dask_collection(v)}

    cls.__getstate__ = __getstate__  # type: ignore[assignment,method-assign]
    return cls


def _wrap_method(method: Any, handler: Callable[..., Any]) -> Any:
    @wraps(method)
    def wrapper(self: Any, X: Any, *args: Any, **kwargs: Any) -> Any:
        if is_dask_collection(X):
            return handler(method, self, X, *args, **kwargs)
        if is_dask_collection(kwargs.get("evidence")):
            kwargs["evidence"] = kwargs["evidence"].compute()
        return method(self, X, *args, **kwargs)

    return wrapper


def _fit(
    method: Any, model: Any, X: Any, y: Any = None, *, evidence: Any = None
) -> Any:
    from ._fit import fit_collection

    return fit_collection(model, method, X, evidence)


def _fit_transform(
    method: Any, model: Any, X: Any, y: Any = None, **params: Any
) -> Any:
    return model.fit(X, y, **params).transform(X)


def _map_rows(method: Any, model: Any, X: Any, **params: Any) -> Any:
    from ._prediction import map_collection

    return map_collection(model, method.__name__, X, **params)


def _reject_collection(
    method: Any, model: Any, X: Any, *args: Any, **kwargs: Any
) -> Any:
    raise TypeError(
        "score, describe_clusters and inverse_transform need X in memory; got a Dask "
        "collection. Pass a sample, such as X.sample(frac=0.01).compute() or "
        "X[::100].compute()."
    )
