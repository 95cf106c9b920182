"""Choose the metric, the number of clusters and the partition of a sample."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.stats import entropy
from torch import Tensor

from ..._constants import GUIDED_PARTITION, PARTITION
from ..._utils.arrays import make_indicator_matrix, renumber_labels, sample_rows
from ...capacity import count_gaussian_clusters, has_structure
from ..encoding import (
    Metric,
    add_rare_categories,
    apply_metric,
    make_local_metric,
    make_partial_metric,
    make_plain_metric,
)
from ..evidence import Constraints
from ..numerics import group_close_rows, to_numpy, to_tensor
from ..partition import (
    KINDS,
    Candidates,
    Partition,
    SampleGraph,
    View,
    build_sample_graph,
    choose_cluster_count,
    combine_candidates,
    get_neighbor_count,
    propose_partitions,
)
from ._sample import Sample

# The length of a one-hot evidence column, beside features of total variance 1.
EVIDENCE_DISTANCE = 1.5
# Above this size, a pilot sample compares the metrics, and all rows use the best one.
MAX_DIRECT_ROW_COUNT = 3000
PILOT_ROW_COUNT = 1500
PILOT_ROWS_PER_CLUSTER = 10
# A kind of cluster with less weight in the pilot sample is not searched on all rows.
MIN_KIND_WEIGHT = 0.1
# Keeps a kind possible on all rows, whatever its weight in the pilot sample.
MIN_KIND_PRIOR = 0.01
# The limit of an automatic count.
MAX_CLUSTER_COUNT = 600
# Gaussian clusters can overlap too much for the graph only in few dimensions, where the
# mixture that counts them is also cheap.
MAX_MIXTURE_DIMENSION = 10
MAX_MIXTURE_SIZE = 16


class Solution(NamedTuple):
    """A partition, the metric that supports it best, and the graph in that metric."""

    partition: Partition
    metric: Metric
    graph: SampleGraph
    kind_weights: dict[str, float]


@dataclass
class Problem:
    """A sample with all that guides its partition; each array has one row per row."""

    sample: Sample
    seed: int
    latent: Tensor | None = None  # Standardized, if a network was trained.
    evidence: np.ndarray | None = None  # From `compute_evidence_columns`.
    constraints: Constraints | None = None
    start: np.ndarray | None = None  # Earlier labels, which win a near tie.
    metric: Metric | None = None  # None compares several.
    tested_rows: np.ndarray | None = None  # Of the sample, for the test against noise.
    columns: Any = None  # X at those rows.
    kind_weights: dict[str, float] | None = None  # From a pilot sample.
    is_pilot: bool = False
    min_count: int = 1
    is_discrete: bool = False  # Whether X has categories, or other few-valued columns.
    kinds: Collection[str] = KINDS  # Of cluster; see `propose_partitions`.

    def make_pilot(self, indices: np.ndarray) -> "Problem":
        """Return the problem of the rows at `indices`."""
        constraints, latent = self.constraints, self.latent
        return replace(
            self,
            sample=self.sample.select_rows(indices),
            latent=None if latent is None else latent[torch.from_numpy(indices)],
            evidence=None if self.evidence is None else self.evidence[indices],
            constraints=constraints
            and constraints._replace(units=constraints.units[indices]),
            start=None,
            is_pilot=True,
        )

    def build_view(self, metric: Metric, n_clusters: int | None, rank: int) -> View:
        """Return the rows in `metric`, the candidate at position `rank`."""
        points = apply_metric(metric, self.sample.encoding.components, self.latent)
        width = points.shape[1]
        if self.evidence is not None:
            columns = to_tensor(EVIDENCE_DISTANCE * self.evidence, points.device)
            points = torch.cat([points, columns], dim=1)
        graph = build_sample_graph(points, n_clusters, self.constraints)
        channel = graph if self.evidence is None else self.sample.graph
        return View(to_numpy(points), points.shape[1] - width, graph, channel, rank > 0)

    def build_views(self, n_clusters: int | None) -> tuple[list[Metric], list[View]]:
        """Return the candidate metrics, and the rows in each."""
        if self.metric is not None:
            return [self.metric], [self.build_view(self.metric, n_clusters, 0)]
        components = to_numpy(self.sample.encoding.components)
        is_regular, weight = ~self.sample.is_isolated, float(self.latent is not None)
        metrics = [make_plain_metric(components[is_regular], weight)]
        # Whitening stretches a category, along which neighbors do not differ, and the
        # clusters would then follow it. Within the levels of evidence it still helps.
        is_continuous = components.shape[1] > 1 and not self.is_discrete
        if is_continuous or (components.shape[1] > 1 and self.evidence is not None):
            evidence = None if self.evidence is None else self.evidence[is_regular]
            metrics.append(
                make_partial_metric(components[is_regular], evidence, weight)
            )
        views = [self.build_view(m, n_clusters, i) for i, m in enumerate(metrics)]
        if is_continuous:
            graph = views[-1].graph
            pairs = graph.distinct_rows, graph.distinct_rows[graph.neighbors]
            metrics.append(make_local_metric(components, *pairs, is_regular, weight))
            views.append(self.build_view(metrics[-1], n_clusters, 2))
        return metrics, views


def solve_problem(problem: Problem, counts: Sequence[int] | None) -> Solution:
    """Partition the rows into one of `counts` clusters; None allows any number."""
    allowed = _list_allowed_counts(problem, counts)
    n_rows = len(problem.sample.rows)
    pilot_size = max(PILOT_ROW_COUNT, PILOT_ROWS_PER_CLUSTER * allowed[0])
    is_large = n_rows > max(MAX_DIRECT_ROW_COUNT, 2 * pilot_size)
    if is_large and problem.metric is None and allowed[-1] > 1:
        rows = sample_rows(n_rows, pilot_size, problem.seed)
        if problem.evidence is not None:
            table = sparse.csr_array(_find_likely_values(problem.evidence))
            rows = add_rare_categories(rows, [table], problem.seed, pilot_size)
        limit = max(_get_max_count(len(rows)), allowed[0])
        pilot = _solve_directly(problem.make_pilot(rows), allowed[allowed <= limit])
        # A pilot sample can miss a small isolated cluster.
        kinds = [
            kind
            for kind in problem.kinds
            if kind == "isolated" or pilot.kind_weights.get(kind, 0) >= MIN_KIND_WEIGHT
        ]
        problem = replace(
            problem,
            metric=pilot.metric,
            kinds=kinds or problem.kinds,
            kind_weights=pilot.kind_weights,
        )
    return _solve_directly(problem, allowed)


def _get_max_count(n_rows: int) -> int:
    """Return the largest automatic count: 8 rows per cluster, or 5 in a small table."""
    return min(max(n_rows // 8, min(n_rows // 5, 25)), MAX_CLUSTER_COUNT)


def _list_allowed_counts(problem: Problem, counts: Sequence[int] | None) -> np.ndarray:
    """Return the sorted counts to compare: only 1 for noise, and otherwise not 1.

    If a Gaussian mixture fits, its size is the only count, as in the selector.
    """
    if counts is not None and len(counts) == 1:
        return np.array(counts)
    sample, constraints = problem.sample, problem.constraints
    min_count = max(
        _count_evidence_groups(problem.evidence),
        constraints.min_cluster_count if constraints else 1,
        problem.min_count,
    )
    max_count = _get_max_count(len(sample.rows))
    allowed = np.array(counts or range(1, max(max_count, min_count + 2) + 1))
    allowed = allowed[allowed >= min(min_count, allowed[-1])]
    points = to_numpy(sample.encoding.components)
    rows = problem.tested_rows
    points = points[
        sample_rows(len(points), PILOT_ROW_COUNT, problem.seed)
        if rows is None
        else rows
    ]
    if allowed[0] == 1:
        columns = points if problem.columns is None else problem.columns
        if not has_structure(columns, problem.seed):
            return allowed[:1]
        allowed = allowed[1:]
    if points.shape[1] <= MAX_MIXTURE_DIMENSION and problem.evidence is None:
        count = count_gaussian_clusters(points, MAX_MIXTURE_SIZE, problem.seed)
        return np.array([count]) if count in allowed else allowed
    return allowed


def _solve_directly(problem: Problem, allowed: np.ndarray) -> Solution:
    sample, seed, n_clusters = problem.sample, problem.seed, int(allowed[0])
    components = to_numpy(sample.encoding.components)
    if allowed[-1] == 1 and problem.metric is None:
        weight = float(problem.latent is not None)
        problem = replace(problem, metric=make_plain_metric(components, weight))
    metrics, views = problem.build_views(n_clusters if len(allowed) == 1 else None)
    if len(allowed) > 1:
        n_clusters = choose_cluster_count(views, allowed, seed)
        n_rows, n_neighbors = views[0].graph.neighbors.shape
        if get_neighbor_count(n_rows, n_clusters) != n_neighbors:
            metrics, views = problem.build_views(n_clusters)
    if n_clusters == 1:
        labels = np.zeros(len(components), np.int64)
        return Solution(Partition(labels, labels[None]), metrics[0], views[0].graph, {})
    candidates, view_indices, kinds = propose_partitions(
        views,
        components,
        ~sample.is_isolated,
        n_clusters,
        seed,
        start=problem.start,
        kinds=problem.kinds,
        is_pilot=problem.is_pilot,
    )
    if problem.evidence is not None:
        candidates.statistics.update(_measure_guidance(problem.evidence, candidates))
    if problem.kind_weights:
        priors = [problem.kind_weights.get(kind, 0) + MIN_KIND_PRIOR for kind in kinds]
        candidates = candidates._replace(offsets=candidates.offsets + np.log(priors))
    constants = PARTITION if problem.evidence is None else GUIDED_PARTITION
    weights = candidates.compute_weights(constants["coefficients"])
    partition = combine_candidates(
        candidates, weights, seed, is_voted=problem.constraints is None
    )
    best = int(np.bincount(view_indices, weights).argmax())
    graph = views[best].graph
    if components.shape[1] == 1 and problem.evidence is None:
        labels = _convert_to_intervals(components[:, 0], partition.labels, graph.nodes)
        partition = partition._replace(labels=labels)
    kind_weights = {kind: weights[kinds == kind].sum() for kind in problem.kinds}
    return Solution(partition, metrics[best], graph, kind_weights)


def _measure_guidance(
    evidence: np.ndarray, candidates: Candidates
) -> dict[str, np.ndarray]:
    """Return the statistics of `candidates` that a fit with evidence adds."""
    known = candidates.statistics
    levels, evenness = _find_levels(evidence), []
    members = make_indicator_matrix(levels)
    for labels in candidates.labels:
        majorities = (make_indicator_matrix(labels).T @ members).argmax(axis=1)
        evenness.append(entropy(np.bincount(majorities)))
    typical = max(np.median(known["separation"]), 1)
    max_entropy = np.log(max(levels.max() + 1, 2))
    return {
        # On diffuse data, a search for curved clusters follows chance gaps.
        "balanced by separation": 4 * np.log(typical / 9) * known["balanced"],
        # Levels tend to hold equally many clusters, whatever their number of rows.
        "evenness": 5 * np.array(evenness) / max_entropy,
    }


def _find_likely_values(evidence: np.ndarray) -> np.ndarray:
    return evidence > evidence.max(initial=0) / 2


def _find_levels(evidence: np.ndarray) -> np.ndarray:
    """Number the distinct combinations of the sources' likely values."""
    return group_close_rows(_find_likely_values(evidence)).inverse


def _count_evidence_groups(evidence: np.ndarray | None) -> int:
    """Return the effective number of distinct combinations of the sources' values."""
    if evidence is None or not evidence.size:
        return 1
    return round(np.exp(entropy(np.bincount(_find_levels(evidence)))))


def _convert_to_intervals(
    values: np.ndarray, labels: np.ndarray, nodes: np.ndarray
) -> np.ndarray:
    """Return intervals of `values` with the sizes and the order of the clusters."""
    medians = [np.median(values[labels == label]) for label in range(labels.max() + 1)]
    result = np.empty_like(labels)
    result[np.argsort(values, kind="stable")] = np.sort(
        np.argsort(np.argsort(medians))[labels]
    )
    return renumber_labels(result[np.unique(nodes, return_index=True)[1]][nodes])
