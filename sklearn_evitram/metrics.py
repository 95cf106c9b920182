"""Scores of a clustering, and of what evidence did to the latent features."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.stats import rankdata
from sklearn.utils import check_array, check_consistent_length, column_or_1d

from .capacity import approximation_capacity, pairwise_consistency

__all__ = [
    "approximation_capacity",
    "clustering_accuracy",
    "pairwise_consistency",
    "rank_variation",
]


def clustering_accuracy(labels_true: Any, labels_pred: Any) -> float:
    """Fraction of correct rows under the best matching of clusters to classes.

    This is the ACC of the deep clustering literature [1]_. The match is one to one,
    so surplus clusters count as wrong. As in scikit-learn's clustering scores, every
    value is a label, -1 included. ``make_scorer(clustering_accuracy)`` is a scorer.

    Parameters
    ----------
    labels_true : array-like of shape (n_samples,)
        The class of each row, as numbers or strings.
    labels_pred : array-like of shape (n_samples,)
        The cluster of each row.

    Returns
    -------
    float
        Between 0 and 1; 1 when the two partitions are the same.

    References
    ----------
    .. [1] A. Davvetas, I. Klampanos, S. Skiadopoulos and V. Karkaletsis, "The Effect
       of Evidence Transfer on Latent Feature Relevance for Clustering", Informatics,
       2019.

    Examples
    --------
    >>> from sklearn_evitram.metrics import clustering_accuracy
    >>> clustering_accuracy(["cat", "cat", "dog", "dog"], [1, 1, 0, 1])
    0.75
    """
    labels_true = _encode_labels(labels_true, "labels_true")
    labels_pred = _encode_labels(labels_pred, "labels_pred")
    check_consistent_length(labels_true, labels_pred)
    n_clusters = labels_pred.max() + 1
    pairs, pair_counts = np.unique(
        labels_true * n_clusters + labels_pred, return_counts=True
    )
    counts = sparse.csr_array((pair_counts, np.divmod(pairs, n_clusters)))
    if counts.shape[0] > counts.shape[1]:
        counts = counts.T
    # The sparse solver must match every row, so each gets its own dummy column.
    # It reads a weight of 0 as no edge, hence the 1 added to all weights.
    counts.data += 1
    weights = sparse.hstack([counts, sparse.eye_array(counts.shape[0])], format="csr")
    rows, columns = min_weight_full_bipartite_matching(weights, maximize=True)
    return float((weights[rows, columns].sum() - len(rows)) / len(labels_true))


def _encode_labels(labels: Any, name: str) -> np.ndarray:
    if isinstance(labels, list) and np.asarray(labels).dtype.kind == "U":
        # With a string dtype, NaN would become the label "nan".
        labels = np.asarray(labels, dtype=object)
    if np.ma.is_masked(labels):
        raise ValueError(f"{name} has masked entries; no label may be missing.")
    try:
        labels = check_array(labels, ensure_2d=False, dtype=None, input_name=name)
        labels = column_or_1d(labels)
        is_code = labels.dtype.kind in "iu" and labels.min() >= 0
        if is_code and labels.max() < len(labels):
            return labels.astype(np.int64, copy=False)
        return np.unique(labels).searchsorted(labels)
    except TypeError as error:
        raise ValueError(
            f"{name} must be one label per row, all numbers or all strings, with none "
            f"missing: {error}"
        ) from error


def rank_variation(scores_before: Any, scores_after: Any) -> float:
    """Fraction of features whose rank differs between two sets of scores.

    Evidence that reshapes the latent space reorders its features by relevance, and
    evidence that is ignored does not [1]_. Tied features rank in column order.

    Parameters
    ----------
    scores_before : array-like of shape (n_features,)
        A score per feature, such as ``RelevanceScorer.scores_``.
    scores_after : array-like of shape (n_features,)
        The scores of the same features afterwards.

    Returns
    -------
    float
        Between 0 and 1; 0 when the order is unchanged.

    References
    ----------
    .. [1] A. Davvetas, I. Klampanos, S. Skiadopoulos and V. Karkaletsis, "The Effect
       of Evidence Transfer on Latent Feature Relevance for Clustering", Informatics,
       2019, section 3.3.

    Examples
    --------
    >>> from sklearn_evitram.metrics import rank_variation
    >>> rank_variation([0.9, 0.5, 0.3, 0.1], [1.2, 0.4, 0.6, 0.2])
    0.5
    """
    before = column_or_1d(scores_before, dtype=np.float64)
    after = column_or_1d(scores_after, dtype=np.float64)
    if len(before) != len(after) or not len(before):
        raise ValueError(
            "rank_variation needs the scores of the same features twice; got "
            f"{len(before)} and {len(after)} scores."
        )
    if np.isnan([before, after]).any():
        raise ValueError("A score is NaN, which has no rank.")
    ranks = rankdata([-before, -after], method="ordinal", axis=1)
    return float(np.mean(ranks[0] != ranks[1]))
