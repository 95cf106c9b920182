"""The stage that trains on the used sources, and clusters again."""

import numpy as np

from ..encoding import add_rare_categories
from ..evidence import Constraints
from ._clustering import Clustering, fit_clustering
from ._context import FitContext
from ._sample import Sample


def transfer_evidence(
    context: FitContext,
    reference: Clustering,
    sample: Sample,
    used: list[int],
    constraints: Constraints | None,
) -> Clustering:
    """Train on the `used` sources, and cluster again with them."""
    state, nuisance = (
        reference.model["encoder"],
        reference.model["nuisance_sources"],
    )
    targets = context.filter_roles(used, ["auto", "group", "label"])
    rows = add_rare_categories(
        sample.rows, context.select_tables(targets), context.seed
    )
    if len(rows) > len(sample.rows):
        sample = context.build_sample(state, nuisance, rows)
    if targets:
        state = context.train_network(state, nuisance, targets)
    start = np.maximum(reference.labels[rows], 0)
    return fit_clustering(context, state, nuisance, sample, used, constraints, start)
