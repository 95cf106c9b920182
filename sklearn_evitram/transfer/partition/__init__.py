"""Partition encoded rows, and choose the number of clusters."""

from ._candidates import KINDS, View, propose_partitions
from ._cluster_count import choose_cluster_count
from ._coherence import compute_coherence
from ._consensus import (
    Candidates,
    Partition,
    combine_candidates,
    compute_stability,
)
from ._row_levels import compute_hierarchy, find_nearest_units
from ._sample_graph import SampleGraph, build_sample_graph, get_neighbor_count

__all__ = [
    "KINDS",
    "Candidates",
    "Partition",
    "SampleGraph",
    "View",
    "build_sample_graph",
    "choose_cluster_count",
    "combine_candidates",
    "compute_coherence",
    "compute_hierarchy",
    "compute_stability",
    "find_nearest_units",
    "get_neighbor_count",
    "propose_partitions",
]
