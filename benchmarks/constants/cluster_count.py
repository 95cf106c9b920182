"""The weights of the candidate partitions of all sizes, which choose the count."""

from functools import partial

from .. import candidate_weights
from ..candidate_weights import fit_constants as fit_constants
from ..candidate_weights import score_cases as score_cases

# These sets are few beside the corpus, and hold all the large ones.
WEIGHTS = {"natural": 3, "suite": 3}

measure_cases = partial(
    candidate_weights.measure_cases, is_count_known=False, weights=WEIGHTS
)
