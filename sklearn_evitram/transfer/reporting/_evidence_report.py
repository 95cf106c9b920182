"""The per-source report: what was used, why, and with what effect."""

__lazy_modules__ = ["sklearn_evitram.transfer.evidence"]

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._utils.arrays import make_indicator_matrix, match_clusters
from ..._utils.evidence import Source, get_known_mask
from ..evidence import Assessment


def build_evidence_report(
    sources: Sequence[Source],
    tables: Sequence[Any],
    assessments: Sequence["Assessment"],
    used: Sequence[int],
    baseline_labels: np.ndarray,
    labels: np.ndarray,
) -> dict[str, list[Any]]:
    """Return the report's columns; `used` holds the indices of the sources in use."""
    influences = np.zeros(len(sources))
    if used:
        pairs = [(sources[index], tables[index]) for index in used]
        influences[list(used)] = _compute_influences(
            pairs, baseline_labels + 1, labels + 1
        )
    return {
        "source": [source["name"] for source in sources],
        "role": [source["role"] for source in sources],
        "kind": [source["kind"] for source in sources],
        "rows_known": [source["n_known"] for source in sources],
        "bits_predictable": [assessment.bits for assessment in assessments],
        "kept": [index in used for index in range(len(sources))],
        "confidence": [assessment.confidence for assessment in assessments],
        "reason": [assessment.reason for assessment in assessments],
        "influence": influences.tolist(),
    }


def _compute_influences(
    pairs: Sequence[tuple[Source, Any]], before: np.ndarray, after: np.ndarray
) -> np.ndarray:
    """Return the fraction of the rows whose cluster each source changed.

    A changed row counts for each source whose value is untypical of its old cluster, or
    for a nuisance, more typical of the old than of the new one. If there is no such
    source, it counts for all.
    """
    is_changed = match_clusters(after, before)[after] != before
    explained = []
    for source, table in pairs:
        old_share, new_share = (
            _get_own_shares(table, labels) for labels in (before, after)
        )
        gain = (new_share - old_share) * (-1 if source["role"] == "nuisance" else 1)
        explained.append(get_known_mask(table) & (gain > 0.1))
    is_explained = np.array(explained)
    return (is_changed & (is_explained | ~is_explained.any(axis=0))).mean(axis=1)


def _get_own_shares(table: Any, labels: np.ndarray) -> np.ndarray:
    """Return the share of each row's cluster that has the row's own value."""
    counts = make_indicator_matrix(labels).T @ table
    shares = (counts * (1 / np.maximum(counts.sum(axis=1), 1e-12))[:, None]).tocsr()
    entries = table.tocoo()
    values = entries.data * shares[labels[entries.row], entries.col]
    return np.bincount(entries.row, values, table.shape[0])
