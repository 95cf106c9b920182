"""Find the rows of partitioned data that a uniform sample would miss."""

from functools import partial
from typing import Any

import numpy as np
import torch
from dask.delayed import delayed

from ..._utils.arrays import sample_rows
from ..._utils.categories import UNKNOWN, encode_categories
from ..._utils.evidence import Source, fit_sources, get_known_mask, split_columns
from ..._utils.sources import encode_source, fit_source
from ...tables import MAX_FIT_ROW_COUNT
from .._clusterer import EvidenceTransferClusterer
from ..encoding import _sampling
from ..numerics import compute_kmeans, compute_squared_distances, to_numpy
from ._partitions import (
    Partitions,
    concatenate_rows,
    limit_threads,
    reduce_tree,
    take_rows,
)


def find_distant_rows(partitions: Partitions, sample: Any, seed: int) -> np.ndarray:
    """Return rows far from the bulk of a uniform `sample`, as `_sampling` does."""
    sample = take_rows(sample, sample_rows(sample.shape[0], MAX_FIT_ROW_COUNT, seed))
    # Only its column encoding and its projection are used.
    pilot = EvidenceTransferClusterer(1, max_steps=1, random_state=seed).fit(sample)
    predictor = pilot._make_predictor(sample)
    components = predictor.encoder.compute_components(predictor.X, [], None)
    centers, counts = compute_kmeans(components, _sampling.PILOT_CENTER_COUNT, seed)
    centers = centers[counts >= _sampling.MIN_CENTER_SHARE * len(components)]
    squares = _compute_squared_distances(pilot, centers, sample)
    threshold = _sampling.DISTANCE_FACTOR * np.quantile(squares, 0.95)
    ((rows, _),) = partitions.sample_matching_rows(
        partial(_mask_distant_rows, pilot, to_numpy(centers), threshold),
        partitions.X,
        _sampling.MAX_DISTANT_ROW_COUNT,
        seed,
    )
    return rows


def _compute_squared_distances(pilot: Any, centers: Any, X: Any) -> np.ndarray:
    predictor = pilot._make_predictor(X)
    encoder, distances = predictor.encoder, []
    for (chunk,) in encoder.iter_chunks(predictor.X):
        components = encoder.compute_inputs(chunk)[1]
        squares = compute_squared_distances(components, centers.to(components))
        distances.append(to_numpy(squares.amin(dim=1)))
    return np.concatenate(distances)


def _mask_distant_rows(
    pilot: Any, centers: np.ndarray, threshold: float, X: Any
) -> list[np.ndarray]:
    if not X.shape[0]:
        return [np.zeros(0, dtype=bool)]
    with limit_threads():
        return [_compute_squared_distances(pilot, torch.tensor(centers), X) > threshold]


def find_rare_category_rows(
    partitions: Partitions, rows: np.ndarray, evidence: Any, options: Any, seed: int
) -> tuple[np.ndarray, list[Source]]:
    """Return `rows` and more of the categories that are rare in their `evidence`.

    `options` are the last arguments of `fit_sources`. Also returns the sources.
    """
    function = delayed(partial(_sample_categories, options, seed))
    merge = partial(_merge_category_samples, options, seed)
    tasks = [
        function(part, start)
        for part, start in zip(partitions.evidence, partitions.starts, strict=True)
    ]
    candidates, values = reduce_tree(tasks, merge)
    values, size = concatenate_rows([evidence, values]), len(rows) + len(candidates)
    sources, tables = fit_sources(values, None, size, *options)
    selected = _sampling.add_rare_categories(np.arange(len(rows)), tables, seed)
    return np.unique(np.concatenate([rows, candidates])[selected]), sources


def _sample_categories(
    options: Any, seed: int, evidence: Any, start: int
) -> tuple[np.ndarray, Any]:
    """Return the indices and the evidence of a few rows of each category."""
    rows = np.empty(0, dtype=np.intp)
    if len(evidence):
        _, tables = fit_sources(evidence, None, len(evidence), *options)
        rows = _sampling.add_rare_categories(rows, tables, seed)
    return start + rows, take_rows(evidence, rows)


def _merge_category_samples(
    options: Any, seed: int, results: list[Any]
) -> tuple[np.ndarray, Any]:
    rows, parts = zip(*results, strict=True)
    selected, evidence = _sample_categories(options, seed, concatenate_rows(parts), 0)
    return np.concatenate(rows)[selected], evidence


def extend_categories(source: Source, columns: Any) -> tuple[np.ndarray, list[Any]]:
    """Return the codes of a categorical source, and its old and new categories."""
    return encode_categories(
        columns[source["columns"][0]],
        name=f"The evidence source {source['name']!r}",
        categories=source["categories"],
        extend=True,
    )


def mask_known_rows(sources: list[Source], evidence: Any) -> list[np.ndarray]:
    """Return where each source is known, including categories that it has not seen."""
    if not len(evidence):
        return [np.zeros(0, dtype=bool)] * len(sources)
    columns, masks = split_columns(evidence, None, len(evidence)), []
    for source in sources:
        if source["kind"] == "categorical":
            masks.append(extend_categories(source, columns)[0] != UNKNOWN)
        elif source["kind"] == "multilabel":
            column = {key: columns[key] for key in source["columns"]}
            # No role but "auto" limits the number of tags.
            table = fit_source(source["name"], "nuisance", column, is_soft=False)[1]
            masks.append(get_known_mask(table))
        else:
            masks.append(get_known_mask(encode_source(source, columns)))
    return masks
