"""Send the clusterer's methods to their Dask versions if X is a Dask collection."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, cast

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin


def is_dask_collection(value: Any) -> bool:
    """Return whether `value` is a Dask collection, without importing dask."""
    return "dask" in sys.modules and sys.modules["dask"].is_dask_collection(value)


def compute_evidence(evidence: Any) -> Any:
    """Return the evidence in memory, for an X that is in memory."""
    return evidence.compute() if is_dask_collection(evidence) else evidence


def reject_collection(X: Any) -> None:
    """Raise if X is a Dask collection."""
    if is_dask_collection(X):
        raise TypeError(
            "This method needs X in memory; got a Dask collection. Pass a sample, such "
            "as X.sample(frac=0.01).compute() or X[::100].compute()."
        )


def fit_on_sample[Method: Callable[..., Any]](fit: Method) -> Method:
    """Decorate `fit`, so that it receives a bounded sample of a Dask collection."""

    @wraps(fit)
    def wrapper(self: Any, X: Any, y: Any = None, *, evidence: Any = None) -> Any:
        if not is_dask_collection(X):
            return fit(self, X, y, evidence=compute_evidence(evidence))
        from ._fit import fit_collection

        return fit_collection(self, fit, X, evidence)

    return cast(Method, wrapper)


def map_partitions[Method: Callable[..., Any]](method: Method) -> Method:
    """Decorate a method with one result per row, to be lazy on a Dask collection."""

    @wraps(method)
    def wrapper(self: Any, X: Any, **params: Any) -> Any:
        if not is_dask_collection(X):
            return method(self, X, **params)
        from ._prediction import map_collection

        return map_collection(self, method.__name__, X, **params)

    return cast(Method, wrapper)


class _OutputContainerMixin(ClassNamePrefixFeaturesOutMixin, TransformerMixin):
    def transform(self, X: Any, *latent: np.ndarray) -> Any:
        """Return `latent`, which scikit-learn puts in the container of `set_output`."""
        return latent[0]


class LatentTransformerMixin(_OutputContainerMixin, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """`transform` from `_transform`; `set_output` would compute a lazy result."""

    _transform: Callable[..., Any]
    fit: Callable[..., Any]

    def transform(self, X: Any) -> Any:  # type: ignore[override]
        """Return the latent features, as the evidence has shaped them.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            New or known rows.

        Returns
        -------
        latent : ndarray of shape (n_samples, latent_dim)
            In float32 if X is, and otherwise in float64.
        """
        latent = self._transform(X)
        if not is_dask_collection(latent):
            return super().transform(X, latent)
        from ._prediction import convert_output

        example = super().transform(None, np.empty((0, latent.shape[1])))
        return convert_output(latent, X, example)

    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Any:
        """Call ``fit(X, y, **params)``, and return ``transform(X)``."""
        return self.fit(X, y, **params).transform(X)

    def __getstate__(self) -> dict[str, Any]:
        # A lazy attribute is a task graph that refers to the training data.
        state = super().__getstate__()
        return {k: v for k, v in state.items() if not is_dask_collection(v)}
