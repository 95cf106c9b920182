"""Detect copied rows, such as oversampled ones, which are not independent samples.

A record is a distinct pair of a row and its class. Discrete features repeat records by
chance, and those repeats carry the frequencies. A record's expected number of chance
repeats follows from the records that differ from it in one entry.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.stats import poisson, rankdata

from .._utils.arrays import map_chunks
from .._utils.categories import UNKNOWN

# Data with fewer records is read as one categorical variable.
MIN_RECORD_COUNT = 30
# A record that expects this many chance repeats gives no information about copying.
MAX_CHANCE_REPEATS = 0.5
# Chance repeats are estimated for a uniform density; a peaked one has up to this
# factor more.
DENSITY_FACTOR = 2
# Copying preserves the class, so more repeated records than this fraction in several
# classes indicate discrete data.
MAX_MULTICLASS_FRACTION = 0.1
# The probability of reading chance repeats as copies.
SIGNIFICANCE_LEVEL = 1e-3
# Continuous rows differ within this many columns, which rules out copies cheaply.
PREFILTER_COLUMN_COUNT = 4
# Two rows that differ in up to two columns agree in one of three column groups.
COLUMN_GROUP_COUNT = 3
# An odd 64-bit multiplier with well-mixed bits: 2**64 over the golden ratio.
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def mask_copied_rows(X: Any, classes: np.ndarray) -> np.ndarray:
    """Return `classes` with `UNKNOWN` for each row that copies an earlier row."""
    if not _is_significant(_bound_repeat_count(X), 0):
        return classes
    X = _to_canonical_csr(X) if sparse.issparse(X) else X
    rows = np.flatnonzero(classes != UNKNOWN)
    if len(rows) < MIN_RECORD_COUNT:
        return classes
    salts = (
        2 * np.random.default_rng(0).integers(2**63, size=X.shape[1], dtype="u8") + 1
    )
    group_hashes = map_chunks(partial(_hash_column_groups, salts=salts), X, rows=rows)
    _, first, record_of_row, counts = np.unique(
        group_hashes.sum(axis=1) + classes[rows].astype(np.uint64),
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    if len(first) < MIN_RECORD_COUNT or not _is_significant(len(rows) - len(first), 0):
        return classes

    is_multiclass = _count_equal(group_hashes[first].sum(axis=1)) > 1
    if is_multiclass[counts > 1].mean() > MAX_MULTICLASS_FRACTION:
        return classes

    has_neighbor = np.any([_count_equal(h) > 1 for h in group_hashes[first].T], axis=0)
    chance_repeats = np.zeros(len(first))
    if has_neighbor.any():
        records = _to_canonical_csr(X[rows[first[has_neighbor]]])
        chance_repeats[has_neighbor] = _estimate_chance_repeats(records, salts)
    record_classes = classes[rows[first]]
    # Without its repeats, a class of one record could not be scored.
    is_rare = (chance_repeats < MAX_CHANCE_REPEATS) & (_count_equal(record_classes) > 1)
    if not _is_significant((counts - 1)[is_rare].sum(), chance_repeats[is_rare].sum()):
        return classes

    # The rare records of a class give its replication factor, which scales the others.
    rare_rows = np.bincount(record_classes, counts * is_rare)
    rare_records = np.bincount(record_classes, is_rare)
    factors = (rare_rows.clip(1) / rare_records.clip(1))[record_classes]
    retained_counts = np.where(is_rare, 1, np.round(counts / factors).clip(1))
    occurrence = rankdata(record_of_row, "ordinal") - rankdata(record_of_row, "min")
    classes = classes.copy()
    classes[rows[occurrence >= retained_counts[record_of_row]]] = UNKNOWN
    return classes


def _is_significant(repeat_count: Any, expected_count: float) -> bool:
    """Test the repeats against a Poisson count, allowing one coincidence."""
    mean = 1 + DENSITY_FACTOR * expected_count
    return (
        repeat_count > mean and poisson.sf(repeat_count - 1, mean) < SIGNIFICANCE_LEVEL
    )


def _bound_repeat_count(X: Any) -> int:
    """Return an upper bound on the number of rows that equal an earlier row."""
    weights = np.random.default_rng(0).uniform(size=X.shape[1]) / X.shape[1]
    if sparse.issparse(X):
        projection = X @ weights
    else:
        # Not a matrix product, whose rounding can depend on the row's position.
        start = max(0, (X.shape[1] - PREFILTER_COLUMN_COUNT) // 2)
        columns = range(X.shape[1])[start : start + PREFILTER_COLUMN_COUNT]
        projection = sum(X[:, column] * weights[column] for column in columns)
    projection = np.sort(projection)
    return int(np.count_nonzero(projection[1:] == projection[:-1]))


def _estimate_chance_repeats(records: Any, salts: np.ndarray) -> np.ndarray:
    """Return the expected number of chance repeats of each row of a CSR array.

    Each other record that is equal to it after deleting one nonzero entry of each would
    be a repeat if that entry had the same value.
    """
    n_records = records.shape[0]
    record_of_entry = np.repeat(np.arange(n_records), np.diff(records.indptr))
    entry_hashes = _hash_entries(records.data, salts[records.indices])
    row_hashes = _hash_column_groups(records, salts).sum(axis=1)
    keys = np.concatenate([row_hashes, row_hashes[record_of_entry] - entry_hashes])
    neighbor_counts = _count_equal(keys) - 1.0
    # Zero is a point mass, so a match that deletes no entry counts in full.
    repeats, entry_counts = np.split(neighbor_counts, [n_records])
    columns = records.tocsc()
    probabilities = np.array(
        [
            _estimate_tie_probability(v)
            for v in np.split(columns.data, columns.indptr[1:-1])
        ]
    )
    np.maximum.at(
        repeats, record_of_entry, entry_counts * probabilities[records.indices]
    )
    return repeats


def _estimate_tie_probability(values: np.ndarray) -> float:
    """Return 1 over the number of points of the grid that `values` lie on."""
    gaps = np.diff(np.unique(values))
    return gaps.min() / np.median(gaps) / (len(gaps) + 1) if len(gaps) else 1.0


def _hash_column_groups(X: Any, salts: np.ndarray) -> np.ndarray:
    """Sum the hashes of each row's entries within interleaved groups of columns."""
    if sparse.issparse(X):
        entries = _hash_entries(X.data, salts[X.indices]), X.indices, X.indptr
        hashes = sparse.csr_array(entries, shape=X.shape)
    else:
        hashes = _hash_entries(X, salts)
    groups = np.arange(X.shape[1]) % COLUMN_GROUP_COUNT
    return hashes @ np.eye(COLUMN_GROUP_COUNT, dtype=np.uint64)[groups]


def _hash_entries(values: np.ndarray, salts: np.ndarray) -> np.ndarray:
    """Hash each value with the salt of its column; the hash of zero is 0."""
    hashes = (values.astype(np.float64) + 0.0).view(np.uint64)  # -0.0 + 0.0 is 0.0.
    for multiplier in (HASH_MULTIPLIER, salts):
        hashes ^= hashes >> np.uint64(32)
        hashes *= multiplier
    return hashes ^ (hashes >> np.uint64(32))


def _count_equal(keys: np.ndarray) -> np.ndarray:
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[inverse]


def _to_canonical_csr(X: Any) -> sparse.csr_array:
    X = sparse.csr_array(X, dtype=np.float64, copy=True)
    X.sum_duplicates()
    X.eliminate_zeros()
    return X
