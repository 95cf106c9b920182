"""The neighbor graph of a sample, in which copies and linked rows are one node."""

from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..._utils.arrays import compute_group_means, make_indicator_matrix
from ..evidence import Constraints
from ..numerics import (
    group_close_rows,
    make_adjacency,
    map_threads,
    search_neighbors,
    to_numpy,
)
from ._graph import Graph, make_graph

MAX_NEIGHBOR_COUNT = 30
MIN_NEIGHBOR_COUNT = 4
# A second graph of so few neighbors does not bridge the gap between thin clusters.
LOCAL_NEIGHBOR_COUNT = 8
# A row has no more neighbors than a cluster has rows; without a count, this is assumed.
DEFAULT_CLUSTER_COUNT = 10
# The penalty of two labels in one cluster exceeds any gain of an objective.
LABEL_PENALTY = 10.0
# The penalty of a violated cannot-link pair, in misplaced rows.
CANNOT_LINK_PENALTY = 5.0


class SampleGraph(NamedTuple):
    """A graph, and the node of each row of the sample."""

    graph: Graph
    local_graph: Graph  # The same nodes, with only their nearest neighbors.
    nodes: np.ndarray
    # The distinct rows, which are the nodes unless there are constraints.
    distinct_rows: np.ndarray
    neighbors: np.ndarray  # Of each distinct row, as positions in `distinct_rows`.
    is_constrained: bool = False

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


def get_neighbor_count(n_rows: int, n_clusters: int | None) -> int:
    """Return the number of neighbors of each of `n_rows` distinct rows."""
    cluster_size = n_rows // (n_clusters or DEFAULT_CLUSTER_COUNT)
    return min(max(cluster_size, MIN_NEIGHBOR_COUNT), MAX_NEIGHBOR_COUNT, n_rows - 1)


def build_sample_graph(
    points: Tensor, n_clusters: int | None, constraints: Constraints | None = None
) -> SampleGraph:
    """Build the graph of `points`; `constraints` has one unit per point."""
    keys = to_numpy(points)
    if constraints is not None:
        keys = np.column_stack([keys, constraints.units])
    rows, nodes, counts = group_close_rows(keys)
    if len(rows) == 1:
        graph = make_graph(sparse.eye_array(1))
        return SampleGraph(graph, graph, nodes, rows, np.zeros((1, 0), int))
    squares, neighbors = search_neighbors(
        points[torch.from_numpy(rows)], get_neighbor_count(len(rows), n_clusters)
    )

    def make_wide_and_local(function: Any) -> list[Graph]:
        return map_threads(
            lambda n: function(
                make_adjacency(squares[:, :n], neighbors[:, :n], counts)
            ),
            (MAX_NEIGHBOR_COUNT, LOCAL_NEIGHBOR_COUNT),
        )

    if constraints is None:
        wide, local = make_wide_and_local(make_graph)
        return SampleGraph(wide, local, nodes, rows, neighbors)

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
    wide, local = make_wide_and_local(
        lambda a: make_graph(members.T @ a @ members, penalties)
    )
    return SampleGraph(wide, local, merged[nodes], rows, neighbors, is_constrained=True)
