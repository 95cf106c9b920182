"""Clustering that transfers side evidence into a latent space."""

from ._clusterer import EvidenceTransferClusterer
from .reporting import ClusterReport, describe_clusters

__all__ = ["ClusterReport", "EvidenceTransferClusterer", "describe_clusters"]
