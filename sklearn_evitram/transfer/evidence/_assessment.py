"""Decide whether a source is a grouping of the clusters of X.

A test rejects a source that X does not predict. For any other, a small fitted network
gives the probabilities that it is a grouping, a batch, or a crossed attribute.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from ..._constants import SCREENING
from ..numerics import group_close_rows
from ._statistics import SourceGeometry, compute_statistics

MIN_KNOWN_ROW_COUNT = 8
MAX_ASSESSED_ROW_COUNT = 1500
# An independent source reaches a likelihood ratio of 1,000 once in 1,000 tries at most.
# Rows predict each other, so each coincidence counts twice in the log-likelihood.
MIN_LOG_LIKELIHOOD_GAIN = 2 * math.log(1000)
# Using a source, or reporting why not, needs odds of 3 to 1. Most columns of a table
# are not groupings, so at even odds it would often have one used by mistake.
MIN_CONFIDENCE = 0.75
# Removing a class as a nuisance destroys the clusters, so that advice needs 19 to 1.
MIN_BATCH_CONFIDENCE = 0.95

SUPPORTED = "groups the clusters of X"
UNPREDICTABLE = "X predicts it no better than chance"
BATCH = 'looks like a batch; the role "nuisance" removes its effect'
CROSSED = "cuts across the clusters of X"
TOO_FINE = "has more categories than there are clusters"
UNCERTAIN = (
    'X cannot decide; give it the role "group" if it groups the clusters, or '
    '"nuisance" if it is a batch'
)


class Assessment(NamedTuple):
    """The bits per row that X tells about a source, and the decision on it."""

    bits: float
    reason: str
    is_used: bool = False
    # The model's probability that `is_used` is right; NaN if it did not decide.
    confidence: float = math.nan


def assess_source(
    points: np.ndarray, table: Any, n_clusters: int, is_count_given: bool, seed: int
) -> Assessment:
    """Assess the known rows in `table`, given their components in `points`."""
    bits, statistics = measure_source(points, table, n_clusters, is_count_given, seed)
    if isinstance(statistics, str):
        return Assessment(bits, statistics)
    return Assessment(bits, *classify_source(statistics, SCREENING))


def measure_source(
    points: np.ndarray, table: Any, n_clusters: int, is_count_given: bool, seed: int
) -> tuple[float, dict[str, float] | str]:
    """Return the bits per row, and the model's inputs or the reason to skip it."""
    # Shuffled, so that ties do not follow the order of the file. Copies of a row would
    # predict any source.
    rows = np.random.default_rng(seed).permutation(group_close_rows(points).rows)
    if len(rows) < MIN_KNOWN_ROW_COUNT:
        return 0.0, f"known on fewer than {MIN_KNOWN_ROW_COUNT} distinct rows"
    table = table[rows]
    values = table.toarray()
    values = values[:, values.sum(axis=0) > 1e-6]
    if np.ptp(values, axis=0).max() < 1e-6:
        return 0.0, "the same on every row"
    if np.bincount(table.indices).max() == 1:
        return 0.0, "different on every row"
    geometry = SourceGeometry(points[rows].astype(np.float32), values, seed)
    bits = geometry.information / math.log(2)
    if geometry.information * len(rows) < MIN_LOG_LIKELIHOOD_GAIN:
        return bits, UNPREDICTABLE
    return bits, compute_statistics(geometry, n_clusters, is_count_given=is_count_given)


def classify_source(statistics: Any, model: dict[str, Any]) -> tuple[str, bool, float]:
    """Return the reason, whether to use the source, and the confidence in that."""
    hidden = sum(statistics[key] * np.array(row) for key, row in model["input"].items())
    logits = np.tanh(hidden + model["hidden_bias"]) @ model["output"]
    grouping, batch, crossed = softmax(logits + model["output_bias"])
    is_used = bool(grouping >= MIN_CONFIDENCE)
    confidence = float(grouping if is_used else 1 - grouping)
    is_batch = batch > max(grouping, crossed)
    # With about as many levels as requested clusters, they can be the user's classes.
    is_ambiguous = confidence < MIN_BATCH_CONFIDENCE or statistics["equal_counts"] > 0.9
    if confidence < MIN_CONFIDENCE or (is_batch and is_ambiguous):
        reason = UNCERTAIN
    elif is_used:
        reason = SUPPORTED
    elif is_batch:
        reason = BATCH
    else:
        reason = TOO_FINE if statistics["coarseness"] < -math.log(2) else CROSSED
    return reason, is_used, confidence
