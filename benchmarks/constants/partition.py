"""The weights of the candidate partitions of a given size, without evidence."""

from functools import partial

from .. import candidate_weights
from ..candidate_weights import fit_constants as fit_constants
from ..candidate_weights import score_cases as score_cases

# The nine natural sets are few beside the corpus, and generated problems are easy.
WEIGHTS = {"natural": 3, "generated": 0.3}

measure_cases = partial(
    candidate_weights.measure_cases, is_count_known=True, weights=WEIGHTS
)
