"""Describe each cluster by its size, features, evidence and most typical rows."""

from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from ..._utils.arrays import make_indicator_matrix, map_chunks
from ..._utils.evidence import LINK_ROLES, Source
from ..._utils.pipeline import iter_fitted_steps
from ...tables import to_host
from ._effect_sizes import format_summary, rank_features

# Lengths that fit on one line of a printed DataFrame.
TYPICAL_ROW_COUNT = 3
EVIDENCE_CATEGORY_COUNT = 5
# Enough rows to tell the training data from other or reordered data of the same length.
CHECKSUM_ROW_COUNT = 500


def describe_clusters(
    estimator: Any,
    X: Any,
    *,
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
    predictor = clusterer._make_predictor(inputs, evidence)
    n_clusters, training = clusterer.n_clusters_, clusterer._training_summary
    if evidence is None and _is_training_data(predictor.X, training):
        labels = clusterer.labels_
    else:
        labels = predictor.predict()
    if evidence is None and training is not None:
        compositions = training["compositions"]
    else:
        sources = clusterer._sources if predictor.tables else []
        compositions = _summarize_evidence(
            labels, n_clusters, sources, predictor.tables
        )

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


def summarize_training_rows(
    matrix: Any, labels: np.ndarray, sources: list[Source], tables: list[Any]
) -> dict[str, Any]:
    """Return what `describe_clusters` needs to describe a fit without its evidence."""
    return {
        "n_samples": len(labels),
        "checksums": _compute_checksums(matrix),
        "compositions": _summarize_evidence(labels, labels.max() + 1, sources, tables),
    }


def _compute_checksums(matrix: Any) -> np.ndarray:
    """Return a fixed random projection of evenly spaced rows."""
    rows = to_host(matrix[:: 1 + matrix.shape[0] // CHECKSUM_ROW_COUNT])
    return rows @ np.random.default_rng(0).random(matrix.shape[1])


def _is_training_data(matrix: Any, training: dict[str, Any] | None) -> bool:
    if training is None or training["n_samples"] != matrix.shape[0]:
        return False
    expected = training["checksums"]
    error = np.abs(_compute_checksums(matrix) - expected).max()
    return bool(error <= 1e-5 * np.ptp(expected))


def _summarize_evidence(
    labels: np.ndarray, n_clusters: int, sources: list[Source], tables: list[Any]
) -> list[dict[str, Any]]:
    """Return by cluster and source the mean, or the top (category, fraction) pairs.

    They are pairs because skops does not restore the Boolean keys of a dict.
    """
    compositions: list[dict[str, Any]] = [{} for _ in range(n_clusters)]
    for source, table in zip(sources, tables, strict=True):
        if source["role"] in LINK_ROLES:
            continue
        categories = source["categories"]
        totals = sparse.csr_array(make_indicator_matrix(labels, n_clusters).T @ table)
        for composition, bounds in zip(
            compositions, pairwise(totals.indptr), strict=True
        ):
            codes, weights = totals.indices[slice(*bounds)], totals.data[slice(*bounds)]
            fractions = weights / weights.sum()
            if source["kind"] == "continuous":
                mean = fractions @ np.take(categories, codes) if len(codes) else np.nan
                composition[source["name"]] = float(mean)
                continue
            # A nuisance level that fit did not see has no name.
            composition[source["name"]] = [
                (categories[codes[index]], float(fractions[index]))
                for index in np.lexsort((codes, -fractions))[:EVIDENCE_CATEGORY_COUNT]
                if codes[index] < len(categories)
            ]
    return compositions
