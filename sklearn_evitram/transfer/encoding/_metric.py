"""Linear metrics of the components, which decide how much each direction counts."""

import math
from collections.abc import Sequence
from typing import TypedDict

import numpy as np
import torch
from sklearn.linear_model import RidgeCV
from torch import Tensor

from ..numerics import to_tensor

# One and a half times the usual norm, past which a row is distant in any dimension.
MAX_NORM = 1.5
# Above this effective dimension, the norm of a row says little about its cluster.
HIGH_DIMENSION = 20
# In fewer dimensions, normalizing a row discards a third of its coordinates or more.
MIN_NORMALIZED_DIMENSION = 4
# These keep directions that hold only rounding error from growing.
PARTIAL_SHRINKAGE = 1e-3
LOCAL_SHRINKAGE = 0.02
# Further neighbors are often of another class.
LOCAL_NEIGHBOR_COUNT = 3
# The deviation of a predicted outcome, beside components of total variance 1.
OUTCOME_SCALE = 0.9
# An outcome has its full weight from this gain, which noise almost never reaches.
MIN_OUTCOME_GAIN = 20


class Metric(TypedDict):
    """The map from the components and the latent features to the features."""

    matrix: np.ndarray  # (n_components, width), applied to the components.
    latent_weight: float
    # A row is divided by its norm, clipped to this range; (1, 1) leaves it unchanged.
    norm_range: tuple[float, float]


def make_metric(
    matrix: np.ndarray, *, is_normalized: bool, latent_weight: float = 0.0
) -> Metric:
    """Return the metric of a `matrix` whose outputs have total variance 1."""
    scale = math.hypot(1, latent_weight)
    return Metric(
        matrix=matrix / scale,
        latent_weight=latent_weight / scale,
        norm_range=(1e-12, MAX_NORM) if is_normalized else (1.0, 1.0),
    )


def add_latent_features(metric: Metric) -> Metric:
    """Return `metric` with the latent features at the weight of its own."""
    weight = math.sqrt(0.5)
    return metric | {"matrix": weight * metric["matrix"], "latent_weight": weight}


def compute_whitening(
    components: np.ndarray, differences: np.ndarray, shrinkage: float, power: float = 1
) -> np.ndarray:
    """Return the matrix that makes `differences` between similar rows isotropic.

    Their covariance is first moved to its mean variance by the fraction `shrinkage`.
    A `power` below 1 whitens only in part. The matrix is scaled so that it maps
    `components` to total variance 1.
    """
    variances, axes = np.linalg.eigh((differences.T @ differences).astype(np.float64))
    variances = (1 - shrinkage) * variances + shrinkage * variances.mean()
    matrix = axes / variances ** (power / 2) if variances.min() > 0 else axes
    return matrix / (np.sqrt((components @ matrix).var(axis=0).sum()) or 1)


def apply_metric(metric: Metric, components: Tensor, latent: Tensor | None) -> Tensor:
    """Return the features, given latent features of mean 0 and total variance 1."""
    matrix = to_tensor(metric["matrix"], components.device, components.dtype)
    features = components @ matrix
    if metric["latent_weight"] and latent is not None:
        features = torch.cat([features, metric["latent_weight"] * latent], dim=1)
    return features / features.norm(dim=1, keepdim=True).clamp(*metric["norm_range"])


# Candidate metrics


def make_plain_metric(components: np.ndarray, latent_weight: float) -> Metric:
    """Return the metric of X itself, normalized if its effective dimension is high."""
    variances = components.var(axis=0, dtype=np.float64)
    is_normalized = bool(variances.sum() ** 2 > HIGH_DIMENSION * variances @ variances)
    matrix = np.eye(len(variances))
    return make_metric(matrix, is_normalized=is_normalized, latent_weight=latent_weight)


def make_partial_metric(
    components: np.ndarray, evidence: np.ndarray | None, latent_weight: float
) -> Metric:
    """Return the metric that whitens, in part, the variation that `evidence` leaves.

    Directions that separate the levels of the evidence then grow. Without evidence, the
    small principal components grow.
    """
    residuals = components - components.mean(axis=0)
    if evidence is not None and evidence.size:
        design = evidence - evidence.mean(axis=0)
        gram = design.T @ design + np.eye(design.shape[1])
        residuals = residuals - design @ np.linalg.solve(gram, design.T @ residuals)
    matrix = compute_whitening(components, residuals, PARTIAL_SHRINKAGE, power=0.5)
    metric = make_plain_metric(components, latent_weight)
    return metric | {"matrix": matrix @ metric["matrix"]}


def make_local_metric(
    components: np.ndarray,
    rows: np.ndarray,
    neighbors: np.ndarray,
    is_regular: np.ndarray,
    latent_weight: float,
) -> Metric:
    """Return the metric that whitens the steps from `rows` to nearest `neighbors`.

    Neighbors mostly share a class, so the directions in which they differ, such as the
    lighting of a face, shrink.
    """
    nearest = neighbors[is_regular[rows], :LOCAL_NEIGHBOR_COUNT]
    steps = components[nearest] - components[rows[is_regular[rows]], None]
    steps = steps.reshape(-1, components.shape[1])
    matrix = compute_whitening(components[is_regular], steps, LOCAL_SHRINKAGE)
    is_normalized = components.shape[1] >= MIN_NORMALIZED_DIMENSION
    return make_metric(matrix, is_normalized=is_normalized, latent_weight=latent_weight)


def make_outcome_metric(
    components: np.ndarray, targets: Sequence[np.ndarray], weight: float
) -> Metric:
    """Return the metric of X joined with a linear prediction of each of `targets`.

    A target has one row per row of `components`, which is zero if it is unknown. Its
    prediction has a variance of about `weight`, and none if held-out rows refute it.
    """
    blocks = [np.eye(components.shape[1])]
    for target in targets:
        is_known = target.any(axis=1)
        if is_known.sum() > 2:
            direction = _fit_direction(components[is_known], target[is_known])
            blocks.append(math.sqrt(weight) * OUTCOME_SCALE * direction)
    matrix = np.hstack(blocks)
    scale = math.sqrt((components @ matrix).var(axis=0).sum()) or 1
    return make_metric(matrix / scale, is_normalized=False)


def _fit_direction(components: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return ridge coefficients whose predictions have variance 1 if significant."""
    ridge = RidgeCV(len(target) * np.geomspace(1e-5, 1, 11))
    # An outcome often depends on small components, so they are penalized less.
    variances = components.var(axis=0, dtype=np.float64)
    scales = (variances + PARTIAL_SHRINKAGE * variances.mean() + 1e-12) ** -0.25
    scales /= math.sqrt(variances @ scales**2) or 1
    ridge.fit(components * scales, target)
    gain = 1 + ridge.best_score_ / max(target.var(axis=0).mean(), 1e-12)
    # Twice the log-likelihood that the model gains on held-out rows.
    significance = np.clip(gain * len(target) / MIN_OUTCOME_GAIN, 0, 1)
    coefficients = np.atleast_2d(ridge.coef_ * scales).T
    spread = math.sqrt((components @ coefficients).var(axis=0).sum())
    return coefficients * significance / (spread or 1)
