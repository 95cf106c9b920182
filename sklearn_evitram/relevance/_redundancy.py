"""Feature selection by minimum redundancy and maximum relevance (mRMR)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._utils.arrays import sample_rows, to_dense
from ._targets import drop_singleton_classes

# Caps the redundancy between two features at ln 16, above most labels' entropy.
MAX_BIN_COUNT = 16
# Leaves a bin several times the default number of neighbors.
MIN_BIN_SIZE = 10
# Redundancy is a mean over rows, whose standard error is then about 0.01 nat.
MAX_ROW_COUNT = 10_000
# Each pair costs one estimate; this many take several minutes.
MAX_PAIR_COUNT = 500_000


def check_pair_count(n_features: int, n_selected: int) -> None:
    """Raise if mRMR would compare more than `MAX_PAIR_COUNT` pairs of features."""
    if n_features * min(n_selected, n_features) > MAX_PAIR_COUNT:
        raise ValueError(
            f"penalize_redundancy compares up to {MAX_PAIR_COUNT:,} pairs of features; "
            f"got {n_features:,} features x {n_selected:,} to select. Lower "
            "n_features_to_select, or first select without the penalty."
        )


def compute_mrmr_order(
    X: Any,
    rows: np.ndarray,
    relevance: np.ndarray,
    n_selected: int,
    estimate_information: Callable[[Any, np.ndarray], np.ndarray],
    seed: int,
) -> np.ndarray:
    """Order the columns: `n_selected` chosen greedily, then the rest by relevance.

    Each selected column maximizes its relevance minus its mean information, over
    `rows`, on the quantile bins of the columns selected before it.
    """
    X = X[rows[sample_rows(len(rows), MAX_ROW_COUNT, seed)]]
    first, *remaining = np.argsort(-relevance, kind="stable")
    selected, redundancy = [first], np.zeros(len(relevance))
    while len(selected) < n_selected:
        # A feature of zero relevance would be selected for having no redundancy.
        if not (candidates := [column for column in remaining if relevance[column]]):
            break
        values = to_dense(X[:, selected[-1:]])[:, 0]
        bins = drop_singleton_classes(_assign_quantile_bins(values))
        if bins is not None:
            redundancy[candidates] += estimate_information(X[:, candidates], bins)
        criterion = relevance[candidates] - redundancy[candidates] / len(selected)
        selected.append(candidates[criterion.argmax()])
        remaining.remove(selected[-1])
    return np.array(selected + remaining)


def _assign_quantile_bins(values: np.ndarray) -> np.ndarray:
    n_bins = int(np.clip(len(values) // MIN_BIN_SIZE, 2, MAX_BIN_COUNT))
    edges = np.quantile(values.astype(float), np.arange(1, n_bins) / n_bins)
    # A value that many rows share, such as a sparse column's 0, gets its own bin.
    return edges.searchsorted(values, "left") + edges.searchsorted(values, "right")
