"""The neighbor graph of a sample, in which copies and linked rows are one node."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..._utils.arrays import compute_group_means, make_indicator_matrix
from ..evidence import Constraints
from ..numerics import group_close_rows, make_adjacency, search_neighbors, to_numpy
from ._graph import Graph, make_graph

MAX_NEIGHBOR_COUNT = 30
MIN_NEIGHBOR_COUNT = 4
# A row has no more neighbors than a cluster has rows; without a count, this is assumed.
DEFAULT_CLUSTER_COUNT = 10
# The penalty of two labels in one cluster exceeds any gain of an objective.
LABEL_PENALTY = 10.0
# The penalty of a violated cannot-link pair, in misplaced rows.
CANNOT_LINK_PENALTY = 5.0


class SampleGraph(NamedTuple):
    """A graph, and the node of each row of the sample."""

    graph: Graph
    nodes: np.ndarray
    neighbors: np.ndarray  # Of each node, unless there are constraints.

    def to_node_means(self, values: np.ndarray) -> np.ndarray:
        """Return the mean of the rows of `values` in each node."""
        if self.graph.n_nodes == len(values) and (np.diff(self.nodes) > 0).all():
            return values
        return compute_group_means(values, self.nodes).astype(np.float32)

    def to_node_labels(self, labels: np.ndarray) -> np.ndarray:
        """Return the label of one row of each node."""
        result = np.empty(self.graph.n_nodes, np.int64)
        result[self.nodes] = labels
        return result


def build_sample_graph(
    points: Tensor, n_clusters: int | None, constraints: Constraints | None = None
) -> SampleGraph:
    """Build the graph of `points`; `constraints` has one unit per point."""
    keys = to_numpy(points)
    if constraints is not None:
        keys = np.column_stack([keys, constraints.units])
    rows, nodes, counts = group_close_rows(keys)
    if len(rows) == 1:
        return SampleGraph(
            make_graph(sparse.eye_array(1)), nodes, np.zeros((1, 0), int)
        )
    n_neighbors = np.clip(
        len(rows) // (n_clusters or DEFAULT_CLUSTER_COUNT),
        MIN_NEIGHBOR_COUNT,
        MAX_NEIGHBOR_COUNT,
    )
    distinct = points[torch.from_numpy(rows)]
    squares, neighbors = search_neighbors(
        distinct, min(int(n_neighbors), len(rows) - 1)
    )
    adjacency = make_adjacency(squares, neighbors, counts)
    if constraints is None:
        return SampleGraph(make_graph(adjacency), nodes, neighbors)

    units, n_units = constraints.units[rows], constraints.groups.shape[1]
    keys = np.where(units >= 0, units, n_units + np.arange(len(rows)))
    keys, merged = np.unique(keys, return_inverse=True)
    members = make_indicator_matrix(merged)
    groups = (
        constraints.groups
        @ make_indicator_matrix(np.where(keys < n_units, keys, -1), n_units).T
    )
    weights = np.where(
        constraints.is_label_group, LABEL_PENALTY, CANNOT_LINK_PENALTY / len(points)
    )
    penalties = groups.T @ (groups * weights[:, None])
    penalties = sparse.triu(penalties, 1) + sparse.tril(penalties, -1)
    graph = make_graph(members.T @ adjacency @ members, penalties)
    return SampleGraph(graph, merged[nodes], neighbors)
