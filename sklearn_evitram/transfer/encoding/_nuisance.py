"""Estimate and remove the effect of a nuisance source on the components.

The rows of a level are a mixture around shared centers, all shifted by the level's
offset. Offsets are measured inside centers, so a class that only one
level holds keeps its distance from the others. As in Harmony (Korsunsky et al., 2019),
rows prefer the centers in which their level is underrepresented.
"""

from typing import Any, TypedDict

import numpy as np
import torch
from torch import Tensor

from ..._utils.arrays import sample_rows
from ..numerics import (
    compute_kmeans,
    compute_softmax,
    compute_squared_distances,
    find_neighbors,
    iter_chunks,
    to_numpy,
    to_tensor,
)
from ._level_covariance import compute_covariance_similarity

# The squared distance at which a center's weight falls by e, at total variance 1.
KERNEL_WIDTH = 0.1
# Enough rows for the offsets of a few dozen levels.
MAX_NUISANCE_ROW_COUNT = 10_000
ROWS_PER_CENTER = 50
MAX_CENTER_COUNT = 50
# Limits the size of the model when there are many levels.
MAX_OFFSET_COUNT = 20_000
# The exponent of a center's preference for an underrepresented level.
DIVERSITY = 1.0
# Pulls a level's offset to its start, so that a few rows cannot determine it.
SHIFT_RIDGE = 0.03
N_ITERATIONS = 20
# Below this covariance similarity, a level shares too few classes with the other rows
# for its mean to be a start.
MIN_SHARED_SIMILARITY = 0.15
# Keeps the chance similarity of two round clusters below that.
NOISE_WEIGHT = 5
# An alignment with less support than this joins different classes, and is not applied.
MIN_SUPPORT = 0.12
# Enough rows and neighbors to measure how well the levels mix.
SUPPORT_ROW_COUNT = 3000
SUPPORT_NEIGHBOR_COUNT = 10
# A level first seen at predict needs this many rows for offsets of its own.
MIN_NEW_LEVEL_ROW_COUNT = 10


class NuisanceModel(TypedDict):
    """The mixture of one nuisance source."""

    centers: np.ndarray  # (n_centers, n_components)
    offsets: np.ndarray  # (n_levels, n_components)
    counts: np.ndarray  # (n_levels, n_centers)


def _split_by_level(table: Any, points: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Return the points of each level and their weights in it."""
    columns = table.tocsc()
    return [
        (
            points[torch.from_numpy(columns.indices[start:stop].astype(np.int64))],
            to_tensor(columns.data[start:stop], points.device, points.dtype),
        )
        for start, stop in zip(columns.indptr, columns.indptr[1:], strict=False)
    ]


def _sum_by_center(
    levels: list[tuple[Tensor, Tensor]], locations: Tensor, log_priors: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the expected count and sum of each level's points at each center."""
    counts, sums = [], []
    for (points, weights), centers, log_prior in zip(
        levels, locations, log_priors, strict=True
    ):
        distances = compute_squared_distances(points, centers)
        shares = (
            compute_softmax(log_prior - distances / KERNEL_WIDTH) * weights[:, None]
        )
        counts.append(shares.sum(dim=0))
        sums.append(shares.T @ points)
    return torch.stack(counts)[..., None], torch.stack(sums)


def _fit_offsets(
    levels: list[tuple[Tensor, Tensor]], centers: Tensor, shifts: Tensor, is_fixed: bool
) -> NuisanceModel:
    """Alternate between the assignment to centers and the offsets of the levels."""
    start, log_priors = shifts, centers.new_zeros(len(shifts), len(centers))
    for _ in range(N_ITERATIONS):
        counts, sums = _sum_by_center(levels, centers + shifts, log_priors)
        level_counts, center_counts = counts.sum(1, True), counts.sum(0, True)
        expected = level_counts * center_counts / (counts.sum() + 1e-6)
        surplus = ((counts + 1) / (expected + 1)).log()[..., 0]
        log_priors = (DIVERSITY * (log_priors - surplus)) / (1 + DIVERSITY)
        for _ in range(3):
            if not is_fixed:
                centers = (sums - counts * shifts).sum(0) / (center_counts[0] + 1e-12)
            deviations = sums - counts * centers
            shifts = (
                deviations.sum(1, True) / (level_counts + 1e-6) + SHIFT_RIDGE * start
            ) / (1 + SHIFT_RIDGE)
    return NuisanceModel(
        centers=to_numpy(centers),
        offsets=to_numpy(shifts[:, 0]),
        counts=to_numpy(counts[..., 0]),
    )


def _measure_support(model: NuisanceModel, components: Tensor, table: Any) -> float:
    """Return how well the offsets mix the levels, discounted if by coincidence.

    Any two clusters can be shifted onto each other. A large shift is therefore trusted
    only as far as the rows that it mixes have the same structure in each level.
    """
    rows = sample_rows(len(components), SUPPORT_ROW_COUNT, 0)
    table = table[rows]
    offsets = table @ model["offsets"]
    aligned = to_numpy(components)[rows] - offsets
    n_neighbors = min(SUPPORT_NEIGHBOR_COUNT, len(rows) - 1)
    neighbors = find_neighbors(to_tensor(aligned, components.device), n_neighbors)
    agreement = np.mean([(table * table[column]).sum(1) for column in neighbors.T], 0)
    shares = table.mean(axis=0)
    mixing = (1 - agreement.mean()) / max(1 - shares @ shares, 1e-6)
    is_mixed = agreement < 1
    similarity = compute_covariance_similarity(
        aligned[is_mixed], table[is_mixed], NOISE_WEIGHT
    )
    proximity = np.exp(-2 * offsets.var(axis=0).sum() / KERNEL_WIDTH)
    return mixing * max(shares @ similarity, proximity)


def fit_nuisance_model(
    components: Tensor, table: Any, seed: int
) -> NuisanceModel | None:
    """Fit the mixture to rows with known levels; None if no alignment is supported."""
    levels = _split_by_level(table, components)
    n_centers = min(len(components) // ROWS_PER_CENTER, MAX_OFFSET_COUNT // len(levels))
    n_centers = int(np.clip(n_centers, 1, MAX_CENTER_COUNT))
    means = torch.stack([w @ points / (w.sum() + 1e-6) for points, w in levels])
    similarity = compute_covariance_similarity(
        to_numpy(components), table, NOISE_WEIGHT
    )
    is_shared = to_tensor(similarity >= MIN_SHARED_SIMILARITY, components.device)
    # Those levels meet at their common mean, and the others stay where they are.
    sizes = is_shared * torch.stack([weights.sum() for _, weights in levels])
    means = (means - sizes @ means / (sizes.sum() + 1e-6)) * is_shared[:, None]
    best_model, best_support = None, MIN_SUPPORT
    for start in (torch.zeros_like(means), means):
        aligned = components - to_tensor(table @ to_numpy(start), components.device)
        centers, _ = compute_kmeans(aligned, n_centers, seed)
        model = _fit_offsets(levels, centers, start[:, None], is_fixed=False)
        support = _measure_support(model, components, table)
        if support > best_support:
            best_model, best_support = model, support + MIN_SUPPORT
    return best_model


def add_new_levels(
    model: NuisanceModel, components: Tensor, table: Any
) -> NuisanceModel:
    """Return `model` with offsets for the columns of `table` past its own levels."""
    centers = to_tensor(model["centers"], components.device, components.dtype)
    known_mean = np.average(model["centers"], axis=0, weights=model["counts"].sum(0))
    parts = [model]
    for points, weights in _split_by_level(
        table[:, len(model["offsets"]) :], components
    ):
        mean = points.sum(dim=0) / max(len(points), 1)
        shifts = [0 * mean, mean - to_tensor(known_mean, points.device, points.dtype)]
        shifts += [*to_tensor(model["offsets"], points.device, points.dtype)]
        # The level starts at zero, at its mean or at a known level: the best fit.
        errors = [
            compute_squared_distances(points - shift, centers).amin(dim=1).sum().item()
            for shift in shifts
        ]
        shift = shifts[int(np.argmin(errors))][None, None]
        parts.append(_fit_offsets([(points, weights)], centers, shift, is_fixed=True))
    return NuisanceModel(
        centers=model["centers"],
        offsets=np.concatenate([part["offsets"] for part in parts]),
        counts=np.concatenate([part["counts"] for part in parts]),
    )


def compute_offsets(model: NuisanceModel, components: Tensor, table: Any) -> Tensor:
    """Return the expected offset of each row, inferring the unknown levels."""
    device, dtype = components.device, components.dtype
    centers, offsets, counts = (
        to_tensor(values, device, dtype)
        for values in (model["centers"], model["offsets"], model["counts"])
    )
    locations = (centers + offsets[:, None]).flatten(0, 1)
    log_priors = (counts + 1e-3).log().flatten()
    results = []
    for rows in iter_chunks(len(components), len(locations), device):
        distances = compute_squared_distances(components[rows], locations)
        logits = (log_priors - distances / KERNEL_WIDTH).unflatten(1, counts.shape)
        shares = compute_softmax(logits.logsumexp(dim=2))
        if table is not None:
            given = to_tensor(table[rows], device, dtype)
            shares = torch.where(given.any(1, True), given, shares)
        results.append(shares @ offsets)
    return torch.cat(results)
