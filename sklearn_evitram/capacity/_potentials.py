"""Potentials of fitted clusterers, and the agreement between two tables of them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.metrics import euclidean_distances

from ._formula import Agreement, potential_agreement

# Keeps the logarithm finite, and is representable in float32.
_MIN_PROBABILITY = 1e-30
NO_AGREEMENT = Agreement(lambda beta: 0.0)


def compute_potentials(model: Any, X: Any) -> NDArray | None:
    """Return the cost of each label for each row; None if there is only `labels_`."""
    if hasattr(model, "potentials"):
        return np.asarray(model.potentials(X))
    if hasattr(model, "predict_proba"):
        return -np.log(np.maximum(model.predict_proba(X), _MIN_PROBABILITY))
    if not hasattr(model, "predict"):
        return None
    if not len(getattr(model, "cluster_centers_", ())):
        return make_hard_potentials(model.predict(X))
    centers = np.asarray(model.cluster_centers_, dtype=np.float64)
    if not sparse.issparse(X):
        # Distances come from dot products, which a large offset would cancel.
        offset = np.median(centers, axis=0)
        X, centers = np.asarray(X, dtype=np.float64) - offset, centers - offset
    return euclidean_distances(X, centers, squared=True)


def make_hard_potentials(labels: Any) -> NDArray:
    """Return 0 for each row's label and 1 for the others; negative labels are noise."""
    labels = np.asarray(labels)
    values = np.unique(labels[labels >= 0] if labels.dtype.kind in "if" else labels)
    return (labels[:, None] != values).astype(np.float64)


def clip_potentials(potentials: NDArray) -> NDArray:
    """Subtract each row's minimum, and clip at the median cost of a row's second label.

    One mismatched row with an unbounded cost would force beta to zero.
    """
    if potentials.shape[1] < 2:
        return np.zeros(potentials.shape)
    lowest = np.partition(potentials, 1, axis=1)[:, :2]
    margins = lowest[:, 1] - lowest[:, 0]
    limit = np.median(margins[margins > 0]) if margins.any() else 0
    return np.minimum(potentials - lowest[:, :1], limit)


def compare_potentials(first: NDArray, second: NDArray) -> Agreement:
    """Return the agreement of two fits, whose numbers of clusters may differ.

    A row with equal costs in either fit, such as noise, counts with zero bits.
    """
    if min(first.shape[1], second.shape[1]) < 2:
        return NO_AGREEMENT
    is_informative = (first != first[:, :1]).any(1) & (second != second[:, :1]).any(1)
    if not is_informative.any():
        return NO_AGREEMENT
    tables = [costs[is_informative] for costs in (first, second)]
    for index, costs in enumerate(tables):
        # A label that only the other fit has gets each row's highest cost.
        if (n_missing := tables[1 - index].shape[1] - costs.shape[1]) > 0:
            tables[index] = np.pad(costs, ((0, 0), (0, n_missing)), "maximum")
    part = potential_agreement(*tables)
    share = is_informative.mean()
    return Agreement(lambda beta: share * part.information(beta), part.scale, part.size)
