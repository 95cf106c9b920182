"""The transfer stage of a fit with labels or links."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from scipy import sparse

from ..._utils.arrays import (
    MAX_DENSE_VALUES,
    make_indicator_matrix,
    renumber_labels,
    sample_rows,
)
from ..._utils.evidence import LINK_ROLES
from ..encoding import Encoding, add_rare_categories, make_metric
from ..evidence import Constraints
from ..labeling import (
    LabeledRows,
    LabelModel,
    clamp_labels,
    discover_classes,
    find_unlabeled_regions,
    fit_discriminant,
    fit_label_model,
    fit_support,
    read_columns,
    standardize_points,
)
from ..numerics import to_numpy
from ..partition import Partition, compute_stability
from ._clustering import Clustering, fit_model
from ._context import FitContext
from ._links import train_on_clusters, transfer_links
from ._partitioning import Problem, solve_problem
from ._sample import Sample
from ._transfer import transfer_evidence

# The label model reads this many labeled rows, and as many that are drawn from all.
MAX_ROW_COUNT = 10_000
REPLICATE_COUNT = 3
# Two seeds agree more often than either is right. Draws from these powers of the
# probabilities differ as much as seeds do: in a labeled cluster and a discovered one.
STABILITY_EXPONENTS = (8, 3)


def transfer_labels(
    context: FitContext,
    reference: Clustering,
    sample: Sample,
    used: list[int],
    constraints: Constraints,
) -> Clustering:
    """Cluster again with the `used` sources, some of which give `constraints`."""
    indices = context.filter_roles(used, ["label"])
    links = context.filter_roles(used, LINK_ROLES)
    is_custom = context.settings.clusterer is not None
    if is_custom or len(indices) > 1 or len(used) > len(indices + links):
        reference = transfer_evidence(context, reference, sample, used, constraints)
    if links and not is_custom:
        reference = transfer_links(context, reference, used, constraints)
    if is_custom or len(indices) != 1:
        return reference

    (source,) = indices
    row_indices, rows = _read_rows(context, reference, source, constraints)
    label_model, probabilities = _classify_rows(context, row_indices, rows, source)
    labels = probabilities.argmax(axis=1)
    label_model["support"] = fit_support(rows.components, labels, rows.labels.max() + 1)

    nuisance = reference.model["nuisance_sources"]
    state = train_on_clusters(context, reference.model, source, row_indices, labels)
    matrix = fit_discriminant(rows.components, probabilities, labels)[1]
    matrix /= np.sqrt((rows.components @ matrix).var(axis=0).sum()) or 1
    metric = make_metric(
        matrix,
        is_normalized=False,
        latent_weight=float(context.settings.uses_pretraining),
    )

    partition = Partition(labels, _draw_labels(probabilities, context.seed))
    subset = replace(sample, rows=row_indices)
    state = state | {"metric": metric}
    result = fit_model(context, state, nuisance, subset, used, partition, label_model)
    is_discovered = labels > rows.labels.max()
    exponents = np.take(STABILITY_EXPONENTS, is_discovered)[:, None]
    result.model["stability"] = compute_stability(
        result.labels[row_indices],
        _draw_labels(probabilities**exponents, context.seed),
        len(result.model["cluster_ids"]),
    )
    return result._replace(sample=reference.sample)


def _draw_labels(probabilities: np.ndarray, seed: int) -> np.ndarray:
    """Return REPLICATE_COUNT labels of each row, drawn from its `probabilities`."""
    bounds = probabilities.cumsum(axis=1)
    draws = np.random.default_rng(seed).random((REPLICATE_COUNT, len(bounds), 1))
    return np.array([(bounds < each * bounds[:, -1:]).sum(axis=1) for each in draws])


def _read_rows(
    context: FitContext, reference: Clustering, source: int, constraints: Constraints
) -> tuple[np.ndarray, LabeledRows]:
    """Return the indices of a bounded sample of the rows, and their values."""
    indices = add_rare_categories(
        sample_rows(context.n_samples, MAX_ROW_COUNT, context.seed),
        [make_indicator_matrix(reference.labels), context.tables[source]],
        context.seed,
    )
    indices = np.union1d(indices, context.sample_known_rows(source, MAX_ROW_COUNT))
    # A row that is linked to a labeled one has its label.
    known, categories = context.tables[source].nonzero()
    unit_labels = np.full(constraints.units.max() + 2, -1)
    unit_labels[constraints.units[known]] = categories
    model = reference.model
    encoder = context.get_encoder(model["encoder"])
    nuisance = context.select_tables(model["nuisance_sources"])
    encoding = encoder.encode_rows(context.data, nuisance, indices)
    columns = components = to_numpy(encoding.components)
    is_small = len(indices) * context.X.shape[1] <= 4 * MAX_DENSE_VALUES
    # A nuisance is removed from the components only.
    if not nuisance and (is_small or sparse.issparse(context.X)):
        columns = read_columns(encoder, context.X[indices])
    return indices, LabeledRows(
        unit_labels[constraints.units[indices]],
        columns,
        components,
        to_numpy(encoding.features),
        renumber_labels(reference.labels[indices]),
    )


def _classify_rows(
    context: FitContext, indices: np.ndarray, rows: LabeledRows, source: int
) -> tuple[LabelModel, np.ndarray]:
    """Return the label model, and the probabilities of all classes, labeled first."""
    seed, counts = context.seed, context.settings.cluster_counts
    n_classes, is_unlabeled = rows.labels.max() + 1, rows.labels < 0
    search = partial(_partition_points, seed=seed)
    n_clusters = context.settings.n_clusters
    if n_clusters in (None, n_classes) or not is_unlabeled.any():
        model, probabilities = fit_label_model(rows, source, seed)
        if n_clusters or not is_unlabeled.any():
            return model, probabilities
        strata = _find_strata(context, indices, probabilities.argmax(axis=1))
        is_scarce = find_unlabeled_regions(rows, strata, seed)
        is_novel = ~np.isin(rows.clusters, rows.clusters[~is_unlabeled])
        found = np.full(len(is_novel), -1)
        found[is_novel] = n_classes + renumber_labels(rows.clusters[is_novel])
        n_clusters = max(found.max() + 1, n_classes)
        if is_scarce.any():
            points = rows.features[is_novel | is_scarce]
            n_clusters = n_classes + search(points, None, True).max() + 1
        elif not counts or n_clusters in counts:
            # The labels show no other gap, so the clusters without any are kept.
            padding = (0, 0), (0, n_clusters - n_classes)
            return model, clamp_labels(np.pad(probabilities, padding), found)
        allowed = [count for count in counts or [n_clusters] if count >= n_classes]
        n_clusters = min(allowed, key=lambda count: abs(count - n_clusters))
        if n_clusters == n_classes:
            return model, probabilities

    n_discovered = int(min(n_clusters - n_classes, is_unlabeled.sum()))
    probabilities = discover_classes(rows, n_discovered, search, seed)
    known = np.flatnonzero(probabilities.argmax(axis=1) < n_classes)
    model, shares = fit_label_model(rows.select_rows(known), source, seed)
    probabilities[known] = np.pad(shares, ((0, 0), (0, n_discovered)))
    return model, probabilities[:, np.unique(probabilities.argmax(axis=1))]


def _find_strata(
    context: FitContext, indices: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Number the combinations of class and batch, whose shares of labels can differ."""
    batches = context.filter_roles(range(len(context.sources)), ["nuisance"])
    keys = [table[indices].argmax(axis=1) for table in context.select_tables(batches)]
    return np.unique([labels, *keys], axis=1, return_inverse=True)[1]


def _partition_points(
    points: np.ndarray, n_clusters: int | None, is_metric_fixed: bool, seed: int
) -> np.ndarray:
    """Partition `points` without evidence, in their own metric or in the best one."""
    values = torch.from_numpy(standardize_points(points).astype(np.float32))
    encoding = Encoding(values, values[:, 0], values, values)
    is_isolated = np.zeros(len(points), bool)
    problem = Problem(
        Sample(np.arange(len(points)), encoding, is_isolated, n_clusters), seed
    )
    if is_metric_fixed:
        problem.metric = make_metric(np.eye(points.shape[1]), is_normalized=False)
    return solve_problem(problem, [n_clusters] if n_clusters else None).partition.labels
