"""Learn from labeled rows: classify the others, and find the classes without labels."""

from ._discovery import discover_classes, find_unlabeled_regions
from ._model import LabelModel, blend_logits, read_columns
from ._smoothing import LabeledRows, clamp_labels, fit_discriminant, standardize_points
from ._stacking import fit_label_model
from ._suggestion import select_rows
from ._support import find_unsupported_rows, fit_support

__all__ = [
    "LabelModel",
    "LabeledRows",
    "blend_logits",
    "clamp_labels",
    "discover_classes",
    "find_unlabeled_regions",
    "find_unsupported_rows",
    "fit_discriminant",
    "fit_label_model",
    "fit_support",
    "read_columns",
    "select_rows",
    "standardize_points",
]
