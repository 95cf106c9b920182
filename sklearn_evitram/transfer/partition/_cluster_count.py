"""Choose the number of clusters by the rule that weights partitions of one size.

Each metric and objective merges microclusters down to two clusters. The partitions of
all sizes are weighted, and the one that agrees best with the others gives the count.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from scipy.special import entr

from ..._constants import CLUSTER_COUNT
from ..._utils.arrays import make_indicator_matrix, sample_rows
from ..numerics import map_threads
from ._candidates import View, measure_separation
from ._consensus import Candidates, compute_agreements
from ._graph import Graph, aggregate_graph, make_graph
from ._hierarchy import compute_fine_microclusters, list_counts, measure_variance_gaps
from ._search import (
    BALANCED,
    COMPACT,
    KMEANS,
    Objective,
    coarsen_graph,
    compute_merges,
    merge_clusters,
    select_moments,
)

# Enough rows to compare two partitions, of up to some hundred clusters.
AGREEMENT_ROW_COUNT = 800
CHAIN_SET_COUNT = 3
# The score has further terms above this size.
REFERENCE_ROW_COUNT = 3000
# Lower rates of disagreement, or of cut edges, differ by chance.
MIN_SPLIT_RATE = 0.03
# Neighboring counts are compared only if the likely partitions agree this well.
MIN_EXACT_AGREEMENT = 0.8
# Enough to try every count between two neighbors of the first pass, up to 600.
REFINED_COUNT = 25
MAX_PASS_COUNT = 3


def choose_cluster_count(views: Sequence[View], allowed: np.ndarray, seed: int) -> int:
    """Return one of the sorted `allowed` counts, which are at least 2."""
    n_nodes = min(view.graph.graph.n_nodes for view in views)
    if np.sum(allowed <= n_nodes) < 2:
        return int(allowed[0])
    allowed = allowed[allowed <= n_nodes]
    grid = np.unique(np.searchsorted(allowed, list_counts(allowed[0], allowed[-1])))
    for _ in range(MAX_PASS_COUNT):
        candidates, counts = propose_counts(views, allowed[grid], seed)
        weights = candidates.compute_weights(CLUSTER_COUNT["coefficients"])
        medoid = candidates.find_medoid(weights)
        count = counts[medoid]
        if candidates.statistics["next split"][medoid] < 2 * np.log(
            1.1 * MIN_SPLIT_RATE
        ):
            # The next split cuts no edge either, so `allowed` ends below the separate
            # groups, and the graph cannot tell their unions apart.
            return _choose_by_variance(views[0], allowed, seed)
        # The exact count can lie between those that were tried.
        index = np.searchsorted(allowed[grid], count)
        low, high = grid[max(index - 1, 0)], grid[min(index + 1, len(grid) - 1)]
        agreement = weights @ candidates.agreements @ weights
        if high - low <= 2 or agreement < MIN_EXACT_AGREEMENT:
            break
        grid = np.unique(np.linspace(low, high, REFINED_COUNT).round().astype(int))
    return int(count)


def _choose_by_variance(view: View, allowed: np.ndarray, seed: int) -> int:
    """Return the count after which the cost of Ward's merges jumps most."""
    graph = view.graph.graph.with_features(view.graph.to_node_means(view.points))
    groups, rng = np.zeros(graph.n_nodes, int), np.random.default_rng(seed)
    coarse = coarsen_graph(graph, allowed[-1], groups, rng).graph
    clusters = aggregate_graph(
        coarse,
        merge_clusters(coarse, np.arange(coarse.n_nodes), allowed[-1] + 1, KMEANS, rng)[
            0
        ],
    )
    merges = compute_merges(clusters, groups[: clusters.n_nodes], KMEANS, 1)
    gaps = measure_variance_gaps(clusters, merges)
    return int(allowed[gaps[allowed.clip(max=clusters.n_nodes)].argmax()])


def _aggregate_channel(view: View, graph: Graph, microclusters: np.ndarray) -> Graph:
    """Return `graph`, on the nodes of the view's channel, summed by microcluster."""
    if view.channel is view.graph:
        return aggregate_graph(graph, microclusters)
    # A node of the channel is shared among the microclusters of its rows.
    members = make_indicator_matrix(microclusters[view.graph.nodes])
    shares = make_indicator_matrix(view.channel.nodes).T @ members
    shares = shares * (1 / shares.sum(axis=1))[:, None]
    return make_graph(shares.T @ graph.to_adjacency() @ shares)


def _measure_chain(
    coarse: Graph,
    channels: Sequence[Graph],
    counts: Sequence[int],
    objective: Objective,
    seed: int,
) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
    """Merge `coarse` to each of the ascending `counts`; measure all but the last."""
    labels, rng = np.arange(coarse.n_nodes), np.random.default_rng(seed)
    partitions, terms, entropies = [], [], []
    for count in reversed(counts):
        labels = merge_clusters(coarse, labels, count, objective, rng)[0]
        partitions.append(labels)
        terms.append(
            [
                [*measure_separation(aggregate_graph(c, labels)).values()]
                for c in channels
            ]
        )
        entropies.append(entr(np.bincount(labels, coarse.mass)).sum())
    escape, border, weakest, cut = np.array(terms[::-1]).transpose(2, 1, 0)
    entropy = np.array(entropies[::-1])
    # The fraction of edges that the next split cuts, per nat of entropy that it adds.
    split = (np.diff(cut) / np.maximum(np.diff(entropy), 1e-3)).clip(0, 1)
    return partitions[:0:-1], {
        "separation": (escape + border).sum(axis=0)[:-1],
        "next weakest": weakest.sum(axis=0)[1:],
        "next split": np.log(split + MIN_SPLIT_RATE).sum(axis=0),
        "entropy": entropy[:-1],
    }


def propose_counts(
    views: Sequence[View], counts: np.ndarray, seed: int
) -> tuple[Candidates, np.ndarray]:
    """Return partitions of a sample of the rows, and which of `counts` each one has."""
    rows = sample_rows(len(views[0].points), AGREEMENT_ROW_COUNT, 0)
    extended = [*counts, counts[-1] + 1]
    # A single view is merged from other microclusters too, to give as many partitions.
    repeated = [views[index % len(views)] for index in range(CHAIN_SET_COUNT)]

    def merge_graph(task: tuple[tuple[int, View], bool]) -> list[Any]:
        (index, view), is_local = task
        graph = view.graph.local_graph if is_local else view.graph.graph
        graph = graph.with_features(view.graph.to_node_means(view.points))
        microclusters = compute_fine_microclusters(
            graph, np.zeros(graph.n_nodes, int), seed + index, extended[-1]
        )
        coarse = aggregate_graph(graph, microclusters)
        channels = [
            _aggregate_channel(view, each, microclusters)
            for each in (view.channel.graph, view.channel.local_graph)
        ]
        chains = []
        for objective in [Objective(cut=1)] if is_local else [BALANCED, COMPACT]:
            searched = select_moments(coarse, objective, view.evidence_width)
            partitions, table = _measure_chain(
                searched, channels, extended, objective, seed
            )
            labels = np.array(partitions)[:, microclusters[view.graph.nodes[rows]]]
            chains.append(
                (labels, table | {"whitened": np.full(len(counts), view.is_whitened)})
            )
        return chains

    tasks = product(enumerate(repeated), [False, True])
    chains = [chain for part in map_threads(merge_graph, tasks) for chain in part]
    labels, sizes = np.vstack([c[0] for c in chains]), np.tile(counts, len(chains))
    statistics = {
        key: np.concatenate([c[1][key] for c in chains], dtype=float)
        for key in chains[0][1]
    }
    agreements = compute_agreements(labels)
    # Each partition's agreement with the others of its size, from the lowest up.
    peers = np.sort(agreements[sizes[:, None] == sizes].reshape(len(sizes), -1))[:, :-1]
    log_entropy = np.log(statistics["entropy"] + 0.01)
    statistics |= {
        "agreement": -np.log(1 + MIN_SPLIT_RATE - peers.mean(axis=1)),
        "reproduced entropy": -log_entropy
        * np.log(1 + MIN_SPLIT_RATE - peers[:, -3:].mean(axis=1)),
        "centrality": 5 * agreements.mean(axis=1),
        "separated entropy": log_entropy * statistics["separation"] / 4,
    }
    # Coarse partitions look better separated as the rows become denser.
    size = max(np.log(len(views[0].points) / REFERENCE_ROW_COUNT), 0)
    statistics["centrality by size"] = size * statistics["centrality"]
    statistics["separation by size"] = size * statistics["separation"] / 3
    return Candidates(labels, agreements, statistics, np.zeros(len(labels))), sizes
