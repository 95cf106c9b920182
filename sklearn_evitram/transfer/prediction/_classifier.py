"""Extend the clusters of a sample to any row, with probabilities."""

import math
from typing import TypedDict

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from ..._utils.arrays import (
    compute_group_means,
    make_indicator_matrix,
    match_clusters,
    sample_rows,
)
from ..encoding import add_rare_categories
from ..numerics import (
    compute_kmeans,
    compute_softmax,
    compute_squared_distances,
    to_numpy,
    to_tensor,
)

MAX_PROTOTYPE_COUNT = 900
PROTOTYPES_PER_ROOT_ROW = 6
# About ten rows for each coefficient of a cluster.
ROWS_PER_PROTOTYPE = 10
# Relative to the mean diagonal of the Gram matrix; float32 allows no less.
RIDGE = 1e-4
GRAM_BLOCK_SIZE = 256
# In squared distances to the second nearest prototype. A wide kernel generalizes best,
# and the narrower ones are tried if it loses a small cluster.
KERNEL_WIDTHS = (3, 0.3, 0.01, 1e-4)
# Every fifth row is held out to calibrate the probabilities, up to this many.
MAX_CALIBRATION_ROW_COUNT = 1500
MAX_INVERSE_TEMPERATURE = 30
# Regression scores saturate, so a small margin already means a fairly certain cluster.
MARGIN_EXPONENT = 0.5


class Classifier(TypedDict):
    """Ridge regression on a row's soft assignment to a few hundred prototypes."""

    keys: np.ndarray  # (n_features, n_prototypes)
    offsets: np.ndarray  # (n_prototypes,)
    votes: np.ndarray  # (n_prototypes, n_clusters)
    exponent: float  # A logit is minus this power of a score's margin to the best.


def compute_logits(classifier: Classifier, features: Tensor) -> Tensor:
    """Return the (n_rows, n_clusters) unnormalized log-probabilities."""
    keys, offsets, votes = (
        to_tensor(values, features.device, features.dtype)
        for values in (classifier["keys"], classifier["offsets"], classifier["votes"])
    )
    scores = _sum_votes(compute_softmax(torch.addmm(offsets, features, keys)), votes)
    return -((scores.amax(dim=1, keepdim=True) - scores) ** classifier["exponent"])


def _sum_votes(design: Tensor, votes: Tensor) -> Tensor:
    """Return `design @ votes`, in the layout that is fastest for few clusters."""
    return (votes.T.contiguous() @ design.T).T


def compute_prototypes(points: Tensor, labels: np.ndarray, seed: int) -> list[Tensor]:
    """Return the prototypes of each cluster, about in proportion to its size."""
    n_rows, sizes = len(labels), np.bincount(labels)
    share = min(MAX_PROTOTYPE_COUNT, PROTOTYPES_PER_ROOT_ROW * n_rows**0.5) / n_rows
    order = torch.from_numpy(np.argsort(labels, kind="stable"))
    if len(sizes) > MAX_PROTOTYPE_COUNT / 2:
        means = compute_group_means(to_numpy(points), labels)[sizes > 0]
        return list(to_tensor(means, points.device, points.dtype).split(1))
    return [
        compute_kmeans(group, 2 + int(share * len(group)), seed)[0]
        for group in points[order].split(sizes.tolist())
        if len(group)
    ]


def fit_classifier(
    features: Tensor,
    labels: np.ndarray,
    replicates: np.ndarray,
    seed: int,
    *,
    is_ordered: bool,
) -> Classifier:
    """Learn to give the consecutive `labels`, calibrated on `replicates` of them.

    If `is_ordered`, each prototype votes for its own cluster only, so clusters that are
    intervals of a line stay intervals.
    """
    groups = compute_prototypes(features, labels, seed)
    # Each row reads one replicate, whose clusters are first matched with `labels`.
    matched = np.array([match_clusters(each, labels)[each] for each in replicates])
    positions = np.arange(len(labels))
    replicate = matched[positions % len(matched), positions]
    if len(labels) > (size := ROWS_PER_PROTOTYPE * sum(map(len, groups))):
        rows = sample_rows(len(labels), size, seed)
        rows = add_rare_categories(rows, [make_indicator_matrix(labels)], seed)
        features, labels, replicate = (
            features[torch.from_numpy(rows)],
            labels[rows],
            replicate[rows],
        )
    prototypes, device = torch.cat(groups), features.device
    identity = torch.eye(len(groups), dtype=features.dtype, device=device)
    own_votes = identity.repeat_interleave(
        torch.tensor([len(g) for g in groups], device=device), 0
    )
    targets = identity[torch.from_numpy(labels)]
    size = min(len(labels) // 5 + 1, MAX_CALIBRATION_ROW_COUNT)
    held_out = torch.from_numpy(sample_rows(len(labels), size, seed))
    distances = compute_squared_distances(features[held_out], prototypes)
    nearest = distances.topk(min(2, len(prototypes)), largest=False).values
    spacing = float(nearest[:, -1].median()) + 1e-4

    for width in KERNEL_WIDTHS:
        keys = 2 * prototypes.T / (width * spacing)
        offsets = -prototypes.square().sum(dim=1) / (width * spacing)
        design = compute_softmax(torch.addmm(offsets, features, keys))
        votes = held_out_votes = own_votes
        if not is_ordered:
            votes, held_out_votes = _solve_ridge(design, targets, held_out)
        is_reproduced = to_numpy(_sum_votes(design, votes)).argmax(axis=1) == labels
        if (np.bincount(labels, is_reproduced) > np.bincount(labels) / 2).all():
            break
    scores = design[held_out] @ held_out_votes
    factor = _calibrate_scores(to_numpy(scores), replicate[held_out.numpy()])
    return Classifier(
        keys=to_numpy(keys.contiguous()),
        offsets=to_numpy(offsets),
        votes=to_numpy(votes * factor ** (1 / MARGIN_EXPONENT)),
        exponent=MARGIN_EXPONENT,
    )


def _compute_gram(design: Tensor) -> Tensor:
    """Return `design.T @ design` in float64, from the blocks of one triangle."""
    gram = design.new_zeros(design.shape[1], design.shape[1])
    for start in range(0, len(gram), GRAM_BLOCK_SIZE):
        block = slice(start, start + GRAM_BLOCK_SIZE)
        gram[block, start:] = design[:, block].T @ design[:, start:]
    return (gram.triu() + gram.triu(1).T).double()


def _solve_ridge(design: Tensor, targets: Tensor, held_out: Tensor) -> list[Tensor]:
    """Return the coefficients for all rows, and for those that are not `held_out`."""
    # Centering keeps the Gram matrix accurate in float32. Rows of `design` sum to 1, so
    # the intercept can be added to every coefficient.
    design_mean, target_mean = design.mean(dim=0), targets.mean(dim=0)
    design, targets = design - design_mean, targets - target_mean
    gram, moments = _compute_gram(design), (targets.T @ design).T.double()
    gram.diagonal().add_(RIDGE * gram.diagonal().mean() + 1e-12)
    design, targets = design[held_out], targets[held_out]
    results = []
    for share in (0, 1):
        if share:
            gram, moments = gram - _compute_gram(design), moments - design.T @ targets
        votes = torch.linalg.solve_ex(gram, moments).result.nan_to_num().float()
        results.append(votes + target_mean - design_mean @ votes)
    return results


def _calibrate_scores(scores: np.ndarray, labels: np.ndarray) -> float:
    """Return the factor at which the mean top probability equals the accuracy."""
    accuracy = (np.sum(scores.argmax(axis=1) == labels) + 0.5) / (len(labels) + 1)
    margins = -((scores.max(axis=1, keepdims=True) - scores) ** MARGIN_EXPONENT)

    def compute_error(log_factor: float) -> float:
        confidence = np.mean(1 / np.exp(margins * math.exp(log_factor)).sum(axis=1))
        return float(confidence - accuracy) ** 2

    bounds = 0, np.log(MAX_INVERSE_TEMPERATURE)
    return float(
        np.exp(minimize_scalar(compute_error, bounds=bounds, options={"xatol": 0.01}).x)
    )
