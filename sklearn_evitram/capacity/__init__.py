"""Model selection by approximation capacity."""

from ._consistency import pairwise_consistency
from ._formula import Agreement, Capacity, approximation_capacity, potential_agreement
from ._selector import ApproximationCapacitySelector

__all__ = [
    "Agreement",
    "ApproximationCapacitySelector",
    "Capacity",
    "approximation_capacity",
    "pairwise_consistency",
    "potential_agreement",
]
