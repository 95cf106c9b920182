"""Clustering that transfers side evidence into a latent space."""

from ._clusterer import EvidenceTransferClusterer
from .reporting import describe_clusters

__all__ = ["EvidenceTransferClusterer", "describe_clusters"]
