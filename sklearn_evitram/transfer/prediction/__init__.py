"""Assign any row to the fitted clusters."""

from ._classifier import fit_classifier
from ._edits import (
    Edit,
    EditedPredictor,
    edit_categories,
    find_majority,
    get_parents,
    get_part_ids,
    make_merge,
    replay_edits,
)
from ._latent_assignment import fit_latent_assigner, get_size_parameter, make_clusterer
from ._predictor import Model, Predictor
from ._profiles import Profiles, compute_category_counts, compute_score, fit_profiles
from ._typicality import fit_typicality, get_abstention_limit

__all__ = [
    "Edit",
    "EditedPredictor",
    "Model",
    "Predictor",
    "Profiles",
    "compute_category_counts",
    "compute_score",
    "edit_categories",
    "find_majority",
    "fit_classifier",
    "fit_latent_assigner",
    "fit_profiles",
    "fit_typicality",
    "get_abstention_limit",
    "get_parents",
    "get_part_ids",
    "get_size_parameter",
    "make_clusterer",
    "make_merge",
    "replay_edits",
]
