"""Apply a fitted clusterer to each partition of a Dask collection, lazily."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from functools import partial
from typing import Any

import numpy as np
from narwhals.dependencies import get_pandas, is_pandas_dataframe
from sklearn.utils.validation import check_is_fitted, validate_data

from ..._utils.arrays import MAX_DENSE_VALUES, compute_group_means
from ..._utils.categories import encode_categories
from ..._utils.evidence import (
    LINK_ROLES,
    encode_sources,
    get_known_mask,
    match_columns,
    split_columns,
)
from ..encoding import MAX_NUISANCE_ROW_COUNT, MIN_NEW_LEVEL_ROW_COUNT
from ..fit import MAX_GRAPH_ROW_COUNT
from ..partition import find_nearest_units
from ._partitions import Partitions, is_dask_frame, split_partitions


def get_row_limit(n_features: int) -> int:
    """Return how many rows of X the calling process may hold: 256 MB in float64."""
    return max(2 * MAX_DENSE_VALUES // max(n_features, 1), MAX_GRAPH_ROW_COUNT)


@contextmanager
def explain_row_numbers() -> Iterator[None]:
    """Add to a ValueError that its row numbers are not those of the collection."""
    try:
        yield
    except ValueError as error:
        error.add_note("Row numbers refer to a subset of the Dask collection's rows.")
        raise


def map_collection(model: Any, method: str, X: Any, **params: Any) -> Any:
    """Return the lazy result of the model's `method` on the Dask collection X."""
    check_is_fitted(model)
    evidence = params.pop("evidence", None) if "predict" in method else None
    is_joint = bool(_get_nuisance_sources(model) or _get_joint_sources(model))
    needs_lengths = evidence is not None and is_joint
    partitions = split_partitions(X, evidence, needs_lengths=needs_lengths)
    if is_dask_frame(X):
        header, dtypes = get_pandas().DataFrame(columns=X.columns), list(X.dtypes)
    else:
        header, dtypes = np.empty((0, X.shape[1])), [X.dtype]
    validate_data(model, header, reset=False, skip_check_array=True)
    is_float32 = all(dtype == np.float32 for dtype in dtypes)
    if (state := model._table_encoder) and state["columns"] is not None:
        is_float32 = state["is_mixed"]
    return apply_method(model, method, partitions, params, is_float32=is_float32)


def convert_output(latent: Any, X: Any, example: Any) -> Any:
    """Return the lazy `latent` features of X in the container of `example`."""
    if isinstance(example, np.ndarray):
        return latent
    if not is_pandas_dataframe(example):
        container = type(example).__module__.partition(".")[0]
        raise ValueError(
            f"The transform output is set to {container!r}, which Dask cannot hold. "
            'Use set_output(transform="pandas") or "default".'
        )
    import dask.dataframe as dd

    index = X.index if is_dask_frame(X) else None
    return dd.from_dask_array(latent, list(example.columns), index)


def apply_method(
    model: Any,
    method: str,
    partitions: Partitions,
    params: Any = None,
    *,
    is_float32: bool = False,
) -> Any:
    """Return a Dask array of `method` on each partition, as if on all rows at once."""
    meta = {
        "predict": np.empty(0, np.intp),
        "predict_label": np.empty(0, object),
        "predict_proba": np.empty((0, model.n_clusters_ or 1)),
        "score_samples": np.empty(0),
    }.get(method, np.empty((0, model._n_features_out), "f4" if is_float32 else "f8"))
    model = _copy_for_workers(model)
    overrides: list[Any] = [None] * len(partitions.X)

    def call_method(X: Any, evidence: Any, override: Any = None) -> np.ndarray:
        arguments = {} if evidence is None else {"evidence": evidence}
        result = getattr(model, method)(X, **arguments, **params or {})
        if override is not None:
            result[override[0]] = override[1]
        return result

    if partitions.evidence[0] is not None:
        _add_nuisance_levels(model, partitions)
        if len(rows := _find_constrained_rows(model, partitions)):
            tables = partitions.fetch_rows(rows, partitions.X, partitions.evidence)
            with explain_row_numbers():
                results = call_method(*tables)
            parts = np.split(results, np.searchsorted(rows, partitions.starts[1:]))
            overrides = [*zip(partitions.split_rows(rows), parts, strict=True)]
            model._model["constraint_sources"] = {}
    return partitions.map_blocks(call_method, meta, partitions.evidence, overrides)


def _copy_for_workers(model: Any) -> Any:
    """Return a copy that later fits do not change, without per-row attributes."""
    model = copy(model)
    for name in [name for name in vars(model) if name.endswith("labels_")]:
        delattr(model, name)
    model._model, model._sources = dict(model._model), list(model._sources)
    return model


def extend_hierarchy(
    model: Any, sample: Any, partitions: Partitions, labels: Any
) -> Any:
    """Extend the hierarchy that `model` fitted on `sample` to the lazy `labels`."""
    paths, firsts, units = np.unique(
        model.hierarchy_labels_, axis=0, return_index=True, return_inverse=True
    )
    clusters, model = model.labels_[firsts], _copy_for_workers(model)
    centers = compute_group_means(
        model._make_predictor(sample).compute_components(), units
    )

    def assign_paths(X: Any, labels: np.ndarray) -> np.ndarray:
        result = np.full((len(labels), paths.shape[1]), -1)
        rows, predictor = (
            np.isin(labels, clusters).nonzero()[0],
            model._make_predictor(X),
        )
        result[rows] = paths[
            find_nearest_units(predictor, rows, labels, centers, clusters)
        ]
        return result

    blocks = labels.to_delayed(optimize_graph=False)
    return partitions.map_blocks(assign_paths, paths[:0], blocks)


# Evidence that couples the rows of different partitions


def _get_nuisance_sources(model: Any) -> list[int]:
    indices = model._model["nuisance_sources"]
    return [i for i in indices if model._sources[i]["kind"] == "categorical"]


def _get_joint_sources(model: Any) -> list[int]:
    """Return the constraint sources, unless each row's label alone decides."""
    sources = model._model["constraint_sources"]
    has_links = any(source["role"] in LINK_ROLES for source in sources.values())
    return list(sources) if has_links or len(sources) > 1 else []


def _mask_codes(sources: Any, min_codes: dict[int, int], evidence: Any) -> list[Any]:
    """Return one mask: where any source of `min_codes` has at least that code."""
    tables = encode_sources(evidence, None, len(evidence), sources)
    masks = [get_known_mask(tables[i][:, code:]) for i, code in min_codes.items()]
    return [np.any(masks, axis=0)]


def _select_rows(
    model: Any, partitions: Partitions, min_codes: dict[int, int], size: int
) -> tuple[np.ndarray, int]:
    if not (min_codes and sum(partitions.lengths)):
        return np.empty(0, np.intp), 0
    mask_rows = partial(_mask_codes, list(model._sources), min_codes)
    return partitions.select_rows(mask_rows, partitions.evidence, size, 0)[0]


def _add_nuisance_levels(model: Any, partitions: Partitions) -> None:
    """Estimate the offsets of new levels once, from the rows of all partitions."""
    sources = model._sources
    counts = {i: len(sources[i]["categories"]) for i in _get_nuisance_sources(model)}
    rows, _ = _select_rows(model, partitions, counts, MAX_NUISANCE_ROW_COUNT)
    for index in counts:
        # Under this role, a partition adds no level of its own.
        sources[index] = sources[index] | {"role": "auto"}
    if not len(rows):
        return
    X, evidence = partitions.fetch_rows(rows, partitions.X, partitions.evidence)
    columns = match_columns(split_columns(evidence, None, len(rows)), sources)
    for index, count in counts.items():
        name, key, levels = (
            sources[index][k] for k in ("name", "columns", "categories")
        )
        codes, levels = encode_categories(
            columns[key[0]], name=name, categories=levels, extend=True
        )
        sizes = np.bincount(codes[codes >= count], minlength=len(levels))
        added = [levels[i] for i in np.flatnonzero(sizes >= MIN_NEW_LEVEL_ROW_COUNT)]
        sources[index]["categories"] = levels[:count] + added
    model._model["encoder"] = model._make_predictor(X, evidence).encoder.state


def _find_constrained_rows(model: Any, partitions: Partitions) -> np.ndarray:
    """Return the rows that are assigned together, because constraints connect them."""
    indices, limit = _get_joint_sources(model), get_row_limit(model.n_features_in_)
    rows, count = _select_rows(model, partitions, dict.fromkeys(indices, 0), limit)
    if count > limit:
        raise ValueError(
            f"The constraints of {[model._sources[i]['name'] for i in indices]} cover "
            f"{count} rows. They can span partitions, so their rows are assigned "
            f"together in memory, and the limit for {model.n_features_in_} features is "
            f'{limit} rows. Constrain fewer rows, or use the role "auto".'
        )
    return rows
