"""The stage that fits a model of each nuisance source."""

import math
from typing import Any

from ..encoding import (
    MAX_NUISANCE_ROW_COUNT,
    EncoderState,
    fit_nuisance_model,
)
from ..evidence import (
    MIN_KNOWN_ROW_COUNT,
    Assessment,
)
from ._context import FitContext


def fit_nuisance_models(
    context: FitContext, state: EncoderState
) -> tuple[dict[int, Assessment], list[int], list[Any]]:
    """Return the assessments, the sources that can be removed, and their models."""
    assessments: dict[int, Assessment] = {}
    indices: list[int] = []
    models: list[Any] = []
    for index in context.filter_roles(range(len(context.sources)), ["nuisance"]):
        rows = context.sample_known_rows(index, MAX_NUISANCE_ROW_COUNT)
        if not context.settings.evidence_weight or len(rows) < MIN_KNOWN_ROW_COUNT:
            continue
        encoder = context.get_encoder(state | {"nuisance_models": models})
        components = encoder.compute_components(
            context.data, context.select_tables(indices), rows
        )
        model = fit_nuisance_model(
            components, context.tables[index][rows], context.seed
        )
        reason = "its levels hold different clusters" if model is None else "removed"
        assessments[index] = Assessment(math.nan, reason)
        if model is not None:
            indices, models = [*indices, index], [*models, model]
    return assessments, indices, models
