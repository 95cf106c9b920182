"""Model selection by approximation capacity."""

from ._basins import count_gaussian_clusters as count_gaussian_clusters
from ._consistency import pairwise_consistency
from ._formula import Agreement, Capacity, approximation_capacity, potential_agreement
from ._selector import ApproximationCapacitySelector
from ._structure import has_structure

__all__ = [
    "Agreement",
    "ApproximationCapacitySelector",
    "Capacity",
    "approximation_capacity",
    "has_structure",
    "pairwise_consistency",
    "potential_agreement",
]
