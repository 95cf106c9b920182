"""Fit several learners to the labels, and weight them by cross-validation.

The supervised learners are saved. The semi-supervised ones exist only for the rows of
the fit: the partition's classifier learns their result.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from ..._utils.arrays import compute_group_means, map_chunks
from ..encoding import compute_whitening
from ._forest import fit_forest, predict_forest
from ._model import LabelModel, compute_log_shares
from ._ridge import Kernel, RidgeSolver, apply_coefficients, compute_design
from ._smoothing import (
    SHRINKAGE,
    LabeledRows,
    blend_clusters,
    diffuse_probabilities,
    make_transitions,
    search_neighbors,
    smooth_probabilities,
)

# Size limits of a kernel matrix, whose cost is quadratic in the landmarks.
MAX_LANDMARK_COUNT = 1000
MAX_KERNEL_VALUE_COUNT = 6_000_000
# Wider data are embeddings or images, whose single columns mean little to a tree.
MAX_FOREST_WIDTH = 300
FOLD_COUNT = 5
# Enough held-out rows to weight seven learners. More labels need fewer folds.
MAX_HELD_OUT_COUNT = 800
# A learner with less weight is not worth its time in each prediction.
MIN_WEIGHT = 0.02
# The share of wrong labels that the calibration allows for.
LABEL_SMOOTHING = 0.02
# Without any validation row, a ridge score of 1 gives odds of 20 against a score of 0.
DEFAULT_FACTOR = 3.0
# For `blend_clusters`: from two labels per class, cross-validation takes over.
PRIOR_LABEL_COUNT = 0.25


class Estimate(NamedTuple):
    """The class probabilities of one learner."""

    held_out: np.ndarray  # Of the validation rows, each without its own label.
    final: np.ndarray  # Of all rows.


def calibrate_scores(scores: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Return the least cross-entropy of `softmax(factor * scores)`, and that factor.

    A standard normal prior on the log of the scores' spread decides among few labels.
    """
    scores = scores - scores.mean(axis=1, keepdims=True)
    spread = np.sqrt(np.square(scores).mean()) if scores.any() else 1.0

    def compute_loss(log_spread: float) -> float:
        logs = log_softmax(scores * (np.exp(log_spread) / spread), axis=1)
        own = logs[np.arange(len(labels)), labels].sum()
        loss = -(1 - LABEL_SMOOTHING) * own - LABEL_SMOOTHING * logs.mean(axis=1).sum()
        return loss + log_spread**2 / 2

    result = minimize_scalar(compute_loss, bounds=(-3, 3), options={"xatol": 0.05})
    return result.fun, float(np.exp(result.x) / spread)


def compute_weights(held_out: list[np.ndarray], labels: np.ndarray) -> np.ndarray:
    """Return the mixture weights of highest likelihood, with one prior row each."""
    likelihoods = np.array(held_out)[:, np.arange(len(labels)), labels].T + 1e-3
    weights = np.full(len(held_out), 1 / len(held_out))
    for _ in range(30):
        counts = weights * (likelihoods.T @ (1 / (likelihoods @ weights))) + 1
        weights = counts / counts.sum()
    return weights


def shuffle_by_class(labels: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows sorted by class, shuffled within it, and their ranks in it."""
    order = np.argsort(labels + np.random.default_rng(seed).random(len(labels)))
    return order, np.arange(len(order)) - np.searchsorted(labels[order], labels[order])


def list_kernels(
    rows: LabeledRows, neighbors: np.ndarray
) -> list[tuple[Kernel, np.ndarray | None, Any]]:
    """Return each kernel with its matrix and its inputs.

    The Gaussian kernel shrinks the directions in which nearest neighbors differ.
    """
    components = rows.components
    differences = (components[neighbors.T[:3]] - components).reshape(
        -1, components.shape[1]
    )
    return [
        ("linear", None, rows.columns),
        ("laplace", np.eye(components.shape[1]), components),
        ("gaussian", compute_whitening(components, differences, SHRINKAGE), components),
    ]


def can_fit_forest(columns: Any) -> bool:
    return not sparse.issparse(columns) and columns.shape[1] <= MAX_FOREST_WIDTH


def _iter_semi_supervised(
    rows: LabeledRows, transitions: Any, starts: Iterator[Any]
) -> Iterator[list[np.ndarray]]:
    """Yield three estimates for each pair of probabilities and labels in `starts`."""
    whitened = None
    for probabilities, labels in starts:
        smoothed, whitened = smooth_probabilities(
            rows.components, probabilities, labels, whitened
        )
        # A cluster's labels vote, and its mean probabilities count as one more row.
        known = labels >= 0
        votes = compute_group_means(probabilities, rows.clusters)
        np.add.at(votes, (rows.clusters[known], labels[known]), 1)
        votes /= np.maximum(votes.sum(axis=1, keepdims=True), 1e-12)
        diffused = diffuse_probabilities(transitions, probabilities, labels, 10)
        yield [smoothed, diffused, votes[rows.clusters].astype(np.float32)]


def fit_label_model(
    rows: LabeledRows, source: int, seed: int
) -> tuple[LabelModel, np.ndarray]:
    """Return the model, and the class probabilities of `rows`."""
    known = np.flatnonzero(rows.labels >= 0)
    labels, n_classes = rows.labels[known], rows.labels.max() + 1
    order, ranks = shuffle_by_class(labels, seed)
    landmark_count = min(MAX_LANDMARK_COUNT, MAX_KERNEL_VALUE_COUNT // len(known))
    landmarks = order[np.argsort(ranks, kind="stable")[:landmark_count]]
    # The only row of a class cannot be predicted from the others.
    order = order[np.bincount(labels)[labels[order]] > 1]
    fold_count = max(FOLD_COUNT, len(order) // MAX_HELD_OUT_COUNT)
    folds = [order[index::fold_count] for index in range(fold_count)]
    folds = folds[: max(fold_count * MAX_HELD_OUT_COUNT // max(len(order), 1), 1)]
    validation = np.concatenate(folds)
    folds = [order[:0], *(fold for fold in folds if len(fold))]

    def calibrate(scores: np.ndarray) -> tuple[float, float]:
        if not len(validation):
            return 0.0, DEFAULT_FACTOR
        return calibrate_scores(scores, labels[validation])

    neighbors, targets = search_neighbors(rows.features), np.eye(n_classes)[labels]
    ridges, estimates, predictors = [], [], []
    for kernel, matrix, inputs in list_kernels(rows, neighbors):
        solver = RidgeSolver(
            kernel,
            matrix,
            inputs[known],
            targets,
            landmarks,
            lambda scores: calibrate(scores[validation])[0],
        )
        scores = solver.held_out_scores[validation]
        factor = calibrate(scores)[1]
        fits = [factor * solver.compute_coefficients(fold) for fold in folds]
        ridges.append(solver.ridge | {"coefficients": fits[0]})
        design = inputs
        if matrix is not None:
            design = map_chunks(partial(compute_design, solver.ridge), inputs)
        predictors.append([softmax(apply_coefficients(design, c), 1) for c in fits])
        estimates.append(Estimate(softmax(factor * scores, 1), predictors[-1][0]))

    weights = compute_weights([e.held_out for e in estimates], labels[validation])

    def make_start(index: int) -> tuple[np.ndarray, np.ndarray]:
        remaining = rows.labels.copy()
        remaining[known[folds[index]]] = -1
        parts = [each[index] for each in predictors]
        return np.tensordot(weights, parts, 1).astype(np.float32), remaining

    results = _iter_semi_supervised(
        rows, make_transitions(neighbors), map(make_start, range(len(folds)))
    )
    finals, parts = next(results), [np.empty((3, 0, n_classes))]
    for fold, result in zip(folds[1:], results, strict=True):
        parts.append(np.array([each[known[fold]] for each in result]))
    raw = list(map(Estimate, np.concatenate(parts, axis=1), finals))
    forest = None
    if can_fit_forest(rows.columns):
        forest, shares = fit_forest(rows.columns[known], labels, seed)
        predict = partial(predict_forest, forest, n_classes=n_classes)
        raw.append(Estimate(shares[validation], map_chunks(predict, rows.columns)))
    for estimate in raw:
        held_out, final = map(compute_log_shares, estimate)
        exponent = calibrate(held_out)[1] if len(validation) else 1.0
        estimates.append(
            Estimate(*(softmax(exponent * v, 1) for v in (held_out, final)))
        )

    weights = compute_weights([e.held_out for e in estimates], labels[validation])
    weights *= weights >= MIN_WEIGHT
    weights /= weights.sum()
    mixture = np.tensordot(weights.astype(np.float32), [e.final for e in estimates], 1)
    probabilities, cluster_weight = blend_clusters(rows, mixture, PRIOR_LABEL_COUNT)
    weights *= 1 - cluster_weight
    forest_weight = 0.0 if forest is None else float(weights[-1])
    is_used = weights[: len(ridges)] > 0
    model = LabelModel(
        source=source,
        reads_columns=rows.columns is not rows.components,
        ridges=[ridge for ridge, used in zip(ridges, is_used, strict=True) if used],
        ridge_weights=weights[: len(ridges)][is_used],
        forest=forest if forest_weight else None,
        forest_weight=forest_weight,
        forest_exponent=exponent,
    )
    return model, probabilities
