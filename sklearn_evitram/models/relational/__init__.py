"""Clustering of pairwise similarities under three cost functions."""

from ._estimators import CorrelationClustering, NormalizedCut, PairwiseClustering

__all__ = ["CorrelationClustering", "NormalizedCut", "PairwiseClustering"]
