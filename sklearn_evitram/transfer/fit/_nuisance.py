"""The stage that fits a model of each nuisance source."""

import math
from typing import Any

import numpy as np

from ..encoding import (
    MAX_NUISANCE_ROW_COUNT,
    EncoderState,
    compute_covariance_similarity,
    compute_offsets,
    fit_nuisance_model,
    measure_mixing,
)
from ..evidence import MIN_KNOWN_ROW_COUNT, Assessment
from ..numerics import to_numpy
from ._context import FitContext

# Levels are apart below the first of these mixing ratios, and alike above the second.
MIN_MIXING, FULL_MIXING = 0.05, 0.8
# Two round clusters stay below this covariance similarity, at this noise weight.
MIN_SHARED_SIMILARITY, NOISE_WEIGHT = 0.15, 5


def fit_nuisance_models(
    context: FitContext, state: EncoderState
) -> tuple[dict[int, Assessment], list[int], list[Any]]:
    """Return the assessments, the sources that can be removed, and their models."""
    assessments: dict[int, Assessment] = {}
    indices: list[int] = []
    models: list[Any] = []
    sources, classes = range(len(context.sources)), np.full(context.n_samples, -1)
    for index in context.filter_roles(sources, ["label"])[:1]:
        labeled, codes = context.tables[index].nonzero()
        classes[labeled] = codes
    for index in context.filter_roles(sources, ["nuisance"]):
        rows = context.sample_known_rows(index, MAX_NUISANCE_ROW_COUNT)
        if not context.settings.evidence_weight or len(rows) < MIN_KNOWN_ROW_COUNT:
            continue
        encoder = context.get_encoder(state | {"nuisance_models": models})
        tables = context.select_tables(indices)
        components, residuals = encoder.encode_rows(context.data, tables, rows)[:2]
        points, table = to_numpy(components).astype(float), context.tables[index][rows]
        model = fit_nuisance_model(
            points, float(residuals.median()), table, classes[rows], context.seed
        )
        offsets = to_numpy(compute_offsets(model, components, table))
        mixing = measure_mixing(points - offsets, table)
        # Round levels that are shifted onto each other leave no clusters to number.
        if (context.settings.n_clusters or 1) > 1 and (classes < 0).all():
            mixing *= not _are_round_clusters(points, table)
        if mixing >= MIN_MIXING:
            indices, models = [*indices, index], [*models, model]
        assessments[index] = Assessment(math.nan, _describe_removal(mixing, table))
    return assessments, indices, models


def _are_round_clusters(points: np.ndarray, table: Any) -> bool:
    """Return whether categories are apart, and have no inner structure in common."""
    if table.nnz > len(points) or measure_mixing(points, table) >= MIN_MIXING:
        return False
    similarities = compute_covariance_similarity(points, table, NOISE_WEIGHT)
    return bool(similarities.max() < MIN_SHARED_SIMILARITY)


def _describe_removal(mixing: float, table: Any) -> str:
    if table.shape[1] == 1:
        return "it has one level, to which predict aligns new ones"
    if mixing < MIN_MIXING:
        return "its levels hold different clusters"
    return "removed" if mixing >= FULL_MIXING else "partly removed: its levels differ"
