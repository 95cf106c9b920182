"""Partition a weighted neighbor graph into a given number of clusters."""

from ._graph import Graph, aggregate_graph, make_graph
from ._levels import build_hierarchy, compute_loss_curve, select_level
from ._likelihood import compute_log_likelihood
from ._selection import ENTROPY_WEIGHT, Partition, compute_separation, select_partition

__all__ = [
    "ENTROPY_WEIGHT",
    "Graph",
    "Partition",
    "aggregate_graph",
    "build_hierarchy",
    "compute_log_likelihood",
    "compute_loss_curve",
    "compute_separation",
    "make_graph",
    "select_level",
    "select_partition",
]
