"""Clustering with side evidence, and model selection in bits, for scikit-learn."""

from . import _persistence, datasets, metrics, plotting
from .capacity import ApproximationCapacitySelector
from .models import (
    ApproximateRanker,
    CorrelationClustering,
    DeterministicAnnealing,
    MultiAssignmentClustering,
    NormalizedCut,
    PairwiseClustering,
)
from .relevance import RelevanceScorer
from .transfer import ClusterReport, EvidenceTransferClusterer, describe_clusters

__version__ = "0.3.0"

__all__ = [
    "ApproximateRanker",
    "ApproximationCapacitySelector",
    "ClusterReport",
    "CorrelationClustering",
    "DeterministicAnnealing",
    "EvidenceTransferClusterer",
    "MultiAssignmentClustering",
    "NormalizedCut",
    "PairwiseClustering",
    "RelevanceScorer",
    "datasets",
    "describe_clusters",
    "metrics",
    "plotting",
]

_persistence.register_public_classes(__name__)
_persistence.register_format_1_paths(__name__)
