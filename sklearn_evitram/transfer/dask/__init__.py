"""Fit and predict on Dask collections. Dask is imported only when one is passed."""

from ._dispatch import (
    LatentTransformerMixin,
    compute_evidence,
    fit_on_sample,
    map_partitions,
    reject_collection,
)

__all__ = [
    "LatentTransformerMixin",
    "compute_evidence",
    "fit_on_sample",
    "map_partitions",
    "reject_collection",
]
