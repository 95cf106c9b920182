"""Displays in scikit-learn's style. Drawing needs the "plot" extra."""

from ._capacity import CapacityDisplay
from ._cluster_description import ClusterDescriptionDisplay
from ._feature_relevance import FeatureRelevanceDisplay
from ._latent_space import LatentSpaceDisplay
from ._tradeoff import TradeoffDisplay

__all__ = [
    "CapacityDisplay",
    "ClusterDescriptionDisplay",
    "FeatureRelevanceDisplay",
    "LatentSpaceDisplay",
    "TradeoffDisplay",
]
