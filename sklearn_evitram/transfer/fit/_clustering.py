"""Partition a sample, and fit the model that assigns any row to its clusters."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import clone

from ..._utils.arrays import sample_rows, to_dense
from ..._utils.evidence import CONSTRAINT_ROLES
from ...tables import to_host
from ..encoding import (
    EncoderState,
    add_latent_features,
    apply_metric,
    find_outliers,
    make_outcome_metric,
    standardize_latent,
)
from ..evidence import Constraints, match_labels_to_clusters
from ..labeling import LabelModel
from ..numerics import to_numpy
from ..partition import Partition, compute_stability
from ..prediction import (
    Model,
    Predictor,
    compute_category_counts,
    fit_classifier,
    fit_latent_assigner,
    fit_typicality,
    get_size_parameter,
)
from ._context import FitContext
from ._partitioning import Problem, solve_problem
from ._sample import Sample, compute_evidence_columns

# Up to this size, the test against noise reads X itself: principal components would
# hide that skewed or categorical columns are independent.
MAX_TESTED_ROW_COUNT = 1950
MAX_TESTED_COLUMN_COUNT = 256
# A rating scale is discrete. The share leaves out the nearly blank pixels of images.
MAX_DISCRETE_VALUE_COUNT = 5
MIN_DISCRETE_SHARE = 0.01
# The nearest neighbors of a shorter document only share a rare term with it, so the
# graph misleads, while the mean of a cluster does not.
MIN_DOCUMENT_LENGTH = 30
# On fewer rows, the features of the default network make the partition worse.
MIN_LATENT_ROW_COUNT = 10_000


class Clustering(NamedTuple):
    """A model, the labels of all rows, and the sample on X alone that it came from."""

    model: Model
    labels: np.ndarray
    sample: Sample


def make_problem(
    context: FitContext,
    state: EncoderState,
    nuisance: list[int],
    sample: Sample,
    used: Sequence[int] = (),
    constraints: Constraints | None = None,
    start: np.ndarray | None = None,
) -> Problem:
    """Return the problem of partitioning `sample` with the `used` sources."""
    settings, latent = context.settings, sample.encoding.latent
    problem = Problem(sample, context.seed, start=start)
    if settings.uses_pretraining or context.n_samples >= MIN_LATENT_ROW_COUNT:
        if used and state["weights"] is not None:
            latent = context.encode_rows(state, nuisance, sample.rows).latent
        problem.latent = standardize_latent(state, latent)
    problem.tested_rows = _sample_tested_rows(state, sample, context.seed)
    if context.X.shape[1] <= MAX_TESTED_COLUMN_COUNT:
        columns = to_dense(to_host(context.X[sample.rows[problem.tested_rows]]))
        problem.columns = None if nuisance else columns
        problem.is_discrete = _has_discrete_columns(columns)
    elif sparse.issparse(context.X):
        problem.columns = (
            None if nuisance else context.X[sample.rows[problem.tested_rows]]
        )
        if np.median(np.diff(context.X.indptr)) < MIN_DOCUMENT_LENGTH:
            problem.kinds = ["k-means"]
    if not used:
        return problem
    indices = context.filter_roles(used, ["auto", "group", "label"])
    columns = compute_evidence_columns(
        sample,
        [context.sources[index] for index in indices],
        context.select_tables(indices),
        settings.n_clusters,
        context.seed,
    )
    problem.evidence = math.sqrt(settings.evidence_weight) * columns
    if constraints is not None:
        problem.constraints = constraints._replace(units=constraints.units[sample.rows])
    if outcomes := context.filter_roles(used, ["outcome"]):
        targets = [_read_outcome(context, index, sample.rows) for index in outcomes]
        components = to_numpy(sample.encoding.components)
        problem.metric = make_outcome_metric(
            components, targets, settings.evidence_weight
        )
        problem.kinds, problem.min_count = ["k-means"], 2
    return problem


def _sample_tested_rows(state: EncoderState, sample: Sample, seed: int) -> np.ndarray:
    """Return indices in `sample` to test, with some of any outlying cluster."""
    is_outlying = find_outliers(state, sample.encoding.components)
    rows = map(np.flatnonzero, (~is_outlying, is_outlying & ~sample.is_isolated))
    sizes = MAX_TESTED_ROW_COUNT, MAX_TESTED_ROW_COUNT // 40
    return np.concatenate(
        [r[sample_rows(len(r), n, seed)] for r, n in zip(rows, sizes, strict=True)]
    )


def _has_discrete_columns(X: np.ndarray) -> bool:
    """Return whether columns with few values hold a noticeable part of the variance."""
    ordered = np.sort(X, axis=0).astype(np.float64)
    ordered -= ordered[0]
    ordered /= ordered.max() or 1
    value_counts = 1 + np.count_nonzero(np.diff(ordered, axis=0), axis=0)
    variances = ordered.var(axis=0)
    discrete_variance = variances[value_counts <= MAX_DISCRETE_VALUE_COUNT].sum()
    return bool(discrete_variance > MIN_DISCRETE_SHARE * variances.sum())


def _read_outcome(context: FitContext, index: int, rows: np.ndarray) -> np.ndarray:
    """Return an outcome's categories, or the rank of a measurement; 0 if unknown."""
    table = context.tables[index][rows]
    if context.sources[index]["kind"] == "continuous":
        return (table @ np.arange(1.0, table.shape[1] + 1))[:, None]
    return table.toarray()


def fit_clustering(
    context: FitContext,
    state: EncoderState,
    nuisance: list[int],
    sample: Sample,
    used: Sequence[int] = (),
    constraints: Constraints | None = None,
    start: np.ndarray | None = None,
) -> Clustering:
    """Partition the sample, with the `used` sources if any, and label all rows."""
    settings = context.settings
    with context.progress.start_subtask("clustering"):
        if settings.clusterer is not None and (
            settings.n_clusters or not get_size_parameter(settings.clusterer)[0]
        ):
            return fit_model(context, state, nuisance, sample, used, None)
        problem = make_problem(
            context, state, nuisance, sample, used, constraints, start
        )
        partition, metric, graph, _ = solve_problem(problem, settings.cluster_counts)
        if not used:
            features = apply_metric(metric, sample.encoding.components, problem.latent)
            encoding = sample.encoding._replace(features=features)
            sample = replace(sample, encoding=encoding, known_graph=graph)
        elif state["weights"] is not None and not (
            metric["latent_weight"] or problem.metric
        ):
            # They still help the classifier to find the levels without evidence.
            metric = add_latent_features(metric)
        state = state | {"metric": metric}
        return fit_model(context, state, nuisance, sample, used, partition)


def fit_model(
    context: FitContext,
    state: EncoderState,
    nuisance: list[int],
    sample: Sample,
    used: Sequence[int],
    partition: Partition | None,
    label_model: LabelModel | None = None,
) -> Clustering:
    """Fit the model that extends the `partition` of `sample` in the metric of `state`.

    A clusterer of the latent features takes only its number of clusters from it.
    """
    encoding = (
        context.encode_rows(state, nuisance, sample.rows) if used else sample.encoding
    )
    model = Model(  # type: ignore[typeddict-item]
        encoder=state,
        nuisance_sources=nuisance,
        classifier=None,
        latent_assigner=None,
        lifts={},
        label_clusters={},
        label_model=label_model,
        constraint_sources={
            index: context.sources[index]
            for index in context.filter_roles(used, CONSTRAINT_ROLES)
        },
    )
    if context.settings.clusterer is None:
        assert partition is not None
        rows, labels = sample.rows, partition.labels
        is_ordered = encoding.components.shape[1] == 1 and not used
        model["classifier"] = fit_classifier(
            encoding.features, *partition, context.seed, is_ordered=is_ordered
        )
        indices = context.filter_roles(used, ["auto", "group"])
        model["lifts"] = {
            i: _compute_lift(context.tables[i][rows], labels) for i in indices
        }
    else:
        rows = np.arange(context.n_samples)
        labels, partition = _fit_latent_assigner(context, model, sample, partition)
    model["cluster_ids"] = np.arange(max(labels.max() + 1, 1))
    model["typicality"] = fit_typicality(encoding, partition.labels, context.seed)
    for index in context.filter_roles(used, ["label"]):
        model["label_clusters"][index] = match_labels_to_clusters(
            context.tables[index][rows], labels, len(model["cluster_ids"])
        )
    tables = context.tables if used or nuisance else []
    labels = Predictor(model, context.data, tables, context.device).predict()
    if model["classifier"] is not None:
        labels = _drop_empty_clusters(model, labels)
    n_clusters = len(model["cluster_ids"])
    model["stability"] = compute_stability(
        labels[sample.rows], partition.replicates, n_clusters
    )
    return Clustering(model, labels, sample)


def _fit_latent_assigner(
    context: FitContext, model: Model, sample: Sample, found: Partition | None
) -> tuple[np.ndarray, Partition]:
    """Return the labels of all rows, and of the sample with a reseeded replicate."""
    settings = context.settings
    n_clusters = int(found.labels.max()) + 1 if found else settings.n_clusters
    tables = context.tables if model["nuisance_sources"] else []
    latent = Predictor(model, context.data, tables, context.device).transform(
        np.float64
    )
    model["latent_assigner"], labels = fit_latent_assigner(
        settings.clusterer, latent, n_clusters
    )
    replicate = labels[sample.rows]
    seeds = {
        name: context.seed + 1
        for name in settings.clusterer.get_params()
        if name.endswith("random_state")
    }
    if seeds:
        reseeded = clone(settings.clusterer).set_params(**seeds)
        replicate = fit_latent_assigner(reseeded, latent[sample.rows], n_clusters)[1]
    return labels, Partition(labels[sample.rows], replicate[None])


def _compute_lift(table: Any, labels: np.ndarray) -> np.ndarray:
    """Return P(category | cluster) / P(category), by category."""
    counts = compute_category_counts(table, labels, labels.max() + 1)
    prior = (counts.sum(axis=0) + 0.5) / (counts.sum() + 0.5 * counts.shape[1])
    return ((counts / prior + 1) / (counts.sum(axis=1, keepdims=True) + 1)).T


def _drop_empty_clusters(model: Model, labels: np.ndarray) -> np.ndarray:
    """Remove the clusters that no row is assigned to; return the renumbered labels."""
    is_used = np.bincount(labels, minlength=len(model["cluster_ids"])) > 0
    new_ids, classifier = np.cumsum(is_used) - 1, model["classifier"]
    assert classifier is not None
    classifier["votes"] = np.ascontiguousarray(classifier["votes"][:, is_used])
    model["lifts"] = {index: lift[:, is_used] for index, lift in model["lifts"].items()}
    model["label_clusters"] = {
        i: new_ids[c] for i, c in model["label_clusters"].items()
    }
    model["cluster_ids"] = np.arange(is_used.sum())
    return new_ids[labels]
