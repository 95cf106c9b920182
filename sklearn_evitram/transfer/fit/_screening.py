"""The stage that decides which sources are used."""

import math

from ..._utils.evidence import CONSTRAINT_ROLES
from ..evidence import (
    MAX_ASSESSED_ROW_COUNT,
    SUPPORTED,
    Assessment,
    assess_source,
)
from ._clustering import Clustering
from ._context import FitContext


def weigh_evidence(
    context: FitContext, reference: Clustering, assessments: dict[int, Assessment]
) -> list[int]:
    """Complete `assessments`, and return the sources to transfer."""
    settings, model, used = context.settings, reference.model, []
    encoder = context.get_encoder(model["encoder"])
    for index, source in enumerate(context.sources):
        if index in assessments:
            continue
        bits, reason = math.nan, "known on too few rows"
        rows = context.sample_known_rows(index, MAX_ASSESSED_ROW_COUNT)
        if source["role"] == "auto" and len(rows):
            nuisance = context.select_tables(model["nuisance_sources"])
            bits, reason = assess_source(
                encoder.compute_components(context.data, nuisance, rows),
                reference.labels[rows],
                context.tables[index][rows],
                settings.n_clusters,
                context.seed,
            )
        is_used = reason == SUPPORTED
        if not settings.evidence_weight:
            is_used, reason = False, "evidence_weight is 0"
        elif not len(rows):
            bits, reason = 0.0, "never known"
        elif source["role"] in CONSTRAINT_ROLES:
            is_used, reason = True, "its constraints are enforced"
        elif source["role"] == "group":
            is_used, reason = True, "declared as a grouping"
        elif source["role"] == "outcome":
            is_used, reason = True, "shapes the features as an outcome"
        elif source["role"] == "auto" and not settings.screen_evidence:
            is_used, reason = True, "screening is off"
        assessments[index] = Assessment(bits, reason)
        used += [index] * is_used
    return used
