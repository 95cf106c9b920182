"""Cluster encoded rows, and fit the model that assigns any row to those clusters."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import entr

from ..._utils.arrays import renumber_labels
from ..._utils.evidence import Source
from ..encoding import EncoderState, Encoding, find_outliers
from ..evidence import Constraints, propagate_evidence
from ..numerics import group_close_rows, to_numpy, to_tensor
from ..partition import (
    Partition,
    SampleGraph,
    build_sample_graph,
    choose_cluster_count,
    compute_log_likelihood,
    compute_separation,
    select_partition,
)
from ..prediction import compute_category_counts

# The length of a one-hot evidence column, beside features of total variance 1.
EVIDENCE_DISTANCE = 1.5
# An outlying group of fewer rows is not a cluster.
MIN_OUTLYING_CLUSTER_SIZE = 5
# In nats per row: a cluster of one row is a way to merge two others for free.
SINGLETON_PENALTY = 0.3


class Sample(NamedTuple):
    """The rows that are partitioned, with their neighbor graph on X alone."""

    rows: np.ndarray
    encoding: Encoding
    graph: SampleGraph
    is_isolated: np.ndarray


def build_sample(
    state: EncoderState, rows: np.ndarray, encoding: Encoding, n_clusters: int | None
) -> Sample:
    """Build the graph of the encoded `rows`, and find the isolated outliers."""
    graph = build_sample_graph(encoding.features, n_clusters)
    is_isolated = find_outliers(state, encoding.components)
    if is_isolated.any():
        points = encoding.components[torch.from_numpy(is_isolated)]
        is_close = torch.cdist(points, points) < points.norm(dim=1, keepdim=True) / 3
        group_sizes = to_numpy(is_close.sum(dim=1))
        is_isolated[is_isolated] = group_sizes < MIN_OUTLYING_CLUSTER_SIZE
    return Sample(rows, encoding, graph, is_isolated)


def compute_evidence_columns(
    sample: Sample,
    sources: Sequence[Source],
    tables: Sequence[Any],
    n_clusters: int | None,
    seed: int,
) -> np.ndarray:
    """Return the denoised and completed evidence of the sample, as features."""
    columns = [np.zeros((len(sample.rows), 0), np.float32)]
    for source, table in zip(sources, tables, strict=True):
        graph = sample.graph
        values = propagate_evidence(
            graph.neighbors, graph.nodes, table[sample.rows], source, seed
        )
        # A source with more categories than there are clusters must not split them.
        perplexity = np.exp(entr(values.sum(axis=0) / max(values.sum(), 1)).sum())
        columns.append(values * min(1, (n_clusters or perplexity) / perplexity) ** 2)
    return np.hstack(columns, dtype=np.float32)


def partition_sample(
    sample: Sample,
    n_clusters: int | None,
    seed: int,
    *,
    features: torch.Tensor | None = None,
    evidence: np.ndarray | None = None,
    known_share: float = 0.0,
    constraints: Constraints | None = None,
    incumbent: Partition | None = None,
) -> Partition:
    """Partition the rows of `sample`, on its own graph or with `evidence`.

    `n_clusters=None` chooses the number.

    With evidence, `features` are those after the transfer. The candidates are compared
    on X alone in both cases.
    """
    graph, components = sample.graph, to_numpy(sample.encoding.components)
    if features is None or evidence is None:
        features, evidence = sample.encoding.features, components[:, :0]
    else:
        columns = to_tensor(EVIDENCE_DISTANCE * evidence, features.device)
        graph = build_sample_graph(
            torch.cat([features, columns], 1), n_clusters, constraints
        )
    is_regular = ~sample.is_isolated

    def compute_criterion(node_labels: np.ndarray) -> float:
        labels = node_labels[graph.nodes]
        likelihood = compute_log_likelihood(components[is_regular], labels[is_regular])
        own_labels = sample.graph.to_node_labels(labels)
        separation = compute_separation(sample.graph.graph, own_labels)
        return (
            likelihood
            + separation
            - SINGLETON_PENALTY * (np.bincount(labels) == 1).any()
        )

    node_features = graph.to_node_means(to_numpy(features) * is_regular[:, None])
    node_evidence = graph.to_node_means(evidence)
    if n_clusters is None:
        min_count = _count_evidence_groups(evidence)
        n_clusters = choose_cluster_count(
            graph,
            sample.graph,
            np.hstack([node_features, node_evidence]),
            sample.encoding.components,
            is_regular,
            max(min_count, constraints.min_cluster_count if constraints else 1),
            seed,
        )
    if incumbent is not None:
        incumbent = incumbent._replace(labels=graph.to_node_labels(incumbent.labels))
    result = select_partition(
        graph.graph,
        node_features,
        node_evidence,
        n_clusters,
        compute_criterion,
        seed,
        known_share=known_share,
        incumbent=incumbent,
        n_threads=torch.get_num_threads(),
    )
    labels = result.labels[graph.nodes]
    if components.shape[1] == 1 and graph is sample.graph:
        labels = _convert_to_intervals(components[:, 0], labels, graph.nodes)
    return Partition(labels, result.proposal, result.alternative[graph.nodes])


def _count_evidence_groups(evidence: np.ndarray) -> int:
    """Return the effective number of distinct combinations of the sources' values."""
    if not evidence.size:
        return 1
    counts = group_close_rows(evidence > 0.5 * evidence.max()).counts
    return round(np.exp(entr(counts / counts.sum()).sum()))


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


def compute_lifts(
    tables: Mapping[int, Any], rows: np.ndarray, labels: np.ndarray
) -> dict[int, np.ndarray]:
    """Return P(category | cluster) / P(category) for each table, by category."""
    lifts = {}
    for index, table in tables.items():
        counts = compute_category_counts(table[rows], labels, labels.max() + 1)
        prior = (counts.sum(axis=0) + 0.5) / (counts.sum() + 0.5 * counts.shape[1])
        lifts[index] = (
            (counts / prior + 1) / (counts.sum(axis=1, keepdims=True) + 1)
        ).T
    return lifts
