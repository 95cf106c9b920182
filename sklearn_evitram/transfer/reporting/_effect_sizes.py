"""Rank the columns of X by how much each cluster differs from the other rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import gen_batches

from ..._utils.arrays import (
    MAX_DENSE_VALUES,
    make_indicator_matrix,
    sample_rows,
    to_dense,
)
from ...tables import (
    MAX_FIT_ROW_COUNT,
    USED_KINDS,
    Column,
    as_table,
    format_values,
    get_columns,
    infer_column,
    read_column,
    to_float_array,
)

# The effect size of a column that is constant within the cluster and outside it.
MAX_EFFECT_SIZE = 10.0
# Cohen's threshold for a small effect; a smaller one is left out of the summary text.
MIN_SUMMARY_EFFECT_SIZE = 0.2
# Fits on one line of a printed DataFrame.
SUMMARY_FEATURE_COUNT = 3


@dataclass
class Contrast:
    """Each cluster against the other rows, in arrays of shape (n_clusters, width)."""

    means: np.ndarray
    other_means: np.ndarray
    effect_sizes: np.ndarray


def rank_features(
    X: Any, labels: np.ndarray, n_clusters: int, feature_names: Any, count: int
) -> tuple[list[list[dict[str, Any]]], np.ndarray]:
    """Return each cluster's `count` largest effects, and each row's count of NaN."""
    membership = sparse.csr_array(make_indicator_matrix(labels, n_clusters).T)
    if (table := as_table(X)) is None:
        X = sparse.csr_array(X) if sparse.issparse(X) else np.asanyarray(X)
        names = _check_feature_names(feature_names, [None] * X.shape[1])
        findings, missing_counts = _rank_matrix(X, names, membership, count)
    else:
        columns = get_columns(table)
        names = _check_feature_names(feature_names, list(columns))
        findings, missing_counts = _rank_table(columns, names, membership)
    pairs = zip(findings, np.diff(membership.indptr), strict=True)
    return [ranked[:count] if size else [] for ranked, size in pairs], missing_counts


def _check_feature_names(feature_names: Any, keys: list[Any]) -> list[Any]:
    if feature_names is None:
        return [key if isinstance(key, str) else f"x{i}" for i, key in enumerate(keys)]
    if len(feature_names) != len(keys):
        raise ValueError(
            f"feature_names has {len(feature_names)} names, but X has {len(keys)} "
            "columns."
        )
    return [str(name) for name in feature_names]


def _compute_contrast(
    blocks: Iterator[tuple[sparse.csr_array, Any, Any]], offset: Any = 0.0
) -> Contrast:
    """Compute Cohen's d from blocks of (membership, values - offset, known mask).

    The two variances are averaged, not pooled: pooling would make any rare value in a
    small cluster a large effect.
    """
    inside = outside = np.zeros(())
    for membership, values, is_known in blocks:
        terms = (is_known, values, values * values)
        sums = np.broadcast_arrays(*(to_dense(membership @ term) for term in terms))
        totals = np.broadcast_arrays(*(term.sum(axis=0) for term in terms))
        inside = inside + np.array(sums)
        outside = outside + np.array(totals)[:, None] - sums
    with np.errstate(divide="ignore", invalid="ignore"):
        means, squares = inside[1:] / inside[0]
        other_means, other_squares = outside[1:] / np.where(
            outside[0], outside[0], np.nan
        )
        variances = (squares - means**2 + other_squares - other_means**2) / 2
        differences = means - other_means
        floor = np.abs(differences) / MAX_EFFECT_SIZE
        effect_sizes = differences / np.maximum(np.sqrt(variances.clip(0)), floor)
    return Contrast(means + offset, other_means + offset, np.nan_to_num(effect_sizes))


def _contrast_dense(
    X: np.ndarray, membership: sparse.csr_array
) -> tuple[Contrast, np.ndarray]:
    """Return the contrast of each column of X, and the number of NaN in each row."""
    batches = list(gen_batches(len(X), max(1, MAX_DENSE_VALUES // 4 // X.shape[1])))
    # Subtracting an observed value keeps the variances exact under a large offset.
    offset = np.nan_to_num(np.fmin.reduce(to_float_array(X[batches[0]]).astype(float)))
    missing_counts = np.zeros(len(X), dtype=int)

    def iter_blocks() -> Iterator[tuple[sparse.csr_array, Any, Any]]:
        for batch in batches:
            values = to_float_array(X[batch]).astype(float) - offset
            is_missing = np.isnan(values)
            missing_counts[batch] = is_missing.sum(axis=1)
            yield membership[:, batch], np.nan_to_num(values), 1.0 - is_missing

    return _compute_contrast(iter_blocks(), offset), missing_counts


def _get_finding(
    contrast: Contrast, cluster: int, index: int, name: Any
) -> dict[str, Any]:
    return {
        "features": name,
        "categories": None,
        "effect_sizes": float(contrast.effect_sizes[cluster, index]),
        "means": float(contrast.means[cluster, index]),
        "other_means": float(contrast.other_means[cluster, index]),
    }


def _rank_matrix(
    X: Any, names: list[Any], membership: sparse.csr_array, count: int
) -> tuple[list[list[dict[str, Any]]], np.ndarray]:
    is_term = sparse.issparse(X)
    if is_term:
        block = (membership, X.astype(np.float64), np.ones((X.shape[0], 1)))
        contrast = _compute_contrast(iter([block]))
        missing_counts = np.zeros(X.shape[0], dtype=int)
    else:
        contrast, missing_counts = _contrast_dense(X, membership)
    # The terms that a cluster uses describe it; those that it lacks do not.
    scores = contrast.effect_sizes if is_term else np.abs(contrast.effect_sizes)
    findings = [
        [
            _get_finding(contrast, cluster, index, names[index]) | {"is_term": is_term}
            for index in np.argsort(-row, kind="stable")[:count]
        ]
        for cluster, row in enumerate(scores)
    ]
    return findings, missing_counts


def _rank_table(
    columns: dict[Any, Any], names: list[Any], membership: sparse.csr_array
) -> tuple[list[list[dict[str, Any]]], np.ndarray]:
    n_clusters, n_samples = membership.shape
    findings: list[list[dict[str, Any]]] = [[] for _ in range(n_clusters)]
    missing_counts = np.zeros(n_samples, dtype=int)
    rows = sample_rows(n_samples, MAX_FIT_ROW_COUNT, seed=0)
    for name, values in zip(names, columns.values(), strict=True):
        column = infer_column(name, values[rows], n_samples)
        if column["kind"] in USED_KINDS:
            numbers = read_column(column, values)
            missing_counts += np.isnan(numbers)
            for cluster, finding in enumerate(
                _describe_column(column, numbers, membership)
            ):
                findings[cluster].append(finding)
    for ranked in findings:
        ranked.sort(key=lambda finding: -abs(finding["effect_sizes"]))
    return findings, missing_counts


def _describe_column(
    column: Column, numbers: np.ndarray, membership: sparse.csr_array
) -> Iterator[dict[str, Any]]:
    """Yield each cluster's finding: for categories, the one with the largest effect."""
    categories = {"categorical": column["categories"], "boolean": [False, True]}.get(
        column["kind"]
    )
    if categories is None:
        contrast, _ = _contrast_dense(numbers[:, None], membership)
        for cluster in range(membership.shape[0]):
            finding = _get_finding(contrast, cluster, 0, column["name"])
            for key in ("means", "other_means"):
                finding[key] = format_values(column, np.array(finding[key])).item()
            yield finding
        return
    codes = np.nan_to_num(numbers, nan=-1).astype(int)
    indicators = make_indicator_matrix(codes, len(categories))
    is_known = 1.0 - np.isnan(numbers)[:, None]
    contrast = _compute_contrast(iter([(membership, indicators, is_known)]))
    for cluster, effect_sizes in enumerate(contrast.effect_sizes):
        # Of two complementary categories, this selects the one that the cluster has.
        index = int(np.argmax(np.abs(effect_sizes) + 1e-6 * (effect_sizes > 0)))
        finding = _get_finding(contrast, cluster, index, column["name"])
        yield finding | {"categories": categories[index]}


def format_summary(findings: list[dict[str, Any]]) -> str:
    """Return the largest effects of one cluster as text."""
    phrases = []
    for finding in findings[:SUMMARY_FEATURE_COUNT]:
        name, effect_size = finding["features"], finding["effect_sizes"]
        is_higher = effect_size > 0
        if abs(effect_size) < MIN_SUMMARY_EFFECT_SIZE:
            continue
        if finding["categories"] is not None:
            phrases.append(
                f"{name} {'=' if is_higher else '!='} {finding['categories']}"
            )
        elif finding.get("is_term") and is_higher:
            phrases.append(name)
        elif isinstance(finding["means"], datetime):
            phrases.append(f"{'late' if is_higher else 'early'} {name}")
        else:
            phrases.append(f"{'high' if is_higher else 'low'} {name}")
    return ", ".join(phrases)
