"""Describe each cluster by its size, features, evidence and most typical rows."""

from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from ..._utils.arrays import make_indicator_matrix, map_chunks
from ..._utils.pipeline import iter_fitted_steps
from ...tables import to_host
from ._effect_sizes import format_summary, rank_features
from ._training_summary import is_training_data, summarize_evidence

# Lengths that fit on one line of a printed DataFrame.
TYPICAL_ROW_COUNT = 3


def describe_clusters(
    estimator: Any,
    X: Any,
    *,
    by: Any = None,
    evidence: Any = None,
    feature_names: Any = None,
    max_features: int = 5,
) -> dict[str, list[Any]]:
    """Describe the clusters of a fitted model, in terms of the user's columns.

    For a Pipeline, the features are the terms of its text vectorizer if it has one, and
    otherwise the first table that passes through it. Read more in the
    :ref:`User Guide <describing_clusters>`.

    Parameters
    ----------
    estimator : EvidenceTransferClusterer, or a Pipeline or search that ends in one
        The fitted model.
    X : array-like, DataFrame or sparse matrix of length n_samples
        The training rows, whose clusters are `labels_`, or other rows, whose clusters
        are predicted.
    by : table, default=None
        Other data on the same rows, in whose terms the clusters are described.
    evidence : array-like of shape (n_samples,) or (n_samples, n_sources), default=None
        The evidence of these rows. Not needed for the training rows.
    feature_names : sequence of str, default=None
        Names for the features. None uses their own names, or "x0", "x1", and so on.
    max_features : int, default=5
        Number of features to list per cluster.

    Returns
    -------
    description : dict of lists
        One entry per cluster, for ``pandas.DataFrame``, under these keys:

        - "cluster", "size": its label and its number of rows.
        - "summary": its largest effects as text.
        - "features": the features that distinguish it, largest effect first.
        - "categories": for each feature, the category that is compared, or None.
        - "effect_sizes": for each feature, Cohen's d against the other rows.
        - "means", "other_means": for each feature, its mean or the fraction of rows
          with that category, in the cluster and in the other rows.
        - "evidence": by source, the fractions of the most frequent categories, or the
          mean. Without `evidence`, it is that of the training rows.
        - "typical_rows": the positions in X of the rows nearest to its center.

    Examples
    --------
    >>> from sklearn.feature_extraction.text import TfidfVectorizer
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn_evitram import EvidenceTransferClusterer, describe_clusters
    >>> texts = 10 * ["late parcel", "lost parcel", "wrong password", "new password"]
    >>> clusterer = EvidenceTransferClusterer(n_clusters=2, random_state=0)
    >>> pipeline = make_pipeline(TfidfVectorizer(), clusterer).fit(texts)
    >>> sorted(describe_clusters(pipeline, texts, max_features=1)["summary"])
    ['parcel', 'password']
    """
    check_scalar(max_features, "max_features", Integral, min_val=1)
    check_is_fitted(estimator)
    *steps, clusterer = iter_fitted_steps(estimator)
    if not hasattr(clusterer, "describe_clusters"):
        raise TypeError(
            "estimator must be an EvidenceTransferClusterer, or a Pipeline or search "
            f"that ends in one; got {type(clusterer).__name__}."
        )
    inputs, features, names = _apply_steps(steps, X)
    if by is not None:
        features, names = by, None
    predictor = clusterer._make_predictor(inputs, evidence)
    n_clusters, training = clusterer.n_clusters_, clusterer._training_summary
    if evidence is None and is_training_data(predictor.X, training):
        labels = clusterer.labels_
    else:
        labels = predictor.predict()
    if evidence is None and training is not None:
        compositions = training["compositions"]
    else:
        sources = clusterer._sources if predictor.tables else []
        compositions = summarize_evidence(labels, n_clusters, sources, predictor.tables)

    names = names if feature_names is None else feature_names
    findings, missing_counts = rank_features(
        to_host(features), labels, n_clusters, names, max_features
    )
    description: dict[str, list[Any]] = {
        "cluster": list(range(n_clusters)),
        "size": np.bincount(labels[labels >= 0], minlength=n_clusters).tolist(),
        "summary": [format_summary(ranked) for ranked in findings],
    }
    for key in ("features", "categories", "effect_sizes", "means", "other_means"):
        description[key] = [[finding[key] for finding in ranked] for ranked in findings]
    description["evidence"] = [
        {name: dict(v) if isinstance(v, list) else v for name, v in composition.items()}
        for composition in compositions
    ]
    description["typical_rows"] = _find_typical_rows(
        predictor, labels, n_clusters, missing_counts
    )
    return description


def _apply_steps(steps: list[Any], X: Any) -> tuple[Any, Any, Any]:
    """Return the output of `steps`, and the features to describe with their names."""
    features, names = X, None
    for step in steps:
        X = step.transform(X)
        parts = [step, *step.get_params().values()]
        is_vectorizer = any(hasattr(part, "build_analyzer") for part in parts)
        if is_vectorizer or not _is_two_dimensional(features):
            features, names = X, None
            if is_vectorizer and hasattr(step, "get_feature_names_out"):
                names = step.get_feature_names_out()
            elif hasattr(step, "vocabulary_"):
                names = step.feature_names_
    return X, features, names


def _is_two_dimensional(X: Any) -> bool:
    return len(X.shape) == 2 if hasattr(X, "shape") else np.ndim(X[0]) == 1


def _find_typical_rows(
    predictor: Any, labels: np.ndarray, n_clusters: int, missing_counts: np.ndarray
) -> list[list[int]]:
    components = predictor.compute_components()
    membership = make_indicator_matrix(labels, n_clusters, components.dtype).T
    sizes = membership.sum(axis=1)
    centers = membership @ components / np.maximum(sizes, 1)[:, None]
    distances = map_chunks(
        lambda points, labels: np.linalg.norm(points - centers[labels], axis=1),
        components,
        labels,
    )
    # An imputed row is central because it is an average, so complete rows go first.
    order = np.lexsort((distances, missing_counts, labels))
    starts = np.searchsorted(labels[order], np.arange(n_clusters + 1))
    return [order[a:b][:TYPICAL_ROW_COUNT].tolist() for a, b in pairwise(starts)]
