"""Fit the clusterer on a bounded sample of a Dask collection."""

from copy import copy
from functools import partial
from typing import Any

import numpy as np
import torch
from narwhals.dependencies import is_pandas_dataframe
from sklearn.base import BaseEstimator

from ..._utils.arrays import sample_rows
from ..._utils.evidence import Source, fit_sources, get_known_mask, split_columns
from ..._utils.sources import encode_source, fit_source
from ...nn import isolate_torch_state
from ...tables import MAX_FIT_ROW_COUNT, convert_input, fit_input, is_identifier
from ..encoding import (
    MAX_DISTANT_ROW_COUNT,
    Encoder,
    add_rare_categories,
    fit_bulk,
    fit_projection,
    get_precision,
    make_encoder_state,
)
from ..fit import MAX_TRAINING_ROW_COUNT, check_params, draw_seed
from ._partitions import Partitions, concatenate_rows, split_partitions, take_rows
from ._prediction import (
    apply_method,
    explain_row_numbers,
    extend_hierarchy,
    get_row_limit,
)

# A source known on a smaller share of the uniform sample is sampled up to this share.
MIN_KNOWN_SHARE = 0.1


def fit_collection(model: Any, fit: Any, X: Any, evidence: Any) -> Any:
    """Call the in-memory `fit` on a sample, and make the per-row attributes lazy."""
    check_params(model)
    partitions = split_partitions(X, evidence, needs_lengths=True)
    n_samples, seed = sum(partitions.lengths), draw_seed(model.random_state)
    if not n_samples:
        raise ValueError("X has 0 rows, but at least 1 is required.")
    size = min(MAX_TRAINING_ROW_COUNT, get_row_limit(X.shape[1]))
    rows = base_rows = sample_rows(n_samples, size, seed)
    known_counts: dict[str, Any] = {}
    if evidence is not None and size < n_samples:
        with explain_row_numbers():
            rows, known_counts = _add_evidence_rows(model, partitions, rows, seed)
    tables = partitions.fetch_rows(rows, partitions.X, partitions.evidence)

    def select_sample(selected: np.ndarray) -> tuple[Any, Any]:
        order = np.argsort(rows)
        positions = order[np.searchsorted(rows, selected, sorter=order)]
        sample, evidence = (take_rows(table, positions) for table in tables)
        return _renumber_identifiers(sample, n_samples), evidence

    def fit_rows(estimator: Any, selected: np.ndarray) -> Any:
        sample, evidence = select_sample(selected)
        with explain_row_numbers():
            fit(estimator, sample, evidence=evidence)
        return sample

    if size < n_samples:
        pilot = select_sample(base_rows[sample_rows(size, MAX_FIT_ROW_COUNT, seed)])
        base_rows = np.union1d(
            base_rows, _find_distant_rows(partitions, pilot[0], seed)
        )
        if len(added := np.setdiff1d(base_rows, rows)):
            parts = partitions.fetch_rows(added, partitions.X, partitions.evidence)
            tables = list(map(concatenate_rows, zip(tables, parts, strict=True)))
            rows = np.concatenate([rows, added])

    baseline, weight = copy(model), model.evidence_weight
    sample = fit_rows(model, np.sort(rows))
    report, is_used = model.evidence_report_, model.evidence_weights_.any()
    if is_used or len(rows) > len(base_rows):
        # The rows that the evidence selected must not affect the baseline.
        base_sample = fit_rows(baseline.set_params(evidence_weight=0), base_rows)
        if not is_used:
            sample = base_sample
            vars(model).update(vars(baseline), evidence_weight=weight)
    model.evidence_report_ = report | known_counts
    # `describe_clusters` must not take in-memory rows for those of `labels_`.
    model._training_summary = model._training_summary | {"n_samples": -1}

    bare = Partitions(partitions.X, [None] * len(partitions.X), partitions.lengths)
    labels = apply_method(baseline if is_used else model, "predict", bare)
    model.baseline_labels_ = labels
    if is_used:
        labels = apply_method(model, "predict", partitions)
    model.hierarchy_labels_ = extend_hierarchy(model, sample, partitions, labels)
    model.labels_ = labels
    return model


@isolate_torch_state()
def _find_distant_rows(partitions: Partitions, pilot: Any, seed: int) -> np.ndarray:
    """Return rows that are far from the bulk of the uniform sample `pilot`."""
    reader, device = BaseEstimator(), torch.device("cpu")  # `reader` records columns.
    state, matrix = fit_input(reader, pilot, seed)
    projection = make_encoder_state(fit_projection(matrix, seed, device), None, 1)
    bulk = fit_bulk(Encoder(projection, device, get_precision(matrix)), matrix, seed)

    def mask_rows(X: Any) -> list[np.ndarray]:
        return [bulk.mask_distant_rows(convert_input(reader, state, X))]

    size = MAX_DISTANT_ROW_COUNT
    return partitions.select_rows(mask_rows, partitions.X, size, seed)[0][0]


def _add_evidence_rows(
    model: Any, partitions: Partitions, rows: np.ndarray, seed: int
) -> tuple[np.ndarray, dict[str, list[int]]]:
    """Add rare categories and scarce sources; also count each source's known rows."""

    def read_sources(rows: np.ndarray) -> tuple[list[Source], list[Any]]:
        (evidence,) = partitions.fetch_rows(rows, partitions.evidence)
        options = model.soft_evidence, model.evidence_roles
        return fit_sources(evidence, None, len(rows), *options)

    def select_rows(prioritize: Any, size: int) -> list[tuple[np.ndarray, int]]:
        return partitions.select_rows(prioritize, partitions.evidence, size, seed)

    rarest = select_rows(partial(_compute_rarities, *read_sources(rows)), len(rows))
    candidates = np.unique(np.concatenate([rows, *(each for each, _ in rarest)]))
    sources, tables = read_sources(candidates)
    uniform = np.searchsorted(candidates, rows)
    extended = candidates[add_rare_categories(uniform, tables, seed)]
    size = int(MIN_KNOWN_SHARE * len(rows))
    known = select_rows(partial(_mask_known_rows, sources), size)
    for table, (known_rows, _) in zip(tables, known, strict=True):
        if get_known_mask(table)[uniform].sum() < size:
            extended = np.union1d(extended, known_rows)
    return extended, {"rows_known": [count for _, count in known]}


def _mask_known_rows(sources: list[Source], evidence: Any) -> list[np.ndarray]:
    """Return where each source is known, including categories that it has not seen."""
    columns, tables = split_columns(evidence, None, len(evidence)), []
    for source in sources:
        # Under the role "nuisance", a source keeps every category and every tag.
        if source["kind"] == "multilabel" or not source["categories"]:
            column = {key: columns[key] for key in source["columns"]}
            found, table = fit_source(source["name"], "nuisance", column, is_soft=False)
            # In a partition that holds only -1 and 1, both would be categories.
            tables.append(
                table[:, np.flatnonzero([c != -1 for c in found["categories"]])]
            )
        else:
            tables.append(encode_source(source | {"role": "nuisance"}, columns))
    return list(map(get_known_mask, tables))


def _compute_rarities(sources: list[Source], tables: list[Any], evidence: Any) -> Any:
    """Return, by source, 0 if unknown, and more for a category rare in `tables`."""
    columns, rarities = split_columns(evidence, None, len(evidence)), []
    masks = _mask_known_rows(sources, evidence)
    for source, table, mask in zip(sources, tables, masks, strict=True):
        counts = 0
        if source["categories"]:
            counts = encode_source(source | {"role": "auto"}, columns) @ table.sum(0)
        rarities.append(mask * (table.shape[0] + 1 - np.rint(counts)))
    return rarities


def _renumber_identifiers(sample: Any, n_samples: int) -> Any:
    """Make the row numbers in a sample consecutive again, so that fit ignores them."""
    if not is_pandas_dataframe(sample) or len(sample) == n_samples:
        return sample
    names = [
        name
        for name, column in sample.select_dtypes("number", "timedelta").items()
        if is_identifier(name, column.dropna().to_numpy(float), n_samples)
    ]
    if 0 < len(names) < sample.shape[1]:  # As in memory, all columns would be features.
        sample[names] = sample[names].rank()
    return sample
