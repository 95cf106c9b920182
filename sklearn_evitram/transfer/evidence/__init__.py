"""Assess the sources of evidence, complete them, and derive constraints."""

from ._assessment import (
    MAX_ASSESSED_ROW_COUNT,
    MIN_KNOWN_ROW_COUNT,
    Assessment,
    assess_source,
)
from ._constraints import (
    Constraints,
    build_constraints,
    enforce_constraints,
    match_labels_to_clusters,
)
from ._propagation import diffuse_values, propagate_evidence

__all__ = [
    "MAX_ASSESSED_ROW_COUNT",
    "MIN_KNOWN_ROW_COUNT",
    "Assessment",
    "Constraints",
    "assess_source",
    "build_constraints",
    "diffuse_values",
    "enforce_constraints",
    "match_labels_to_clusters",
    "propagate_evidence",
]
