"""Prepare features for the probes that bound their mutual information."""

from typing import Any

import numpy as np
from scipy.special import entr
from scipy.stats import rankdata
from sklearn.utils import gen_batches

from .._utils.arrays import to_dense

# Beyond these limits the probes train for minutes or need more than 1 GB.
MAX_FEATURE_COUNT = 4096
MAX_VALUE_COUNT = 2**27
MAX_CLASS_COUNT = 256
# Probes that train as one module, which amortizes the cost of a step.
PROBE_BATCH_SIZE = 16
# Outliers beyond these quantiles would dominate the scale of a linear probe's input.
CLIP_QUANTILES = (0.005, 0.995)


def compute_neural_bounds(
    X: Any, classes: np.ndarray, seed: int
) -> tuple[np.ndarray, float]:
    """Bound each column's information on the classes, and that of all together."""
    rows = np.flatnonzero(classes >= 0)
    classes = classes[rows]
    class_sizes = np.bincount(classes)
    _check_size(len(rows), X.shape[1], len(class_sizes))
    from ..nn import compute_variational_bound

    views = np.empty((2, len(rows), X.shape[1]), dtype=np.float32)
    for columns in gen_batches(X.shape[1], PROBE_BATCH_SIZE):
        views[:, :, columns] = _standardize_values_and_ranks(
            to_dense(X[:, columns])[rows]
        )
    nonconstant, scores = np.flatnonzero(views[1].any(axis=0)), np.zeros(X.shape[1])
    if not len(nonconstant):
        return scores, 0.0
    for batch in gen_batches(len(nonconstant), PROBE_BATCH_SIZE):
        values, ranks = views[:, :, nonconstant[batch], None]
        scores[nonconstant[batch]] = compute_variational_bound(
            values, ranks, classes, seed
        )
    values, ranks = views[:, :, None, nonconstant]
    joint = (
        compute_variational_bound(values, ranks, classes, seed)[0]
        if nonconstant[1:].size
        else 0
    )
    entropy = entr(class_sizes / len(rows)).sum()
    # A bound on one feature is also a bound on them all.
    return scores.clip(0, entropy), float(np.clip(max(joint, scores.max()), 0, entropy))


def _standardize_values_and_ranks(X: np.ndarray) -> list[np.ndarray]:
    """Return the columns without their outliers, and their ranks, at unit variance."""
    X = X.astype(np.float64)
    views = [X.clip(*np.quantile(X, CLIP_QUANTILES, axis=0)), rankdata(X, axis=0)]
    for view in views:
        view -= view[0].copy()
        view /= np.abs(view).max(axis=0).clip(np.finfo(float).tiny)
        view -= view.mean(axis=0)
        view /= view.std(axis=0).clip(np.finfo(float).eps)
    return views


def _check_size(n_rows: int, n_features: int, n_classes: int) -> None:
    if (
        n_features > MAX_FEATURE_COUNT
        or n_classes > MAX_CLASS_COUNT
        or n_rows * n_features > MAX_VALUE_COUNT
    ):
        raise ValueError(
            f'method="neural" takes up to {MAX_FEATURE_COUNT:,} features, '
            f"{MAX_CLASS_COUNT} classes and {MAX_VALUE_COUNT:,} values; got {n_rows:,} "
            f"x {n_features:,} with {n_classes:,} classes. Reduce the data, or use "
            'method="mutual_info".'
        )
