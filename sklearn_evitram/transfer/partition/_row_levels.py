"""Extend the nested levels of a sample to all rows."""

from typing import Any

import numpy as np
import torch

from ..._utils.arrays import (
    compute_group_means,
)
from ..numerics import compute_squared_distances, to_numpy, to_tensor
from ._hierarchy import build_hierarchy


def compute_hierarchy(
    sample: Any, predictor: Any, labels: np.ndarray, seed: int, *, is_split: bool
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the nested labels of all rows, and the capacity curve.

    One level equals `labels`. The rows outside the sample join the nearest unit of
    their cluster.
    """
    graph, ids = sample.graph, np.unique(labels)
    positions = np.searchsorted(ids, labels)
    node_labels = graph.to_node_labels(positions[sample.rows])
    if len(np.unique(node_labels)) < len(ids):  # The graph does not show every cluster.
        levels = labels[:, None]
        return levels, {
            "n_clusters": np.array([len(ids)]),
            "capacity": np.array([np.nan]),
            "is_level": np.array([True]),
        }
    features = graph.to_node_means(to_numpy(sample.encoding.features))
    units, levels, curve = build_hierarchy(
        graph.graph.with_features(features), node_labels, seed, is_split=is_split
    )
    counts = levels.max(axis=0) + 1
    own_level = levels[:, counts == len(ids)][:, 0].copy()
    row_units = np.full(len(labels), -1) if is_split else positions.copy()
    if is_split:
        row_units[sample.rows] = units[graph.nodes]
        remaining = np.flatnonzero(
            (row_units < 0) | (own_level[row_units] != positions)
        )
        if len(remaining):
            centers = compute_group_means(
                to_numpy(sample.encoding.components), units[graph.nodes]
            )
            row_units[remaining] = find_nearest_units(
                predictor, remaining, positions, centers, own_level
            )
    levels[:, counts == len(ids)] = ids[own_level, None]
    return levels[row_units], {
        "n_clusters": curve.counts,
        "capacity": curve.capacities / np.log(2),
        "is_level": np.isin(curve.counts, counts),
    }


def find_nearest_units(
    predictor: Any,
    rows: np.ndarray,
    labels: np.ndarray,
    centers: np.ndarray,
    clusters: np.ndarray,
) -> np.ndarray:
    """Return, for each of `rows`, the nearest of the `centers` in its own cluster."""
    encoder, result = predictor.encoder, np.empty(len(rows), np.int64)
    tables = predictor.select_nuisance(predictor.tables)
    for cluster in np.unique(labels[rows]):
        is_member, units = labels[rows] == cluster, np.flatnonzero(clusters == cluster)
        own_centers = to_tensor(centers[units], encoder.device, encoder.dtype)
        nearest = [
            compute_squared_distances(encoder.compute_inputs(*chunk)[1], own_centers)
            .min(dim=1)
            .indices
            for chunk in encoder.iter_chunks(predictor.X, *tables, rows=rows[is_member])
        ]
        result[is_member] = units[to_numpy(torch.cat(nearest))]
    return result
