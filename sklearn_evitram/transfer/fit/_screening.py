"""The stage that decides which sources are used."""

import math

from ..._utils.evidence import CONSTRAINT_ROLES
from ..evidence import MAX_ASSESSED_ROW_COUNT, Assessment, assess_source
from ..numerics import to_numpy
from ._clustering import Clustering
from ._context import FitContext

# The roles that are used without screening, and the reason that the report gives.
DECLARED_REASONS = dict.fromkeys(CONSTRAINT_ROLES, "its constraints are enforced") | {
    "group": "declared as a grouping",
    "outcome": "shapes the features as an outcome",
}


def weigh_evidence(
    context: FitContext, reference: Clustering, assessments: dict[int, Assessment]
) -> list[int]:
    """Complete `assessments`, and return the sources to transfer."""
    for index in range(len(context.sources)):
        if index not in assessments:
            assessments[index] = _decide_source(context, reference, index)
    return [index for index in sorted(assessments) if assessments[index].is_used]


def _decide_source(
    context: FitContext, reference: Clustering, index: int
) -> Assessment:
    settings, model = context.settings, reference.model
    role = context.sources[index]["role"]
    rows = context.sample_known_rows(index, MAX_ASSESSED_ROW_COUNT)
    if not settings.evidence_weight:
        return Assessment(math.nan, "evidence_weight is 0")
    if not len(rows):
        return Assessment(0.0, "never known")
    if role == "nuisance":
        return Assessment(math.nan, "known on too few rows")
    if role != "auto":
        return Assessment(math.nan, DECLARED_REASONS[role], is_used=True)
    components = context.get_encoder(model["encoder"]).compute_components(
        context.data, context.select_tables(model["nuisance_sources"]), rows
    )
    assessment = assess_source(
        to_numpy(components),
        context.tables[index][rows],
        settings.n_clusters or len(model["cluster_ids"]),
        settings.n_clusters is not None,
        context.seed,
    )
    if settings.screen_evidence:
        return assessment
    return Assessment(assessment.bits, "screening is off", is_used=True)
