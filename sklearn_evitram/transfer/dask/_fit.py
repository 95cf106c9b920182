"""Fit the clusterer on a bounded sample of a Dask collection."""

from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_dataframe

from ..._utils.arrays import sample_rows
from ..._utils.validation import atomic_fit
from ...tables import is_identifier
from ..fit import MAX_TRAINING_ROW_COUNT, check_params, draw_seed
from ._partitions import Partitions, concatenate_rows, split_partitions, take_rows
from ._prediction import (
    explain_row_numbers,
    extend_hierarchy,
    get_row_limit,
    map_partitions,
)
from ._sampling import find_distant_rows, find_rare_category_rows, mask_known_rows

# An in-memory fit trains on no more rows than this.
MAX_SAMPLE_SIZE = MAX_TRAINING_ROW_COUNT
# A source known on a smaller share of the uniform sample is sampled up to this share.
MIN_KNOWN_SHARE = 0.1


@atomic_fit
def fit_collection(model: Any, fit: Any, X: Any, evidence: Any) -> Any:
    """Call the in-memory `fit` on a sample, and make the per-row attributes lazy."""
    check_params(model)
    partitions = split_partitions(X, evidence, needs_bounds=True)
    assert partitions.bounds is not None
    n_samples, seed = int(partitions.bounds[-1]), draw_seed(model.random_state)
    if not n_samples:
        raise ValueError("X has 0 rows, but at least 1 is required.")
    size = min(MAX_SAMPLE_SIZE, get_row_limit(X.shape[1]))
    rows = base_rows = sample_rows(n_samples, size, seed)
    known_counts = None
    if evidence is not None and size < n_samples:
        rows, known_counts = _add_evidence_rows(model, partitions, rows, seed)
    tables = partitions.fetch_rows(rows, partitions.X, partitions.evidence)
    if size < n_samples:
        uniform = take_rows(tables[0], np.searchsorted(rows, base_rows))
        uniform = _renumber_identifiers(uniform, n_samples)
        distant_rows = find_distant_rows(partitions, uniform, seed)
        base_rows = np.union1d(base_rows, distant_rows)
        rows, tables = _add_rows(partitions, rows, tables, distant_rows)
    sample, baseline = _renumber_identifiers(tables[0], n_samples), copy(model)
    with explain_row_numbers():
        fit(model, sample, evidence=tables[1])
    is_used = model.evidence_weights_.any()
    if is_used or len(rows) > len(base_rows):
        # The rows that the evidence selected must not affect the baseline.
        tables = [take_rows(t, np.searchsorted(rows, base_rows)) for t in tables]
        base_sample = _renumber_identifiers(tables[0], n_samples)
        baseline.evidence_weight = 0
        fit(baseline, base_sample, evidence=tables[1])
        if not is_used:
            sample, baseline.evidence_weight = base_sample, model.evidence_weight
            vars(model).update(vars(baseline), evidence_report_=model.evidence_report_)
    if known_counts is not None:
        model.evidence_report_ = model.evidence_report_ | {"rows_known": known_counts}
    # `describe_clusters` must not take in-memory rows for those of `labels_`.
    model._training_summary = model._training_summary | {"n_samples": -1}

    without_evidence = replace(partitions, evidence=[None] * len(partitions.X))
    labels = model.baseline_labels_ = map_partitions(
        baseline if is_used else model, "predict", without_evidence
    )
    if is_used:
        labels = map_partitions(model, "predict", partitions)
    model.hierarchy_labels_ = extend_hierarchy(model, sample, partitions, labels)
    model.labels_ = labels
    return model


def _add_evidence_rows(
    model: Any, partitions: Partitions, rows: np.ndarray, seed: int
) -> tuple[np.ndarray, list[int]]:
    """Add rare categories and scarce sources; also count each source's known rows."""
    (evidence,) = partitions.fetch_rows(rows, partitions.evidence)
    options = model.soft_evidence, model.evidence_roles
    with explain_row_numbers():
        extended, sources = find_rare_category_rows(
            partitions, rows, evidence, options, seed
        )
    compute_masks = partial(mask_known_rows, sources)
    size = int(MIN_KNOWN_SHARE * len(rows))
    samples = partitions.sample_matching_rows(
        compute_masks, partitions.evidence, size, seed
    )
    for mask, (known_rows, _) in zip(compute_masks(evidence), samples, strict=True):
        if mask.sum() < size:
            extended = np.union1d(extended, known_rows)
    return extended, [count for _, count in samples]


def _add_rows(
    partitions: Partitions, rows: np.ndarray, tables: list[Any], new_rows: np.ndarray
) -> tuple[np.ndarray, list[Any]]:
    """Return the union of the rows, with X and the evidence at those, in row order."""
    new_rows = np.setdiff1d(new_rows, rows)
    if not len(new_rows):
        return rows, tables
    new_tables = partitions.fetch_rows(new_rows, partitions.X, partitions.evidence)
    rows, order = np.unique(np.concatenate([rows, new_rows]), return_index=True)
    pairs = zip(tables, new_tables, strict=True)
    return rows, [take_rows(concatenate_rows(pair), order) for pair in pairs]


def _renumber_identifiers(sample: Any, n_samples: int) -> Any:
    """Make the row numbers in a sample consecutive again, so that fit ignores them."""
    if not is_pandas_dataframe(sample) or len(sample) == n_samples:
        return sample
    names = [
        name
        for name, column in sample.select_dtypes("number", "timedelta").items()
        if is_identifier(name, column.dropna().to_numpy(float), n_samples)
    ]
    if len(names) in (0, sample.shape[1]):  # As in memory, those are all features.
        return sample
    sample = sample.copy(deep=False)
    sample[names] = sample[names].rank()
    return sample
