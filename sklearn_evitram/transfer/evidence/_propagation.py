"""Fill in unknown evidence and correct noisy evidence from each row's neighbors."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import softmax

from ..._utils.arrays import compute_group_means
from ..._utils.evidence import Source

N_FOLDS = 4
N_NEIGHBORS = 10
MAX_HOP_COUNT = 20
# The noise rate is measured on this share of the rows, whose neighbors agree most.
CONFIDENT_SHARE = 0.3
MAX_NOISE_RATE = 0.9
# Averages over neighbors are too flat; the exponent that fits best sharpens them.
EXPONENTS = (0.5, 1, 1.5, 2, 3, 5)
# Between these densities of known rows, relative to the usual one, a region turns from
# unlabeled to labeled.
COVERAGE_RANGE = (0.15, 0.45)


def make_transition_matrix(neighbors: np.ndarray) -> sparse.csr_array:
    """Return the random walk on the symmetric graph of the nearest `neighbors`."""
    neighbors = neighbors[:, :N_NEIGHBORS]
    indptr = np.arange(len(neighbors) + 1) * neighbors.shape[1]
    entries = np.ones(neighbors.size, np.float32), neighbors.ravel(), indptr
    directed = sparse.csr_array(entries, shape=(len(neighbors),) * 2)
    graph = directed + directed.T
    return sparse.diags_array(1 / np.maximum(graph.sum(axis=1), 1)) @ graph


def diffuse_values(
    transitions: Any, values: np.ndarray, n_hops: int, seed: int
) -> np.ndarray:
    """Return the mean of `values` on walks from each node, excluding its own.

    A walk can return to its start, so a node reads only the folds that it is not in.
    """
    folds = np.random.default_rng(seed).permutation(len(values))[:, None] % N_FOLDS
    total = np.zeros_like(values)
    for fold in range(N_FOLDS):
        reached = values * (folds == fold)
        for _ in range(n_hops):
            reached = transitions @ reached
            total += reached * (folds != fold)
    return total / n_hops


def estimate_noise_rate(observed: np.ndarray, nearby: np.ndarray) -> float:
    """Estimate the share of values that were redrawn at random.

    Where the neighbors agree most, a row that differs is noise and not class overlap.
    """
    prior, predicted = observed.mean(axis=0), nearby.argmax(axis=1)
    error_count = chance_count = 0.0
    for category in np.unique(predicted):
        rows = np.flatnonzero(predicted == category)
        rows = rows[np.argsort(-nearby[rows, category], kind="stable")]
        rows = rows[: 1 + int(CONFIDENT_SHARE * len(rows))]
        error_count += np.count_nonzero(observed[rows].argmax(axis=1) != category)
        chance_count += len(rows) * (1 - prior[category])
    return float(min(error_count / max(chance_count, 1e-12), MAX_NOISE_RATE))


def predict_categories(
    observed: np.ndarray, nearby: np.ndarray, is_known: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit the noise model to the known rows, given the neighbors' mean values.

    Return the probabilities of each row's true category without its own value, and
    the odds that each row's value is not noise.
    """
    prior = observed[is_known].mean(axis=0) + 1e-9
    nearby = nearby + 0.05 * is_known.mean() * prior
    nearby /= nearby.sum(axis=1, keepdims=True)
    noise_rate = estimate_noise_rate(observed[is_known], nearby[is_known])
    redrawn = noise_rate * observed @ prior + 1e-6
    log_lift, log_prior = np.log(nearby / prior), np.log(prior)

    def evaluate_exponent(exponent: float) -> tuple[float, np.ndarray, np.ndarray]:
        predicted = softmax(exponent * log_lift + log_prior, axis=1)
        genuine = (1 - noise_rate) * np.vecdot(observed, predicted)
        return np.log(genuine + redrawn)[is_known].sum(), predicted, genuine / redrawn

    _, predicted, odds = max(
        map(evaluate_exponent, EXPONENTS), key=lambda result: result[0]
    )
    return predicted, odds


def propagate_evidence(
    neighbors: np.ndarray, nodes: np.ndarray, table: Any, source: Source, seed: int
) -> np.ndarray:
    """Return the probabilities of each row's true category, then of "none of them".

    `nodes` maps the rows of `table` to those of `neighbors`. The last column marks the
    regions without known rows, so that no labeled class absorbs an unlabeled one.
    Labels are never corrected. Measurements and tags, which vary inside a cluster, are
    always replaced by their prediction.
    """
    observed = table.toarray()
    is_known = observed.any(axis=1)
    if is_known.sum() < 2 or len(neighbors) < 2:
        return observed
    # Walks are long enough to meet several known rows.
    n_hops = min(round(3 / np.sqrt(is_known.mean())), MAX_HOP_COUNT)
    node_values = compute_group_means(observed, nodes).astype(np.float32)
    transitions = make_transition_matrix(neighbors)
    nearby = diffuse_values(transitions, node_values, n_hops, seed)[nodes]
    predicted, odds = predict_categories(observed, nearby, is_known)
    is_trusted = is_known & ((odds > 1) | (source["role"] == "label"))
    is_trusted &= source["kind"] in ("categorical", "soft")

    usual = nearby.sum(axis=1) @ observed / (observed.sum(axis=0) + 1e-9)
    density = nearby @ (1 / (usual + 1e-3))
    coverage = np.where(is_known, 1, np.interp(density, COVERAGE_RANGE, (0, 1)))
    # Where few rows are labeled anyway, a region without labels may be chance.
    labeled_rate = min(
        float(np.median(nearby[is_known].sum(axis=1))) * N_FOLDS / (N_FOLDS - 1), 1
    )
    fallback = np.append(
        (1 - labeled_rate) * observed[is_known].mean(axis=0), labeled_rate
    )
    values = np.where(is_trusted[:, None], observed, predicted * coverage[:, None])
    values = np.pad(values, ((0, 0), (0, 1))) + np.outer(1 - coverage, fallback)
    return values.astype(np.float32)
