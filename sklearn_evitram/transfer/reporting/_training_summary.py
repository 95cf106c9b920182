"""What a fitted model stores about its training rows, to describe them later."""

from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from ..._utils.arrays import make_indicator_matrix, sample_rows
from ..._utils.evidence import LINK_ROLES, Source, get_known_mask
from ...tables import to_host
from ._sampling import count_rows, take_rows

# Fits on one line of a printed DataFrame.
EVIDENCE_CATEGORY_COUNT = 5
# Enough rows to tell the training data from other or reordered data of the same length.
CHECKSUM_ROW_COUNT = 500
# Limits the evidence that is stored for edits to 1 MB per source.
MAX_SAMPLED_ENTRY_COUNT = 50_000


def summarize_training_rows(
    matrix: Any, labels: np.ndarray, sources: list[Source], tables: list[Any]
) -> dict[str, Any]:
    """Return what `describe_clusters` needs to describe a fit without its evidence."""
    return {
        "n_samples": len(labels),
        "checksums": _compute_checksums(matrix[_get_checksum_rows(len(labels))]),
        "compositions": summarize_evidence(labels, labels.max() + 1, sources, tables),
        "samples": [_sample_entries(table) for table in tables],
    }


def _sample_entries(table: Any) -> dict[str, Any]:
    """Return the entries of a sample of the known rows of a source's table."""
    rows = np.flatnonzero(get_known_mask(table))
    size = len(rows) * MAX_SAMPLED_ENTRY_COUNT // max(table.nnz, 1)
    rows = rows[sample_rows(len(rows), size, seed=0)]
    entries = table[rows].tocoo()
    return {"values": entries.data, "rows": rows[entries.row], "columns": entries.col}


def restore_evidence(
    training: dict[str, Any] | None, sources: list[Source], n_samples: int
) -> list[Any]:
    """Return the sampled tables of the training rows, or [] if there are none."""
    if training is None or training["n_samples"] != n_samples:
        return []
    return [
        sparse.csr_array(
            (entries["values"], (entries["rows"], entries["columns"])),
            shape=(n_samples, len(source["categories"])),
        )
        for entries, source in zip(training["samples"], sources, strict=False)
    ]


def _get_checksum_rows(n_samples: int) -> np.ndarray:
    return np.arange(0, n_samples, 1 + n_samples // CHECKSUM_ROW_COUNT)


def _compute_checksums(matrix: Any) -> np.ndarray:
    """Return a fixed random projection of each row."""
    return to_host(matrix) @ np.random.default_rng(0).random(matrix.shape[1])


def is_training_data(clusterer: Any, X: Any) -> bool:
    """Return whether X is that of the fit, in the same order; it encodes few rows."""
    training = clusterer._training_summary
    if training is None or hasattr(X, "dask") or training["n_samples"] != count_rows(X):
        return False
    sample = take_rows(X, _get_checksum_rows(training["n_samples"]))
    expected = training["checksums"]
    actual = _compute_checksums(clusterer._make_predictor(sample).X)
    return bool(np.abs(actual - expected).max() <= 1e-5 * np.ptp(expected))


def summarize_evidence(
    labels: np.ndarray, n_clusters: int, sources: list[Source], tables: list[Any]
) -> list[dict[str, Any]]:
    """Return by cluster and source the mean, or the top (category, fraction) pairs.

    They are pairs because skops does not restore the Boolean keys of a dict.
    """
    compositions: list[dict[str, Any]] = [{} for _ in range(n_clusters)]
    for source, table in zip(sources if tables else [], tables, strict=True):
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
