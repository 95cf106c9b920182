"""Measure how well labels fit some rows, by terms that also weight the candidates."""

import numpy as np
import torch

from ..._utils.arrays import renumber_labels
from ._candidates import measure_separation
from ._graph import aggregate_graph
from ._mixture import GaussianModel
from ._sample_graph import build_sample_graph

# The weights of the graph terms beside the likelihood, in the documented score.
SEPARATION_WEIGHTS = {"escape": 0.8, "border": 0.4}


def compute_coherence(components: np.ndarray, labels: np.ndarray) -> float:
    """Return the fit of non-negative `labels` in nats per row; 0 for one cluster."""
    if np.ptp(labels) == 0:
        return 0.0
    sample = build_sample_graph(torch.from_numpy(components), None)
    node_labels = renumber_labels(sample.to_node_labels(labels))
    separation = measure_separation(aggregate_graph(sample.graph, node_labels))
    model = GaussianModel(components, is_tied=False)
    return float(
        model.compute_log_likelihood(labels)
        - model.compute_log_likelihood(np.zeros_like(labels))
        + sum(weight * separation[name] for name, weight in SEPARATION_WEIGHTS.items())
    )
