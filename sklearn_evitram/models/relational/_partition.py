"""The objective of a partition, and its local optimization by node moves.

With Q the indicator matrix of the labels, F = S Q holds each node's similarity to each
cluster, and a cluster's association is A = sum(Q * F). Correlation clustering
maximizes sum(A); the other costs maximize sum(A / V), with V the cluster's weight.
"""

import numpy as np
from numpy.typing import NDArray

from ._similarity import Similarity

# Relative gains below this are the rounding error of a float32 similarity matrix.
_MIN_RELATIVE_GAIN = 1e-7
# A relative volume below this is the rounding error left by removing the last node.
_MIN_RELATIVE_VOLUME = 1e-12


class Partition:
    """Labels, with the sums that determine the objective and the gain of each move."""

    def __init__(
        self,
        similarity: Similarity,
        weights: NDArray | None,
        labels: NDArray,
        size: int,
    ) -> None:
        self.similarity, self.weights, self.labels = similarity, weights, labels
        self.fields = similarity @ np.eye(size)[labels]
        self.own_fields = self.fields[np.arange(len(labels)), labels]
        self.node_counts = np.bincount(labels, minlength=size)
        self.associations = np.bincount(labels, self.own_fields, size)
        self.volumes = None if weights is None else np.bincount(labels, weights, size)
        self.terms = _divide_by_volumes(self.associations, self.volumes)
        self.objective = float(self.terms.sum())

    def compute_gains(self) -> NDArray:
        """Return the exact gain of moving each node, alone, to each cluster."""
        labels, diagonal = self.labels, self.similarity.diagonal
        added, removed = (
            2 * self.fields + diagonal[:, None],
            2 * self.own_fields - diagonal,
        )
        if self.volumes is None or self.weights is None:
            gains = added - removed[:, None]
        else:
            joined = _divide_by_volumes(
                self.associations + added, self.volumes + self.weights[:, None]
            )
            left = _divide_by_volumes(
                self.associations[labels] - removed, self.volumes[labels] - self.weights
            )
            gains = joined - self.terms + (left - self.terms[labels])[:, None]
            # The last node of a cluster may not leave it.
            gains[self.node_counts[labels] == 1] = 0
        gains[np.arange(len(labels)), labels] = 0
        return gains


def compute_potentials(
    fields: NDArray,
    weights: NDArray | None,
    associations: NDArray,
    volumes: NDArray | None,
) -> NDArray:
    """Return the derivative of the cost by each object's membership of each cluster."""
    if weights is None or volumes is None:
        return -2 * fields
    densities = _divide_by_volumes(associations, volumes)
    return _divide_by_volumes(weights[:, None] * densities - 2 * fields, volumes)


def refine_partition(partition: Partition, rng: np.random.RandomState) -> Partition:
    """Apply improving moves in batches, halving a batch that lowers the objective."""
    batch_size, size = partition.fields.shape
    while True:
        gains = partition.compute_gains()
        threshold = _MIN_RELATIVE_GAIN * np.abs(partition.terms).sum()
        nodes = rng.permutation(np.flatnonzero(gains.max(axis=1) > threshold))
        batch_size = min(2 * batch_size, len(nodes))
        while batch_size:
            labels, batch = partition.labels.copy(), nodes[:batch_size]
            labels[batch] = gains[batch].argmax(axis=1)
            moved = Partition(partition.similarity, partition.weights, labels, size)
            is_emptied = (moved.node_counts == 0) & (partition.node_counts > 0)
            is_feasible = moved.weights is None or not is_emptied.any()
            if moved.objective > partition.objective and is_feasible:
                partition = moved
                break
            batch_size //= 2
        else:
            return partition


def _divide_by_volumes(numerator: NDArray, volumes: NDArray | None) -> NDArray:
    """Divide by `volumes` if given; a zero volume gives 0."""
    if volumes is None:
        return numerator
    is_positive = volumes > _MIN_RELATIVE_VOLUME * volumes.max()
    return numerator / np.where(is_positive, volumes, np.inf)
