"""Choose the number of clusters, and extend the nested levels to all rows."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._utils.arrays import (
    compute_group_means,
    make_indicator_matrix,
    renumber_labels,
    sample_rows,
)
from ..numerics import compute_squared_distances, find_neighbors, to_numpy, to_tensor
from ._graph import Graph, make_graph
from ._hierarchy import build_hierarchy, compute_loss_curve, select_level
from ._sample_graph import SampleGraph, build_sample_graph

# The distance of two centers over the sum of their deviations that makes clusters real:
# the halves of a uniform have 1.73, and sampling error falls with the root of the rows.
SEPARATION_MARGINS = (1.9, 3.0)
# Other clusters are tested against noise. The size of that test: its rows, and the most
# clusters that it compares.
TEST_ROW_COUNT = 1500
MAX_TEST_CLUSTER_COUNT = 16

# The gap in log loss to Gaussian noise that structure exceeds: a margin for other
# shapes of noise, and one for sampling error that falls with the root of the row count.
GAP_MARGINS = (0.25, 2.5)


def choose_cluster_count(
    graph: SampleGraph,
    channel: SampleGraph,
    node_features: np.ndarray,
    components: Tensor,
    is_regular: np.ndarray,
    min_count: int,
    seed: int,
) -> int:
    """Return the number of clusters of `graph`, scored on the `channel` graph of X."""

    def get_channel(labels: np.ndarray) -> Graph:
        # A node of `channel` is shared among the labels of its rows.
        shares = make_indicator_matrix(channel.nodes).T @ make_indicator_matrix(
            labels[graph.nodes]
        )
        shares = shares * (1 / shares.sum(axis=1))[:, None]
        return make_graph(shares.T @ channel.graph.to_adjacency() @ shares)

    if graph.graph.n_nodes <= max(min_count, 2):
        is_repeated = len(graph.nodes) > 2 * graph.graph.n_nodes
        return graph.graph.n_nodes if is_repeated else min_count
    labels = select_level(
        graph.graph.with_features(node_features),
        get_channel,
        max(min_count, 2),
        len(graph.nodes),
        seed,
        torch.get_num_threads(),
    )
    labels = labels[graph.nodes]
    is_real = (
        min_count > 1
        or are_separated(to_numpy(components)[is_regular], labels[is_regular])
        or has_structure(components[torch.from_numpy(is_regular)], seed)
    )
    return int(labels.max()) + 1 if is_real else 1


def are_separated(points: np.ndarray, labels: np.ndarray) -> bool:
    """Test whether each cluster is far from the nearest, relative to their spread."""
    labels = renumber_labels(labels)
    sizes, centers = np.bincount(labels), compute_group_means(points, labels)
    if len(sizes) < 2:
        return False
    deviations = points - centers[labels]
    # Sampling error lengthens the distance between two centers by this much, squared.
    errors = np.bincount(labels, np.vecdot(deviations, deviations)) / sizes**2
    threshold = SEPARATION_MARGINS[0] + SEPARATION_MARGINS[1] / np.sqrt(len(points))
    for label, other in enumerate(find_neighbors(torch.from_numpy(centers), 1)[:, 0]):
        step = centers[other] - centers[label]
        spread = sum(
            (deviations[labels == each] @ step).std() for each in (label, other)
        )
        if step @ step - errors[label] - errors[other] <= threshold * spread:
            return False
    return True


def measure_gap(components: Tensor, seed: int) -> float:
    """Return the largest log ratio of Gaussian noise's loss to that of the rows."""
    points = to_numpy(components)
    points = points - points.mean(axis=0)
    # The noise has the covariance of the rows.
    variances, axes = np.linalg.eigh(points.T @ points / len(points))
    noise = np.random.default_rng(seed).standard_normal(points.shape)
    noise = noise * np.sqrt(np.maximum(variances, 0)) @ axes.T
    graphs = [
        build_sample_graph(to_tensor(v, components.device), None).graph
        for v in (points, noise)
    ]
    max_count = min(MAX_TEST_CLUSTER_COUNT, graphs[0].n_nodes // 8)
    if max_count < 2:
        return 0.0
    observed, expected = (
        compute_loss_curve(graph, max_count, seed) for graph in graphs
    )
    return float(np.log((expected + 0.05) / (observed + 0.05)).max())


def has_structure(components: Tensor, seed: int) -> bool:
    """Test whether the rows can be partitioned with less loss than Gaussian noise."""
    rows = torch.from_numpy(sample_rows(len(components), TEST_ROW_COUNT, seed))
    margin = GAP_MARGINS[0] + GAP_MARGINS[1] / np.sqrt(len(rows))
    return measure_gap(components[rows], seed) > margin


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
