"""Propose partitions of several kinds in several metrics, and measure each.

No metric and no objective suits all data: clusters are curved or diffuse, of equal or
unequal size, and separated along large or small directions of X.
"""

from collections.abc import Collection, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.special import entr

from ..._utils.arrays import renumber_labels
from ..numerics import map_threads
from ._consensus import Candidates, compute_agreements
from ._graph import Graph, aggregate_graph
from ._mixture import MAX_DIMENSION, GaussianModel, refine_kmeans
from ._sample_graph import SampleGraph
from ._search import (
    BALANCED,
    COMPACT,
    KMEANS,
    UNEQUAL,
    Objective,
    compute_objective,
    search_partitions,
)

# Lower rates of edges that leave a cluster differ by chance.
MIN_ESCAPE_RATE = 0.003
# The kinds of cluster. The last two are Gaussian mixtures that start from "compact".
KINDS = ("compact", "balanced", "unequal", "isolated", "tied", "full")
# Bounds the responsibilities of a mixture, and so its time.
MAX_RESPONSIBILITY_COUNT = 2**21
# A violated constraint outweighs any difference of the fitted score.
CONSTRAINT_WEIGHT = 1e5
# A few rows that are split off raise the statistics, by leaving two clusters merged or
# one whole. The penalty is this times the squared share of such clusters.
TINY_CLUSTER_PENALTY = 2000
MIN_CLUSTER_SIZE = 5


class View(NamedTuple):
    """Some rows in one metric."""

    points: np.ndarray  # The features, then any evidence.
    evidence_width: int
    graph: SampleGraph  # Of `points`; it is searched.
    channel: SampleGraph  # Of X alone; it scores the candidates.
    is_whitened: bool


def measure_separation(clusters: Graph) -> dict[str, float]:
    """Return how few edges leave the nodes of `clusters`, as negative log rates.

    "escape" counts all of a cluster's edges. "border" counts those to its closest
    neighbor, which are many where one class is cut in two. "weakest" is the lowest
    "border" of any cluster, and "cut" is the fraction of all edges that are cut.
    """
    mass, columns = clusters.mass, clusters.indices
    rows = np.repeat(np.arange(len(mass)), np.diff(clusters.indptr))
    weights = clusters.weights * (rows != columns)
    escape = np.bincount(rows, weights, len(mass)) / (mass * (1 - mass) + 1e-12)
    border = np.zeros(len(mass))
    np.maximum.at(border, rows, weights / np.minimum(mass[rows], mass[columns]))
    return {
        "escape": -mass @ np.log(escape + MIN_ESCAPE_RATE),
        "border": -mass @ np.log(border + MIN_ESCAPE_RATE),
        "weakest": -np.log(border.max() + MIN_ESCAPE_RATE),
        "cut": float(weights.sum()),
    }


def _search_view(
    view: View,
    n_clusters: int,
    rng: np.random.Generator,
    *,
    is_local: bool,
    **options: Any,
) -> list[tuple[np.ndarray, float]]:
    """Return the row labels of each objective, with the penalties that they incur."""
    graph = view.graph.local_graph if is_local else view.graph.graph
    featured = graph.with_features(view.graph.to_node_means(view.points))
    solutions = search_partitions(
        featured, n_clusters, view.evidence_width, rng, **options
    )
    has_penalties = graph.penalties.any()
    return [
        (
            labels[view.graph.nodes],
            -compute_objective(graph, labels, Objective()) if has_penalties else 0.0,
        )
        for labels in solutions
    ]


def _list_mixtures(kinds: Collection[str], view: View, n_clusters: int) -> list[str]:
    """Return those of `kinds` that are mixtures which the rows of `view` allow."""
    n_rows, width = view.points.shape
    if view.graph.is_constrained or n_rows * n_clusters > MAX_RESPONSIBILITY_COUNT:
        return []
    # A cluster's own covariance needs more rows than it has dimensions.
    has_enough_rows = n_rows > n_clusters * min(MAX_DIMENSION, width)
    return [kind for kind in ("tied", "full")[: 1 + has_enough_rows] if kind in kinds]


def propose_partitions(
    views: Sequence[View],
    components: np.ndarray,
    is_regular: np.ndarray,
    n_clusters: int,
    seed: int,
    *,
    start: np.ndarray | None = None,
    kinds: Collection[str] = KINDS,
    is_pilot: bool = False,
) -> tuple[Candidates, np.ndarray, np.ndarray]:
    """Return partitions into `n_clusters`, and each one's view index and kind.

    Each view's two graphs are searched for `kinds`, which can include "k-means".
    The rows outside `is_regular` are outliers. `start` holds earlier labels.
    If `is_pilot`, only the weights matter, and only the wider graph is searched.
    """
    objectives = {
        "compact": COMPACT,
        "balanced": BALANCED,
        "unequal": UNEQUAL,
        "isolated": Objective(cut=1 / n_clusters, variance=1),
        "k-means": KMEANS,
    }
    mixtures = _list_mixtures(kinds, views[0], n_clusters)
    searched = [k for k in objectives if k in kinds or (k == "compact" and mixtures)]
    likelihood = GaussianModel(components[is_regular], is_tied=False)
    views = [v._replace(points=v.points * is_regular[:, None]) for v in views]

    def measure_partition(view: View, labels: np.ndarray) -> dict[str, float]:
        node_labels = renumber_labels(view.channel.to_node_labels(labels))
        terms = [
            measure_separation(aggregate_graph(graph, node_labels))
            for graph in (view.channel.graph, view.channel.local_graph)
        ]
        entropy = entr(np.bincount(labels) / len(labels)).sum()
        return {
            "separation": sum(term["escape"] + term["border"] for term in terms),
            "likelihood": likelihood.compute_log_likelihood(labels[is_regular]),
            "entropy": entropy,
            "balance": np.log(entropy / np.log(n_clusters) + 0.02),
            "whitened": view.is_whitened,
        }

    def propose_for_graph(task: tuple[int, bool]) -> list[Any]:
        index, is_local = task
        view = views[index % len(views)]
        solutions = _search_view(
            view,
            n_clusters,
            np.random.default_rng([seed, index, is_local]),
            is_local=is_local,
            objectives=[objectives[kind] for kind in searched],
            start=None if start is None else view.graph.to_node_labels(start),
        )
        if "k-means" in kinds and not view.graph.is_constrained:
            solutions[-1] = refine_kmeans(view.points, solutions[-1][0]), 0
        # A mixture reads no graph, so one start per view is enough.
        names = searched if is_local or index >= len(views) else searched + mixtures
        for kind in names[len(searched) :]:
            model = GaussianModel(view.points, is_tied=kind == "tied")
            solutions.append((model.refine_labels(solutions[0][0]), 0))
        return [
            (index % len(views), kind, labels, penalty, measure_partition(view, labels))
            for kind, (labels, penalty) in zip(names, solutions, strict=True)
        ]

    # A single view is searched from two starts, which other views would provide.
    tasks = product(range(max(len(views), 2)), [False] if is_pilot else [False, True])
    results = [row for rows in map_threads(propose_for_graph, tasks) for row in rows]
    indices, names, partitions, penalties, rows = zip(*results, strict=True)
    agreements = compute_agreements(np.array(partitions))
    statistics = {key: np.array([row[key] for row in rows], float) for key in rows[0]}
    statistics["agreement"] = 5 * agreements.mean(axis=1)
    for kind in KINDS:
        statistics[kind] = 1.0 * (np.array(names) == kind)
    min_size = np.clip(len(components) / n_clusters / 10, 2, MIN_CLUSTER_SIZE)
    counts = np.array([np.sum(np.bincount(each) >= min_size) for each in partitions])
    offsets = -TINY_CLUSTER_PENALTY * (1 - counts / n_clusters) ** 2
    offsets -= CONSTRAINT_WEIGHT * np.array(penalties)
    candidates = Candidates(np.array(partitions), agreements, statistics, offsets)
    return candidates, np.array(indices), np.array(names)
