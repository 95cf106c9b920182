"""The stage in which must-links and cannot-links shape the metric and the partition."""

from copy import copy
from dataclasses import replace

import numpy as np

from ..._utils.arrays import compute_group_means, make_indicator_matrix
from ..encoding import EncoderState, compute_whitening
from ..evidence import Constraints
from ..numerics import to_numpy, to_tensor
from ..prediction import Model
from ._clustering import Clustering, fit_model, make_problem
from ._context import FitContext
from ._partitioning import solve_problem

# Enough linked rows for the covariance of the components.
MAX_LINKED_ROW_COUNT = 10_000
MIN_SHRINKAGE = 0.1
# With this `max_steps`, a transfer takes the least number of steps that "auto" can.
WARM_MAX_STEPS = 300


def transfer_links(
    context: FitContext,
    reference: Clustering,
    used: list[int],
    constraints: Constraints,
) -> Clustering:
    """Partition under the `constraints`, in the metric that the must-links imply."""
    model, sample = reference.model, reference.sample
    state, nuisance = model["encoder"], model["nuisance_sources"]
    components = sample.encoding.components
    matrix = _whiten_links(context, model, constraints, to_numpy(components))
    whitened = components @ to_tensor(matrix, components.device, components.dtype)
    problem = make_problem(
        context,
        state,
        nuisance,
        replace(sample, encoding=sample.encoding._replace(components=whitened)),
        used,
        constraints,
        reference.labels[sample.rows],
    )
    solution = solve_problem(problem, context.settings.cluster_counts)
    labels, metric = solution.partition.labels, solution.metric
    state = train_on_clusters(context, model, used[0], sample.rows, labels)
    state = state | {"metric": metric | {"matrix": matrix @ metric["matrix"]}}
    return fit_model(context, state, nuisance, sample, used, solution.partition)


def _whiten_links(
    context: FitContext, model: Model, constraints: Constraints, components: np.ndarray
) -> np.ndarray:
    """Return the matrix that shrinks the directions in which linked rows differ."""
    units = constraints.units + 1
    rows = np.flatnonzero((units > 0) & (np.bincount(units)[units] > 1))
    rows = np.sort(rows[np.argsort(units[rows], kind="stable")[:MAX_LINKED_ROW_COUNT]])
    width = components.shape[1]
    if not len(rows):
        return np.eye(width)
    encoding = context.encode_rows(model["encoder"], model["nuisance_sources"], rows)
    points = to_numpy(encoding.components)
    groups = np.unique(units[rows], return_inverse=True)[1]
    deviations = points - compute_group_means(points, groups)[groups]
    # The identity has the weight of as many links as there are dimensions.
    shrinkage = width / (width + len(rows) - groups.max() - 1)
    return compute_whitening(components, deviations, max(shrinkage, MIN_SHRINKAGE))


def train_on_clusters(
    context: FitContext, model: Model, source: int, rows: np.ndarray, labels: np.ndarray
) -> EncoderState:
    """Train the network of `model` on the `labels` of `rows`, in place of `source`.

    The clusters are already decided, so a warm start trains only briefly.
    """
    context, targets = copy(context), np.full(context.n_samples, -1)
    targets[rows] = labels
    context.tables = context.tables.copy()
    context.tables[source] = make_indicator_matrix(targets, dtype=np.float32)
    if context.pretrained and not context.settings.uses_pretraining:
        context.settings = replace(context.settings, max_steps=WARM_MAX_STEPS)
    return context.train_network(model["encoder"], model["nuisance_sources"], [source])
