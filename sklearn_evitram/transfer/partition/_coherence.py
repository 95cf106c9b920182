"""Measure how well labels fit some rows, by the terms that select a partition."""

import numpy as np
import torch
from scipy.stats import entropy

from ._likelihood import compute_log_likelihood
from ._sample_graph import build_sample_graph
from ._selection import ENTROPY_WEIGHT, compute_separation


def compute_coherence(components: np.ndarray, labels: np.ndarray) -> float:
    """Return the fit of non-negative `labels` in nats per row; 0 for one cluster."""
    if np.ptp(labels) == 0:
        return 0.0
    sample = build_sample_graph(torch.from_numpy(components), None)
    return float(
        compute_log_likelihood(components, labels)
        - compute_log_likelihood(components, np.zeros_like(labels))
        + compute_separation(sample.graph, sample.to_node_labels(labels))
        # Cancels the preference of `compute_separation` for unequal sizes.
        + ENTROPY_WEIGHT * entropy(np.bincount(labels))
    )
