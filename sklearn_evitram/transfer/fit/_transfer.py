"""The stage that trains on the used sources, and clusters again."""

import numpy as np

from ..encoding import add_rare_categories
from ..evidence import Constraints
from ._context import Clustering, FitContext
from ._partitioning import Sample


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
    targets = context.filter_roles(used, ["auto", "group", "outcome", "label"])
    rows = add_rare_categories(
        sample.rows, context.select_tables(targets), context.seed
    )
    incumbent = reference.partition
    if len(rows) > len(sample.rows):
        sample = context.build_sample(state, nuisance, rows)
        incumbent = incumbent._replace(labels=np.maximum(reference.labels[rows], 0))
    if targets:
        state = context.train_network(state, nuisance, targets)
    return context.fit_clustering(state, nuisance, sample, used, constraints, incumbent)
