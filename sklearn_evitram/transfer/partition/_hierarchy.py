"""Find the numbers of clusters at which the capacity of a partition persists.

The two instances of a row are the ends of an edge of the neighbor graph, and a label
has cost 0 for its own row and 1 otherwise. The approximation capacity of that channel
is at most the entropy of the labels. A level is a partition that loses little of its
entropy, while further splits lose much of theirs.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from ._graph import Graph, aggregate_graph
from ._search import (
    BALANCED,
    COMPACT,
    apply_merges,
    compute_merges,
    compute_microclusters,
)

# The capacity is within 1e-3 nat of its maximum over beta at one of these.
BETAS = np.r_[np.geomspace(0.02, 8, 72), 12, 30]
# The ratio that successive cluster counts approach; small counts are all listed.
COUNT_RATIO = 1.2
MIN_ROWS_PER_CLUSTER = 8
MICROCLUSTER_RANGE = (100, 1000)
# Lower shares of lost entropy differ by chance.
MIN_LOSS = 0.02
# Two levels of the hierarchy differ by this ratio of cluster counts at least.
MIN_LEVEL_RATIO = 1.4
# The finest level has at most this many times the clusters of the fit.
MAX_LEVEL_RATIO = 6
# A level this far below the highest score is one that noise has too.
MAX_SCORE_DEFICIT = 1.0
# Successive merges of equidistant clusters differ by less than this factor.
MIN_VARIANCE_GAP = 3


class Curve(NamedTuple):
    """The entropy and the capacity, in nats, of partitions of increasing size."""

    counts: np.ndarray
    entropies: np.ndarray
    capacities: np.ndarray

    @property
    def losses(self) -> np.ndarray:
        """The share of each partition's entropy that the channel loses."""
        return 1 - self.capacities / np.maximum(self.entropies, 1e-12)

    def compute_scores(self) -> np.ndarray:
        """Return each partition's score as a level; the finest has no next split."""
        lost = self.entropies - self.capacities
        split_losses = np.diff(lost) / np.maximum(np.diff(self.entropies), 1e-3)
        scores = np.log(
            (split_losses.clip(0, 1) + MIN_LOSS) / (self.losses[:-1] + MIN_LOSS)
        )
        return np.append(scores, -np.inf)


def compute_capacity(clusters: Graph) -> tuple[float, float]:
    """Return the entropy and the capacity of a graph with one node per cluster."""
    mass, columns = clusters.mass, clusters.indices
    rows = np.repeat(np.arange(len(mass)), np.diff(clusters.indptr))
    is_same = rows == columns
    # The prior probability of the labels at an edge's ends, which alone determines Z.
    shares = np.where(is_same, mass[rows], mass[rows] + mass[columns])
    factors = np.exp(-BETAS)[:, None]
    joint = shares * np.where(is_same, 1, factors) + (1 - shares) * factors**2
    single = mass + (1 - mass) * factors
    information = np.log(joint) @ clusters.weights - 2 * np.log(single) @ mass
    return entr(mass).sum(), max(information.max(), 0.0)


def _make_curve(graph: Graph, partitions: Iterable[np.ndarray]) -> Curve:
    rows = [
        (labels.max() + 1, *compute_capacity(aggregate_graph(graph, labels)))
        for labels in partitions
    ]
    return Curve(*map(np.array, zip(*sorted(rows), strict=True)))


def list_counts(low: int, high: int) -> list[int]:
    """Return counts from `low` to `high`, in steps that grow with them."""
    counts = [low]
    while counts[-1] < high:
        counts.append(
            min(counts[-1] + max(int((COUNT_RATIO - 1) * (counts[-1] - 3)), 1), high)
        )
    return counts


def compute_fine_microclusters(
    graph: Graph, groups: np.ndarray, seed: int, min_count: int = 0
) -> np.ndarray:
    """Return microclusters of a few nodes inside `groups`, to merge to `min_count`."""
    max_count = max(
        int(np.clip(graph.n_nodes // 4, *MICROCLUSTER_RANGE)), 2 * min_count
    )
    return compute_microclusters(graph, max_count, groups, np.random.default_rng(seed))


class Hierarchy(NamedTuple):
    """Nested partitions of some units, each of which lies inside one cluster."""

    units: np.ndarray  # The unit of each node.
    levels: np.ndarray  # (n_units, n_levels), coarse to fine.
    curve: Curve


def measure_variance_gaps(clusters: Graph, merges: np.ndarray) -> np.ndarray:
    """Return, by cluster count, the cost of the next merge over that of the earlier."""
    mass, moments = clusters.mass.copy(), clusters.moments.astype(np.float64)
    costs = np.zeros(len(merges))
    for step, (kept, removed) in enumerate(merges):
        difference = moments[kept] / mass[kept] - moments[removed] / mass[removed]
        costs[step] = difference @ difference / (1 / mass[kept] + 1 / mass[removed])
        mass[kept] += mass[removed]
        moments[kept] += moments[removed]
    gaps = np.zeros(clusters.n_nodes + 1)
    counts = clusters.n_nodes - np.arange(1, len(costs))
    gaps[counts] = costs[1:] / (np.maximum.accumulate(costs)[:-1] + 1e-12)
    return gaps


def build_hierarchy(
    graph: Graph, labels: np.ndarray, seed: int, *, is_split: bool
) -> Hierarchy:
    """Merge the clusters of `labels`, split them if `is_split`, and keep the levels."""
    n_clusters = int(labels.max()) + 1
    units = compute_fine_microclusters(graph, labels, seed) if is_split else labels
    coarse = aggregate_graph(graph, units)
    cluster_of = np.empty(coarse.n_nodes, np.int64)
    cluster_of[units] = labels
    splits = compute_merges(coarse, cluster_of, BALANCED, n_clusters)
    clusters, no_groups = aggregate_graph(coarse, cluster_of), np.zeros(n_clusters, int)
    merges = compute_merges(clusters, no_groups, COMPACT, 1)
    gaps = np.flatnonzero(measure_variance_gaps(clusters, merges) > MIN_VARIANCE_GAP)
    max_count = min(graph.n_nodes // MIN_ROWS_PER_CLUSTER, MAX_LEVEL_RATIO * n_clusters)
    nested = [
        apply_merges(merges[: n_clusters - count], n_clusters)[cluster_of]
        for count in {*list_counts(1, n_clusters), *gaps}
    ] + [
        apply_merges(splits[: coarse.n_nodes - count], coarse.n_nodes)
        for count in list_counts(n_clusters, min(max_count, coarse.n_nodes))[1:]
    ]
    partitions = {each.max() + 1: each for each in nested} | {n_clusters: cluster_of}
    curve = _make_curve(coarse, partitions.values())
    scores, selected = curve.compute_scores(), [n_clusters]
    is_level = (curve.counts > 1) & (n_clusters > 1) & np.isfinite(scores)
    is_level &= (
        scores >= scores[curve.counts > 1].max(initial=-np.inf) - MAX_SCORE_DEFICIT
    )
    # Coarser partitions that lose nothing all score alike, so variance gaps mark them.
    is_gap = np.isin(curve.counts, gaps)
    order = np.lexsort((-scores, ~is_gap))
    for count in curve.counts[order][(is_level | is_gap)[order]]:
        if np.abs(np.log(count / np.array(selected))).min() >= np.log(MIN_LEVEL_RATIO):
            selected.append(count)
    return Hierarchy(
        units, np.column_stack([partitions[c] for c in sorted(selected)]), curve
    )
