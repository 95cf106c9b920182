"""Clustering that transfers side evidence into a latent space."""

from ._clusterer import EvidenceTransferClusterer
from ._description import describe_clusters
from ._input import fit_input as fit_input
from ._input import to_host as to_host

__all__ = ["EvidenceTransferClusterer", "describe_clusters"]
