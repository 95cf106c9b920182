"""Apply a fitted clusterer to each partition of a Dask collection, lazily."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from functools import partial
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
from dask.delayed import delayed
from dask.highlevelgraph import HighLevelGraph
from narwhals.dependencies import get_pandas, is_pandas_dataframe
from sklearn.metrics import pairwise_distances_argmin
from sklearn.utils.validation import check_is_fitted, validate_data

from ..._utils.arrays import MAX_DENSE_VALUES, compute_group_means
from ..._utils.categories import UNKNOWN
from ..._utils.evidence import LINK_ROLES, Source, match_columns, split_columns
from ..encoding import MAX_NUISANCE_ROW_COUNT, MIN_NEW_LEVEL_ROW_COUNT
from ..fit import MAX_GRAPH_ROW_COUNT
from ._partitions import (
    Partitions,
    is_dask_frame,
    limit_threads,
    split_partitions,
    take_rows,
)
from ._sampling import extend_categories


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


def map_collection(model: Any, method: str, X: Any, *, evidence: Any = None) -> Any:
    """Return the lazy result of the model's `method` on the Dask collection X."""
    check_is_fitted(model)
    if evidence is not None and method not in ("predict", "predict_proba"):
        raise TypeError(f"{method}() got an unexpected keyword argument 'evidence'")
    is_joint = bool(_get_nuisance_sources(model) or _get_joint_sources(model))
    partitions = split_partitions(
        X, evidence, needs_bounds=evidence is not None and is_joint
    )
    header = (
        get_pandas().DataFrame(columns=X.columns)
        if is_dask_frame(X)
        else np.empty((0, X.shape[1]))
    )
    validate_data(model, header, reset=False, skip_check_array=True)
    if not method.endswith("transform"):
        return map_partitions(model, method, partitions)
    result = map_partitions(model, method, partitions, _get_latent_dtype(model, X))
    if method != "transform":
        return result
    example = _transform_example(model)
    if isinstance(example, np.ndarray):
        return result
    if not is_pandas_dataframe(example):
        container = type(example).__module__.partition(".")[0]
        raise ValueError(
            f"The transform output is set to {container!r}, which Dask cannot hold. "
            'Use set_output(transform="pandas") or "default".'
        )
    return _to_frame(result, partitions, X, example.columns)


def _transform_example(model: Any) -> Any:
    """Transform one decoded row, to find the container: `set_output` has no getter."""
    row = model.inverse_transform(np.zeros((1, model._n_features_out)))
    if isinstance(row, np.ndarray) and hasattr(model, "feature_names_in_"):
        row = get_pandas().DataFrame(row, columns=model.feature_names_in_)
    return model.transform(row)


def _get_latent_dtype(model: Any, X: Any) -> Any:
    state = model._table_encoder
    if state is not None and state["columns"] is not None:
        return np.float32 if state["is_mixed"] else np.float64
    dtypes = X.dtypes if is_dask_frame(X) else [X.dtype]
    return np.float32 if all(dtype == np.float32 for dtype in dtypes) else np.float64


def _to_frame(latent: Any, partitions: Partitions, X: Any, columns: Any) -> Any:
    """Return the blocks of `latent` as a Dask DataFrame, with the index of X if any."""
    import dask.dataframe as dd

    if not is_dask_frame(X):
        return dd.from_dask_array(latent, columns=list(columns))
    blocks = latent.to_delayed(optimize_graph=False).ravel()
    frames = [
        delayed(get_pandas().DataFrame)(block, part.index, columns)
        for block, part in zip(blocks, partitions.X, strict=True)
    ]
    index = dd.utils.make_meta(X).index
    meta = get_pandas().DataFrame(index=index, columns=columns, dtype=latent.dtype)
    return dd.from_delayed(frames, meta, X.divisions, verify_meta=False)


def map_partitions(
    model: Any, method: str, partitions: Partitions, dtype: Any = np.float64
) -> Any:
    """Return a Dask array of `method` on each partition, as if on all rows at once."""
    shape = {
        "predict": (),
        "score_samples": (),
        "predict_proba": (max(model.n_clusters_, 1),),
    }.get(method, (model._n_features_out,))
    meta = np.empty((0, *shape), np.intp if method == "predict" else dtype)
    model = _copy_for_workers(model)
    overrides: list[Any] = [None] * len(partitions.X)
    if partitions.evidence[0] is not None:
        if _get_nuisance_sources(model):
            _add_nuisance_levels(model, partitions)
        if _get_joint_sources(model):
            overrides = _solve_constraints(model, method, partitions) or overrides
            model._model["constraint_sources"] = {}
    function = partial(_apply_method, model, method, meta)
    return _map_blocks(function, meta, partitions, partitions.evidence, overrides)


def _map_blocks(
    function: Any, meta: np.ndarray, partitions: Partitions, *tables: Any
) -> Any:
    """Stack `function` of each partition of X and of `tables`, in a lazy array."""
    lengths = [np.nan] * len(partitions.X)
    if partitions.bounds is not None:
        lengths = np.diff(partitions.bounds).tolist()
    # The function holds the model, which is one node of the graph for all tasks.
    shared = delayed(function, traverse=False)
    blocks = [
        delayed(operator.call)(shared, *inputs)
        for inputs in zip(partitions.X, *tables, strict=True)
    ]
    # `dask.array.concatenate` would drop the blocks of empty partitions.
    name, column = f"evitram-{uuid4().hex}", (0,) * (meta.ndim - 1)
    layer: Any = {
        (name, index, *column): block.key for index, block in enumerate(blocks)
    }
    graph = HighLevelGraph.from_collections(name, layer, blocks)
    return da.Array(graph, name, (tuple(lengths), *zip(meta.shape[1:])), meta=meta)


def _copy_for_workers(model: Any) -> Any:
    """Return a copy that later fits do not change, without per-row attributes."""
    model = copy(model)
    for name in [name for name in vars(model) if name.endswith("labels_")]:
        delattr(model, name)
    model._model, model._sources = dict(model._model), list(model._sources)
    return model


def _apply_method(
    model: Any, method: str, meta: np.ndarray, X: Any, evidence: Any, override: Any
) -> np.ndarray:
    if evidence is not None and len(evidence) != X.shape[0]:
        raise ValueError(
            f"A partition of evidence has {len(evidence)} rows, but that of X has "
            f"{X.shape[0]}. Partition them alike, or pass the evidence in memory."
        )
    if not X.shape[0]:
        return meta
    params = {} if evidence is None else {"evidence": evidence}
    with limit_threads():
        result = np.asarray(getattr(model, method)(X, **params), meta.dtype)
    if override is not None:
        result[override[0]] = override[1]
    return result


def extend_hierarchy(
    model: Any, sample: Any, partitions: Partitions, labels: Any
) -> Any:
    """Extend the hierarchy that `model` fitted on `sample` to the lazy `labels`."""
    paths, firsts, units = np.unique(
        model.hierarchy_labels_, axis=0, return_index=True, return_inverse=True
    )
    centers = compute_group_means(_compute_components(model, sample), units)
    function = partial(
        _assign_paths, _copy_for_workers(model), paths, model.labels_[firsts], centers
    )
    blocks = labels.to_delayed(optimize_graph=False)
    return _map_blocks(function, paths[:0], partitions, blocks)


def _compute_components(model: Any, X: Any) -> np.ndarray:
    return model._make_predictor(X).compute_components(dtype=float)


def _assign_paths(
    model: Any,
    paths: np.ndarray,
    clusters: np.ndarray,
    centers: np.ndarray,
    X: Any,
    labels: np.ndarray,
) -> np.ndarray:
    """Give each row the levels of the nearest of the `centers` in its own cluster."""
    result = np.full((len(labels), paths.shape[1]), -1, paths.dtype)
    for cluster in np.intersect1d(clusters, labels):
        rows, units = (
            np.flatnonzero(labels == cluster),
            np.flatnonzero(clusters == cluster),
        )
        if len(units) > 1:
            with limit_threads():
                points = _compute_components(model, take_rows(X, rows))
                units = units[pairwise_distances_argmin(points, centers[units])]
        result[rows] = paths[units]
    return result


# Evidence that couples the rows of different partitions


def _get_nuisance_sources(model: Any) -> list[int]:
    indices = model._model["nuisance_sources"]
    return [i for i in indices if model._sources[i]["kind"] == "categorical"]


def _get_joint_sources(model: Any) -> list[int]:
    """Return the constraint sources, unless each row's label alone decides."""
    sources = model._model["constraint_sources"]
    has_links = any(source["role"] in LINK_ROLES for source in sources.values())
    return list(sources) if has_links or len(sources) > 1 else []


def _encode_with_new_categories(
    sources: list[Source], indices: list[int], evidence: Any
) -> dict[int, tuple[np.ndarray, list[Any]]]:
    """Return the codes and categories of those of `indices` that `evidence` holds."""
    columns = match_columns(split_columns(evidence, None, len(evidence)), sources)
    return {
        index: extend_categories(sources[index], columns)
        for index in indices
        if sources[index]["columns"][0] in columns
    }


def _mask_codes(
    sources: list[Source], min_codes: dict[int, int], evidence: Any
) -> list[np.ndarray]:
    """Return one mask: where any source of `min_codes` has at least that code."""
    mask = np.zeros(len(evidence), dtype=bool)
    if len(evidence):
        encoded = _encode_with_new_categories(sources, list(min_codes), evidence)
        for index, (codes, _) in encoded.items():
            mask |= codes >= min_codes[index]
    return [mask]


def _add_nuisance_levels(model: Any, partitions: Partitions) -> None:
    """Estimate the offsets of new levels once, from the rows of all partitions."""
    sources, indices = model._sources, _get_nuisance_sources(model)
    min_codes = {index: len(sources[index]["categories"]) for index in indices}
    ((rows, _),) = partitions.sample_matching_rows(
        partial(_mask_codes, sources, min_codes),
        partitions.evidence,
        MAX_NUISANCE_ROW_COUNT,
        0,
    )
    if len(rows):
        X, evidence = partitions.fetch_rows(rows, partitions.X, partitions.evidence)
        model._model["encoder"] = model._make_predictor(X, evidence).encoder.state
        encoded = _encode_with_new_categories(sources, indices, evidence)
        for index, (codes, levels) in encoded.items():
            counts = np.bincount(codes[codes != UNKNOWN], minlength=len(levels))
            counts[: min_codes[index]] = MIN_NEW_LEVEL_ROW_COUNT
            kept = np.flatnonzero(counts >= MIN_NEW_LEVEL_ROW_COUNT)
            sources[index] = sources[index] | {"categories": [levels[i] for i in kept]}
    for index in indices:
        # Under this role, a partition adds no level of its own.
        sources[index] = sources[index] | {"role": "auto"}


def _solve_constraints(model: Any, method: str, partitions: Partitions) -> list[Any]:
    """Return, by partition, the constrained rows and their jointly computed results."""
    sources, indices = model._sources, _get_joint_sources(model)
    limit = get_row_limit(model.n_features_in_)
    compute_masks = partial(_mask_codes, sources, dict.fromkeys(indices, 0))
    ((rows, count),) = partitions.sample_matching_rows(
        compute_masks, partitions.evidence, limit, 0
    )
    if count > limit:
        raise ValueError(
            f"The constraints of {[sources[index]['name'] for index in indices]} cover "
            f"{count} rows. They can span partitions, so their rows are assigned "
            f"together in memory, and the limit for {model.n_features_in_} features is "
            f'{limit} rows. Constrain fewer rows, or use the role "auto".'
        )
    if not count:
        return []
    X, evidence = partitions.fetch_rows(rows, partitions.X, partitions.evidence)
    solver = _copy_for_workers(model)
    # Fit saw only a sample of the groups.
    links = [index for index in indices if sources[index]["role"] in LINK_ROLES]
    for index, (_, groups) in _encode_with_new_categories(
        sources, links, evidence
    ).items():
        solver._sources[index] = sources[index] | {"categories": groups}
    solver._model["constraint_sources"] = {i: solver._sources[i] for i in indices}
    with explain_row_numbers():
        results = getattr(solver, method)(X, evidence=evidence)
    groups = partitions.split_rows(rows)
    ends = np.cumsum([len(group) for group in groups])
    return list(zip(groups, np.split(results, ends[:-1]), strict=True))
