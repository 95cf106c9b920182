"""Fit and predict on Dask collections."""

from ._dispatch import dispatch_dask

__all__ = ["dispatch_dask"]
