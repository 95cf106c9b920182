"""Rank features by how much each cluster differs from the other rows."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..._utils.arrays import compute_group_means, make_indicator_matrix, to_dense
from ...tables import format_values
from ._features import Block

# The effect size of a column that is constant within the cluster and outside it.
MAX_EFFECT_SIZE = 10.0
# Cohen's threshold for a small effect; a smaller one is left out of the summary text.
MIN_SUMMARY_EFFECT_SIZE = 0.2
# A feature is redundant beside one that explains two thirds of its variance.
MAX_CORRELATION = (2 / 3) ** 0.5
# Any two features that separate the same clusters are correlated, so that correlation
# is measured within the clusters. This weight of the variance between the clusters
# keeps it defined for features that are constant within each one.
BETWEEN_CLUSTER_WEIGHT = 0.05
# The standard error of a correlation is at most 0.02 at this size.
MAX_CORRELATION_ROW_COUNT = 2500
# Limits the search for features that are not redundant.
MAX_CANDIDATE_COUNT = 200


class Finding(NamedTuple):
    """How a cluster differs from other rows in one feature."""

    feature: Any
    category: Any
    effect_size: float
    mean: Any
    other_mean: Any
    feature_index: int  # Of the feature in its `FeatureRanking`.
    is_term: bool
    is_fraction: bool
    is_summary: bool = False  # Whether it is neither negligible nor redundant.


class FeatureRanking:
    """The moments of each feature in each cluster, from weighted rows."""

    def __init__(
        self,
        blocks: Sequence[Block],
        labels: np.ndarray,
        weights: np.ndarray,
        n_clusters: int,
    ) -> None:
        blocks = blocks or [Block([], sparse.csc_array((len(labels), 0)))]
        self.blocks, self.labels = blocks, labels % (n_clusters + 1)
        # The last group holds the rows that are labeled -1.
        membership = make_indicator_matrix(self.labels, n_clusters + 1).T * weights
        self.missing_counts = np.zeros(len(labels), dtype=int)
        parts = [self._compute_moments(b, sparse.csr_array(membership)) for b in blocks]
        self.moments = np.concatenate([moments for moments, _ in parts], axis=2)
        self.offsets = np.concatenate([offsets for _, offsets in parts])
        self.totals = self.moments.sum(axis=1)
        self.features = [(b, i) for b in blocks for i in range(len(b.names))]
        self._get_residuals = cache(self._compute_residuals)

    def _compute_moments(
        self, block: Block, membership: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (3, n_groups, width) counts, sums and squares, and the offsets."""
        if sparse.issparse(block.values):
            values, offsets = block.values, np.zeros(block.values.shape[1])
            is_missing = np.zeros((values.shape[0], 1), bool) | block.is_missing
        else:
            values = _to_floats(block.values)
            if (is_infinite := np.isinf(values).any(axis=0)).any():
                name = block.names[int(is_infinite.argmax())]
                raise ValueError(f"Column {name!r} contains infinity. Use NaN instead.")
            # Subtracting an observed value keeps variances exact under a large offset.
            offsets, is_missing = np.fmin.reduce(values), np.isnan(values)
            values -= offsets
            values[is_missing] = 0
        self.missing_counts += is_missing.sum(axis=1)
        terms = (1.0 - is_missing, values, values * values)
        sums = np.broadcast_arrays(*(to_dense(membership @ term) for term in terms))
        return np.array(sums), offsets

    def _compute_residuals(self, index: int) -> np.ndarray:
        """Return a unit vector whose inner products are the features' correlations."""
        block, position = self.features[index]
        rows = slice(None, None, 1 + len(self.labels) // MAX_CORRELATION_ROW_COUNT)
        values = _to_floats(block.values[:, position : position + 1])[rows, 0]
        labels = self.labels[rows]
        is_known = ~np.isnan(values)
        if not is_known.any():
            return np.zeros(len(values))
        values = np.where(is_known, values - values[is_known].mean(), 0)
        means = compute_group_means(values[is_known, None], labels[is_known])[:, 0]
        values[is_known] -= (1 - BETWEEN_CLUSTER_WEIGHT**0.5) * means[labels[is_known]]
        return values / (np.linalg.norm(values) or 1)

    def _is_redundant(self, index: int, other: int) -> bool:
        (block, position), other_position = (
            self.features[index],
            self.features[other][1],
        )
        if block.words and block.words[position] & block.words[other_position]:
            return True
        correlation = self._get_residuals(index) @ self._get_residuals(other)
        return bool(abs(correlation) > MAX_CORRELATION)

    def _iter_findings(self, cluster: int, outside: np.ndarray) -> Iterator[Finding]:
        """Yield the features by relevance, with one category per column."""
        means, other_means, effect_sizes = _compare(self.moments[:, cluster], outside)
        first = self.blocks[0]
        if first.words:
            scores = _score_phrases(first, means, other_means, outside[0])
        elif first.is_term:  # The terms that a cluster lacks do not describe it.
            scores = effect_sizes
        else:  # Of two complementary categories, the one that the cluster has is first.
            scores = np.abs(effect_sizes) + 1e-6 * (effect_sizes > 0)
        described = set()
        for index in np.argsort(-scores, kind="stable"):
            block, position = self.features[index]
            if id(block) in described or (block.words and scores[index] <= 0):
                continue
            values = np.array([means[index], other_means[index]]) + self.offsets[index]
            category = None
            if block.categories:
                described.add(id(block))
                category = block.categories[position]
            elif block.column:
                values = format_values(block.column, values)
            name, effect_size = block.names[position], float(effect_sizes[index])
            mean, other_mean = values.tolist()
            is_fraction = bool(block.categories or block.words)
            yield Finding(
                name,
                category,
                effect_size,
                mean,
                other_mean,
                index,
                block.is_term,
                is_fraction,
            )

    def rank_features(self, cluster: int, count: int) -> list[Finding]:
        """Return `count` features; redundant and negligible ones only fill the list."""
        if not self.moments[0, cluster].any():
            return []
        selected: list[int] = []
        findings: list[Finding] = []
        outside, summary_count = self.totals - self.moments[:, cluster], 0
        for finding in self._iter_findings(cluster, outside):
            index = finding.feature_index
            is_summary = abs(
                finding.effect_size
            ) >= MIN_SUMMARY_EFFECT_SIZE and not any(
                self._is_redundant(index, other) for other in selected
            )
            if is_summary:
                block, position = self.features[index]
                # One category of a column says much about its other categories.
                first = index - position
                selected += range(first, first + len(block.categories)) or [index]
                summary_count += 1
            findings.append(finding._replace(is_summary=is_summary))
            if summary_count == count or len(findings) >= count + MAX_CANDIDATE_COUNT:
                break
        order = sorted(range(len(findings)), key=lambda i: not findings[i].is_summary)
        return [findings[i] for i in sorted(order[:count])]

    def get_value(self, row: int, finding: Finding) -> Any:
        """Return the value of a row in the column of `finding`; None if unknown."""
        block, position = self.features[finding.feature_index]
        if block.categories:
            values = _to_floats(block.values[row : row + 1])[0]
            return block.categories[values.argmax()] if values.any() else None
        value = _to_floats(block.values[row : row + 1, position : position + 1])
        return (format_values(block.column, value) if block.column else value).item()

    def find_difference(self, cluster: int, other: int) -> Finding | None:
        """Return the feature that best tells `cluster` from the cluster `other`."""
        finding = next(self._iter_findings(cluster, self.moments[:, other]), None)
        is_found = finding and abs(finding.effect_size) >= MIN_SUMMARY_EFFECT_SIZE
        return finding if is_found else None


def _to_floats(values: Any) -> np.ndarray:
    """Return a dense float64 copy, with NaN for a masked value."""
    return np.ma.filled(to_dense(values).astype(float), np.nan)


def _compare(inside: np.ndarray, outside: np.ndarray) -> list[np.ndarray]:
    """Return the means of two sets of rows and Cohen's d, from their moments.

    The two variances are averaged, not pooled: pooling would make any rare value in a
    small cluster a large effect.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        means, squares = inside[1:] / inside[0]
        other_means, other_squares = outside[1:] / np.where(
            outside[0], outside[0], np.nan
        )
        variances = (squares - means**2 + other_squares - other_means**2) / 2
        differences = means - other_means
        floor = np.abs(differences) / MAX_EFFECT_SIZE
        effect_sizes = differences / np.maximum(np.sqrt(variances.clip(0)), floor)
    return [means, other_means, np.nan_to_num(effect_sizes)]


def _score_phrases(
    block: Block, shares: np.ndarray, other_shares: np.ndarray, other_counts: np.ndarray
) -> np.ndarray:
    """Return each phrase's term of the divergence of a cluster from the other rows.

    Unlike Cohen's d, it is low for a word that is frequent in every cluster. With no
    other rows, it is the phrase's frequency.
    """
    if not other_counts.any():
        return shares * block.priorities
    prior = 1 / other_counts
    return shares * np.log((shares + prior) / (other_shares + prior)) * block.priorities
