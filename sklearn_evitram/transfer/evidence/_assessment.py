"""Decide whether a source is a grouping of the clusters of X.

X predicts a batch or a symptom as well as it predicts a coarse class. They differ in
what their levels hold: the levels of a coarse class hold different clusters, and those
of a crossed attribute hold the same ones.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import entr
from sklearn.metrics import normalized_mutual_info_score
from torch import Tensor

from ..._utils.arrays import make_indicator_matrix
from ..encoding import compute_covariance_similarity
from ..numerics import find_neighbors, group_close_rows, to_numpy, to_tensor
from ._propagation import diffuse_values, make_transition_matrix, predict_categories

MIN_KNOWN_ROW_COUNT = 8
MAX_ASSESSED_ROW_COUNT = 2000
MAX_NEIGHBOR_COUNT = 15
# An independent source passes the permutation test once in N_PERMUTATIONS + 1 tries.
N_PERMUTATIONS = 999
# The total gain in log-likelihood below which a source fails, and above which it
# passes, without that test.
GAIN_RANGE = (2, 60)
# The weights, tried in turn, of the neighbors' prediction against the prior.
PREDICTION_WEIGHTS = np.array([0, 0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.97, 0.995])

# A batch: the share of the information that the level means explain, times the
# covariance similarity of the levels, exceeds this.
MAX_BATCH_SCORE = 0.065
MIN_BATCH_SIMILARITY = 0.35
# Above this normalized mutual information with the clusters, the levels are the
# clusters.
MIN_CLUSTER_INFORMATION = 0.6
MAX_CATEGORIES_PER_CLUSTER = 2
# Repeated measurements agree among close neighbors only, and not out to this rank.
MAX_OUTER_RANK = 60
MIN_OUTER_AGREEMENT = 0.22  # Relative to that of the clusters.

# The coefficients of `_compute_support`, from a logistic regression on about 300 coarse
# and crossed sources of the development sets.
SIMILARITY_WEIGHT = 0.41
ESCAPE_WEIGHT = 0.23
SUPPORT_INTERCEPT = 0.04
MIN_ESCAPE_RATE = 0.02

SUPPORTED = "groups the clusters of X"
UNPREDICTABLE = "X predicts it no better than chance"
BATCH = 'looks like a batch; the role "nuisance" removes its effect'
CROSSED = "cuts across the clusters of X"
TOO_FINE = "has more categories than there are clusters"
REPEATED = "only repeated measurements agree on it"


class Assessment(NamedTuple):
    """The bits per row that neighbors predict, and SUPPORTED or why it is rejected."""

    bits: float
    reason: str


class _Prediction(NamedTuple):
    neighbors: np.ndarray
    information: float  # In nats per row.
    denoised: np.ndarray  # The most probable true category of each row.


def assess_source(
    components: Tensor,
    labels: np.ndarray,
    table: Any,
    n_clusters: int | None,
    seed: int,
) -> Assessment:
    """Assess the known rows in `table`, given their components and cluster `labels`."""
    # Shuffled, so that ties do not follow the order of the file. Copies of a row would
    # predict any source.
    rng = np.random.default_rng(seed)
    rows = rng.permutation(group_close_rows(to_numpy(components)).rows)
    if len(rows) < MIN_KNOWN_ROW_COUNT:
        return Assessment(
            0.0, f"known on fewer than {MIN_KNOWN_ROW_COUNT} distinct rows"
        )
    components, labels, table = (
        components[torch.from_numpy(rows)],
        labels[rows],
        table[rows],
    )
    table = table[:, np.unique(table.indices)]
    observed = table.toarray()
    if np.ptp(observed, axis=0).max() < 1e-6:
        return Assessment(0.0, "the same on every row")
    if np.bincount(table.indices).max() == 1:
        return Assessment(0.0, "different on every row")

    outer_rank = min(MAX_OUTER_RANK, len(rows) // (2 * len(np.unique(labels))))
    inner_rank = min(MAX_NEIGHBOR_COUNT, int(np.sqrt(len(rows)) / 2) + 1)
    neighbors = find_neighbors(components, max(inner_rank, outer_rank))
    prediction = _predict_source(neighbors[:, :inner_rank], observed, seed)
    gain = prediction.information * len(rows)
    prior = observed.mean(axis=0)
    entropy = entr(prior).sum()
    if gain < GAIN_RANGE[0] or (
        gain < GAIN_RANGE[1] and not is_significant(observed, prediction.neighbors, rng)
    ):
        reason = UNPREDICTABLE
    elif n_clusters and np.exp(entropy) > MAX_CATEGORIES_PER_CLUSTER * max(
        n_clusters, 2
    ):
        reason = TOO_FINE
    elif _is_batch(components, labels, table, prediction, seed):
        reason = BATCH
    elif _compute_support(components, labels, prediction, entropy) < 0:
        reason = CROSSED
    elif outer_rank > inner_rank and _is_local(
        observed, labels, neighbors[:, outer_rank // 2 :]
    ):
        reason = REPEATED
    else:
        reason = SUPPORTED
    return Assessment(float(prediction.information / np.log(2)), reason)


def _predict_source(
    neighbors: np.ndarray, observed: np.ndarray, seed: int
) -> _Prediction:
    """Predict each row's value from its neighbors, and measure the information."""
    nearby = diffuse_values(make_transition_matrix(neighbors), observed, 2, seed)
    predicted, odds = predict_categories(observed, nearby, np.ones(len(observed), bool))
    rows, columns = observed.nonzero()
    lifts = predicted[rows, columns] / observed.mean(axis=0)[columns]
    log_lifts = np.log1p(PREDICTION_WEIGHTS[:, None] * (lifts - 1))
    information = (log_lifts @ observed[rows, columns]).max() / len(observed)
    denoised = np.where(odds > 1, observed.argmax(axis=1), predicted.argmax(axis=1))
    return _Prediction(neighbors, information, denoised)


def compute_agreement(values: np.ndarray, neighbors: np.ndarray) -> float:
    """Return the correlation between the rows of `values` and those of `neighbors`."""
    centered = values - values.mean(axis=0)
    nearby = sum(centered[rows] for rows in neighbors.T) / neighbors.shape[1]
    return float((centered * nearby).sum() / max(np.square(centered).sum(), 1e-12))


def is_significant(
    values: np.ndarray, neighbors: np.ndarray, rng: np.random.Generator
) -> bool:
    """Test whether neighbors agree on `values` more than in every permutation."""
    centered = values - values.mean(axis=0)
    similarities = (centered @ centered.T).ravel()

    def sum_similarities(order: np.ndarray) -> float:
        pairs = order[:, None] * len(order) + order[neighbors]
        return similarities.take(pairs).sum(dtype=np.float64)

    observed = sum_similarities(np.arange(len(values)))
    return all(
        sum_similarities(rng.permutation(len(values))) < observed - 1e-6 * abs(observed)
        for _ in range(N_PERMUTATIONS)
    )


def _is_local(observed: np.ndarray, labels: np.ndarray, outer: np.ndarray) -> bool:
    """Test whether `outer` neighbors agree far less on the source than on clusters."""
    expected = compute_agreement(make_indicator_matrix(labels + 1).toarray(), outer)
    return compute_agreement(observed, outer) < MIN_OUTER_AGREEMENT * expected


def _is_batch(
    components: Tensor,
    labels: np.ndarray,
    table: Any,
    prediction: _Prediction,
    seed: int,
) -> bool:
    """Test whether the levels are shifted copies of one distribution."""
    points, observed = to_numpy(components), table.toarray()
    similarity = observed.mean(axis=0) @ compute_covariance_similarity(points, table)
    information = normalized_mutual_info_score(
        labels, observed.argmax(axis=1), average_method="max"
    )
    if similarity < MIN_BATCH_SIMILARITY or information > MIN_CLUSTER_INFORMATION:
        return False
    means = table.T @ points / observed.sum(axis=0)[:, None]
    residuals = components - to_tensor(table @ means, components.device)
    neighbors = find_neighbors(residuals, prediction.neighbors.shape[1])
    remaining = _predict_source(neighbors, observed, seed).information
    return (1 - remaining / prediction.information) * similarity > MAX_BATCH_SCORE


def _compute_support(
    components: Tensor, labels: np.ndarray, prediction: _Prediction, entropy: float
) -> float:
    """Return a score that is positive if the source is a grouping of the clusters.

    It rises with the share of the source's entropy that X explains. It falls with the
    covariance similarity of the levels, and with the number of neighbor pairs that the
    source separates, relative to those that the clusters separate.
    """
    denoised = make_indicator_matrix(prediction.denoised)
    similarities = compute_covariance_similarity(to_numpy(components), denoised)
    clusters = make_indicator_matrix(labels + 1)
    source_rate, cluster_rate = (
        1 - compute_agreement(table.toarray(), prediction.neighbors) + MIN_ESCAPE_RATE
        for table in (denoised, clusters)
    )
    return (
        prediction.information / entropy
        - SIMILARITY_WEIGHT * denoised.mean(axis=0) @ similarities
        - ESCAPE_WEIGHT * np.log(source_rate / cluster_rate)
        + SUPPORT_INTERCEPT
    )
