"""Improve class probabilities with the structure of the unlabeled rows."""

from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.special import softmax

from ..._utils.arrays import compute_group_means
from ..numerics import find_neighbors
from ._ridge import compute_squared_distances

NEIGHBOR_COUNT = 10
# The fraction by which a covariance is moved to its mean variance before whitening.
SHRINKAGE = 0.1
EM_ITERATION_COUNT = 5


class LabeledRows(NamedTuple):
    """The rows that a label model is fitted on. Some of them are labeled."""

    labels: np.ndarray  # Consecutive classes, and -1 for an unlabeled row.
    columns: Any  # X, scaled to total variance 1; dense or sparse.
    components: np.ndarray
    features: np.ndarray  # The metric of the fit without labels.
    clusters: np.ndarray  # The result of that fit.

    def select_rows(self, rows: np.ndarray) -> "LabeledRows":
        selection = LabeledRows(*(values[rows] for values in self))
        if self.columns is self.components:
            return selection._replace(columns=selection.components)
        return selection


def search_neighbors(points: np.ndarray) -> np.ndarray:
    """Return the nearest other rows; a single row is its own neighbor."""
    if len(points) == 1:
        return np.zeros((1, 1), int)
    tensor = torch.from_numpy(points.astype(np.float32))
    return find_neighbors(tensor, min(NEIGHBOR_COUNT, len(points) - 1))


def make_transitions(neighbors: np.ndarray) -> sparse.csr_array:
    """Return the random walk on the symmetric graph, weighted by inverse rank."""
    n_rows, n_neighbors = neighbors.shape
    weights = np.tile(1 / np.arange(2, n_neighbors + 2, dtype=np.float32), n_rows)
    entries = weights, neighbors.ravel(), np.arange(n_rows + 1) * n_neighbors
    directed = sparse.csr_array(entries, shape=(n_rows, n_rows))
    graph = directed + directed.T
    return sparse.csr_array(sparse.diags_array(1 / graph.sum(axis=1)) @ graph)


def normalize_rows(points: np.ndarray) -> np.ndarray:
    """Scale each row to length 1."""
    return points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-12)


def standardize_points(points: np.ndarray) -> np.ndarray:
    """Center `points`, and scale them to total variance 1."""
    return (points - points.mean(axis=0)) / (np.sqrt(points.var(axis=0).sum()) or 1)


def clamp_labels(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return a copy in which each labeled row is certain of its class."""
    result, rows = probabilities.astype(np.float32), np.flatnonzero(labels >= 0)
    result[rows] = 0
    result[rows, labels[rows]] = 1
    return result


def blend_clusters(
    rows: LabeledRows, probabilities: np.ndarray, prior_count: float
) -> tuple[np.ndarray, float]:
    """Mix in the clusters of `rows`, each as one class; also return their weight.

    A few labels cannot validate a model, so they should only name the clusters. The
    weight falls with the share of labels that refute the clusters, and is halved by
    `prior_count` labels per class beyond the first.
    """
    known = np.flatnonzero(rows.labels >= 0)
    labels, n_classes = rows.labels[known], rows.labels.max() + 1
    votes = compute_group_means(probabilities, rows.clusters)
    np.add.at(votes, (rows.clusters[known], labels), 1)
    matches = np.full(len(votes), -1)
    np.put(matches, *linear_sum_assignment(votes, maximize=True))
    classes = matches[rows.clusters]
    weight = np.mean(classes[known] == labels) ** 2 / (
        1 + (len(known) / n_classes - 1) / prior_count
    )
    mixture = (1 - weight) * probabilities + weight * clamp_labels(
        probabilities, classes
    )
    return clamp_labels(mixture, rows.labels), float(weight)


def diffuse_probabilities(
    transitions: Any, probabilities: np.ndarray, labels: np.ndarray, n_hops: int
) -> np.ndarray:
    """Average over random walks of mean length `n_hops`, which end at labeled rows."""
    result, stop = probabilities, 1 / (1 + n_hops)
    restart = (stop * probabilities).astype(np.float32)
    for _ in range(round(2 * n_hops) + 1):
        result = transitions @ clamp_labels(result, labels)
        result *= 1 - stop
        result += restart
    return result


def fit_discriminant(
    components: np.ndarray, probabilities: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Run EM for Gaussian classes of one covariance, anchored at `probabilities`.

    Return the mean of the posterior and `probabilities`, and the matrix that whitens
    the components within the classes.
    """
    result, moments = probabilities, (components.T @ components).astype(np.float64)
    identity = np.eye(len(moments))
    for _ in range(EM_ITERATION_COUNT):
        weights = clamp_labels(result, labels)
        counts = weights.sum(axis=0) + 1e-3
        means = weights.T @ components / counts[:, None]
        covariance = (moments - (means.T * counts) @ means) / len(components)
        # The floor keeps classes without any variance finite.
        floor = SHRINKAGE * max(covariance.diagonal().mean(), 1e-4)
        factor = np.linalg.cholesky((1 - SHRINKAGE) * covariance + floor * identity)
        matrix = np.linalg.inv(factor).T.astype(np.float32)
        squares = compute_squared_distances(components @ matrix, means @ matrix)
        logits = np.log(counts) - squares / 2
        # The limit avoids subnormal numbers, which are slow.
        logits = np.maximum(logits - logits.max(axis=1, keepdims=True), -40)
        result = (softmax(logits, axis=1) + probabilities) / 2
    return result, matrix


def smooth_probabilities(
    components: np.ndarray,
    probabilities: np.ndarray,
    labels: np.ndarray,
    transitions: Any = None,
) -> tuple[np.ndarray, Any]:
    """Apply `fit_discriminant`, then diffuse on the neighbor graph in its metric.

    Also return that graph, which a later call can take as `transitions`.
    """
    probabilities, matrix = fit_discriminant(components, probabilities, labels)
    if transitions is None:
        points = normalize_rows(components @ matrix)
        transitions = make_transitions(search_neighbors(points))
    return diffuse_probabilities(transitions, probabilities, labels, 2), transitions
