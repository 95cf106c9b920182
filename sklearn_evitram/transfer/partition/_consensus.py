"""Combine weighted candidate partitions into the one that agrees best with them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax

from ..._utils.arrays import make_indicator_matrix
from ._kernels import count_shared_pairs

# A candidate with less weight changes no vote that matters.
MIN_WEIGHT = 0.003
# The number of simulated repetitions of a fit.
REPLICATE_COUNT = 6


class Partition(NamedTuple):
    """The labels of some rows, and those that fits with other seeds could give."""

    labels: np.ndarray
    replicates: np.ndarray  # (n_replicates, n_rows), numbered independently.


class Candidates(NamedTuple):
    """Partitions of the same rows, with the statistics by which they are weighted."""

    labels: np.ndarray  # (n_candidates, n_rows)
    agreements: np.ndarray  # The adjusted Rand index of each pair.
    statistics: dict[str, np.ndarray]
    # Added to the fitted score: minus the cost of violated constraints, for example.
    offsets: np.ndarray

    def compute_weights(self, coefficients: Mapping[str, float]) -> np.ndarray:
        """Return the softmax of the linear score with `coefficients`."""
        terms = (value * self.statistics[name] for name, value in coefficients.items())
        return softmax(self.offsets + sum(terms))

    def find_medoid(self, weights: np.ndarray) -> int:
        """Return the candidate of highest weighted mean agreement."""
        is_possible = weights > 1e-9 * weights.max()
        return int(np.argmax(np.where(is_possible, self.agreements @ weights, -1)))


def compute_agreements(labels: np.ndarray) -> np.ndarray:
    """Return the adjusted Rand index between all rows of non-negative `labels`."""
    labels = labels.astype(np.uint16 if labels.max() < 2**16 else np.uint32)
    shared = np.zeros((len(labels), len(labels)))
    orders = np.argsort(labels, axis=1, kind="stable").astype(np.uint32)
    count_shared_pairs(labels.astype(np.uint32), orders, shared)
    own, n_rows = shared.diagonal(), labels.shape[1]
    expected = np.outer(own, own) / max(n_rows * (n_rows - 1) / 2, 1)
    margin = np.add.outer(own, own) / 2 - expected
    ones = np.ones_like(shared)
    return np.divide(shared - expected, margin, out=ones, where=margin > 1e-9)


def compute_consensus(candidates: Candidates, weights: np.ndarray) -> np.ndarray:
    """Move each row to the cluster of the medoid that the candidates vote for.

    A candidate gives a row the distribution of its own cluster over the medoid's
    clusters. The medoid is returned unchanged if the vote would empty a cluster.
    """
    medoid = candidates.labels[candidates.find_medoid(weights)]
    is_voter = weights > MIN_WEIGHT
    voters, n_labels = candidates.labels[is_voter], candidates.labels.max() + 1
    columns = (voters + n_labels * np.arange(len(voters))[:, None]).T.ravel()
    indptr = np.arange(len(medoid) + 1) * len(voters)
    members = sparse.csr_array((np.ones(len(columns), np.float32), columns, indptr))
    overlaps = members.T @ make_indicator_matrix(medoid)
    scales = np.repeat(weights[is_voter], n_labels)[: overlaps.shape[0]]
    scales = scales / np.maximum(overlaps.sum(axis=1), 1)
    labels = (
        (members @ (overlaps * scales[:, None]).astype(np.float32))
        .toarray()
        .argmax(axis=1)
    )
    return labels if len(np.unique(labels)) == medoid.max() + 1 else medoid


def combine_candidates(
    candidates: Candidates, weights: np.ndarray, seed: int, *, is_voted: bool
) -> Partition:
    """Return the consensus, and as its replicates those under perturbed weights.

    Unless `is_voted`, each is one of the candidates, and so keeps their constraints.
    """
    rng, shape = np.random.default_rng(seed), (REPLICATE_COUNT, len(weights))
    # Another seed misses about half of the candidates, and scores the rest differently.
    factors = rng.lognormal(size=shape) * rng.choice([1e-12, 1], shape)
    labels, *replicates = (
        compute_consensus(candidates, each / each.sum())
        if is_voted
        else candidates.labels[candidates.find_medoid(each)]
        for each in [weights, *(weights * factors)]
    )
    return Partition(labels, np.array(replicates))


def compute_stability(
    labels: np.ndarray, replicates: np.ndarray, n_clusters: int
) -> np.ndarray:
    """Return each cluster's mean Jaccard overlap with its match in `replicates`."""
    members = make_indicator_matrix(labels, n_clusters).T
    sizes = members.sum(axis=1)
    total = np.zeros(len(sizes))
    for replicate in replicates:
        overlaps = (members @ make_indicator_matrix(replicate)).toarray()
        unions = sizes[:, None] + np.bincount(replicate[replicate >= 0]) - overlaps
        total += (overlaps / np.maximum(unions, 1)).max(axis=1, initial=0)
    return total / len(replicates)
