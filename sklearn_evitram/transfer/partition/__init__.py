"""Partition encoded rows, and choose the number of clusters."""

from ._cluster_count import choose_cluster_count, compute_hierarchy, find_nearest_units
from ._coherence import compute_coherence
from ._likelihood import compute_log_likelihood
from ._sample_graph import SampleGraph, build_sample_graph
from ._selection import Partition, compute_separation, select_partition

__all__ = [
    "Partition",
    "SampleGraph",
    "build_sample_graph",
    "choose_cluster_count",
    "compute_coherence",
    "compute_hierarchy",
    "compute_log_likelihood",
    "compute_separation",
    "find_nearest_units",
    "select_partition",
]
