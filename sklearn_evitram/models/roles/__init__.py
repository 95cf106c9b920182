"""Role mining in Boolean user-by-permission matrices."""

from ._estimator import MultiAssignmentClustering

__all__ = ["MultiAssignmentClustering"]
