"""Cost functions that approximation capacity can compare and tune."""

from .._persistence import register_public_classes
from ._annealing import DeterministicAnnealing
from .ranking import (
    ApproximateRanker,
    SortingCapacity,
    bubble_sort,
    merge_sort,
    sorting_capacity,
)
from .relational import CorrelationClustering, NormalizedCut, PairwiseClustering
from .roles import MultiAssignmentClustering

__all__ = [
    "ApproximateRanker",
    "CorrelationClustering",
    "DeterministicAnnealing",
    "MultiAssignmentClustering",
    "NormalizedCut",
    "PairwiseClustering",
    "SortingCapacity",
    "bubble_sort",
    "merge_sort",
    "sorting_capacity",
]

register_public_classes(__name__)
