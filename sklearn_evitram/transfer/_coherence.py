"""The part of `CoherenceScorer` that reads a fitted clusterer."""

from typing import Any

import numpy as np


def score_coherence(clusterer: Any, X: Any, evidence: Any) -> tuple[np.ndarray, float]:
    """Return non-negative predicted labels, and how well they fit the components."""
    predictor = clusterer._make_predictor(X, evidence)
    labels = predictor.predict() + 1  # A latent clusterer labels noise -1.
    return labels, predictor.score_labels(labels)
