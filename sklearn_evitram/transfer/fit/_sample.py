"""The rows that are partitioned, and their evidence as features."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.special import entr

from ..._utils.evidence import Source, get_known_mask
from ..encoding import EncoderState, Encoding, find_outliers
from ..evidence import propagate_evidence
from ..numerics import to_numpy
from ..partition import SampleGraph, build_sample_graph

# An outlying group of fewer rows is not a cluster.
MIN_OUTLYING_CLUSTER_SIZE = 5


@dataclass
class Sample:
    """Encoded rows of X, with their neighbor graph on X alone."""

    rows: np.ndarray
    encoding: Encoding
    is_isolated: np.ndarray
    n_clusters: int | None
    known_graph: SampleGraph | None = None

    @cached_property
    def graph(self) -> SampleGraph:
        """The graph of `encoding.features`."""
        features = self.encoding.features
        return self.known_graph or build_sample_graph(features, self.n_clusters)

    def select_rows(self, indices: np.ndarray) -> "Sample":
        """Return the sample of the rows at `indices`."""
        encoding = Encoding(*(v[torch.from_numpy(indices)] for v in self.encoding[:4]))
        return Sample(
            self.rows[indices], encoding, self.is_isolated[indices], self.n_clusters
        )


def build_sample(
    state: EncoderState, rows: np.ndarray, encoding: Encoding, n_clusters: int | None
) -> Sample:
    """Find the isolated outliers among the encoded `rows`."""
    is_isolated = find_outliers(state, encoding.components)
    if is_isolated.any():
        points = encoding.components[torch.from_numpy(is_isolated)]
        is_close = torch.cdist(points, points) < points.norm(dim=1, keepdim=True) / 3
        group_sizes = to_numpy(is_close.sum(dim=1))
        is_isolated[is_isolated] = group_sizes < MIN_OUTLYING_CLUSTER_SIZE
    return Sample(rows, encoding, is_isolated, n_clusters)


def compute_evidence_columns(
    sample: Sample,
    sources: Sequence[Source],
    tables: Sequence[Any],
    n_clusters: int | None,
    seed: int,
) -> np.ndarray:
    """Return the denoised and completed evidence of the sample, as features."""
    columns = [np.zeros((len(sample.rows), 0), np.float32)]
    for source, table in zip(sources, tables, strict=True):
        graph, known = sample.graph, table[sample.rows]
        values = propagate_evidence(graph.neighbors, graph.nodes, known, source, seed)
        if source["role"] != "label":
            # Estimates err in patches, which at full length would become clusters.
            values *= np.cbrt(get_known_mask(known).mean())
        # A source with more categories than there are clusters must not split them.
        perplexity = np.exp(entr(values.sum(axis=0) / max(values.sum(), 1)).sum())
        columns.append(values * min(1, (n_clusters or perplexity) / perplexity) ** 2)
    return np.hstack(columns, dtype=np.float32)
