"""Maximize one objective over the partitions with a given number of clusters.

The search works on microclusters, by greedy merges, node moves and splits, and then
moves single nodes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._utils.arrays import renumber_labels
from ._graph import Graph, aggregate_graph
from ._kernels import merge_nodes, sweep_modularity, sweep_nodes

# Enough microclusters that a cluster boundary rarely passes through one.
MIN_MICROCLUSTER_COUNT = 150
MICROCLUSTERS_PER_CLUSTER = 4
# Up to this many nodes, scoring every pair for a merge is cheap.
MAX_DENSE_MERGE_COUNT = 64
# The number of nodes whose pairs are held at once, in a graph of many more.
MERGE_BLOCK_SIZE = 200
# With more clusters, one local optimum changes few rows.
MAX_RESTARTED_CLUSTER_COUNT = 200
# Later sweeps move almost no nodes.
MAX_SWEEPS = 8
MICROCLUSTER_SWEEPS = 2
# A sweep visits blocks of consecutive nodes, whose edges are adjacent in memory.
MAX_BLOCK_COUNT = 1000
# A new partition replaces an earlier one only above this relative gain.
TIE_TOLERANCE = 2e-3

type Solution = tuple[np.ndarray, float]


class Objective(NamedTuple):
    """The weights of the terms that are summed over the clusters.

    A cluster has mass p, and an edge that starts in it ends in it with probability s.
    """

    information: float = 0.0  # p KL(s || p), which favors equal sizes.
    excess: float = 0.0  # sqrt(p) (s - p)
    cut: float = 0.0  # s - p: the normalized cut, which ignores size.
    entropy: float = 0.0  # p log p, which favors unequal sizes.
    variance: float = 0.0  # The variance that the cluster explains, as in k-means.


# Curved clusters of similar size, such as handwritten digits.
BALANCED = Objective(information=1, entropy=0.1, variance=2)
# Diffuse clusters, such as topics.
COMPACT = Objective(information=0.05, excess=0.04, variance=3.2)
# Compact clusters of very unequal size.
UNEQUAL = Objective(information=0.5, entropy=0.7, variance=3)
KMEANS = Objective(variance=1)


def _shuffle_nodes(n_nodes: int, rng: np.random.Generator) -> np.ndarray:
    size = -(-n_nodes // MAX_BLOCK_COUNT)
    if size == 1:
        return rng.permutation(n_nodes).astype(np.uint32)
    order = size * rng.permutation(-(-n_nodes // size))[:, None] + np.arange(size)
    return order[order < n_nodes].astype(np.uint32)


def move_nodes(
    graph: Graph,
    labels: np.ndarray,
    objective: Objective,
    rng: np.random.Generator,
    max_sweeps: int = MAX_SWEEPS,
) -> Solution:
    """Move single nodes while that raises `objective`; return labels and its value."""
    labels, order = labels.astype(np.uint32), _shuffle_nodes(len(labels), rng)
    n_labels, weights = int(labels.max()) + 1, tuple(map(float, objective))
    value = sweep_nodes(tuple(graph), labels, n_labels, order, weights, max_sweeps)
    return labels.astype(np.int64), value


def compute_objective(graph: Graph, labels: np.ndarray, objective: Objective) -> float:
    """Return the value of `objective`, less the penalties that `labels` incur."""
    rng = np.random.default_rng(0)
    return move_nodes(graph, labels, objective, rng, max_sweeps=0)[1]


def compute_microclusters(
    graph: Graph, max_count: int, groups: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Divide the nodes into at most `max_count` connected sets inside `groups`.

    This is the Louvain method at a falling resolution. A disconnected graph can give
    more sets.
    """
    labels, resolution = np.arange(graph.n_nodes), max_count / 2
    graph = graph._replace(moments=np.zeros((graph.n_nodes, 0), np.float32))
    while graph.n_nodes > max_count and resolution > 1:
        moved = np.arange(graph.n_nodes, dtype=np.uint32)
        order = _shuffle_nodes(graph.n_nodes, rng)
        sweep_modularity(
            tuple(graph), moved, order, groups, resolution, MICROCLUSTER_SWEEPS
        )
        merged = renumber_labels(moved)
        groups = restrict_labels(groups, merged)
        graph, labels = aggregate_graph(graph, merged), merged[labels]
        resolution /= 1.5
    return labels


def restrict_labels(labels: np.ndarray, microclusters: np.ndarray) -> np.ndarray:
    """Return the label of each microcluster, all of whose nodes share one."""
    result = np.empty(microclusters.max() + 1, np.int64)
    result[microclusters] = labels
    return result


def compute_merges(
    graph: Graph, groups: np.ndarray, objective: Objective, n_clusters: int
) -> np.ndarray:
    """Return the greedy (kept, removed) pairs down to `n_clusters`, inside `groups`.

    Time and memory are quadratic in the nodes, so a large graph is merged in blocks of
    connected nodes. It can then stop at more clusters.
    """
    count = max(graph.n_nodes - n_clusters, 0)
    if graph.n_nodes <= 2 * MERGE_BLOCK_SIZE:
        return _merge_block(graph, groups, objective, count)[0]
    sets = groups
    if not groups.any():
        max_count = 2 * graph.n_nodes // MERGE_BLOCK_SIZE
        sets = compute_microclusters(
            graph, max_count, groups, np.random.default_rng(count)
        )
    blocks = renumber_labels(np.cumsum(np.bincount(sets))[sets] // MERGE_BLOCK_SIZE)
    merges, priorities = [], []
    for block in range(blocks.max() + 1):
        nodes = np.flatnonzero(blocks == block)
        pairs, gains = _merge_block(
            graph.select_nodes(nodes), groups[nodes], objective, count
        )
        merges.append(nodes[pairs])
        priorities.append(np.minimum.accumulate(gains))
    return np.vstack(merges)[np.argsort(-np.hstack(priorities), kind="stable")[:count]]


def _merge_block(
    graph: Graph, groups: np.ndarray, objective: Objective, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return up to `count` greedy merges, and their gains."""
    merges, gains = np.zeros((count, 2), np.int64), np.zeros(count)
    gram = (graph.moments @ graph.moments.T).astype(np.float64)
    weights = tuple(map(float, objective))
    count = merge_nodes(
        tuple(graph), gram, groups, weights, MAX_DENSE_MERGE_COUNT, merges, gains
    )
    return merges[:count], gains[:count]


def apply_merges(merges: np.ndarray, n_nodes: int) -> np.ndarray:
    """Return the consecutive label of each node after `merges`."""
    roots = np.arange(n_nodes)
    roots[merges[:, 1]] = merges[:, 0]
    while not np.array_equal(parents := roots[roots], roots):
        roots = parents
    return renumber_labels(roots)


def merge_clusters(
    graph: Graph,
    labels: np.ndarray,
    n_clusters: int,
    objective: Objective,
    rng: np.random.Generator,
) -> Solution:
    """Merge down to `n_clusters`, moving nodes after each two thirds of the merges."""
    labels, value = move_nodes(graph, labels, objective, rng)
    while (count := labels.max() + 1) > n_clusters:
        target = n_clusters + (count - n_clusters) // 3
        target = n_clusters if count - n_clusters < n_clusters / 3 else target
        clusters, groups = aggregate_graph(graph, labels), np.zeros(count, np.int64)
        merges = compute_merges(clusters, groups, objective, target)
        labels = apply_merges(merges, count)[labels]
        labels, value = move_nodes(graph, labels, objective, rng)
    return labels, value


def _split_and_merge(
    graph: Graph, labels: np.ndarray, objective: Objective, rng: np.random.Generator
) -> np.ndarray:
    """Leave a local optimum: make the best few splits, then as many merges."""
    labels, value = move_nodes(graph, labels, objective, rng)
    n_clusters, merges = labels.max() + 1, None
    for split_count in sorted({n_clusters, n_clusters // 3 + 1, 1}, reverse=True):
        if merges is None:
            merges = compute_merges(graph, labels, objective, n_clusters)
        split = apply_merges(merges[:-split_count], graph.n_nodes)
        candidate, new_value = merge_clusters(graph, split, n_clusters, objective, rng)
        if new_value > value + 1e-6:
            labels, value, merges = candidate, new_value, None
    return labels


class Coarsening(NamedTuple):
    """Microclusters, and the graph that has one node for each."""

    microclusters: np.ndarray
    graph: Graph


def coarsen_graph(
    graph: Graph, n_clusters: int, groups: np.ndarray, rng: np.random.Generator
) -> Coarsening:
    """Aggregate `graph` to microclusters that each lie inside one of `groups`."""
    max_count = max(MIN_MICROCLUSTER_COUNT, MICROCLUSTERS_PER_CLUSTER * n_clusters)
    microclusters = compute_microclusters(graph, max_count, groups, rng)
    while microclusters.max() + 1 < min(2 * n_clusters, graph.n_nodes):
        max_count *= 2
        microclusters = compute_microclusters(graph, max_count, groups, rng)
    return Coarsening(microclusters, aggregate_graph(graph, microclusters))


def search_partition(
    graph: Graph,
    coarsening: Coarsening,
    n_clusters: int,
    objective: Objective,
    rng: np.random.Generator,
) -> Solution:
    """Find a partition of `graph`, starting from its microclusters."""
    microclusters, coarse = coarsening
    singletons = np.arange(coarse.n_nodes)
    labels, _ = merge_clusters(coarse, singletons, n_clusters, objective, rng)
    if n_clusters <= MAX_RESTARTED_CLUSTER_COUNT:
        labels = _split_and_merge(coarse, labels, objective, rng)
    return move_nodes(graph, labels[microclusters], objective, rng)


def select_moments(graph: Graph, objective: Objective, evidence_width: int) -> Graph:
    """Keep only the evidence, the last moments, if `objective` allows any shape."""
    is_compact = objective in (COMPACT, UNEQUAL, KMEANS)
    return graph if is_compact else graph.keep_moments(evidence_width)


def search_partitions(
    graph: Graph,
    n_clusters: int,
    evidence_width: int,
    rng: np.random.Generator,
    objectives: Sequence[Objective],
    start: np.ndarray | None = None,
) -> list[np.ndarray]:
    """Return a partition for each of `objectives`, from shared microclusters.

    `start` wins over a new partition in a near tie.
    """
    if graph.n_nodes <= n_clusters:
        return [np.arange(graph.n_nodes)] * len(objectives)
    coarsening = coarsen_graph(graph, n_clusters, np.zeros(graph.n_nodes, int), rng)
    partitions = []
    for objective in objectives:
        fine, coarse = (
            select_moments(each, objective, evidence_width)
            for each in (graph, coarsening.graph)
        )
        labels, value = search_partition(
            fine, coarsening._replace(graph=coarse), n_clusters, objective, rng
        )
        if start is not None and len(np.unique(start)) == n_clusters:
            kept, kept_value = move_nodes(fine, renumber_labels(start), objective, rng)
            if kept_value >= value - TIE_TOLERANCE * abs(value):
                labels = kept
        partitions.append(labels)
    return partitions
