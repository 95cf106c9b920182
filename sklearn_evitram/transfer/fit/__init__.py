"""Run the stages of a fit on a numeric matrix."""

from ._context import MAX_GRAPH_ROW_COUNT, MAX_TRAINING_ROW_COUNT
from ._empty_rows import fit_without_empty_rows
from ._run import WarmStart
from ._settings import check_params, draw_seed, resolve_settings

__all__ = [
    "MAX_GRAPH_ROW_COUNT",
    "MAX_TRAINING_ROW_COUNT",
    "WarmStart",
    "check_params",
    "draw_seed",
    "fit_without_empty_rows",
    "resolve_settings",
]
