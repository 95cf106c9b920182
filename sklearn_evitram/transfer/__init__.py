"""Clustering that transfers side evidence into a latent space."""

from ._clusterer import EvidenceTransferClusterer
from ._coherence import score_coherence as score_coherence
from .reporting import ClusterReport, describe_clusters

__all__ = ["ClusterReport", "EvidenceTransferClusterer", "describe_clusters"]
