"""Describe each cluster by its size, features, evidence and most typical rows."""

from collections.abc import Callable, Mapping, Sized
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from ..._utils.arrays import compute_group_means
from ..._utils.columns import (
    MISSING_TEXT,
    has_categorical_dtype,
    split_columns,
    to_array,
)
from ..._utils.pipeline import iter_fitted_steps
from ...tables import to_host
from ._effect_sizes import FeatureRanking, Finding
from ._features import MAX_TEXT_LENGTH, read_features, read_phrases
from ._sampling import count_rows, sample_clusters, take_rows
from ._summaries import write_summaries
from ._training_summary import is_training_data, summarize_evidence

TYPICAL_ROW_COUNT = 3
# With ten clusters, each has 600 rows or more, and an effect size an error near 0.04.
MAX_ROW_COUNT = 25_000
# Limits the extraction of phrases to about a second.
MAX_CHARACTER_COUNT = 1_500_000
# The key of a description for each field of a `Finding`.
FINDING_KEYS = ("features", "categories", "effect_sizes", "means", "other_means")


class Description(NamedTuple):
    """The result of `describe_clusters`, with the sample that it was computed on."""

    columns: dict[str, list[Any]]
    findings: list[list[Finding]]
    clusterer: Any
    predictor: Any
    predictor_rows: np.ndarray  # The indices of the sample in the predictor's X.
    labels: np.ndarray  # Of the sample.
    n_samples: int
    is_other_evidence: bool  # Whether "evidence" is of other rows, those of the fit.
    get_examples: Callable[[int], list[list[Any]]]  # A cluster's typical rows.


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
    by : table, or list or Series of str, default=None
        Other data on the same rows, in whose terms the clusters are described. The
        features of texts are their phrases.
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
        - "summary": its largest effects as text. No two clusters have the same one.
        - "features": the features that distinguish it, largest effect first.
        - "categories": for each feature, the category that is compared, or None.
        - "effect_sizes": for each feature, Cohen's d against the other rows.
        - "means", "other_means": for each feature, its mean or the fraction of rows
          with that category, in the cluster and in the other rows.
        - "evidence": by source, the fractions of the most frequent categories, or the
          mean. Without `evidence`, it is that of the training rows.
        - "typical_rows": the positions in X of the rows nearest to its center.
        - "examples": if `by` is texts, those of the typical rows.
        - "label": if a source has the role "label", the cluster's value of it, or
          None for a discovered cluster.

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
    return build_description(
        estimator, X, by, evidence, feature_names, max_features
    ).columns


def build_description(
    estimator: Any, X: Any, by: Any, evidence: Any, names: Any, max_features: int
) -> Description:
    """Describe the clusters; the parameters are those of `describe_clusters`."""
    check_scalar(max_features, "max_features", Integral, min_val=1)
    check_is_fitted(estimator)
    *steps, clusterer = iter_fitted_steps(estimator)
    if not hasattr(clusterer, "describe_clusters"):
        raise TypeError(
            "estimator must be an EvidenceTransferClusterer, or a Pipeline or search "
            f"that ends in one; got {type(clusterer).__name__}."
        )
    inputs, described, term_names = _apply_steps(steps, X)
    n_clusters, training = clusterer.n_clusters_, clusterer._training_summary
    predictor = None
    if evidence is None and is_training_data(clusterer, inputs):
        labels = clusterer.labels_
    else:
        predictor = clusterer._make_predictor(inputs, evidence)
        labels = predictor.predict()
    is_other_evidence = predictor is not None and evidence is None
    if evidence is None and training is not None:
        compositions = training["compositions"]
    else:
        tables = predictor.tables if predictor else []
        compositions = summarize_evidence(
            labels, n_clusters, clusterer._sources, tables
        )

    is_text, size = False, MAX_ROW_COUNT
    if by is not None:
        described, is_text = _read_by(by, X, len(labels))
    elif names is None:
        names = term_names
    if is_text:
        texts = _to_texts(described[:: 1 + len(labels) // 1000])
        mean_length = np.mean([min(len(text), MAX_TEXT_LENGTH) for text in texts])
        size = min(size, int(MAX_CHARACTER_COUNT / (mean_length + 1)))
    rows, weights = sample_clusters(labels, size)
    sample = to_host(take_rows(described, rows))
    if is_text:
        blocks = read_phrases(sample := _to_texts(sample))
    else:
        blocks = read_features(sample, names, len(labels))
    if not blocks and by is not None:
        raise ValueError(
            "by has nothing to describe the clusters with: it is empty, constant or "
            "only identifiers. Pass texts as a list or a Series."
        )
    ranking = FeatureRanking(blocks, labels[rows], weights, n_clusters)
    findings = [ranking.rank_features(i, max_features) for i in range(n_clusters)]

    columns: dict[str, list[Any]] = {
        "cluster": list(range(n_clusters)),
        "size": np.bincount(labels + 1, minlength=n_clusters + 1)[1:].tolist(),
        "summary": write_summaries(ranking, findings),
    }
    for index, key in enumerate(FINDING_KEYS):
        columns[key] = [[finding[index] for finding in ranked] for ranked in findings]
    columns["evidence"] = [
        {name: dict(v) if isinstance(v, list) else v for name, v in composition.items()}
        for composition in compositions
    ]
    if (cluster_labels := clusterer._get_cluster_labels()) is not None:
        columns["label"] = cluster_labels
    predictor_rows = rows if predictor else np.arange(len(rows))
    predictor = predictor or clusterer._make_predictor(take_rows(inputs, rows))
    typical = _find_typical_rows(
        predictor.compute_components(predictor_rows),
        labels[rows],
        _find_repeats(sample, labels[rows]) if is_text else ranking.missing_counts,
        n_clusters,
    )
    columns["typical_rows"] = [rows[each].tolist() for each in typical]
    if is_text:
        columns["examples"] = [[sample[row] for row in each] for each in typical]

    def get_examples(cluster: int) -> list[list[Any]]:
        ranked = findings[cluster]
        return [[ranking.get_value(row, f) for f in ranked] for row in typical[cluster]]

    sample_fields = predictor, predictor_rows, labels[rows]
    return Description(
        columns,
        findings,
        clusterer,
        *sample_fields,
        len(labels),
        is_other_evidence,
        get_examples,
    )


def _read_by(by: Any, X: Any, n_samples: int) -> tuple[Any, bool]:
    """Return `by` as a table or as an array of texts, and whether it is texts."""
    by = to_host(by)
    if isinstance(by, str | Mapping) or not isinstance(by, Sized):
        raise TypeError(
            "by must be a DataFrame, an array, a Series or a list with one entry per "
            f"row; got {type(by).__name__}."
        )
    if (count := count_rows(by)) != n_samples:
        raise ValueError(f"by has {count} rows, but X has {n_samples}.")
    if sparse.issparse(by):
        return by, False
    column, *others = split_columns(by, X, n_samples, "by").values()
    if others:
        return by, False
    values = to_array(column)
    is_text = values.dtype.kind in "OUT" and not has_categorical_dtype(column)
    sample = values[:: 1 + n_samples // 1000]
    is_text = is_text and any(isinstance(value, str) for value in sample)
    if is_text and _is_two_dimensional(by):
        is_text = not read_features(sample[:, None], None, n_samples)
    if is_text:
        return values, True
    is_series = isinstance(column, nw.Series)
    return column.to_frame().to_native() if is_series else values[:, None], False


def _to_texts(values: np.ndarray) -> list[str]:
    """Convert `values` to text, with "" for a missing value."""
    texts = ("" if value is None else str(value) for value in values)
    return ["" if text in MISSING_TEXT else text for text in texts]


def _find_repeats(texts: list[str], labels: np.ndarray) -> np.ndarray:
    """Return 2 for a blank text, 1 for a repetition within a cluster, and else 0."""
    firsts: dict[tuple[str, int], int] = {}
    keys = zip((text.strip().lower() for text in texts), labels.tolist(), strict=True)
    return np.array(
        [firsts.setdefault(key, i) < i if key[0] else 2 for i, key in enumerate(keys)]
    )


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
    components: np.ndarray, labels: np.ndarray, penalties: np.ndarray, n_clusters: int
) -> list[np.ndarray]:
    """Return the rows nearest to each center, among those of the lowest penalty.

    An imputed row is central because it is an average, so complete rows go first.
    """
    centers = compute_group_means(components, labels + 1).astype(components.dtype)
    distances = np.linalg.norm(components - centers[labels + 1], axis=1)
    order = np.lexsort((distances, penalties, labels))
    starts = np.searchsorted(labels[order], np.arange(n_clusters + 1))
    return [order[a:b][:TYPICAL_ROW_COUNT] for a, b in pairwise(starts)]
