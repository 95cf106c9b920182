"""Rankings and sorting algorithms under noisy pairwise comparisons."""

from ._ranker import ApproximateRanker
from ._sorting import SortingCapacity, bubble_sort, merge_sort, sorting_capacity

__all__ = [
    "ApproximateRanker",
    "SortingCapacity",
    "bubble_sort",
    "merge_sort",
    "sorting_capacity",
]
