"""Linear metrics of the components, which decide how much each direction counts."""

import math
from typing import TypedDict

import numpy as np
import torch
from torch import Tensor

from ..numerics import to_tensor

# One and a half times the usual norm, past which a row is distant in any dimension.
MAX_NORM = 1.5 * math.sqrt(2)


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
        norm_range=(1e-12, MAX_NORM / math.sqrt(2)) if is_normalized else (1.0, 1.0),
    )


def compute_whitening(
    components: np.ndarray, differences: np.ndarray, shrinkage: float
) -> np.ndarray:
    """Return the matrix that makes `differences` between similar rows isotropic.

    Their covariance is first moved to its mean variance by the fraction `shrinkage`.
    The matrix is scaled so that it maps `components` to total variance 1.
    """
    variances, axes = np.linalg.eigh((differences.T @ differences).astype(np.float64))
    variances = (1 - shrinkage) * variances + shrinkage * variances.mean()
    matrix = axes / np.sqrt(variances) if variances.min() > 0 else axes
    return matrix / (np.sqrt((components @ matrix).var(axis=0).sum()) or 1)


def apply_metric(metric: Metric, components: Tensor, latent: Tensor) -> Tensor:
    """Return the features, given latent features of mean 0 and total variance 1."""
    matrix = to_tensor(metric["matrix"], components.device, components.dtype)
    features = components @ matrix
    if metric["latent_weight"]:
        features = torch.cat([features, metric["latent_weight"] * latent], dim=1)
    return features / features.norm(dim=1, keepdim=True).clamp(*metric["norm_range"])
